"""Shardy's annotations. They say how to divide tensors among devices, and change no value."""

from __future__ import annotations

from .. import ir
from ..ir import PURE, Prop, define
from ..syntax import Parser
from .common import props
from .common.constraints import ANY


def _kept_as_text(name: str) -> Prop:
    """`#sdy.name<...>`, of which the custom form has only the brackets."""

    def parse(parser: Parser) -> ir.Attribute:
        if parser.token != "<":
            return parser.attribute()
        return ir.DialectAttr(f"sdy.{name}", parser.balanced())

    return props.ATTRIBUTE._replace(
        parse=parse, show=lambda printer, value: printer.show(value).removeprefix(f"#sdy.{name}")
    )


define(
    "sdy.mesh",
    props={"sym_name": props.SYMBOL_NAME, "mesh": _kept_as_text("mesh")},
    format="$sym_name = $mesh attrs",
)
for _name in ("sharding_constraint", "reshard"):
    define(
        f"sdy.{_name}",
        operands={"input": ANY},
        results={"result": ANY},
        props={"sharding": _kept_as_text("sharding")},
        types={"input": "result", "result": "input"},
        traits=[PURE],
        format="$input $sharding attrs : type($result)",
    )
