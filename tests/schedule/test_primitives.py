"""Each primitive keeps the values, makes what it says, and refuses by name."""

import numpy as np
import pytest
from support.differential import assert_preserved, assert_same, reference

from insitu import interpret, simplify
from insitu.dialects import linalg
from insitu.ir import Builder, verify
from insitu.schedule.collapse import collapse
from insitu.schedule.forward import forward_transfers
from insitu.schedule.fuse import fuse_producer
from insitu.schedule.fuse_elementwise import fuse_elementwise, fuse_elementwise_ops
from insitu.schedule.hoist import hoist_transfers
from insitu.schedule.interchange import interchange
from insitu.schedule.loops import peel, unroll
from insitu.schedule.nest import Refusal
from insitu.schedule.pack import pack
from insitu.schedule.pad import pad
from insitu.schedule.separate import separate
from insitu.schedule.split import split
from insitu.schedule.split_reduction import split_reduction
from insitu.schedule.tile import tile
from insitu.schedule.vectorize import vectorize
from insitu.syntax import parse_module, print_module


def arrays(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def named(root, name):
    return [op for op in root.walk() if op.name == name]


def structured(root):
    return [op for op in root.walk() if linalg.is_structured(op)]


def matmul(m=7, n=10, k=5):
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    return f"""
    func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


def generic(maps, iterators, types, body, extra=""):
    """A function around one generic op with inputs `%x0`, ... and the output `%out`."""
    loops = ", ".join("ijk"[: len(iterators)])
    maps = ", ".join(f"affine_map<({loops}) -> ({exprs})>" for exprs in maps)
    kinds = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in iterators)
    *inputs, result = (f"tensor<{type}>" for type in types)
    names = [f"%a{i}" for i in range(len(inputs))]
    scalars = [type.split("x")[-1] for type in types]
    arguments = zip([*(f"%x{i}" for i in range(len(inputs))), "%out"], scalars)
    return f"""
    func.func @main({"".join(f"{n}: {t}, " for n, t in zip(names, inputs))}%c: {result}{extra}) -> {result} {{
      %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins({", ".join(names)} : {", ".join(inputs)}) outs(%c : {result}) {{
      ^bb0({", ".join(f"{name}: {type}" for name, type in arguments)}):
        {body}
        linalg.yield %y : {scalars[-1]}
      }} -> {result}
      return %r : {result}
    }}"""


OPERANDS = arrays((7, 5), (5, 10), (7, 10))
DYNAMIC = matmul("?", "?", "?")
SUM = "%y = arith.addf %out, %x0 : f32"
ROW_SUMS = generic(["i, j", "i"], "pr", ["3x21xf32", "3xf32"], SUM)
ORDERED = generic(["i, j", "i"], "pr", ["3x21xf32", "3xf32"], "%y = arith.subf %x0, %out : f32")
REVERSED = generic(["7 - i", "i"], "p", ["8xf32", "8xf32"], SUM)
NUMBERED = generic(
    ["i, j", "i, j"],
    "pp",
    ["5x6xi64", "5x6xi64"],
    """%i = linalg.index 0 : index
       %j = linalg.index 1 : index
       %n = affine.apply affine_map<(i, j) -> (i * 10 + j mod 4)>(%i, %j)
       %m = arith.index_cast %n : index to i64
       %y = arith.addi %m, %x0 : i64""",
)
NUMBERS = arrays((5, 6), (5, 6), dtype=np.int64)


def on_op(text, inputs, transform):
    return assert_preserved(text, inputs, lambda module: transform(structured(module)[-1]))


@pytest.mark.parametrize("text", [matmul(), DYNAMIC])
def test_tile_nests_loops_in_the_given_order(text):
    module = on_op(text, OPERANDS, lambda op: tile(op, {2: 2, 1: 0, 0: 3}))
    steps = [loop.operand("step").op.props["value"].value for loop in named(module, "scf.for")]
    assert steps == [2, 3]
    assert len(named(module, "linalg.matmul")) == 1


def test_tile_with_peeling_gives_static_shapes():
    module = on_op(matmul(), OPERANDS, lambda op: tile(op, {0: 3, 1: 4}, peel=[0, 1]))
    shapes = [op.result.type.shape for op in structured(module)]
    assert shapes == [(3, 4), (3, 2), (1, 4), (1, 2)]


def test_tile_shifts_indices():
    on_op(NUMBERED, NUMBERS, lambda op: tile(tile(op, {0: 4, 1: 4})[0].op, {0: 2, 1: 3}))


def test_tile_slices_the_window_of_a_convolution():
    text = generic(["i * 2 + j * 3", "j", "i"], "pr", ["19xf32", "3xf32", "7xf32"], SUM)
    module = on_op(text, arrays(19, 3, 7), lambda op: tile(op, {0: 4}, peel=[0]))
    assert [op.operands[0].type.shape for op in structured(module)] == [(13,), (11,)]


def test_tile_works_on_memrefs():
    a, b, c = (f"memref<{shape}xf32>" for shape in ("7x5", "5x10", "7x10"))
    text = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) {{
      linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c})
      return
    }}"""
    module, (x, y, z) = parse_module(text), (array.copy() for array in OPERANDS)
    tile(structured(module)[0], {0: 3, 2: 2})
    verify(module)
    interpret.run(module, "main", [x, y, z])
    assert_same([z], [OPERANDS[2] + x @ y])
    assert named(module, "memref.subview")


@pytest.mark.parametrize("vscale", [1, 2, 4])
def test_scalable_tiles_are_masked(vscale):
    module = parse_module(DYNAMIC)
    op = structured(module)[0]
    (piece,) = tile(op, {0: 2, 1: Builder.before(op).value("vector.vscale"), 2: 1})
    vectorize(piece.op, {0: 2, 1: 1}, scalable=[1])
    forward_transfers(module)
    hoist_transfers(piece.loops[-1])
    verify(module)
    assert str(piece.loops[-1].result.type) == "vector<2x[1]xf32>"
    actual = interpret.run(module, "main", OPERANDS, vscale=vscale)
    assert_same(actual, reference(DYNAMIC, OPERANDS))


@pytest.mark.parametrize("text", [matmul(), DYNAMIC])
@pytest.mark.parametrize(("loop", "point"), [(0, 3), (2, 1), (1, 0), (1, 9)])
def test_split(text, loop, point):
    assert len(structured(on_op(text, OPERANDS, lambda op: split(op, loop, point)))) == 2


def test_interchange_renames_indices():
    module = on_op(NUMBERED, NUMBERS, lambda op: interchange(op, [1, 0]))
    assert linalg.loop_ranges(structured(module)[0]) == (6, 5)
    on_op(matmul(), OPERANDS, lambda op: interchange(op, [2, 0, 1]))


def test_peel_resolves_the_minimum():
    def transform(module):
        (piece,) = tile(structured(module)[0], {0: 3})
        peel(piece.loops[0])
        simplify.canonicalize(module)

    module = assert_preserved(DYNAMIC, OPERANDS, transform)
    assert not named(module, "affine.min")
    assert named(module, "tensor.extract_slice")[0].result.type.shape == (3, None)


@pytest.mark.parametrize("text", [matmul(), DYNAMIC])
@pytest.mark.parametrize("factor", [1, 2, 3, 5, 20])
def test_unroll(text, factor):
    module = on_op(text, OPERANDS, lambda op: unroll(tile(op, {1: 1})[0].loops[0], factor))
    left_over = 1 if text is DYNAMIC else 10 % factor
    assert len(structured(module)) == (
        10 if text is not DYNAMIC and factor > 5 else factor + left_over
    )


def test_pack_lays_out_panels():
    module = on_op(matmul(), OPERANDS, lambda op: pack(op, 1, [1, 2], {1: 4}))
    assert structured(module)[0].result.type.shape == (3, 5, 4)


def test_pack_of_a_dynamic_tile_has_static_storage():
    module = on_op(DYNAMIC, OPERANDS, lambda op: pack(tile(op, {0: 4, 2: 3})[0].op, 0, [2, 0]))
    assert [op.result.type.shape for op in named(module, "tensor.empty")] == [(3, 4)]


def test_pad_makes_a_tile_static():
    def transform(op):
        pad(tile(op, {0: 4, 1: 3, 2: 3})[0].op, {0: 1, 1: 4, 2: 1}, [0, 0, 0])

    module = on_op(DYNAMIC, OPERANDS, transform)
    assert linalg.loop_ranges(named(module, "linalg.matmul")[0]) == (4, 4, 3)


def test_collapse():
    text = generic(["i, j, k", "i", "i, j, k"], "ppp", ["2x3x5xf32", "2xf32", "2x3x5xf32"], "%y = arith.mulf %x0, %x1 : f32")  # fmt: skip
    module = on_op(text, arrays((2, 3, 5), 2, (2, 3, 5)), lambda op: collapse(op, 1, 2))
    assert linalg.loop_ranges(structured(module)[0]) == (2, 15)


@pytest.mark.parametrize("combiner", ["addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"])
def test_split_float_reduction(combiner):
    text = ROW_SUMS.replace("addf", combiner)
    inputs = [np.sign(array + 0.5) * 2 for array in arrays((3, 21), 3)]
    module = on_op(text, inputs, lambda op: split_reduction(op, 1, 32))
    assert [op.result.type.shape for op in structured(module)] == [(3, 32), (3, 32), (3,)]


@pytest.mark.parametrize(
    "combiner", ["addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"]
)
def test_masked_integer_reduction_ignores_idle_lanes(combiner):
    text = ROW_SUMS.replace("addf", combiner).replace("f32", "i8").replace("21", "2")
    on_op(text, arrays((3, 2), 3, dtype=np.int8), lambda op: vectorize(op, {0: 4, 1: 8}))


def test_vectorize_reduces_across_lanes():
    module = on_op(matmul(), OPERANDS, vectorize)
    assert not structured(module) and not named(module, "vector.create_mask")
    assert named(module, "vector.multi_reduction")[0].operands[0].type.shape == (7, 10, 5)


def test_vectorize_indices():
    assert named(on_op(NUMBERED, NUMBERS, vectorize), "vector.step")


def test_masked_lanes_do_not_divide_by_zero():
    text = generic(["i", "i"], "p", ["?xi32", "?xi32"], "%y = arith.divsi %out, %x0 : i32")
    on_op(text, [np.int32([1, 2, 3]), np.int32([9, 9, 9])], lambda op: vectorize(op, {0: 8}))


@pytest.mark.parametrize(
    ("indices", "gathers"), [("%i, %j", 0), ("%j, %i", 0), ("%zero, %n", 1), ("%n, %j", 1)]
)
def test_vectorize_lookups(indices, gathers):
    body = f"""%i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %zero = arith.constant 0 : index
        %n = arith.index_cast %x0 : i32 to index
        %y = tensor.extract %table[{indices}] : tensor<6x?xf32>"""
    text = generic(
        ["i, j", "i, j"], "pp", ["3x5xi32", "3x5xf32"], body, ", %table: tensor<6x?xf32>"
    )
    inputs = [abs(arrays((3, 5), dtype=np.int32)[0]), *arrays((3, 5), (6, 7))]
    module = on_op(text, inputs, lambda op: vectorize(op, {0: 4, 1: 8}))
    assert len(named(module, "vector.gather")) == gathers


CHAIN = """
#id = affine_map<(i, j) -> (i, j)>
func.func @main(%a: tensor<6x4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4x6xf32>
  %t = linalg.transpose ins(%a : tensor<6x4xf32>) outs(%e : tensor<4x6xf32>) permutation = [1, 0]
  %column = tensor.expand_shape %b [[0, 1]] output_shape [4, 1] : tensor<4xf32> into tensor<4x1xf32>
  %wide = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, 0)>, #id], iterator_types = ["parallel", "parallel"]}
      ins(%column : tensor<4x1xf32>) outs(%e : tensor<4x6xf32>) {
  ^bb0(%x: f32, %out: f32):
    linalg.yield %x : f32
  } -> tensor<4x6xf32>
  %two = arith.constant dense<2.0> : tensor<4x6xf32>
  %sum = linalg.add ins(%t, %wide : tensor<4x6xf32>, tensor<4x6xf32>) outs(%e : tensor<4x6xf32>) -> tensor<4x6xf32>
  %twice = linalg.mul ins(%sum, %two : tensor<4x6xf32>, tensor<4x6xf32>) outs(%e : tensor<4x6xf32>) -> tensor<4x6xf32>
  %both = linalg.sub ins(%twice, %sum : tensor<4x6xf32>, tensor<4x6xf32>) outs(%e : tensor<4x6xf32>) -> tensor<4x6xf32>
  %r = linalg.reduce { arith.addf } ins(%both : tensor<4x6xf32>) outs(%b : tensor<4xf32>) dimensions = [1]
  return %r : tensor<4xf32>
}"""
CHAIN_INPUTS = arrays((6, 4), 4)


def test_fusion_computes_a_shared_producer_once():
    module = on_op(CHAIN, CHAIN_INPUTS, fuse_elementwise)
    (op,) = structured(module)
    assert set(linalg.inputs(op)) == set(op.block.args)
    assert [inner.name for inner in op.body.ops].count("arith.addf") == 2


def test_fusion_keeps_the_bounds_of_a_reduction_over_a_broadcast():
    text = CHAIN.replace("ins(%both :", "ins(%wide :")
    assert_preserved(text, CHAIN_INPUTS, fuse_elementwise_ops)


def test_fusion_leaves_a_producer_that_others_use():
    text = CHAIN.replace("-> tensor<4xf32> {", "-> (tensor<4xf32>, tensor<4x6xf32>) {")
    text = text.replace(
        "return %r : tensor<4xf32>", "return %r, %sum : tensor<4xf32>, tensor<4x6xf32>"
    )
    module = assert_preserved(text, CHAIN_INPUTS, fuse_elementwise_ops)
    assert len(structured(module)) == 2


def test_fuse_producer_computes_only_a_tile():
    def transform(op):
        (piece,) = tile(op, {0: 2})
        assert fuse_producer(piece.op.operands[0].op).parent is piece.loops[0].body

    (fused,) = named(on_op(CHAIN, CHAIN_INPUTS, transform), "linalg.sub")
    assert fused.operands[-1].op.name == "tensor.empty" and fused.result.type.shape == (2, 6)


def test_forwarding_removes_the_tensors_between_ops():
    def transform(module):
        for op in structured(module):
            vectorize(op)
        forward_transfers(module)

    module = assert_preserved(CHAIN, CHAIN_INPUTS, transform)
    assert len(named(module, "vector.transfer_write")) == 1


def test_hoisting_leaves_a_place_that_moves():
    def transform(module):
        (piece,) = tile(structured(module)[0], {0: 1})
        vectorize(piece.op)
        forward_transfers(module)
        hoist_transfers(piece.loops[0])

    (loop,) = named(assert_preserved(matmul(), OPERANDS, transform), "scf.for")
    assert named(loop, "vector.transfer_write")


ALIASING = """func.func @main(%a: memref<8xf32>, %b: memref<8xf32>) {
  linalg.copy ins(%a : memref<8xf32>) outs(%b : memref<8xf32>)
  return
}"""
PRINTING = generic(["i", "i"], "p", ["8xf32", "8xf32"], f"vector.print %x0 : f32\n{SUM}")


@pytest.mark.parametrize(
    ("text", "transform", "message"),
    [
        (matmul(), lambda op: tile(op, {3: 2}), "cannot tile 'linalg.matmul': it has no loop 3"),
        (matmul(), lambda op: tile(op, {0: -2}), "cannot tile .* negative"),
        (matmul(), lambda op: tile(op.next, {0: 2}), "cannot tile 'func.return'"),
        (REVERSED, lambda op: tile(op, {0: 2}), "cannot tile .* no slice holds"),
        (matmul(), lambda op: interchange(op, [0, 0, 1]), "cannot interchange .* no permutation"),
        (matmul(), lambda op: split(op, 0, -1), "cannot split .* outside"),
        (matmul(), separate, "cannot separate .* memrefs"),
        (matmul(), peel, "cannot peel"),
        (matmul(), lambda op: unroll(op, 2), "cannot unroll"),
        (matmul(), hoist_transfers, "cannot hoist from"),
        (matmul(), fuse_producer, "cannot fuse into .* not a slice"),
        (ALIASING, fuse_elementwise, "cannot fuse into .* tensors"),
        (matmul(), lambda op: pack(op, 2, [0, 1]), "cannot pack .* not a shaped input"),
        (matmul(), lambda op: pack(op, 0, [0, 1]), "cannot pack .* must list the loops"),
        (DYNAMIC, lambda op: pad(op, {0: 1}, [0, 0, 0]), "cannot pad .* no known bound"),
        (matmul(), lambda op: collapse(op, 0, 1), "cannot collapse .* not neighbouring"),
        (ROW_SUMS, lambda op: split_reduction(op, 0, 4), "cannot split .* not a reduction"),
        (ORDERED, lambda op: split_reduction(op, 1, 4), "cannot split .* associative"),
        (ORDERED, vectorize, "cannot vectorize .* associative"),
        (DYNAMIC, vectorize, "cannot vectorize .* dynamic"),
        (matmul(), lambda op: vectorize(op, {0: 4}), "cannot vectorize .* more than 4"),
        (REVERSED, vectorize, "cannot vectorize .* no transfer follows"),
        (ALIASING, vectorize, "cannot vectorize .* may overlap"),
        (PRINTING, vectorize, "cannot vectorize .* 'vector.print'"),
    ],
)
def test_refusals_leave_the_program_alone(text, transform, message):
    module = parse_module(text)
    before = print_module(module)
    with pytest.raises(Refusal, match=message):
        transform(structured(module)[0])
    assert print_module(module) == before
