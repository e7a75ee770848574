"""The checks that StableHLO's verifiers share.

A verifier here admits only what the lowering can rely on: every axis is in range, and every result
has the shape that the specification gives it. A dynamic size (None) agrees with any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ... import ir
from ...ir import Block, Operation, Shape, Type, Value
from ..quant import is_quantized


def agree(left: Sequence[int | None], right: Sequence[int | None]) -> bool:
    return len(left) == len(right) and all(a == b or None in (a, b) for a, b in zip(left, right))


def compatible(left: Type, right: Type) -> bool:
    if isinstance(left, ir.TensorType) and isinstance(right, ir.TensorType):
        return left.element is right.element and agree(left.shape, right.shape)
    if isinstance(left, ir.TupleType) and isinstance(right, ir.TupleType):
        return len(left.types) == len(right.types) and all(map(compatible, left.types, right.types))
    return left is right


def has_types(op: Operation, noun: str, values: Sequence[Value], wanted: Sequence[Type]) -> None:
    if len(values) != len(wanted) or not all(compatible(v.type, t) for v, t in zip(values, wanted)):
        spelled, got = ", ".join(map(str, wanted)), ", ".join(str(value.type) for value in values)
        raise op.error(f"{noun} must have type ({spelled}), but got ({got})")


def result(op: Operation, shape: Iterable[int | None], element: Type | None = None) -> None:
    """By default, the result has the element type of the first operand."""
    type = ir.TensorType(shape, element or op.operands[0].type.element)
    has_types(op, "the result", op.results, [type])


def common_shape(op: Operation, values: Sequence[Value]) -> Shape:
    """The shape of all the values, with every size that one of them knows."""
    shape = values[0].type.shape
    for value in values:
        if value.type.shape != shape:
            if not agree(shape, value.type.shape):
                raise op.error(f"requires the same shape in '{values[0].type}' and '{value.type}'")
            shape = tuple(b if a is None else a for a, b in zip(shape, value.type.shape))
    return shape


def same_element(op: Operation, values: Sequence[Value]) -> None:
    """Quantized types may differ. Their lowering knows for which ops."""
    for value in values:
        pair = value.type.element, values[0].type.element
        if pair[0] is not pair[1] and not all(map(is_quantized, pair)):
            raise op.error(
                f"requires the same element type in '{values[0].type}' and '{value.type}'"
            )


def distinct_axes(op: Operation, noun: str, axes: Sequence[int], rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise op.error(f"{noun} must be distinct axes below rank {rank}, but got {list(axes)}")


def listed(op: Operation, name: str, length: int, default: Any = None) -> tuple[Any, ...]:
    """A property with an entry for each of `length` axes. An absent one is all `default`."""
    entries: tuple[Any, ...] = op.props[name] or (() if default is None else (default,) * length)
    if len(entries) != length:
        raise op.error(f"needs {length} entries in '{name}', but has {len(entries)}")
    return entries


def without(entries: Iterable[Any], positions: Sequence[int]) -> list[Any]:
    return [entry for position, entry in enumerate(entries) if position not in positions]


def region(op: Operation, block: Block, arguments: Sequence[Type], results: Sequence[Type]) -> None:
    has_types(op, "the arguments of its region", block.args, arguments)
    has_types(op, "what its region returns", block.terminator.operands, results)


def scalar_types(values: Iterable[Value]) -> list[Type]:
    return [ir.TensorType((), value.type.element) for value in values]


def combiner(op: Operation, block: Block, inputs: Sequence[Value]) -> list[Type]:
    """A region that merges two elements of each input, perhaps in wider types. Returns those."""
    op.require(len(block.args) == 2 * len(inputs), f"needs {2 * len(inputs)} region arguments")
    types = scalar_types(block.args[: len(inputs)])
    region(op, block, types * 2, types)
    elements = [type.element for type in types]
    for value, wide in zip(inputs, elements):
        narrow = value.type.element
        widens = (
            isinstance(narrow, ir.IntegerType | ir.FloatType | ir.ComplexType)
            and isinstance(wide, type(narrow))
            and ir.bit_width(wide) >= ir.bit_width(narrow)
            and narrow is not ir.I1
        )
        op.require(narrow is wide or widens, f"cannot combine '{narrow}' elements as '{wide}'")
    return elements


def has_entries(op: Operation, lists: Sequence[Value], *shape: int) -> None:
    """Operands that hold a number, or a pair of them, for each axis."""
    for value in lists:
        count = " by ".join(map(str, shape))
        op.require(value.type.shape == shape, f"needs {count} entries in '{value.type}'")
