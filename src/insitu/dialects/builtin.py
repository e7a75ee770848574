"""The builtin dialect."""

from __future__ import annotations

from ..ir import ISOLATED, PURE, SYMBOL_TABLE, Operation, RegionSpec, define
from .common import props
from .common.constraints import VALUES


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
    "builtin.unrealized_conversion_cast",
    operands={"inputs": VALUES},
    results={"outputs": VALUES},
    traits=[PURE],
    format="[[ $inputs^ : type($inputs) ]] to type($outputs) attrs",
)
