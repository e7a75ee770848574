"""`!tosa.shape<N>`, a list of N sizes, and the ops that compute one."""

from __future__ import annotations

import re

from ... import ir
from ...ir import Constraint, Operation, Type
from ..common import props
from ..common.constraints import TENSOR, variadic
from .declaring import ONE_VALUE, declare

_RANK = re.compile(r"<\s*(\d{1,9})\s*>")


def shape_rank(type: Type) -> int | None:
    """None for any other type."""
    if not isinstance(type, ir.DialectType) or type.name != "tosa.shape":
        return None
    found = _RANK.fullmatch(type.body)
    return int(found[1]) if found else None


def shape_of_rank(rank: int) -> Constraint:
    return Constraint(f"!tosa.shape<{rank}>", lambda type: shape_rank(type) == rank)


def _verify_const(op: Operation) -> None:
    values = op.props["values"]
    is_list = values.type.element is ir.INDEX and values.type.rank == 1
    op.require(is_list, "needs a list of indices")
    rank, count = shape_rank(op.result.type), values.type.element_count
    # The empty shape is also written with one value.
    op.require(count == rank or (rank, count) == (0, 1), f"has {count} values for rank {rank}")


SHAPE = Constraint("!tosa.shape", lambda type: shape_rank(type) is not None)
_RESULT = {"output": SHAPE}
_VALUES = {"values": props.attribute("dense elements attribute", ir.DenseAttr)}

declare("const_shape", {}, _VALUES, results=_RESULT, verify=_verify_const)
declare("dim", {"input1": TENSOR}, {"axis": props.I32}, results=_RESULT)
declare("concat_shape", {"input": variadic(SHAPE)}, results=_RESULT)
declare("slice_shape", {"input": SHAPE, "start": ONE_VALUE, "size": ONE_VALUE}, results=_RESULT)
declare("exp2_shape log2_ceil_shape log2_floor_shape", {"input": SHAPE}, results=_RESULT)
declare(
    "add_shape sub_shape mul_shape div_ceil_shape div_floor_shape mod_shape max_shape min_shape",
    {"input1": SHAPE, "input2": SHAPE},
    results=_RESULT,
)
