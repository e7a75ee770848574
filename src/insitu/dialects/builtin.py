"""The builtin dialect."""

from __future__ import annotations

from ..ir import (
    I8,
    ISOLATED,
    PURE,
    SYMBOL_TABLE,
    FloatType,
    IndexType,
    IntegerType,
    MemRefType,
    Operation,
    RegionSpec,
    byte_size,
    define,
)
from .common import props
from .common.constraints import VALUES

CAST = "builtin.unrealized_conversion_cast"


def _verify_module(op: Operation) -> None:
    if op.body.args:
        raise op.error("region should have no arguments")
    for name in op.attrs:
        if "." not in name:
            raise op.error(
                f"can only contain attributes with dialect-prefixed names, found: '{name}'"
            )


define(
    "builtin.module",
    props={"sym_name": props.SYMBOL_NAME.optional(), "sym_visibility": props.VISIBILITY},
    regions={"body": RegionSpec("graph")},
    traits=[ISOLATED, SYMBOL_TABLE],
    format="[[ $sym_name^ ]] keyword_attrs $body",
    verify=_verify_module,
    default_dialect="builtin",
)
define(
    CAST,
    operands={"inputs": VALUES},
    results={"outputs": VALUES},
    traits=[PURE],
    format="[[ $inputs^ : type($inputs) ]] to type($outputs) attrs",
)


def exposes_bytes(op: Operation) -> bool:
    """Whether it is a cast from a dense memref of numbers to all of its bytes."""
    if op.name != CAST or not len(op.operands) == len(op.results) == 1:
        return False
    source = op.operands[0].type
    if not isinstance(source, MemRefType) or source.layout or source.space or not source.is_static:
        return False
    if not isinstance(source.element, FloatType | IntegerType | IndexType):
        return False
    return op.result.type is MemRefType([source.element_count * byte_size(source.element)], I8)
