"""The shape dialect. Shapes are arrays of extents, and sizes are indices.
A `!shape.value_shape` is the value itself.

A `!shape.shape` or `!shape.size` may also be a `_Failure`, which faults once it has to become a
plain value. A constraint that does not hold faults at once, as the assertion that it lowers to.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dialects.shape import SHAPE, SIZE
from ..ir import INDEX, BaseTensorType, Operation
from ..ir.attributes import wrap_integer
from .machine import Frame, Run
from .rules import Fault, computes, rule
from .values import check_indices, check_same_shape, check_shape


class _Failure(NamedTuple):
    message: str


def _on_extents(name: str, function: Callable[..., Any]) -> None:
    """Register `function(op, *operands)`, which sees ints and lists of them, and no failure."""

    @computes(f"shape.{name}")
    def apply(op: Operation, *operands: Any) -> list[Any]:
        try:
            results = function(op, *(_valid(operand).tolist() for operand in operands))
        except Fault as fault:
            if any(result.type not in (SHAPE, SIZE) for result in op.results):
                raise
            return [_Failure(fault.message)] * len(op.results)
        arrays = [
            np.array(result, np.bool_ if isinstance(result, bool) else np.int64)
            for result in (results if len(op.results) > 1 else [results])
        ]
        for array, result in zip(arrays, op.results):
            if isinstance(result.type, BaseTensorType):
                check_shape(array.shape, result.type)
        return arrays


def _broadcast(shapes: Sequence[list[int]]) -> list[int] | None:
    extents = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = set(column) - {1}
        if len(sizes) > 1:
            return None
        extents.append(sizes.pop() if sizes else 1)
    return extents[::-1]


def _broadcast_or_fail(op: Operation, *shapes: list[int]) -> list[int]:
    extents = _broadcast(shapes)
    if extents is None:
        raise Fault(f"finds shapes that cannot be broadcast: {', '.join(map(str, shapes))}")
    return extents


def _meet(op: Operation, *values: Any) -> Any:
    if any(value != values[0] for value in values):
        raise Fault(f"finds values that differ: {', '.join(map(str, values))}")
    return values[0] if values else []


def _extreme(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(op: Operation, left: Any, right: Any) -> Any:
        check_same_shape(np.shape(left), np.shape(right))
        return function(left, right)

    return apply


def _divide(op: Operation, left: int, right: int) -> int:
    if right == 0:
        raise Fault("divides by zero")
    return left // right


def _extent(shape: Sequence[int], axis: int) -> int:
    check_indices([axis], [len(shape)])
    return shape[axis]


def _split(op: Operation, shape: list[int], at: int) -> tuple[list[int], list[int]]:
    if abs(at) > len(shape):
        raise Fault(f"splits a shape of rank {len(shape)} at {at}")
    return shape[:at], shape[at:]


def _require(holds: bool, message: str) -> bool:
    if not holds:
        raise Fault(f"failed: {message}")
    return True


def _wrapped(value: int) -> int:
    return wrap_integer(value, INDEX)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda op, a, b: _wrapped(a + b),
    "mul": lambda op, a, b: _wrapped(a * b),
    "div": _divide,
    "max": _extreme(np.maximum),
    "min": _extreme(np.minimum),
    "meet": _meet,
    "broadcast": _broadcast_or_fail,
    "concat": lambda op, a, b: a + b,
    "split_at": _split,
    "any": lambda op, *shapes: shapes[0] if shapes else [],
    "shape_eq": lambda op, *shapes: all(shape == shapes[0] for shape in shapes),
    "is_broadcastable": lambda op, *shapes: _broadcast(shapes) is not None,
    "from_extents": lambda op, *extents: extents,
    "rank": lambda op, shape: len(shape),
    "num_elements": lambda op, shape: _wrapped(math.prod(shape)),
    "get_extent": lambda op, shape, axis: _extent(shape, axis),
    "const_shape": lambda op: op.props["shape"],
    "const_size": lambda op: op.props["value"],
    "const_witness": lambda op: bool(op.props["passing"]),
    "assuming_all": lambda op, *witnesses: all(witnesses),
    "cstr_broadcastable": lambda op, *shapes: _broadcast_or_fail(op, *shapes) is not None,
    "cstr_eq": lambda op, *shapes: _meet(op, *shapes) is not None,
    "cstr_require": lambda op, holds: _require(holds, op.props["msg"]),
    **dict.fromkeys(
        ("from_extent_tensor", "to_extent_tensor", "index_to_size", "size_to_index"),
        lambda op, value: value,
    ),
}
for _name, _function in _FUNCTIONS.items():
    _on_extents(_name, _function)


def _valid(value: Any) -> Any:
    if isinstance(value, _Failure):
        raise Fault(value.message)
    return value


computes("shape.shape_of")(lambda op, value: np.array(value.shape, np.int64))
computes("shape.dim")(lambda op, value, axis: np.int64(_extent(value.shape, int(_valid(axis)))))
computes("shape.value_as_shape")(lambda op, value: value.astype(np.int64))


@computes("shape.with_shape")
def _with_shape(op: Operation, value: Any, shape: Any) -> Any:
    check_same_shape(value.shape, _valid(shape).tolist())
    return value


@computes("shape.value_of")
def _value_of(op: Operation, value: Any) -> Any:
    check_shape(value.shape, op.result.type)
    return value


@rule("shape.assuming")
def _assuming(op: Operation, frame: Frame) -> Run:
    _require(bool(frame[op.operands[0]]), "its witness does not hold")
    return (yield from frame.run_block(op.body))


@rule("shape.reduce")
def _reduce(op: Operation, frame: Frame) -> Run:
    shape, *totals = frame.operands(op)
    for axis, extent in enumerate(_valid(shape)):
        totals = yield from frame.run_block(op.body, [np.int64(axis), extent, *totals])
    return totals
