"""What TOSA's declarations share: constraints, enumerations and the usual form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ... import ir
from ...ir import PURE, Attribute, Constraint, Operation, Prop, define
from ...ir.attributes import quote_if_needed
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import TENSOR
from ..stablehlo.declaring import OPERANDS, SIGNATURE

_CASES = {
    "nan_mode": ("nan_mode", "PROPAGATE", "IGNORE"),
    "mode": ("resize_mode", "NEAREST_NEIGHBOR", "BILINEAR"),
    "rounding_mode": ("rounding_mode", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
}


def ranked(rank: int) -> Constraint:
    return Constraint(
        f"tensor of rank {rank}",
        lambda type: TENSOR.accepts(type) and (ir.is_unranked(type) or type.rank == rank),
    )


ONE_VALUE = Constraint(
    "tensor of one element",
    lambda type: TENSOR.accepts(type) and (ir.is_unranked(type) or set(type.shape) <= {1, None}),
)


def enum(key: str) -> Prop:
    """Until MLIR 22 these were strings."""
    name, *cases = _CASES[key]
    prop = props.dialect_enum(f"tosa.{name}", cases)

    def decode(value: Attribute) -> Any:
        return prop.decode(prop.encode(value.value) if isinstance(value, ir.StringAttr) else value)

    return prop._replace(decode=decode)


def _parse_attributes(parser: Parser, state: OpState) -> None:
    entries: dict[str, Attribute] = {}

    def entry() -> None:
        start, key = parser.start, parser.keyword_or_string()
        if not key or key in entries:
            raise parser.error(f"duplicate or empty key '{key}' in dictionary attribute", start)
        if not parser.accept("="):
            entries[key] = ir.UNIT
        elif key in _CASES and key in state.definition.props and parser.token.isidentifier():
            entries[key] = ir.StringAttr(parser.advance())
        else:
            entries[key] = parser.attribute()

    if parser.token == "{":
        parser.delimited("{", entry)
    state.add_attributes(entries)


def _show_attributes(printer: Printer, op: Operation) -> str:
    shown = {key: printer.show(value) for key, value in op.attrs.items()}
    for key, value in op.props.items():
        if value != op.definition.defaults[key]:
            encode = op.definition.props[key].encode
            shown[key] = value if key in _CASES else printer.show(encode(value))
    entries = (f"{quote_if_needed(key)} = {text}" for key, text in sorted(shown.items()))
    return f" {{{', '.join(entries)}}}" if shown else ""


def declare(
    names: str,
    operands: Mapping[str, Constraint],
    properties: Mapping[str, Prop] | None = None,
    **fields: Any,
) -> None:
    """Pure ops with one result, unless `fields` say otherwise. The cases of enums stand bare."""
    properties = properties or {}
    attributes: str | Directive = "attrs"
    if properties.keys() & _CASES.keys():
        attributes = Directive(_parse_attributes, _show_attributes, tuple(properties), spaced=False)
    usual = {
        "results": {"output": TENSOR},
        "traits": [PURE],
        "format": [*[OPERANDS] * bool(operands), attributes, ":", SIGNATURE],
    }
    for name in names.split():
        define(f"tosa.{name}", operands=operands, props=properties, **usual | fields)
