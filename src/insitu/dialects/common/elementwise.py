"""Declares ops that apply to scalars, and lane by lane to vectors and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import ir
from ...ir import ELEMENTWISE, PURE, Constraint, Derived, Operation, Prop, Type, define
from . import props


class Modifier(NamedTuple):
    """An optional property that is written after the operands."""

    name: str
    prop: Prop
    format: str


FASTMATH_FLAGS = ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn")
_FASTMATH = props.dialect_flags("arith.fastmath", FASTMATH_FLAGS, ",", "fast")
FASTMATH = Modifier("fastmath", _FASTMATH.defaulting_to(frozenset()), "[[ fastmath ~ $fastmath^ ]]")
OPTIONAL_FASTMATH = FASTMATH._replace(prop=_FASTMATH.optional())


def bool_like(source: str) -> Derived:
    return Derived((source,), lambda type: type.with_element(ir.I1))


def define_elementwise(
    name: str,
    head: str,
    tail: str,
    modifiers: Sequence[Modifier] = (),
    traits: Sequence[str] = (),
    **fields: Any,
) -> None:
    """The custom form is `head`, the modifiers, the attributes, a colon and `tail`."""
    define(
        name,
        props=fields.pop("props", {}) | {modifier.name: modifier.prop for modifier in modifiers},
        traits=[PURE, ELEMENTWISE, *traits],
        format=f"{head} {' '.join(modifier.format for modifier in modifiers)} attrs : {tail}",
        **fields,
    )


def define_uniform(
    name: str,
    operands: Sequence[str],
    kind: Constraint,
    modifiers: Sequence[Modifier] = (),
    traits: Sequence[str] = (),
    head: str | None = None,
    **fields: Any,
) -> None:
    """An op whose operands and result all have one type."""
    define_elementwise(
        name,
        head or " , ".join(f"${operand}" for operand in operands),
        "type($result)",
        modifiers,
        traits,
        operands=dict.fromkeys(operands, kind),
        results={"result": kind},
        types={operands[0]: "result", "result": operands[0]}
        | dict.fromkeys(operands[1:], "result"),
        **fields,
    )


def same_lanes(left: Type, right: Type) -> bool:
    """Whether the types differ at most in their elements."""
    return left.with_element(right.element) is right


def verify_same_lanes(op: Operation) -> None:
    if not all(same_lanes(operand.type, op.results[0].type) for operand in op.operands):
        raise op.error("requires the same shape for all operands and results")
