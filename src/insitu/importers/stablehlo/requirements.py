"""What the verifier cannot confirm of dynamic sizes, for the ops that become plain loops.

The checks of `simplify.guards` see no relation between the operands of such loops.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...dialects import arith, tensor
from ...dialects.common.slices import Index
from ...ir import Builder, Value


def _require(builder: Builder, predicate: str, left: Index, right: Index, message: str) -> None:
    if left != right and (isinstance(left, Value) or isinstance(right, Value)):
        builder.op("cf.assert", [arith.compare(builder, predicate, left, right)], msg=message)


def require_equal(
    builder: Builder, left: Iterable[Index], right: Iterable[Index], what: str
) -> None:
    for pair in zip(left, right, strict=True):
        _require(builder, "eq", *pair, f"the sizes of {what} disagree")


def require_one_shape(builder: Builder, values: Sequence[Value], what: str) -> None:
    for other in values[1:]:
        require_equal(builder, tensor.sizes(builder, values[0]), tensor.sizes(builder, other), what)


def require_room(builder: Builder, size: Index, limit: Index, axis: int) -> None:
    _require(builder, "sle", size, limit, f"dimension {axis} of operand 0 is too small")
