import pytest
from support.single_ops import agrees_with_mlir, builder_in, function, refused, round_trips

from insitu import ir
from insitu.dialects import tensor
from insitu.dialects.common.slices import Slice
from insitu.syntax import parse_module, parse_type

T8, T48 = "tensor<8xf32>", "tensor<4x8xf32>"
YIELD = "{\n^bb0(%x: index, %y: index):\n tensor.yield %f : f32\n}"

# The types of %a, %b, ..., then an op. %i and %f are an index and an f32.
VALID = [
    ([T8], f"tensor.cast %a : {T8} to tensor<*xf32>"),
    ([T8], f"tensor.bitcast %a : {T8} to tensor<?xui32>"),
    ([T48], f"tensor.concat dim(1) %a, %a : ({T48}, {T48}) -> tensor<?x16xf32>"),
    ([T8], f"tensor.dim {{note}} %a, %i : {T8}"),
    ([T8], f"tensor.rank %a : {T8}"),
    ([], "tensor.empty(%i) : tensor<?x3xf32>"),
    ([], "tensor.splat %f : tensor<3xf32>"),
    ([], "tensor.splat %f[%i] : tensor<?x3xf32>"),
    ([], "tensor.from_elements %f, %f : tensor<1x2xf32>"),
    ([], "tensor.from_elements  : tensor<0xf32>"),
    ([], f"tensor.generate %i {YIELD} : tensor<?x3xf32>"),
    ([T48], f"tensor.pad %a nofold low[1, %i] high[2, 0] {YIELD} : {T48} to tensor<7x?xf32>"),
    ([T48], f"tensor.pad %a low[%i, 0] high[2, 0] {YIELD} : {T48} to tensor<9x8xf32>"),
    ([T48], f"tensor.extract %a[%i, %i] : {T48}"),
    ([T8], f"tensor.insert %f into %a[%i] : {T8}"),
    ([T48], f"tensor.extract_slice %a[%i, 1] [1, 4] [1, 2] : {T48} to tensor<4xf32>"),
    ([T8, T48], f"tensor.insert_slice %a into %b[3, 0] [1, 8] [%i, 1] : {T8} into {T48}"),
    ([T48], f"tensor.collapse_shape %a [[0, 1]] : {T48} into tensor<32xf32>"),
    (["tensor<1x1xf32>"], "tensor.collapse_shape %a [] : tensor<1x1xf32> into tensor<f32>"),
    (["tensor<?xf32>"], "tensor.expand_shape %a [[0, 1]] output_shape [%i, 2] : tensor<?xf32> into tensor<?x2xf32>"),
    ([T8], f"tensor.expand_shape %a [[0, 1]] output_shape [%i, 4] : {T8} into tensor<2x4xf32>"),
    ([T8, "tensor<2xindex>"], f"tensor.reshape %a(%b) : ({T8}, tensor<2xindex>) -> tensor<?x?xf32>"),
    ([T48, "tensor<5x1xi32>"], f"tensor.gather %a[%b] gather_dims([0]) : ({T48}, tensor<5x1xi32>) -> tensor<5x8xf32>"),
    (["tensor<5x4x1xf32>", T48, "tensor<5x1xi32>"], f"tensor.scatter %a into %b[%c] scatter_dims([1]) unique : (tensor<5x4x1xf32>, {T48}, tensor<5x1xi32>) -> {T48}"),
]  # fmt: skip

INVALID = [
    ([T8], f"tensor.cast %a : {T8} to tensor<9xf32>", "cast incompatible"),
    ([T8], f"tensor.bitcast %a : {T8} to tensor<8xi16>", "cast incompatible"),
    ([T48], f"tensor.concat dim(0) %a, %a : ({T48}, {T48}) -> tensor<9x8xf32>", "disagree in dimension 0"),
    ([T48], f"tensor.concat dim(2) %a : ({T48}) -> {T48}", "along dimension 2"),
    (["tensor<f32>"], "tensor.dim %a, %i : tensor<f32>", "at least one dimension"),
    ([], "tensor.empty() : tensor<?xf32>", "has 0 dynamic sizes, but 'tensor<?xf32>' needs 1"),
    ([], "tensor.from_elements %f : tensor<2xf32>", "has 1 elements"),
    ([], f"tensor.generate {YIELD} : {T8}", "1 arguments of type index"),
    ([], f"tensor.generate {YIELD} : tensor<2x2xf64>", "yield the element type"),
    ([T48], f"tensor.pad %a low[1, 0] high[2, 0] {YIELD} : {T48} to tensor<?x8xf32>", "gives 'tensor<7x8xf32>'"),
    ([T48], f"tensor.extract %a[%i] : {T48}", "has 1 indices"),
    ([T8], f"tensor.extract_slice %a[8] [1] [1] : {T8} to tensor<1xf32>", "offset 0 is out of bounds: 8 >= 8"),
    ([T8], f"tensor.extract_slice %a[2] [4] [2] : {T8} to tensor<4xf32>", "out of bounds in dimension 0: 8 >= 8"),
    ([T8], f"tensor.extract_slice %a[-1] [4] [1] : {T8} to tensor<4xf32>", "non-negative"),
    ([T8], f"tensor.extract_slice %a[0] [%i] [1] : {T8} to tensor<4xf32>", "sizes [?]"),
    ([T8, T48], f"tensor.insert_slice %a into %b[0] [8] [1] : {T8} into {T48}", "expected 2 offsets"),
    ([T48], f"tensor.collapse_shape %a [[1, 0]] : {T48} into tensor<32xf32>", "0 to 1 in order"),
    ([T48], f"tensor.collapse_shape %a [[0, 1]] : {T48} into tensor<?xf32>", "to be 'tensor<32xf32>'"),
    ([T8], f"tensor.collapse_shape %a [] : {T8} into tensor<f32>", "only with unit dimensions"),
    ([T8], f"tensor.expand_shape %a [[0, 1]] output_shape [4, 2] : {T8} into tensor<2x4xf32>", "output_shape disagrees"),
    ([T8, "tensor<2xi32>"], f"tensor.reshape %a(%b) : ({T8}, tensor<2xi32>) -> {T48}", "same number of elements"),
    ([T48, "tensor<5x2xi32>"], f"tensor.gather %a[%b] gather_dims([1, 0]) : ({T48}, tensor<5x2xi32>) -> tensor<5xf32>", "strictly increasing"),
    ([T48, "tensor<4x1xi32>"], f"tensor.scatter %a into %a[%b] scatter_dims([0]) : ({T48}, {T48}, tensor<4x1xi32>) -> {T48}", "'unique'"),
]  # fmt: skip


@pytest.mark.parametrize(("types", "op"), VALID)
def test_round_trip(types, op):
    round_trips(function(types, op))


def test_prints_what_mlir_prints():
    agrees_with_mlir([function(*case) for case in VALID])


@pytest.mark.parametrize(("types", "op", "message"), INVALID)
def test_refusal(types, op, message):
    refused(function(types, op), message)


def test_builders_mix_constants_and_values():
    module, builder, (source, index, _) = builder_in(["tensor<?x8xf32>"])
    rows, columns = tensor.sizes(builder, source)
    assert (rows.op.name, columns) == ("tensor.dim", 8)
    fresh = tensor.empty(builder, [rows, 8], ir.F32)
    assert fresh.type is source.type
    row = Slice([index, 0], [1, 4], [1, 2])
    assert tensor.extract_slice(builder, source, row).type.shape == (1, 4)
    reduced = tensor.extract_slice(builder, source, row, [4])
    assert Slice.of(tensor.insert_slice(builder, reduced, fresh, row).op).offsets == (index, 0)
    assert tensor.cast(builder, source, source.type) is source
    assert tensor.cast(builder, source, parse_type(T48)).op.name == "tensor.cast"
    ir.verify(module)


def test_pad_amounts():
    pad = f"tensor.pad %a low[1, %i] high[2, 0] {YIELD} : {T48} to tensor<7x?xf32>"
    body = parse_module(function([T48], pad)).body.first.body
    assert tensor.pad_amounts(body.first) == ((1, body.args[1]), (2, 0))
