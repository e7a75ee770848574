import pytest
from support.single_ops import agrees_with_mlir, function, refused, round_trips

from insitu.ir import F32
from insitu.ir.definition import definitions_in


def plain_use(op):
    value, type = (
        ("%f", "f32") if next(iter(op.operands.values())).accepts(F32) else ("%i", "index")
    )
    return f"{op.name} {', '.join([value] * len(op.operands))} : {type}"


VALID = [
    *(
        plain_use(op)
        for op in definitions_in("math")
        if op.name not in ("math.clampf", "math.fpowi")
    ),
    "math.clampf %f to [%f, %f] fastmath<afn> : f32",
    "math.fpowi %f, %i : f32, index",
    "math.isnan %f {fastmath = #arith.fastmath<ninf>} : f32",
]


@pytest.mark.parametrize("op", VALID)
def test_round_trip(op):
    round_trips(function([], op))


def test_text_is_that_of_mlir():
    agrees_with_mlir([function([], op) for op in VALID])


def test_refused():
    refused(function([], "math.exp %i : index"), "must be floating-point-like")
    refused(function(["vector<2xi8>"], "math.fpowi %f, %a : f32, vector<2xi8>"), "same shape")
