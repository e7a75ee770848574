import pytest
from support.single_ops import agrees_with_mlir, function, refused, round_trips

S, Z, E = "!shape.shape", "!shape.size", "tensor<?xindex>"
TYPES = [S, Z, E, "tensor<*xf32>", "!shape.value_shape"]  # Of %a to %e.

VALID = [
    *(f"shape.{name} %b, %i : {Z}, index -> {Z}" for name in ("add", "mul", "div")),
    *(f"shape.{name} %a, %a : {S}, {S} -> {S}" for name in ("min", "max", "concat", "meet", "any")),
    *(f"shape.{name} %a, %c : {S}, {E}" for name in ("shape_eq", "is_broadcastable", "cstr_eq")),
    *(f"shape.{name} %c : {E} -> index" for name in ("rank", "num_elements")),
    f'shape.broadcast %c, %c {{error = "no"}} : {E}, {E} -> {E}',
    f'shape.meet %b, %b, error = "no" : {Z}, {Z} -> {Z}',
    f"shape.const_shape [2, 3] : tensor<2xindex>\nshape.const_shape [] : {S}\nshape.const_size 4",
    f"shape.shape_of %d : tensor<*xf32> -> {E}\nshape.dim %d, %i : tensor<*xf32>, index -> index",
    f"shape.get_extent %a, %i : {S}, index -> {Z}\nshape.from_extents %i, %b : index, {Z}",
    f"shape.from_extent_tensor %c : {E}\nshape.to_extent_tensor %a : {S} -> {E}",
    f"shape.index_to_size %i\nshape.size_to_index %b : {Z}\nshape.value_of %e : tensor<2xf32>",
    f"shape.with_shape %d, %a : tensor<*xf32>, {S}\nshape.value_as_shape %c : {E} -> {S}",
    f'"shape.split_at"(%a, %i) : ({S}, index) -> ({S}, {S})',
    f"shape.reduce(%c, %f) : {E} -> f32 {{ ^bb0(%k: index, %n: index, %x: f32): shape.yield %x : f32 }}",
    f"""%v = shape.const_witness true
        %w = shape.cstr_broadcastable %a, %c : {S}, {E}
        %x = shape.assuming_all %v, %w
        shape.assuming %x {{}}
        shape.assuming %x -> (f32) {{ shape.assuming_yield %f : f32 }}""",
]
LIBRARY = f"""shape.function_library @shapes {{
  func @same(%x: {S}) -> {S} {{ return %x : {S} }}
}} mapping {{math.exp = @same}}"""
MODULES = [*(function(TYPES, op) for op in VALID), LIBRARY]
INVALID = [
    (f"shape.rank %a : {S} -> index", "can hold an error"),
    ("shape.const_shape [1] : tensor<2xindex>", "has 1 extents"),
    (f"shape.cstr_broadcastable %a : {S}", "at least 2"),
    (f"shape.reduce(%a) : {S} {{ ^bb0(%k: index, %n: index): shape.yield }}", "extent of type"),
]


@pytest.mark.parametrize("text", MODULES)
def test_round_trip(text):
    round_trips(text)


def test_text_is_that_of_mlir():
    agrees_with_mlir(MODULES)


@pytest.mark.parametrize(("op", "message"), INVALID)
def test_refused(op, message):
    refused(function(TYPES, op), message)
