import pytest
from support.rewrites import Case, check, inputs_for, mlir_accepts

from insitu import interpret
from insitu.errors import ExecutionError
from insitu.lowering import decompose, lower_for_codegen
from insitu.simplify import canonicalize
from insitu.syntax import parse_module

E = "tensor<?xindex>"
SHAPES = "%s = shape.shape_of %a : tensor<?x1x?xf32> -> !shape.shape\n%t = shape.shape_of %b : TYPE -> !shape.shape\n"


def softmax(type, axis):
    result = f" -> {type}" if type.startswith("tensor") else ""
    line = f"linalg.softmax dimension({axis}) ins(%a : {type}) outs(%b : {type}){result}"
    return Case(
        f"%a: {type}, %b: {type}",
        f"%r = {line}\nreturn %r : {type}" if result else f"{line}\nreturn",
    )


def relayout(name, source, tiling, dest):
    body = f"%r = linalg.{name} %a {tiling} into %b : tensor<{source}xf32> -> tensor<{dest}xf32>\nreturn %r : tensor<{dest}xf32>"
    return Case(f"%a: tensor<{source}xf32>, %b: tensor<{dest}xf32>, %x: f32", body)


def shapes(lines, other="tensor<2x1xf32>"):
    """`lines` see the shapes %s and %t, and make the shape %u."""
    body = (
        SHAPES.replace("TYPE", other)
        + f"{lines}\n%r = shape.to_extent_tensor %u : !shape.shape -> {E}\nreturn %r : {E}"
    )
    return Case(f"%a: tensor<?x1x?xf32>, %b: {other}", body)


BROADCAST = "%u = shape.broadcast %s, %t : !shape.shape, !shape.shape -> !shape.shape"
CASES = {
    "softmax of rows": softmax("tensor<3x5xf32>", 1),
    "dynamic softmax": softmax("tensor<?x2x?xf32>", 0),
    "softmax of buffers": softmax("memref<?x5xf32>", 1),
    "pack": relayout("pack", "4x6", "inner_dims_pos = [1, 0] inner_tiles = [3, 2]", "2x2x3x2"),
    "permuted pack": relayout("pack", "2x3x8", "outer_dims_perm = [2, 0, 1] inner_dims_pos = [2] inner_tiles = [2]", "4x2x3x2"),
    "padded pack": relayout("pack", "5x3", "padding_value(%x : f32) inner_dims_pos = [0] inner_tiles = [2]", "3x3x2"),
    "dynamic pack": relayout("pack", "13x?", "padding_value(%x : f32) inner_dims_pos = [0] inner_tiles = [%c4]", "?x?x?"),
    "unpack": relayout("unpack", "2x2x3x2", "inner_dims_pos = [1, 0] inner_tiles = [3, 2]", "4x6"),
    "padded unpack": relayout("unpack", "4x2x3x2", "outer_dims_perm = [2, 0, 1] inner_dims_pos = [2] inner_tiles = [2]", "2x3x7"),
    "dynamic unpack": relayout("unpack", "2x?x3", "inner_dims_pos = [0] inner_tiles = [3]", "?x?"),
    "elementwise": Case("%a: tensor<?x3xf32>, %b: tensor<?x3xf32>", "%p = arith.cmpf olt, %a, %b : tensor<?x3xf32>\n%m = math.absf %a : tensor<?x3xf32>\n%r = arith.select %p, %m, %b : tensor<?x3xi1>, tensor<?x3xf32>\nreturn %r : tensor<?x3xf32>"),
    "two results": Case("%a: tensor<3xi8>", "%s, %o = arith.addui_extended %a, %a : tensor<3xi8>, tensor<3xi1>\nreturn %s, %o : tensor<3xi8>, tensor<3xi1>"),
    "broadcast": shapes(BROADCAST),
    "unranked broadcast": shapes(BROADCAST.replace("%s, %t", "%t, %t"), "tensor<*xf32>"),
    "concat": shapes("%u = shape.concat %s, %t : !shape.shape, !shape.shape -> !shape.shape", "tensor<*xf32>"),
    "split": shapes('%i = arith.constant -1 : index\n%u, %rest = "shape.split_at"(%s, %i) : (!shape.shape, index) -> (!shape.shape, !shape.shape)'),
    "sizes": shapes("%n = shape.num_elements %s : !shape.shape -> !shape.size\n%k = shape.rank %t : !shape.shape -> !shape.size\n%q = shape.div %n, %k : !shape.size, !shape.size -> !shape.size\n%u = shape.from_extents %n, %q : !shape.size, !shape.size"),
    "reduce": shapes("%z = shape.const_size 0\n%n = shape.reduce(%s, %z) : !shape.shape -> !shape.size {\n^bb0(%i: index, %e: !shape.size, %total: !shape.size):\n%m = shape.add %total, %e : !shape.size, !shape.size -> !shape.size\nshape.yield %m : !shape.size\n}\n%u = shape.from_extents %n : !shape.size"),
    "assuming": shapes("%w = shape.cstr_broadcastable %s, %t : !shape.shape, !shape.shape\n%u = shape.assuming %w -> !shape.shape {\n%k = shape.const_shape [2, 2, 9] : !shape.shape\n%m = shape.max %s, %k : !shape.shape, !shape.shape -> !shape.shape\nshape.assuming_yield %m : !shape.shape\n}"),
    "comparisons": Case("%a: tensor<?x1x?xf32>, %b: tensor<?x3xf32>", SHAPES.replace("TYPE", "tensor<?x3xf32>") + "%p = shape.shape_eq %s, %t : !shape.shape, !shape.shape\n%q = shape.shape_eq %s, %s : !shape.shape, !shape.shape\n%r = shape.is_broadcastable %s, %t : !shape.shape, !shape.shape\nreturn %p, %q, %r : i1, i1, i1"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_decompose(name):
    for op in check(CASES[name], decompose, tolerance=1e-6).walk():
        assert op.name not in ("linalg.softmax", "linalg.pack", "linalg.unpack")
        assert not op.name.startswith("shape.")
        if op.name.startswith(("arith.", "math.")):
            assert all(result.type.rank == 0 for result in op.results)


def test_mlir_accepts_the_results():
    mlir_accepts(CASES.values(), decompose)


def test_softmax_of_buffers_reaches_loops():
    module = check(CASES["softmax of buffers"], lower_for_codegen, tolerance=1e-6)
    assert not any(op.name.startswith("linalg.") for op in module.walk())


def test_shapes_of_static_rank_fold_to_scalars():
    def simplified(module):
        decompose(module)
        canonicalize(module)

    check(CASES["sizes"]._replace(left="dim dim muli floordivsi from_elements cast"), simplified)


def test_shapes_that_do_not_broadcast_fail_an_assertion():
    module = parse_module(shapes(BROADCAST, "tensor<3xf32>").text)
    decompose(module)
    with pytest.raises(ExecutionError, match="cannot be broadcast"):
        interpret.run(module, "main", inputs_for(module, 0))
