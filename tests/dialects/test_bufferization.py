import pytest
from support.single_ops import agrees_with_mlir, function, refused, round_trips

T, M = "tensor<?xf32>", "memref<?xf32>"

VALID = [
    ([M], f"to_tensor %a restrict writable : {M} to {T}"),
    ([T], f"to_buffer %a read_only : {T} to {M}"),
    ([T, T], f"materialize_in_destination %a in %b : ({T}, {T}) -> {T}"),
    ([T, M], f"materialize_in_destination %a in restrict writable %b : ({T}, {M}) -> ()"),
    ([], f"alloc_tensor(%i) size_hint=%i {{memory_space = 1 : i64}} : {T}"),
    ([T], f"alloc_tensor() copy(%a) : {T}"),
    ([T], f"dealloc_tensor %a : {T}"),
    ([M], f"clone %a : {M} to {M}"),
    ([M, "i1", M], f"dealloc (%a : {M}) if (%b) retain (%a, %c : {M}, {M})"),
    ([M], f"dealloc retain (%a : {M})"),
    ([], "dealloc"),
]

INVALID = [
    ([M], f"to_tensor %a : {M} to tensor<4xf32>", "same shape"),
    ([T], f"to_buffer %a : {T} to memref<?xf64>", "same element type"),
    ([T, T], f"materialize_in_destination %a in %b : ({T}, {T}) -> ()", "one result"),
    ([T, T], f"materialize_in_destination %a in writable %b : ({T}, {T}) -> {T}", "only for a"),
    ([T, M], f"materialize_in_destination %a in %b : ({T}, {M}) -> ()", "requires 'writable'"),
    ([], f"alloc_tensor() : {T}", "has 0 dynamic sizes"),
    ([T], f"alloc_tensor(%i) copy(%a) : {T}", "no dynamic sizes"),
    ([M], f"clone %a : {M} to memref<f32>", "same shape"),
    ([M, "i1"], f"dealloc (%a : {M}) if (%b, %b)", "one condition for each"),
]


@pytest.mark.parametrize(("types", "op"), VALID)
def test_round_trip(types, op):
    round_trips(function(types, f"bufferization.{op}"))


def test_prints_what_mlir_prints():
    agrees_with_mlir([function(types, f"bufferization.{op}") for types, op in VALID])


@pytest.mark.parametrize(("types", "op", "message"), INVALID)
def test_refusal(types, op, message):
    refused(function(types, f"bufferization.{op}"), message)
