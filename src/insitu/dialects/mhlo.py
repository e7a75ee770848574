"""`mhlo`, the dialect that StableHLO came from. It has the same ops, spelled a little otherwise."""

from __future__ import annotations

from typing import Any

from .. import ir
from ..ir import Attribute, Prop, define
from ..ir.definition import definition_of
from . import chlo
from .stablehlo.declaring import DECLARATIONS, ONE_TYPE, usual_form

# Ops whose StableHLO form is read, but which mhlo itself writes in generic form.
_GENERIC = (
    "broadcast broadcast_in_dim cholesky concatenate dot dot_general dynamic_broadcast_in_dim "
    "dynamic_iota dynamic_slice get_dimension_size iota pad reverse rng_bit_generator slice "
    "transpose"
)


def _respelled(attribute: Attribute) -> Attribute:
    if isinstance(attribute, ir.DenseArrayAttr):
        type = ir.TensorType([len(attribute.values)], attribute.element)
        return ir.DenseAttr.from_values(attribute.values, type)
    if isinstance(attribute, ir.DialectAttr):
        return ir.DialectAttr(attribute.name.replace("stablehlo", "mhlo"), attribute.body)
    if isinstance(attribute, ir.ArrayAttr):
        return ir.ArrayAttr(map(_respelled, attribute.values))
    return attribute


def _prop(prop: Prop) -> Prop:
    return prop._replace(encode=lambda value: _respelled(prop.encode(value)))


def _repeat(name: str, fields: dict[str, Any]) -> None:
    changes: dict[str, Any] = {
        "props": {key: _prop(prop) for key, prop in fields.get("props", {}).items()},
        "regions": {
            key: spec._replace(terminator=spec.terminator and "mhlo.return")
            for key, spec in fields.get("regions", {}).items()
        },
    }
    if name in _GENERIC.split():
        changes["fits_format"] = lambda op: False
    define(f"mhlo.{name}", **fields | changes)


for _name, _fields in DECLARATIONS.items():
    _repeat(_name, _fields | {"verify": definition_of(f"stablehlo.{_name}").verify})
_repeat("copy", DECLARATIONS["convert"] | {"verify": DECLARATIONS["add"]["verify"]})
_repeat("erf", chlo.DECLARATIONS["erf"] | {"format": usual_form(ONE_TYPE)})
