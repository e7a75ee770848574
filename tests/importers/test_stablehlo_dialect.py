"""StableHLO's syntax and verifiers."""

import re

import pytest

from insitu.errors import CompileError
from insitu.syntax import parse_module, print_module

ARGUMENTS = "%m: $M, %v: $V, %s: $S, %i: $I, %k: tensor<4x1xi32>, %c: tensor<1x5x2xf32>, %w: tensor<3x2x4xf32>"
TYPES = {"$M": "tensor<2x3xf32>", "$V": "tensor<3xf32>", "$S": "tensor<f32>", "$I": "tensor<i32>"}
ADD = "({ ^bb0(%x: $S, %y: $S): %z = stablehlo.add %x, %y : $S stablehlo.return %z : $S })"
CONVOLUTION = "stablehlo.convolution(%c, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[1, 0]], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x2x4xf32>"
GATHER = '"stablehlo.gather"(%m, %k) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 3>}> : ($M, tensor<4x1xi32>) -> tensor<4x3xf32>'
SCATTER = f'"stablehlo.scatter"(%m, %i, %v) {ADD} {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>}} : ($M, $I, $V) -> $M'
POOL = f'"stablehlo.reduce_window"(%v, %s) {ADD} {{window_dimensions = array<i64: 2>}} : ($V, $S) -> tensor<2xf32>'
DOT = "stablehlo.dot_general %m, %v, contracting_dims = [1] x [0], precision = [DEFAULT, HIGHEST] : ($M, $V) -> tensor<2xf32>"
REDUCE = (
    "stablehlo.reduce(%m init: %s) applies stablehlo.add across dimensions = [0] : ($M, $S) -> $V"
)
SLICE = "stablehlo.slice %m [0:2, 0:3:2] : ($M) -> tensor<2x2xf32>"
PAD = "stablehlo.pad %v, %s, low = [-1], high = [0], interior = [1] : ($V, $S) -> tensor<4xf32>"
BROADCAST = "stablehlo.broadcast_in_dim %v, dims = [1] : ($V) -> $M"
TRANSPOSE = "stablehlo.transpose %m, dims = [1, 0] : ($M) -> tensor<3x2xf32>"
DYNAMIC_SLICE = "stablehlo.dynamic_slice %v, %i, sizes = [2] : ($V, $I) -> tensor<2xf32>"
COMPARE = "stablehlo.compare LT, %s, %s, FLOAT : ($S, $S) -> tensor<i1>"
TOP_K = "chlo.top_k(%v, k = 2) : $V -> (tensor<2xf32>, tensor<2xi32>)"


def spelled(text):
    return re.sub(r"\$[MVSI]", lambda match: TYPES[match[0]], text)


def parse(op):
    return parse_module(spelled(f"func.func @f({ARGUMENTS}) {{\n{op}\nreturn\n}}"))


def without_names(text):
    return re.sub(r"%\w+", "%", text)


@pytest.mark.parametrize(
    "op",
    [
        *(CONVOLUTION, GATHER, DOT, REDUCE, SLICE, PAD, BROADCAST, DYNAMIC_SLICE, COMPARE, TOP_K),
        "stablehlo.convert %s : ($S) -> $I",
        "stablehlo.reduce_precision %s, format = e5m10 : $S",
        "stablehlo.iota dim = 0 : $V",
        "stablehlo.optimization_barrier %s, %i : $S, $I",
        'stablehlo.custom_call @Sharding(%s) {mhlo.sharding = "{replicated}"} : ($S) -> $S',
        "sdy.sharding_constraint %v <@mesh, [{}]> : $V",
        '"mhlo.transpose"(%m) <{permutation = dense<[1, 0]> : tensor<2xi64>}> : ($M) -> tensor<3x2xf32>',
    ],
)
def test_an_op_prints_as_it_is_written(op):
    printed = print_module(parse(op))
    assert without_names(spelled(op)) in without_names(printed)
    assert print_module(parse_module(print_module(parse(op), generic=True))) == printed


def test_hyphenated_names_are_read():
    op = '"mhlo.dynamic-slice"(%v, %i) {slice_sizes = dense<2> : tensor<1xi64>} : ($V, $I) -> tensor<2xf32>'
    assert "mhlo.dynamic_slice" in print_module(parse(op))


@pytest.mark.parametrize(
    ("op", "right", "wrong", "message"),
    [
        (CONVOLUTION, "stride = [2]", "stride = [0]", "positive strides"),
        (CONVOLUTION, "stride = [2]", "stride = [1]", r"must have type \(tensor<1x4x4xf32>\)"),
        (CONVOLUTION, "[[1, 0]]", "[[1, 0], [0, 0]]", "needs 1 entries in 'padding'"),
        (CONVOLUTION, "[0, i, o]", "[0, i, i]", "expected layouts"),
        (CONVOLUTION, "feature_group_count = 1", "feature_group_count = 2", "not 2 groups of 2"),
        (GATHER, "i64: 1, 3", "i64: 1, 4", "window of size 4 in an axis of size 3"),
        (GATHER, "start_index_map = [0]", "start_index_map = [2]", "distinct axes below rank 2"),
        (GATHER, "index_vector_dim = 1", "index_vector_dim = 0", "index vectors of length 1"),
        (GATHER, "offset_dims", "offsets", "attribute 'dimension_numbers'"),
        (SCATTER, "inserted_window_dims = [0]", "inserted_window_dims = [1]", "window of size 3"),
        (SCATTER, "%y: $S)", "%y: $S, %extra: $S)", "needs 2 region arguments"),
        (POOL, "i64: 2", "i64: 0", "positive window"),
        (POOL, "return %z : $S", "return %z, %z : $S, $S", "what its region returns"),
        (DOT, "[1] x [0]", "[0] x [0]", "contracting dimensions of different sizes"),
        (DOT, "HIGHEST", "EXACT", "precision_config"),
        (REDUCE, "dimensions = [0]", "dimensions = [0, 0]", "distinct axes"),
        (REDUCE, "stablehlo.add", "stablehlo.negate", "an elementwise op of two operands"),
        (REDUCE, "stablehlo.add", "stablehlo.xor", "operand 'lhs' must be"),
        (SLICE, "0:3:2", "0:4:2", "cannot take 0:4:2"),
        (PAD, "interior = [1]", "interior = [-1]", "negative interior"),
        (BROADCAST, "[1]", "[0]", "cannot broadcast size 3 to size 2"),
        (TRANSPOSE, "[1, 0]", "[1]", "needs 2 entries"),
        (DYNAMIC_SLICE, "[2]", "[4]", "does not fit"),
        (COMPARE, "FLOAT", "SIGNED", "cannot compare 'f32' values as SIGNED"),
        (TOP_K, "k = 2", "k = 4", "cannot take 4"),
        ("stablehlo.add %s, %s : $S", "%s, %s", "%s", "has 1 operands"),
        ("stablehlo.reshape %v : ($V) -> $V", "-> $V", "-> $M", "cannot reshape 3 elements"),
    ],
)
def test_an_ill_formed_op_is_a_located_error(op, right, wrong, message):
    parse(op)
    with pytest.raises(CompileError, match=f":2:\\d+: error: .*{message}"):
        parse(op.replace(right, wrong))
