"""Fixing vscale, the ways to treat ragged edges, and the active length."""

import numpy as np
import pytest
from support.differential import assert_same
from support.single_ops import mlir_opt
from support.vector_schedules import (
    CANONICALIZE,
    OP,
    assert_same_values,
    match,
    named,
    outcome,
    patterns,
    scheduled,
    script,
)

import insitu
from insitu import interpret
from insitu.errors import CompileError
from insitu.lowering.vectors.active_length import lower_vector_length
from insitu.lowering.vectors.fixing import fix_vscale
from insitu.pipeline.passes.transform import run_pass
from insitu.syntax import parse_module, print_module

MASKS = ("vector.create_mask", "vector.constant_mask", "vector.mask")
TRANSFERS = ("vector.transfer_read", "vector.transfer_write")
TILE = (
    f"%op = {match('linalg.matmul')}\n"
    "%tile, %i, %j, %k = transform.structured.tile_using_for %op tile_sizes [[4], [4], 1]"
    f" : ({OP}) -> ({OP}, {OP}, {OP}, {OP})"
)
VECTORIZE = f"transform.structured.vectorize %tile vector_sizes [[4], [4], 1] : {OP}"
SPLIT = f"%main, %rest = transform.vector.split_masked_loop %i : ({OP}) -> ({OP}, {OP})"


def fix(vscale):
    return f"transform.vector.fix_vscale %f to {vscale} : {OP}"


def matmul(m, n, k, dynamic=False):
    shapes, rng = [(m, k), (k, n), (m, n)], np.random.default_rng(0)
    a, b, c = ("tensor<?x?xf32>" if dynamic else f"tensor<{r}x{s}xf32>" for r, s in shapes)
    text = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    return text, [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]


def is_masked(root):
    return bool(named(root, "vector.mask")) or any(
        op.optional("mask") for op in named(root, *TRANSFERS)
    )


def first_body(module):
    """The innermost loop that comes first, which is the main part of a nest that was split."""
    return next(op for op in named(module, "scf.for") if len(named(op, "scf.for")) == 1)


@pytest.mark.parametrize(("vscale", "stays_masked"), [(1, False), (2, False), (4, True)])
def test_masks_go_where_the_fixed_tiles_divide_the_sizes(vscale, stays_masked):
    text, inputs = matmul(24, 16, 3)
    module = scheduled(text, TILE, VECTORIZE, fix(vscale))
    assert_same_values(text, module, inputs, vscale)
    printed = print_module(module)
    assert f"vector<{4 * vscale}x{4 * vscale}xf32>" in printed
    assert f"insitu.vscale = {vscale}" in printed
    assert not named(module, "vector.vscale")
    assert bool(named(module, *MASKS)) == ("?" in printed) == stays_masked


@pytest.mark.parametrize(("rows", "stays_masked"), [(16, False), (17, True)])
def test_bounds_reach_the_counters_of_a_forall(rows, stays_masked):
    text, inputs = matmul(rows, 24, 3)
    threads = (
        "%tile, %all = transform.structured.tile_using_forall %op tile_sizes [[4], [4]]"
        f" : ({OP}) -> ({OP}, {OP})"
    )
    steps = [f"%op = {match('linalg.matmul')}", threads, VECTORIZE.replace("1]", "3]"), fix(2)]
    module = scheduled(text, *steps)
    assert is_masked(module) == stays_masked
    a, b, c = inputs
    assert_same(interpret.run(module, "main", inputs), [a @ b + c])


def test_the_value_may_come_from_a_parameter_or_a_pass():
    text, _ = matmul(24, 16, 3)
    parameter = "%n = transform.param.constant 2 : i64 -> !transform.param<i64>"
    by_parameter = [parameter, f"{fix('%n')}, !transform.param<i64>"]
    by_pass = scheduled(text, TILE, VECTORIZE)
    run_pass(by_pass, "fix-vscale", "value=2")
    modules = [scheduled(text, TILE, VECTORIZE, *steps) for steps in ([fix(2)], by_parameter)]
    assert len({print_module(module) for module in (*modules, by_pass)}) == 1


@pytest.mark.parametrize(("rows", "copies"), [(16, 1), (20, 2)])
def test_an_empty_remainder_goes(rows, copies):
    text, inputs = matmul(rows, 16, 3)
    peel = f'%l = transform.cast %i : {OP} to !transform.op<"scf.for">\n'
    peel += f'%p:2 = transform.loop.peel %l : (!transform.op<"scf.for">) -> ({OP}, {OP})'
    module = scheduled(text, TILE, peel, fix(2))
    assert_same_values(text, module, inputs, 2)
    products = named(module, "linalg.matmul")
    assert [op.result.type.shape for op in products] == [(8, 8), (4, 8)][:copies]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_split_nest_has_an_unmasked_main_part_at_any_vscale(dynamic):
    text, inputs = matmul(19, 21, 2, dynamic)
    module = scheduled(text, TILE, VECTORIZE, SPLIT)
    assert not is_masked(first_body(module))
    assert len(named(module, "vector.transfer_write")) == 3
    for vscale in (1, 2, 4, 16):
        assert_same_values(text, module, inputs, vscale)


def test_peeling_first_leaves_no_mask_in_the_main_part():
    text, inputs = matmul(19, 21, 2, dynamic=True)
    loop = '!transform.op<"scf.for">'
    steps = [
        f"%inner = transform.cast %j : {OP} to {loop}",
        f"%p:2 = transform.loop.peel %inner : ({loop}) -> ({OP}, {OP})",
        f"%outer = transform.cast %i : {OP} to {loop}",
        f"%q:2 = transform.loop.peel %outer : ({loop}) -> ({OP}, {OP})",
        f"%tiles = {match('linalg.matmul')}",
        VECTORIZE.replace("%tile", "%tiles"),
    ]
    module = scheduled(text, TILE, *steps, CANONICALIZE)
    assert not is_masked(first_body(module))
    for vscale in (1, 2, 4):
        assert_same_values(text, module, inputs, vscale)


def strip_mined(end, length):
    return f"""func.func @main(%data: memref<64xf32>, %n: index) {{
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %vscale = vector.vscale
      %step = arith.muli %vscale, %c4 : index
      %end = affine.apply affine_map<()[n, s] -> ({end})>()[%n, %step]
      scf.for %i = %c0 to %end step %step {{
        %left = affine.apply affine_map<(i)[end] -> ({length})>(%i)[%end]
        %m = vector.create_mask %left : vector<[4]xi1>
        %ones = arith.constant dense<1.0> : vector<[4]xf32>
        vector.maskedstore %data[%i], %m, %ones : memref<64xf32>, vector<[4]xi1>, vector<[4]xf32>
      }}
      return
    }}"""


@pytest.mark.parametrize(
    ("end", "length", "goes"),
    [
        ("s * 3", "end - i", True),
        ("n - n mod s", "end - i", True),
        ("(n floordiv s) * s", "end - i", True),
        ("n", "end - i", False),
        ("s * 3", "end - i - 1", False),
        ("s * 3 + 4", "end - i", False),
        ("32", "end - i", False),
    ],
)
def test_only_masks_that_are_full_for_every_vscale_go(end, length, goes):
    text = strip_mined(end, length)
    module = scheduled(text, CANONICALIZE)
    assert bool(named(module, *MASKS)) != goes
    for vscale in (1, 2, 3):
        assert_same_values(text, module, [np.zeros(64, np.float32), np.int64(29)], vscale)


def test_known_sizes_let_loops_unroll_and_pipeline_and_transposes_leave():
    """Each tile of `%x` is multiplied by the transpose of one tile, `%w`, of size [4] x [4]."""
    tile, whole = "vector<[4]x[4]xf32>", "tensor<8x48xf32>"
    text = f"""func.func @main(%w: tensor<8x8xf32>, %x: {whole}, %y: {whole}) -> {whole} {{
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %c8 = arith.constant 8 : index
      %c48 = arith.constant 48 : index
      %pad = arith.constant 0.0 : f32
      %vscale = vector.vscale
      %step = arith.muli %vscale, %c4 : index
      %r = scf.for %j = %c0 to %c48 step %step iter_args(%t = %y) -> {whole} {{
        %n = affine.min affine_map<(j)[s] -> (48 - j, s)>(%j)[%step]
        %m = vector.create_mask %c8, %n : vector<[4]x[4]xi1>
        %a = vector.transfer_read %w[%c0, %c0], %pad, %m : tensor<8x8xf32>, {tile}
        %b = vector.transfer_read %x[%c0, %j], %pad, %m : {whole}, {tile}
        %at = vector.transpose %a, [1, 0] : {tile} to {tile}
        %p = arith.mulf %at, %b : {tile}
        %u = vector.transfer_write %p, %t[%c0, %j], %m : {tile}, {whole}
        scf.yield %u : {whole}
      }}
      return %r : {whole}
    }}"""
    rng, loop = np.random.default_rng(0), '!transform.op<"scf.for">'
    inputs = [rng.integers(-9, 9, s).astype(np.float32) for s in ((8, 8), (8, 48), (8, 48))]
    find = f'%loop = transform.structured.match ops{{["scf.for"]}} in %f : ({OP}) -> {loop}'
    hoist = [find, f"transform.apply_licm to %loop : {loop}"]
    pipeline = f"%p = transform.loop.pipeline %loop {{read_latency = 1}} : ({loop}) -> {loop}"
    unroll = f"transform.loop.unroll %p {{factor = 6}} : {loop}"

    # While vscale is unknown, the mask varies, and with it all that is read under it.
    assert named(first_body(scheduled(text, CANONICALIZE, *hoist)), "vector.transpose")

    hoisted = scheduled(text, fix(2), *hoist)
    assert not named(first_body(hoisted), "vector.transpose")

    pipelined = scheduled(text, fix(2), *hoist, pipeline)
    (product,) = named(pipelined, "arith.mulf")
    assert product.operands[1] in first_body(pipelined).body.args

    unrolled = scheduled(text, fix(2), *hoist, pipeline, unroll, CANONICALIZE)
    assert not named(unrolled, "scf.for", *MASKS)
    assert [len(named(unrolled, name)) for name in ("vector.transpose", "arith.mulf")] == [1, 6]
    for module in (hoisted, pipelined, unrolled):
        assert_same_values(text, module, inputs, 2)


@pytest.mark.parametrize("vector_bits", [128, 384, 512])
@pytest.mark.parametrize("edges", [[], [SPLIT]], ids=["masked", "split"])
def test_scalable_tiles_run_on_the_host(vector_bits, edges):
    text, (a, b, c) = matmul(19, 21, 3, dynamic=True)
    lower = [patterns("reduction_to_contract", "lower_masked_transfers"), patterns("lower_masks")]
    schedule = script(TILE, VECTORIZE, *edges, *lower)
    program = insitu.compile(text, schedule=schedule, vector_bits=vector_bits)
    assert_same(program(a, b, c), [a @ b + c])


LIMITED = """func.func @main(%x: memref<21xi32>, %y: memref<21xi32>, %n: index) -> i32 {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %end:2 = scf.while (%i = %c0, %sum = %zero) : (index, i32) -> (index, i32) {
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %i, %sum : index, i32
  } do {
  ^bb0(%i: index, %sum: i32):
    %left = arith.subi %n, %i : index
    %vl = vector.get_vl %left : vector<[4]xi32>
    %total = vector.set_vl %vl -> (i32) {
      %a = vector.load %x[%i] : memref<21xi32>, vector<[4]xi32>
      %b = vector.transfer_read %y[%i], %zero : memref<21xi32>, vector<[4]xi32>
      %q = arith.divsi %a, %b : vector<[4]xi32>
      vector.store %q, %x[%i] : memref<21xi32>, vector<[4]xi32>
      %odd = arith.trunci %q : vector<[4]xi32> to vector<[4]xi1>
      vector.transfer_write %a, %y[%i], %odd : vector<[4]xi32>, memref<21xi32>
      %s = vector.reduction <add>, %q, %sum : vector<[4]xi32> into i32
      vector.yield %s : i32
    }
    %next = arith.addi %i, %vl : index
    scf.yield %next, %total : index, i32
  }
  return %end#1 : i32
}"""


@pytest.mark.parametrize("vscale", [1, 2, 16])
def test_lanes_beyond_the_active_length_do_nothing(vscale):
    lowered, fixed = parse_module(LIMITED), parse_module(LIMITED)
    lower_vector_length(lowered)
    fix_vscale([fixed], vscale)
    program = insitu.compile(LIMITED, vector_bits=128 * vscale)
    for count in (0, 13, 21):
        x, y = np.arange(50, 71, dtype=np.int32), np.arange(1, 22, dtype=np.int32)
        y[count:] = 0
        inputs, quotients = [x, y, np.int64(count)], x[:count] // y[:count]
        expected = outcome(parse_module(LIMITED), inputs, vscale)
        assert expected[0] == quotients.sum()
        assert expected[1].tolist() == [*quotients, *x[count:]]
        for module in (lowered, fixed):
            assert not named(module, "vector.get_vl", "vector.set_vl")
            assert_same(outcome(module, inputs, vscale), expected)
        assert_same([*program(*inputs), *inputs], expected)


def test_mlir_reads_what_is_left_of_our_own_ops():
    lowered = parse_module(LIMITED)
    lower_vector_length(lowered)
    split = scheduled(matmul(19, 21, 2)[0], TILE, VECTORIZE, SPLIT, fix(2))
    assert len(mlir_opt([print_module(lowered), print_module(split)])) == 2


def test_a_full_active_length_needs_no_mask():
    text = """func.func @main(%x: memref<32xf32>) {
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %n = arith.constant 32 : index
      %vscale = vector.vscale
      %step = arith.muli %vscale, %c4 : index
      scf.for %i = %c0 to %n step %step {
        %left = arith.subi %n, %i : index
        %vl = vector.get_vl %left : vector<[4]xf32>
        vector.set_vl %vl {
          %v = vector.load %x[%i] : memref<32xf32>, vector<[4]xf32>
          %w = arith.addf %v, %v : vector<[4]xf32>
          vector.store %w, %x[%i] : memref<32xf32>, vector<[4]xf32>
        }
      }
      return
    }"""
    for vscale, stays_masked in ((2, False), (3, True)):
        module = scheduled(text, fix(vscale))
        assert bool(named(module, *MASKS)) == stays_masked
        assert_same_values(text, module, [np.arange(32, dtype=np.float32)], vscale)


def test_a_limited_write_does_not_hide_an_earlier_one():
    text = """func.func @main(%t: tensor<8xf32>, %n: index) -> tensor<8xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %ones = arith.constant dense<1.0> : vector<[4]xf32>
      %twos = arith.constant dense<2.0> : vector<[4]xf32>
      %u = vector.transfer_write %ones, %t[%c0] : vector<[4]xf32>, tensor<8xf32>
      %r = vector.set_vl %n -> (tensor<8xf32>) {
        %s = scf.for %i = %c0 to %n step %c1 iter_args(%x = %t) -> tensor<8xf32> {
          %w = vector.transfer_write %twos, %u[%c0] : vector<[4]xf32>, tensor<8xf32>
          scf.yield %w : tensor<8xf32>
        }
        vector.yield %s : tensor<8xf32>
      }
      return %r : tensor<8xf32>
    }"""
    inside = [f"%loop = {match('scf.for')}", CANONICALIZE.replace("%f", "%loop")]
    module = scheduled(text, CANONICALIZE, *inside)
    assert_same_values(text, module, [np.zeros(8, np.float32), np.int64(3)], 2)


_CALLER = """func.func private @g(vector<[4]xf32>)
func.func @main(%v: vector<[4]xf32>) { call @g(%v) : (vector<[4]xf32>) -> ()\n return }"""
_PART = """func.func @main(%v: vector<[4]xf32>) -> vector<4xf32> {
  %p = vector.scalable.extract %v[8] : vector<4xf32> from vector<[4]xf32>
  return %p : vector<4xf32> }"""
_MIXED = """func.func @main(%a: vector<[4]xf32>, %b: vector<4xf32>, %c: f32) -> f32 {
  %r = vector.contract {iterator_types = ["reduction"], indexing_maps = [affine_map<(k) -> (k)>,
      affine_map<(k) -> (k)>, affine_map<(k) -> ()>]} %a, %b, %c
      : vector<[4]xf32>, vector<4xf32> into f32
  return %r : f32 }"""


@pytest.mark.parametrize(
    ("text", "steps", "message"),
    [
        (_PART, [fix(0)], "fix_vscale' op expects a vscale from 1 to 512"),
        (_PART, [fix(4), fix(8)], "already assumes a vscale of 4, not 8"),
        (_PART, [fix(2)], "out of bounds when vscale is 2"),
        (_MIXED, [patterns("lower_contraction"), fix(2)], "scalable in only some"),
        (
            _CALLER,
            [
                f"%h:2 = transform.split_handle %f : ({OP}) -> ({OP}, {OP})",
                fix(2).replace("%f", "%h#1"),
            ],
            "has to be fixed for both at once",
        ),
    ],
)
def test_refusals_say_where(text, steps, message):
    with pytest.raises(CompileError, match=message) as caught:
        scheduled(text, *steps)
    assert ":" in str(caught.value).partition(" error: ")[0]
