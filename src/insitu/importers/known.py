"""Numbers that the text of a program settles, such as the start of a slice of constant bounds."""

from __future__ import annotations

from .. import limits
from ..dialects.common.slices import constant_int
from ..dialects.stablehlo.declaring import short_name
from ..ir import INDEX, DenseAttr, DenseResourceAttr, Value

_MOST_ELEMENTS = 2 * limits.RANK  # The longest list has two paddings for each axis.
_MOST_PARTS = 8
_DEEPEST = 4


def known_numbers(value: Value, depth: int = _DEEPEST) -> list[float] | None:
    """The elements of a small tensor as the user wrote it, in row-major order."""
    op, type = value.op, value.type
    if op is None or not depth or not type.is_static or type.element_count > _MOST_ELEMENTS:
        return None
    name, attribute = short_name(op), op.props.get("value")
    if isinstance(attribute, DenseResourceAttr) and attribute.resource.data is not None:
        attribute = DenseAttr(bytes(attribute.resource.data), attribute.type)
    if name == "constant" and isinstance(attribute, DenseAttr):
        values = attribute.values()
        return None if any(x.imag for x in values) else [x.real for x in values]
    if name not in ("broadcast_in_dim", "concatenate", "convert", "reshape"):
        return None
    if not 0 < len(op.operands) <= _MOST_PARTS:
        return None
    parts = [known_numbers(operand, depth - 1) for operand in op.operands]
    if None in parts or op.operands[0].type.element is not type.element:
        return None
    numbers = [number for part in parts for number in part or ()]
    if len(numbers) == 1:
        return numbers * type.element_count
    # With at most one axis longer than 1, none of these ops changes the order of the elements.
    is_in_order = name == "reshape" or type.element_count in type.shape
    return numbers if is_in_order and len(numbers) == type.element_count else None


def known_integers(value: Value) -> list[int] | None:
    numbers = known_numbers(value)
    return None if numbers is None else list(map(int, numbers))


def known_entries(value: Value, depth: int = _DEEPEST) -> list[int | None]:
    """Of a list of integers, those that are constant."""
    op, known = value.op, known_integers(value)
    if op and op.name == "tensor.from_elements" and value.type.element is INDEX:
        return list(map(constant_int, op.operands))
    name = short_name(op) if op and depth and known is None else ""
    is_joined = op and name == "concatenate" and op.props.get("dimension") == 0
    if op and (is_joined or name == "reshape") and all(v.type.is_static for v in op.operands):
        return [entry for part in op.operands for entry in known_entries(part, depth - 1)]
    return [None] * value.type.element_count if known is None else list(known)
