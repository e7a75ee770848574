"""Lowering StableHLO: the specification's edges, the ops that JAX does not emit, and the code."""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
from support import tools
from support.stablehlo import check, check_op, function, lowered, type_of

import insitu
from insitu import interpret, targets
from insitu.analysis.indices import trip_count
from insitu.errors import CompileError, ExecutionError
from insitu.importers import lower_to_linalg
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.syntax import parse_module, print_module


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def combiner(name, element="f32"):
    type = f"tensor<{element}>"
    return f"{{ ^bb0(%x: {type}, %y: {type}): %z = stablehlo.{name} %x, %y : {type} stablehlo.return %z : {type} }}"


def names(module):
    return [op.name for op in module.walk()]


def test_integer_powers_wrap_and_take_any_exponent():
    power = "%r = stablehlo.power %a, %b : $types"
    check_op(
        power,
        [i32(2, -1, -1, 1, 0, 0, 3, 3), i32(-1, -3, -4, -9, 0, -1, 4, 70)],
        i32(0, -1, 1, 1, 1, 0, 81, pow(3, 70, 2**32) - 2**32 * (pow(3, 70, 2**32) >> 31)),
    )
    bases, exponents = np.array([3, 2, 255], np.uint8), np.array([200, 129, 131], np.uint8)
    check_op(power, [bases, exponents], bases**exponents)


def test_booleans_add_as_or():
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    for name, expected in (("add", a | b), ("multiply", a & b), ("minimum", a & b)):
        check_op(f"%r = stablehlo.{name} %a, %b : $types", [a, b], expected)
    check_op("%r = stablehlo.compare GT, %a, %b : $types", [a, b], a > b)
    check_op("%r = stablehlo.dot %a, %b : $types", [a, b], np.True_)


def test_total_order():
    ordered = f32(-np.nan, -np.inf, -1, -0.0, 0.0, 1e-45, np.inf, np.nan)
    body = "%r = stablehlo.compare LT, %a, %b, TOTALORDER : $types"
    check_op(body, [ordered, np.roll(ordered, -1)], np.arange(8) < 7)


def test_scalar_operands_of_select_and_clamp():
    check_op(
        "%r = stablehlo.select %a, %b, %c : $types", [np.False_, f32(1, 2), f32(3, 4)], f32(3, 4)
    )
    check_op(
        "%r = stablehlo.clamp %a, %b, %c : $types",
        [np.float32(0), f32(-1, np.nan, 9), f32(5, 5, 5)],
        f32(0, np.nan, 5),
    )


@pytest.mark.parametrize("start", [np.int8(-5), np.int64(2), np.uint8(200), np.uint64(2**64 - 1)])
def test_slice_starts_are_clamped(start):
    data, first = counting(6), min(max(int(start), 0), 4)
    check_op(
        "%r = stablehlo.dynamic_slice %a, %b, sizes = [2] : $types",
        [data, start],
        data[first : first + 2],
    )
    updated = np.concatenate([data[:first], f32(-1, -2), data[first + 2 :]])
    check_op(
        "%r = stablehlo.dynamic_update_slice %a, %b, %c : $types",
        [data, f32(-1, -2), start],
        updated,
    )


def test_scatter_drops_a_window_that_is_partly_outside():
    numbers = "update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"
    body = f'%r = "stablehlo.scatter"(%a, %b, %c) ({combiner("add")}) {{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}} : $types'
    updates = np.stack([f32(1, 2, 3), f32(10, 20, 30), f32(7, 7, 7), f32(100, 200, 300)])
    check_op(body, [np.zeros(4, np.float32), i32(-1, 2, 9, 1), updates], f32(0, 100, 200, 300))
    check_op(body, [f32(0, 0, 0), np.array([2**64 - 1], np.uint64), updates[:1]], f32(0, 0, 0))
    check_op(body, [f32(0, 0, 0), np.array([2**63 - 1], np.int64), updates[:1]], f32(0, 0, 0))


def test_reduction_in_a_wider_type():
    body = f'%r = "stablehlo.reduce"(%a, %b) ({combiner("add", "i32")}) {{dimensions = array<i64: 0>}} : $types'
    check_op(body, [np.full(9, -100, np.int8), np.int8(-1)], np.int32(-901))


def test_running_total_takes_one_step_an_element_only_with_neutral_padding():
    def text(init):
        window = "window_dimensions = array<i64: 4>, padding = dense<[[3, 0]]> : tensor<1x2xi64>"
        body = f"""%i = stablehlo.constant dense<{init}> : tensor<f32>
          %r = "stablehlo.reduce_window"(%a, %i) ({combiner("add")}) {{{window}}} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>"""
        return function(body, [counting(4)], [counting(4)])

    check(text(0.0), [f32(1, 2, 3, 4)], [f32(1, 3, 6, 10)])
    assert "tensor.pad" not in names(lowered(text(0.0)))
    check(text(100.0), [f32(1, 2, 3, 4)], [f32(401, 303, 206, 110)])


def test_reversed_window():
    body = """%r = stablehlo.convolution(%a, %b) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {reverse = [true]}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : $types"""
    data, kernel = f32(1, 4, 9, 16), f32(1, 10)
    check_op(
        body, [data[None, None], kernel[None, None]], np.convolve(data, kernel, "valid")[None, None]
    )


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ((2, 1, 6), (1, 4, 3, 1)),
        ((1, 1), (1, 1, 1)),
        ((6, 4, 5), (2, 12, 1, 5)),
        ((1, 5), (5, 1)),
        ((1,), ()),
    ],
)
def test_reshape(source, result):
    check_op(
        "%r = stablehlo.reshape %a : $types", [counting(*source)], counting(*source).reshape(result)
    )


@pytest.mark.parametrize("size", [1, 2, 7, 16, 100])
def test_sort_is_stable_and_needs_no_heap(size):
    keys, order = (
        np.random.default_rng(size).integers(0, 5, size, np.int32),
        np.arange(size, dtype=np.int32),
    )
    body = """%r:2 = "stablehlo.sort"(%a, %b) ({
      ^bb0(%w: tensor<i32>, %x: tensor<i32>, %y: tensor<i32>, %z: tensor<i32>):
        %less = stablehlo.compare LT, %w, %x : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %less : tensor<i1>
      }) : $types"""
    expected = [np.sort(keys), np.argsort(keys, kind="stable").astype(np.int32)]
    program = check(function(body, [keys, order], expected), [keys, order], expected, check=True)
    assert size < 16 or 16 * size <= program.arena_bytes <= 16 * size + 128


def test_map_may_use_outer_values_and_other_dialects():
    body = """%r = "stablehlo.map"(%a) ({ ^bb0(%x: tensor<f32>):
        %y = arith.mulf %x, %b : tensor<f32>
        %z = stablehlo.negate %y : tensor<f32>
        stablehlo.return %z : tensor<f32>
      }) {dimensions = array<i64: 0>} : (tensor<2xf32>) -> tensor<2xf32>"""
    check_op(body, [f32(1, 2), np.float32(3)], f32(-3, -6))


def test_broadcasting_ops():
    check_op(
        "%r = chlo.broadcast_subtract %a, %b : $types",
        [counting(2, 1), counting(3)],
        counting(2, 1) - counting(3),
    )
    body = "%r = chlo.broadcast_compare %a, %b {comparison_direction = #chlo<comparison_direction GE>, broadcast_dimensions = array<i64: 0>} : $types"
    check_op(body, [counting(2, 2), f32(1, 3)], counting(2, 2) >= f32(1, 3)[:, None])
    check_op(
        "%r = stablehlo.broadcast %a, sizes = [2] : $types",
        [f32(1, 2, 3)],
        np.tile(f32(1, 2, 3), (2, 1)),
    )


def test_batch_normalization():
    x, g = np.random.default_rng(0).standard_normal((2, 4, 3, 2)).astype(np.float32)
    scale, offset, attributes = (
        f32(1, 2, 3),
        f32(4, 5, 6),
        "{epsilon = 0.5 : f32, feature_index = 1 : i64} : $types",
    )
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    inverse = (variance[:, None] + 0.5) ** -0.5
    normal = (x - mean[:, None]) * inverse
    y = normal * scale[:, None] + offset[:, None]
    check_op(
        f'%r:3 = "stablehlo.batch_norm_training"(%a, %b, %c) {attributes}',
        [x, scale, offset],
        y,
        mean,
        variance,
        tolerance=1e-5,
    )
    check_op(
        f'%r = "stablehlo.batch_norm_inference"(%a, %b, %c, %d, %e) {attributes}',
        [x, scale, offset, mean, variance],
        y,
        tolerance=1e-5,
    )
    of_scale, of_offset = (g * normal).sum((0, 2)), g.sum((0, 2))
    of_x = scale[:, None] * inverse * (g - (of_offset[:, None] + normal * of_scale[:, None]) / 8)
    check_op(
        f'%r:3 = "stablehlo.batch_norm_grad"(%a, %b, %c, %d, %e) {attributes}',
        [x, scale, mean, variance, g],
        of_x,
        of_scale,
        of_offset,
        tolerance=1e-5,
    )


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky(lower):
    root = np.random.default_rng(1).standard_normal((2, 4, 4))
    matrix = root @ root.mT + np.eye(4)
    given = np.tril(matrix) if lower else np.triu(matrix)
    body = f"%r = stablehlo.cholesky %a, lower = {str(lower).lower()} : $types"
    check_op(body, [given], np.linalg.cholesky(matrix, upper=not lower), tolerance=1e-12)


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_gives_nan_for_each_matrix_that_is_not_positive_definite(lower):
    given = np.float32([[[1, 1], [1, 1]], [[4, 0], [0, 9]], [[1, 2], [2, 1]]])
    expected = np.full_like(given, np.nan)
    expected[1] = [[2, 0], [0, 3]]
    check_op(
        f"%r = stablehlo.cholesky %a, lower = {str(lower).lower()} : $types", [given], expected
    )


def dot_by(operands, sums, count=1):
    return (
        "%r = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], algorithm = <"
        f"lhs_precision_type = {operands}, rhs_precision_type = {operands}, "
        f"accumulation_type = {sums}, lhs_component_count = {count}, rhs_component_count = {count}, "
        "num_primitive_operations = 1, allow_imprecise_accumulation = false> : $types"
    )


@pytest.mark.parametrize("operands", ["f32", "f64"])
def test_an_algorithm_widens_the_sum(operands):
    rows = np.float32([[1e8, 1, -1e8], [1, 1e8, -1e8], [1e8, -1e8, 1]])
    check_op(dot_by(operands, "f64"), [rows, f32(1, 1, 1)], f32(1, 1, 1))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (dot_by("f32", "f128"), "an algorithm in 'f128'"),
        (dot_by("i8", "f32"), "three float types"),
        (dot_by("f32", "f32", 0), "three positive counts"),
        (dot_by("f32", "f32").replace("accumulation_type", "sum_type"), "dot_algorithm"),
    ],
    ids=["too wide", "integer", "no component", "unknown field"],
)
def test_an_algorithm_that_cannot_be_met_is_refused(body, message):
    with pytest.raises(CompileError, match=f":2:.*{message}"):
        insitu.compile(function(body, [np.ones((1, 1), np.float32), f32(1)], [f32(1)]))


@pytest.mark.parametrize("flags", ["1100", "1001", "0110", "0001", "1111"])
def test_triangular_solve(flags):
    left, lower, unit, transposed = (flag == "1" for flag in flags)
    a = np.random.default_rng(2).uniform(1, 2, (2, 3, 3))
    b = np.random.default_rng(3).standard_normal((2, 3, 4) if left else (2, 4, 3))
    used = np.where(np.eye(3) * unit, 1, np.tril(a) if lower else np.triu(a))
    inverse = np.linalg.inv(used.mT if transposed else used)
    attributes = f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}".lower()
    body = f'%r = "stablehlo.triangular_solve"(%a, %b) {{{attributes}, transpose_a = #stablehlo<transpose {"NO_" * (not transposed)}TRANSPOSE>}} : $types'
    check_op(body, [a, b], inverse @ b if left else b @ inverse, tolerance=1e-12)


def test_threefry_gives_the_published_block():
    body = "%r:2 = stablehlo.rng_bit_generator %a, algorithm = THREE_FRY : $types"
    block = np.array([0x6B200159, 0x99BA4EFE], np.uint32)
    check_op(body, [np.zeros(2, np.uint64)], np.array([0, 1], np.uint64), block)
    state = np.zeros(3, np.uint64)
    with pytest.raises(CompileError, match="state of two integers for THREE_FRY"):
        insitu.compile(function(body, [state], [state, block]))


@pytest.mark.parametrize(("index", "expected"), [(0, 10), (1, 11), (2, 12), (3, 12), (-1, 12)])
def test_case_out_of_range_takes_the_last_branch(index, expected):
    branches = ", ".join(
        f"{{ %k = stablehlo.constant dense<{n}> : tensor<i32> stablehlo.return %k : tensor<i32> }}"
        for n in (10, 11, 12)
    )
    check_op(
        f'%r = "stablehlo.case"(%a) ({branches}) : $types', [np.int32(index)], np.int32(expected)
    )


def counted_loop(step):
    """Returns its counter, and how often it ran."""
    body = f"""%zero = stablehlo.constant dense<0> : tensor<i32>
      %r:3 = stablehlo.while(%i = %a, %n = %zero, %end = %b) : tensor<i8>, tensor<i32>, tensor<i8>
      cond {{
        %more = stablehlo.compare LT, %i, %end : (tensor<i8>, tensor<i8>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : tensor<i32>
        %step = stablehlo.constant dense<{step}> : tensor<i8>
        %j = stablehlo.add %i, %step : tensor<i8>
        %m = stablehlo.add %n, %one : tensor<i32>
        stablehlo.return %j, %m, %end : tensor<i8>, tensor<i32>, tensor<i8>
      }}"""
    return function(body, [np.int8(0)] * 2, [np.int8(0), np.int32(0)])


def test_a_counted_loop_is_a_for_over_scalars():
    (loop,) = (op for op in lowered(counted_loop(1)).walk() if op.name == "scf.for")
    assert [str(result.type) for result in loop.results] == ["i8", "i32"]
    check(counted_loop(1), [np.int8(-100), np.int8(127)], [np.int8(127), np.int32(227)])
    check(counted_loop(1), [np.int8(5), np.int8(-3)], [np.int8(5), np.int32(0)])


def test_a_counter_that_may_wrap_stays_a_while():
    assert "scf.while" in names(lowered(counted_loop(100)))
    check(counted_loop(100), [np.int8(50), np.int8(90)], [np.int8(94), np.int32(3)])


def test_tuples_are_spread_out_and_tokens_dropped():
    text = """
    func.func @main(%t: !stablehlo.token, %a: tuple<tensor<ui8>, tuple<tensor<2xf32>>>) -> (!stablehlo.token, tuple<tensor<2xf32>, tensor<ui8>>) {
      %u = stablehlo.create_token : !stablehlo.token
      %v = stablehlo.after_all %t, %u : !stablehlo.token
      %r = call @swap(%a) : (tuple<tensor<ui8>, tuple<tensor<2xf32>>>) -> tuple<tensor<2xf32>, tensor<ui8>>
      return %v, %r : !stablehlo.token, tuple<tensor<2xf32>, tensor<ui8>>
    }
    func.func private @swap(%a: tuple<tensor<ui8>, tuple<tensor<2xf32>>>) -> tuple<tensor<2xf32>, tensor<ui8>> {
      %0 = stablehlo.get_tuple_element %a[0] : (tuple<tensor<ui8>, tuple<tensor<2xf32>>>) -> tensor<ui8>
      %1 = stablehlo.get_tuple_element %a[1] : (tuple<tensor<ui8>, tuple<tensor<2xf32>>>) -> tuple<tensor<2xf32>>
      %2 = stablehlo.get_tuple_element %1[0] : (tuple<tensor<2xf32>>) -> tensor<2xf32>
      %3 = stablehlo.tuple %2, %0 : tuple<tensor<2xf32>, tensor<ui8>>
      return %3 : tuple<tensor<2xf32>, tensor<ui8>>
    }"""
    check(text, [np.uint8(200), f32(1, 2)], [f32(1, 2), np.uint8(200)])


MIXED = """
func.func @main(%a: tensor<2xui32>, %n: index) -> tensor<2xui32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a) -> tensor<2xui32> {
    %y = func.call @halve(%x) : (tensor<2xui32>) -> tensor<2xui32>
    scf.yield %y : tensor<2xui32>
  }
  return %r : tensor<2xui32>
}
func.func @halve(%x: tensor<2xui32>) -> tensor<2xui32> {
  %two = stablehlo.constant dense<2> : tensor<2xui32>
  %y = stablehlo.divide %x, %two : tensor<2xui32>
  return %y : tensor<2xui32>
}"""


def test_ops_of_other_dialects_keep_their_types():
    check(
        MIXED,
        [np.array([2**32 - 1, 9], np.uint32), np.int64(2)],
        [np.array([2**30 - 1, 2], np.uint32)],
    )


def test_mhlo_of_2021():
    text = """
    func @main(%a: tensor<2x3xf32>, %b: tensor<3xf32>) -> (tensor<2xf32>, tensor<3x2xi1>) {
      %0 = "mhlo.dot_general"(%a, %b) {dot_dimension_numbers = {lhs_contracting_dimensions = dense<1> : tensor<1xi64>, rhs_contracting_dimensions = dense<0> : tensor<1xi64>, lhs_batching_dimensions = dense<> : tensor<0xi64>}, precision_config = ["DEFAULT", "DEFAULT"]} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>
      %1 = "mhlo.broadcast_in_dim"(%b) {broadcast_dimensions = dense<0> : tensor<1xi64>} : (tensor<3xf32>) -> tensor<3x2xf32>
      %2 = "mhlo.transpose"(%a) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
      %3 = "mhlo.compare"(%1, %2) {comparison_direction = "GT"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xi1>
      %4 = mhlo.constant dense<1.0> : tensor<f32>
      %5 = mhlo.reduce(%a init: %4) applies mhlo.add across dimensions = [1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
      %6 = mhlo.add %0, %5 : tensor<2xf32>
      return %6, %3 : tensor<2xf32>, tensor<3x2xi1>
    }"""
    a, b = counting(2, 3), f32(2, 9, 1)
    check(text, [a, b], [a @ b + a.sum(1) + 1, b[:, None] > a.T])


@pytest.mark.parametrize("shape", [(300,), (300, 2)])
def test_long_sums_of_bf16_do_not_stall(shape):
    ones, zero = np.ones(shape, ml_dtypes.bfloat16), np.zeros((), ml_dtypes.bfloat16)
    totals = np.cumsum(ones, 0, np.float32).astype(ones.dtype)
    body = (
        "%r = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [0] : $types"
    )
    check_op(body, [ones, zero], totals[-1])
    sizes, others = "300" + ", 1" * (len(shape) - 1), ", [0, 0]" * (len(shape) - 1)
    for low, expected in ((299, totals), (0, totals[-1:])):
        body = f"""%r = "stablehlo.reduce_window"(%a, %b) ({combiner("add", "bf16")}) {{window_dimensions = array<i64: {sizes}>,
          padding = dense<[[{low}, 0]{others}]> : tensor<{len(shape)}x2xi64>}} : $types"""
        check_op(body, [ones, zero], expected)


def test_dynamic_sizes_broadcast_or_fail():
    text = """func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x1xf32>, %c: tensor<f32>) -> tensor<?x?xf32> {
      %0 = chlo.broadcast_subtract %a, %b : (tensor<?x?xf32>, tensor<?x1xf32>) -> tensor<?x?xf32>
      %1 = chlo.broadcast_multiply %c, %0 : (tensor<f32>, tensor<?x?xf32>) -> tensor<?x?xf32>
      return %1 : tensor<?x?xf32>
    }"""
    a, b, c = counting(1, 3), counting(4, 1), np.array(2, np.float32)
    program = check(text, [a, b, c], [(a - b) * c])
    for a, b in ((counting(4, 3), counting(1, 1)), (counting(0, 3), counting(1, 1))):
        np.testing.assert_array_equal(program(a, b, c)[0], (a - b) * c, strict=True)
    for rows in (0, 3):
        with pytest.raises(ExecutionError, match="cannot broadcast its operands along axis 0"):
            program(counting(4, 3), counting(rows, 1), c)


# The code that comes out.


def test_a_grouped_convolution_is_one_op_on_its_operands():
    body = """%r = stablehlo.convolution(%a, %b) dim_numbers = [0, f, b]x[i, o, 0]->[f, b, 0], window = {stride = [2]}
      {batch_group_count = 1 : i64, feature_group_count = 4 : i64} : $types"""
    module = lowered(function(body, [counting(9, 8, 2), counting(2, 4, 3)], [counting(4, 2, 4)]))
    (generic,) = (op for op in module.walk() if op.name == "linalg.generic")
    assert generic.operands[:2] == generic.block.args
    assert generic.result.users()[0].name == "func.return"


def scan(rows, write):
    type = f"tensor<{rows}x16xf32>"
    return f"""
    func.func @main(%a: {type} {{tf.aliasing_output = 0 : i32}}, %row: tensor<1x16xf32>) -> {type} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %end = stablehlo.constant dense<3> : tensor<i32>
      %r:2 = stablehlo.while(%i = %zero, %x = %a) : tensor<i32>, {type}
      cond {{
        %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %y = {write.replace("$T", type)}
        %j = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %j, %y : tensor<i32>, {type}
      }}
      return %r#1 : {type}
    }}"""


ROW_WRITES = [
    "stablehlo.dynamic_update_slice %x, %row, %i, %zero : ($T, tensor<1x16xf32>, tensor<i32>, tensor<i32>) -> $T",
    f'"stablehlo.scatter"(%x, %i, %row) ({combiner("add").replace("%x", "%p").replace("%y", "%q")}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0]>}} : ($T, tensor<i32>, tensor<1x16xf32>) -> $T',
]


@pytest.mark.parametrize("write", ROW_WRITES, ids=["dynamic_update_slice", "scatter"])
def test_a_scan_touches_only_the_rows_that_it_writes(write):
    text = scan(5000, write)
    program, table = insitu.compile(text, check=True), np.zeros((5000, 16), np.float32)
    program(table, counting(1, 16), out=[table])
    np.testing.assert_array_equal(table[:4], counting(1, 16) * f32(1, 1, 1, 0)[:, None])
    assert program.arena_bytes == 0

    # The table is only ever indexed or sliced: no op takes all of it.
    module = stages.lower(parse_module(text), Options(targets.host())).module
    assert all(trip_count(op) in range(17) for op in module.walk() if op.name == "scf.for")
    assert not any(
        op.operands[0].type.shape == table.shape for op in module.walk() if op.name == "memref.copy"
    )


def test_upstream_reads_the_result():
    tools.require("mlir-opt-22")
    for text in (
        MIXED,
        counted_loop(100),
        scan(9, ROW_WRITES[1]),
        expectation("eq", f32(1), f32(1)),
    ):
        printed = print_module(lowered(text))
        subprocess.run(["mlir-opt-22"], input=printed, text=True, check=True, capture_output=True)


# Checks.


def expectation(name, got, want):
    return f"""func.func @main(%a: {type_of(got)}, %b: {type_of(want)}) {{
      stablehlo.custom_call @check.expect_{name}(%a, %b) {{has_side_effect = true}} : ({type_of(got)}, {type_of(want)}) -> ()
      return
    }}"""


def steps_from(value, count):
    return (f32(value).view(np.int32) + count).view(np.float32)[0]


def test_checks_that_hold():
    same = f32(np.nan, np.inf, 0.0)
    close = [f32(*same, 1, -1e-45), f32(np.nan, np.inf, -0.0, steps_from(1, 3), 1e-45)]
    for name, pair in (
        ("eq", [same, same]),
        ("close", close),
        ("almost_eq", [f32(*same, 1), f32(*same, 1.0009)]),
    ):
        check(expectation(name, *pair), pair, [])


@pytest.mark.parametrize(
    ("name", "got", "want", "message"),
    [
        (
            "eq",
            np.array([[1, 2], [250, 4]], np.uint8),
            np.array([[1, 2], [3, 5]], np.uint8),
            "[1, 0]: got 250, expected 3",
        ),
        ("eq", np.int16(-1), np.int16(1), "[]: got -1, expected 1"),
        ("close", f32(0, 1), f32(0, steps_from(1, 4)), "[1]: got 1.0, expected 1.0000005"),
        ("close", f32(np.inf), f32(steps_from(np.inf, -1)), "[0]: got inf, expected 3.4028235e+38"),
        (
            "almost_eq",
            np.array([-2.5, np.nan]),
            np.array([-2.5, 0.1]),
            "[1]: got nan, expected 0.1",
        ),
        (
            "almost_eq",
            np.array([1], np.float16),
            np.array([1.002], np.float16),
            "[0]: got 1.0, expected 1.002",
        ),
    ],
)
def test_a_failed_check_names_the_index_and_both_values(name, got, want, message):
    text, arguments = expectation(name, got, want), [np.array(got), np.array(want)]
    pattern = re.escape(f"error: check.expect_{name} failed at index {message}\n")
    with pytest.raises(ExecutionError, match=f":2:7: {pattern}"):
        insitu.compile(text)(*arguments)
    with pytest.raises(ExecutionError, match=pattern):
        interpret.run(lowered(text), "main", arguments)


@pytest.mark.parametrize(
    ("type", "op", "message"),
    [
        ("2xcomplex<f16>", "stablehlo.add %a, %a : $T", "not supported on 'complex<f16>'"),
        ("2x!quant.uniform<i8:f32, 0.5>", "stablehlo.convert %a : $T", "uniform_quantize"),
        ("2xf8E5M2", "stablehlo.negate %a : $T", "not supported on 'f8E5M2'"),
        ("2xf32", "stablehlo.custom_call @my_kernel(%a) : ($T) -> $T", "calls @my_kernel"),
        ("2xf32", '"stablehlo.all_gather"(%a) : ($T) -> $T', "one device"),
    ],
)
def test_what_is_unsupported_is_named(type, op, message):
    text = f"func.func @main(%a: $T) -> $T {{\n%r = {op}\nreturn %r : $T\n}}"
    with pytest.raises(CompileError, match=f":2:6: error: .*{message}"):
        insitu.compile(text.replace("$T", f"tensor<{type}>"))


def test_every_entry_keeps_its_signature():
    names = ("first", "second", "helper")
    module = parse_module(
        "".join(
            f"""func.func private @{name}(%x: tensor<ui8>) -> tensor<ui8> {{
              %r = stablehlo.add %x, %x : tensor<ui8>
              return %r : tensor<ui8>
            }}"""
            for name in names
        )
    )
    functions = module.body.ops
    lower_to_linalg(module, functions[:2])
    assert [str(f.body.args[0].type) for f in functions] == ["tensor<ui8>", "tensor<ui8>", "i8"]


def test_batch_normalization_of_half_floats_sums_in_f32():
    x, ones = np.full((4096, 2), 1.5, np.float16), np.ones(2, np.float16)
    attributes = "{epsilon = 0.5 : f32, feature_index = 1 : i64} : $types"
    body = f'%r:3 = "stablehlo.batch_norm_training"(%a, %b, %c) {attributes}'
    check_op(body, [x, ones, ones], np.ones_like(x), x[0], 0 * ones)
