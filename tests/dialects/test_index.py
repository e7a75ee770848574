"""The index and ub dialects."""

import pytest
from support.single_ops import agrees_with_mlir, function, refused, round_trips

from insitu.ir.definition import definitions_in

VALID = [
    *(
        f"{op.name} %i, %i"
        for op in definitions_in("index")
        if "lhs" in op.operands and not op.props
    ),
    "index.cmp uge(%i, %i)",
    "index.casts %i : index to si8\nindex.castu %i : index to i64",
    "index.constant -3\nindex.bool.constant false\nindex.sizeof",
    "ub.poison : vector<2xf32>\nub.poison <#ub.poison> : i1",
    "scf.execute_region { ub.unreachable }",
]


@pytest.mark.parametrize("op", VALID)
def test_round_trip(op):
    round_trips(function([], op))


def test_text_is_that_of_mlir():
    agrees_with_mlir([function([], op) for op in VALID])


def test_refused():
    refused(function([], "index.casts %i : index to index"), "exactly one must be index")
    refused(function([], "index.cmp less(%i, %i)"), "expected one of eq")
