"""The ub dialect."""

from __future__ import annotations

from ..ir import PURE, TERMINATOR, DialectAttr, define
from .common import props
from .common.constraints import ANY

_POISON = props.attribute("poison attribute", DialectAttr).defaulting_to(DialectAttr("ub.poison"))

define(
    "ub.poison",
    results={"result": ANY},
    props={"value": _POISON},
    traits=[PURE],
    format="attrs [[ < $value^ > ]] : type($result)",
)
define("ub.unreachable", traits=[TERMINATOR], format="attrs")
