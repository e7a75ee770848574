"""Constants, operands that serve as attributes, and the ops that only move elements."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import limits
from ...dialects.arith import combine
from ...dialects.common.slices import Index
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.shapes import PAD_PROPS, padded_size
from ...ir import DenseAttr, DenseResourceAttr, Operation, Value, is_unranked
from ..arrays import Arrays
from ..known import known_integers

Rule = Callable[[Arrays, Operation], Value]


def integers(op: Operation, name: str) -> list[int]:
    """The elements of an operand that has to be a constant."""
    value = op.operand(name)
    if (found := known_integers(value)) is not None:
        return found
    if value.type.is_static and (count := value.type.element_count) > 2 * limits.RANK:
        raise op.error(f"lists {count} sizes or axes, but the limit on rank is {limits.RANK}")
    raise op.error(f"is supported only if '{name}' is a constant")


def axes(op: Operation, name: str, rank: int) -> list[int]:
    """Distinct axes, of which negative ones count from the end."""
    given = integers(op, name)
    found = [axis % rank for axis in given if -rank <= axis < rank]
    if len(set(found)) != len(given):
        raise op.error(f"needs distinct axes of a tensor of rank {rank} in '{name}', not {given}")
    return found


def _const(arrays: Arrays, op: Operation) -> Value:
    if not isinstance(op.props["value"], DenseAttr | DenseResourceAttr):
        raise op.error("is supported only with a tensor of numbers as its value")
    return arrays.value("stablehlo.constant", value=op.props["value"])


def _nonzero(arrays: Arrays, size: Index) -> Index:
    return max(size, 1) if isinstance(size, int) else combine(arrays, "maxui", size, 1)


def _reshape(arrays: Arrays, op: Operation) -> Value:
    value, declared = op.operand("tensor"), op.result.type
    if known_integers(op.operand("shape")) is None and not is_unranked(declared):
        # The type says as much as a constant would, if the number of elements decides the rest.
        wanted = [-1 if size is None else size for size in declared.shape]
        wanted = wanted if wanted.count(-1) <= (0 not in wanted) else integers(op, "shape")
    else:
        wanted = integers(op, "shape")
    if min(wanted, default=0) < -1 or wanted.count(-1) > 1:
        raise op.error(f"cannot reshape to {wanted}")
    count = arrays.product(arrays.sizes(value))
    sizes: list[Index] = list(wanted)
    if -1 in wanted:
        # If the new shape has a zero, TensorFlow leaves the zeros of both shapes out.
        total = count
        if 0 in wanted:
            total = arrays.product(_nonzero(arrays, size) for size in arrays.sizes(value))
        known = math.prod(size for size in wanted if size > 0)
        sizes[wanted.index(-1)] = (
            total // known if isinstance(total, int) else combine(arrays, "divui", total, known)
        )
    arrays.require_equal(count, arrays.product(sizes), "numbers of elements before and after")
    return arrays.reshape(value, sizes)


def _transpose(arrays: Arrays, op: Operation) -> Value:
    value = op.operand("x")
    permutation = tuple(axes(op, "perm", value.type.rank))
    if len(permutation) != value.type.rank:
        raise op.error(f"needs {value.type.rank} entries in 'perm', but has {len(permutation)}")
    shape = [value.type.shape[axis] for axis in permutation]
    return arrays.make("transpose", [value], shape, permutation=permutation)


def _concat(arrays: Arrays, op: Operation) -> Value:
    values = op.group("values")
    if len({value.type.rank for value in values}) != 1 or len(integers(op, "axis")) != 1:
        raise op.error("needs one axis, and values that all have one rank")
    (axis,) = axes(op, "axis", values[0].type.rank)
    others = without(arrays.sizes(values[0]), [axis])
    for value in values[1:]:
        for left, right in zip(others, without(arrays.sizes(value), [axis])):
            arrays.require_equal(left, right, f"sizes beside axis {axis}")
    columns = list(zip(*(value.type.shape for value in values)))
    shape = [next((size for size in column if size is not None), None) for column in columns]
    shape[axis] = None if None in columns[axis] else sum(columns[axis])
    return arrays.make("concatenate", values, shape, dimension=axis)


def _pad(arrays: Arrays, op: Operation) -> Value:
    value, amounts = op.operand("input"), integers(op, "paddings")
    if op.operand("paddings").type.shape != (value.type.rank, 2) or min(amounts, default=0) < 0:
        raise op.error(f"needs {value.type.rank} pairs of amounts, of which none is negative")
    sides = tuple(amounts[::2]), tuple(amounts[1::2]), (0,) * value.type.rank
    shape, zero = map(padded_size, value.type.shape, *sides), arrays.scalar(0, value.type)
    return arrays.make("pad", [value, zero], shape, **dict(zip(PAD_PROPS, sides)))


RULES: dict[str, Rule] = {
    "Const": _const,
    "Identity": lambda arrays, op: op.operands[0],
    "Reshape": _reshape,
    "Transpose": _transpose,
    "ConcatV2": _concat,
    "Pad": _pad,
}
