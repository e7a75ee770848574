"""The builtin dialect."""

from __future__ import annotations

from .. import ir
from ..ir import Operation, define
from .common import props
from .common.constraints import VALUES

CAST = "builtin.unrealized_conversion_cast"


@define(
    "builtin.module",
    props={"sym_name": props.SYMBOL_NAME.optional(), "sym_visibility": props.VISIBILITY},
    regions={"body": ir.RegionSpec("graph")},
    traits=[ir.ISOLATED, ir.SYMBOL_TABLE],
    format="[[ $sym_name^ ]] keyword_attrs $body",
    default_dialect="builtin",
)
def _verify_module(op: Operation) -> None:
    if op.body.args:
        raise op.error("region should have no arguments")
    for name in op.attrs:
        if "." not in name:
            raise op.error(
                f"can only contain attributes with dialect-prefixed names, found: '{name}'"
            )


define(
    CAST,
    operands={"inputs": VALUES},
    results={"outputs": VALUES},
    traits=[ir.PURE],
    format="[[ $inputs^ : type($inputs) ]] to type($outputs) attrs",
)


def exposes_bytes(op: Operation) -> bool:
    """Whether it is a cast from a dense memref of numbers to all of its bytes."""
    if op.name != CAST or not len(op.operands) == len(op.results) == 1:
        return False
    source = op.operands[0].type
    if (
        not isinstance(source, ir.MemRefType)
        or source.layout
        or source.space
        or not source.is_static
    ):
        return False
    if not isinstance(source.element, ir.FloatType | ir.IntegerType | ir.IndexType):
        return False
    return op.result.type is ir.MemRefType(
        [source.element_count * ir.byte_size(source.element)], ir.I8
    )
