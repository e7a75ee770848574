"""Each transform op keeps the values, and leaves the ops that it should."""

import pytest
from support.rewrites import Case, check, mlir_accepts, op_names
from support.schedules import apply, match, script

from insitu.schedule.transform.state import Silenceable


def matmul(kind="tensor", m=6, n=4, k=8):
    a, b, c = (f"{kind}<{rows}x{columns}xi32>" for rows, columns in ((m, k), (k, n), (m, n)))
    op = f"linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c})"
    body = f"%r = {op} -> {c}\nreturn %r : {c}" if kind == "tensor" else f"{op}\nreturn"
    return Case(f"%a: {a}, %b: {b}, %c: {c}", body), "linalg.matmul"


def single(arguments, op, type):
    return Case(arguments, f"%r = {op}\nreturn %r : {type}"), op.split()[0]


STATIC, DYNAMIC, BUFFERS = matmul(), matmul(m="?", n="?", k="?"), matmul("memref")
PLAIN, PACKED = "tensor<5x7xf32>", "tensor<4x2x3x2xf32>"
LAYOUT = "outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [3, 2]"
PACK = single(
    f"%a: {PLAIN}, %b: {PACKED}, %x: f32",
    f"linalg.pack %a padding_value(%x : f32) {LAYOUT} into %b : {PLAIN} -> {PACKED}",
    PACKED,
)
UNPACK = single(
    f"%a: {PLAIN}, %b: {PACKED}", f"linalg.unpack %b {LAYOUT} into %a : {PACKED} -> {PLAIN}", PLAIN
)
PAD = single(
    "%a: tensor<?x3xf32>, %x: f32",
    """tensor.pad %a low[1, 0] high[2, 1] {
    ^bb0(%i: index, %j: index):
      tensor.yield %x : f32
    } : tensor<?x3xf32> to tensor<?x4xf32>""",
    "tensor<?x4xf32>",
)
INSERT = single(
    f"%a: tensor<2x3xf32>, %b: {PLAIN}",
    f"tensor.insert_slice %a into %b[1, 2] [2, 3] [1, 1] : tensor<2x3xf32> into {PLAIN}",
    PLAIN,
)
TWO = f"%a: {PLAIN}, %b: {PLAIN}"
SOFTMAX = single(
    TWO, f"linalg.softmax dimension(1) ins(%a : {PLAIN}) outs(%b : {PLAIN}) -> {PLAIN}", PLAIN
)
ADD = single(TWO, f"linalg.add ins(%a, %b : {PLAIN}, {PLAIN}) outs(%b : {PLAIN}) -> {PLAIN}", PLAIN)
SIBLINGS = (
    Case(
        TWO,
        f"""%p = linalg.abs ins(%a : {PLAIN}) outs(%b : {PLAIN}) -> {PLAIN}
        %q = linalg.abs ins(%b : {PLAIN}) outs(%a : {PLAIN}) -> {PLAIN}
        return %p, %q : {PLAIN}, {PLAIN}""",
    ),
    "linalg.abs",
)
WINDOW = single(
    "%a: tensor<9xi32>, %b: tensor<1xi32>, %c: tensor<7xi32>",
    """linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
        affine_map<(i, k) -> (i + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]}
        ins(%a, %b : tensor<9xi32>, tensor<1xi32>) outs(%c : tensor<7xi32>) {
    ^bb0(%x: i32, %y: i32, %out: i32):
      %sum = arith.addi %x, %out : i32
      linalg.yield %sum : i32
    } -> tensor<7xi32>""",
    "tensor<7xi32>",
)
SQUARE = "tensor<?x?xf32>"
INTO_KNOWN = (
    Case(
        f"%a: {SQUARE}",
        f"""%e = tensor.empty(%c4, %c4) : {SQUARE}
        %r = linalg.transpose ins(%a : {SQUARE}) outs(%e : {SQUARE}) permutation = [1, 0]
        return %r : {SQUARE}""",
    ),
    "linalg.transpose",
)


def op(text, results=1, operands="OP"):
    types = ", ".join(["OP"] * results)
    return f"%x:{results} = transform.{text} : ({operands}) -> ({types})\n"


def tiled(sizes, name="tile_using_for %op tile_sizes"):
    count = 1 if "forall" in name else sum(size != 0 for size in sizes)
    types = ", ".join(["OP"] * (count + 1))
    return f"%t, %l:{count} = transform.structured.{name} {sizes} : (OP) -> ({types})\n"


def forall(sizes):
    return tiled(sizes, "tile_using_forall %op tile_sizes")


def patterns(*names):
    sets = "\n".join(f"transform.apply_patterns.{name}" for name in names)
    return f"transform.apply_patterns to %root {{ {sets} }} : OP\n"


def vectorized(sizes):
    return f"transform.structured.vectorize %t vector_sizes {sizes} : OP\n"


CLEAN = patterns("canonicalization")
SIBLING = "%h:2 = transform.split_handle %l : (OP) -> (OP, OP)\n" + op(
    "loop.fuse_sibling %h#0 into %h#1", operands="OP, OP"
)
PADDED = tiled([4, 3, 3]) + "%p:3 = transform.structured.pad %t : (OP) -> (OP, OP, OP)\n"

# The payload, the script, and how many of some ops there are afterwards.
CASES = [
    (matmul(k=0), tiled([4]), {"for": 1}),
    (INTO_KNOWN, tiled([3]), {"for": 1, "cast": 1}),
    (WINDOW, patterns("linalg.fold_unit_extent_dims_via_slices"), {"extract_slice": 2}),
    (STATIC, op("structured.generalize %op"), {"generic": 1, "matmul": 0}),
    (DYNAMIC, op("structured.scalarize %op"), {"for": 3}),
    (BUFFERS, op("structured.convert_to_loops %op"), {"for": 3, "matmul": 0}),
    (ADD, op("structured.flatten_elementwise %op"), {"expand_shape": 1}),
    (SOFTMAX, op("structured.decompose_interface %op"), {"softmax": 0}),
    (PACK, op("structured.lower_pack %op", 3), {"pad": 1, "transpose": 1}),
    (UNPACK, op("structured.lower_unpack %op", 4), {"transpose": 1, "unpack": 0}),
    (PACK, tiled([1, 1]) + patterns("linalg.decompose_pack_unpack"), {"pack": 0}),
    (UNPACK, tiled([3, 2]) + patterns("linalg.decompose_pack_unpack"), {"unpack": 0}),
    (PACK, "transform.structured.vectorize %op : OP", {"pack": 0, "transfer_write": 1}),
    (UNPACK, "transform.structured.vectorize %op : OP", {"unpack": 0, "transfer_write": 1}),
    (PAD, "transform.structured.vectorize %op vector_sizes [8, [4]] : OP", {"pad": 0}),
    (INSERT, "transform.structured.vectorize %op vector_sizes [4] : OP", {"insert_slice": 0}),
    (PAD, op("structured.rewrite_in_destination_passing_style %op"), {"fill": 1, "pad": 0}),
    (INSERT, op("structured.insert_slice_to_copy %op"), {"copy": 1}),
    (STATIC, "transform.structured.split %op after 2 {dimension = 2} : OP", {"matmul": 2}),
    (
        STATIC,
        """%low, %high, %point = transform.structured.multitile_sizes %op
            {dimension = 2, target_size = 3} : (OP) -> PARAM
        %h = transform.structured.split %op after %point {dimension = 2} : OP, PARAM
        %sizes = transform.merge_handles %low, %high : PARAM
        transform.structured.tile_using_for %h tile_sizes [0, 0, %sizes] : (OP, PARAM) -> (OP, OP)""",
        {"for": 2, "min": 0},
    ),
    (
        STATIC,
        """%sizes, %chunks = transform.structured.continuous_tile_sizes %op
            {dimension = 2, target_size = 5} : (OP) -> PARAM
        transform.structured.split %op after %chunks {dimension = 2, multiway} : OP, PARAM""",
        {"matmul": 3},
    ),
    (
        STATIC,
        op("structured.split_reduction %op {split_factor = 4, insert_split_dimension = 1}", 4),
        {"expand_shape": 2, "generic": 2},
    ),
    (DYNAMIC, op("structured.pack %op packed_sizes = [3, 0, [2]]"), {"pack": 3, "unpack": 1}),
    (BUFFERS, tiled([4, 4, 3]) + op("structured.promote %t"), {"alloc": 3, "dealloc": 3}),
    (
        STATIC,
        PADDED
        + "%a = transform.get_producer_of_operand %p#0[0] : (OP) -> OP\n"
        + op("structured.hoist_pad %a by 2 loops, transpose by [1, 0]"),
        {"for": 4, "transpose": 2},
    ),
    (STATIC, forall([4, 3]) + op("loop.forall_to_for %l", 2), {"for": 2, "forall": 0}),
    (BUFFERS, forall([4, 3]) + op("loop.forall_to_parallel %l"), {"parallel": 1}),
    (STATIC, forall([8]) + "transform.loop.promote_if_one_iteration %l : OP", {"forall": 0}),
    (STATIC, tiled([2]) + op('loop.outline %l {func_name = "rows"}', 2), {"call": 1}),
    (BUFFERS, tiled([2, 2]) + op("loop.coalesce %l#0"), {"for": 1}),
    (SIBLINGS, tiled([2]) + SIBLING, {"for": 1, "abs": 2}),
    (SIBLINGS, forall([2, 3]) + SIBLING, {"forall": 1, "abs": 2}),
    (
        STATIC,
        tiled([0, 0, 1]) + vectorized([6, 4, 1]) + op("loop.pipeline %l {read_latency = 1}"),
        {"for": 1, "transfer_read": 5},
    ),
    (
        STATIC,
        tiled([2]) + op("bufferization.one_shot_bufferize %root"),
        {"subview": 2, "extract_slice": 0},
    ),
    (STATIC, op("insitu.tile %op [4, 3] peel [0, 1]", 2), {"matmul": 4}),
    # Ragged edges: masks throughout, a peeled loop, or masks that are split off afterwards.
    (DYNAMIC, tiled([[1], 1, 1]) + vectorized([[1], 1, 1]) + CLEAN, {"for": 3, "create_mask": 1}),
    (
        matmul(m=7),
        tiled([[2]])
        + "%main, %rest = transform.loop.peel %l : (OP) -> (OP, OP)\n"
        + match("linalg.matmul", "%m").replace("%root", "%main")
        + vectorized([[2], 4, 8]).replace("%t", "%m")
        + "transform.vector.propagate_bounds %main : OP\n",
        {"for": 2, "matmul": 1, "create_mask": 0},
    ),
    (
        matmul(m=7),
        tiled([[2]])
        + vectorized([[2], 4, 8])
        + "%main, %rest = transform.vector.split_masked_loop %l : (OP) -> (OP, OP)\n"
        + match("vector.create_mask", "%masks").replace("%root", "%main")
        + "transform.match.operation_empty %masks : OP\n",
        {"for": 2, "matmul": 0, "transfer_write": 2},
    ),
]


def scheduler(name, body):
    return lambda module: apply(module, script(match(name) + body))


@pytest.mark.parametrize(("payload", "body", "counts"), CASES, ids=range(len(CASES)))
def test_op(payload, body, counts):
    case, name = payload
    names = op_names(check(case, scheduler(name, body), tolerance=1e-5)).split()
    assert {stem: names.count(stem) for stem in counts} == counts


def test_mlir_accepts_the_results():
    steps = iter([scheduler(name, body) for (_, name), body, _ in CASES])
    mlir_accepts([case for (case, _), _, _ in CASES], lambda module: next(steps)(module))


DIVISION = single(
    "%a: tensor<3xi32>",
    "linalg.div ins(%a, %a : tensor<3xi32>, tensor<3xi32>) outs(%a : tensor<3xi32>) -> tensor<3xi32>",
    "tensor<3xi32>",
)
MAXIMUM = single(
    f"%a: {PLAIN}, %b: tensor<5xf32>",
    f"linalg.reduce {{ arith.maximumf }} ins(%a : {PLAIN}) outs(%b : tensor<5xf32>) dimensions = [1]",
    "tensor<5xf32>",
)
CHAINED = SIBLINGS[0]._replace(body=SIBLINGS[0].body.replace("ins(%b", "ins(%p")), "linalg.abs"


@pytest.mark.parametrize(
    ("payload", "body", "message"),
    [
        (DIVISION, op("structured.pad %op pad_to_multiple_of [4]", 3), "divide by the padding"),
        (MAXIMUM, op("structured.pad %op pad_to_multiple_of [4, 4]", 3), "change its reduction"),
        (MAXIMUM, op("structured.pack %op packed_sizes = [0, 4]"), "change its reduction"),
        (STATIC, op("structured.split_reduction %op {split_factor = 3}", 4), "do not divide"),
        (CHAINED, tiled([2]) + SIBLING, "depends on"),
    ],
)
def test_what_would_change_the_values_is_refused(payload, body, message):
    with pytest.raises(Silenceable, match=message):
        check(payload[0], scheduler(payload[1], body))
