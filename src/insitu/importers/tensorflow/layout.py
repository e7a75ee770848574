"""Constants, operands that serve as attributes, and the ops that only move elements."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import limits
from ...analysis.indices import Size, folded, maximum
from ...ir import DenseAttr, DenseResourceAttr, Operation, is_unranked
from ..arrays import Array, Arrays, concatenate, pad
from ..known import known_integers

Rule = Callable[[Arrays, Operation], Array]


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


def _const(arrays: Arrays, op: Operation) -> Array:
    if not isinstance(op.props["value"], DenseAttr | DenseResourceAttr):
        raise op.error("is supported only with a tensor of numbers as its value")
    value = op.props["value"]
    return arrays.wrap(arrays.value("stablehlo.constant", [], value.type, value=value))


def _reshape(arrays: Arrays, op: Operation) -> Array:
    x, declared = arrays.operands[0], op.result.type
    if known_integers(op.operand("shape")) is None and not is_unranked(declared):
        # The type says as much as a constant would, if the number of elements decides the rest.
        wanted = [-1 if size is None else size for size in declared.shape]
        wanted = wanted if wanted.count(-1) <= (0 not in wanted) else integers(op, "shape")
    else:
        wanted = integers(op, "shape")
    if min(wanted, default=0) < -1 or wanted.count(-1) > 1:
        raise op.error(f"cannot reshape to {wanted}")
    sizes: list[Size] = list(wanted)
    if -1 in wanted and 0 in wanted:  # TensorFlow then leaves the zeros of both shapes out.
        total = math.prod(maximum(size, 1) for size in x.shape)
        sizes[wanted.index(-1)] = folded(total // math.prod(size for size in wanted if size > 0))
    return x.reshape(sizes)


def _transpose(arrays: Arrays, op: Operation) -> Array:
    x = arrays.operands[0]
    permutation = axes(op, "perm", x.ndim)
    if len(permutation) != x.ndim:
        raise op.error(f"needs {x.ndim} entries in 'perm', but has {len(permutation)}")
    return x.transpose(permutation)


def _concat(arrays: Arrays, op: Operation) -> Array:
    values = list(map(arrays.wrap, op.group("values")))
    if len({x.ndim for x in values}) != 1 or len(integers(op, "axis")) != 1:
        raise op.error("needs one axis, and values that all have one rank")
    return concatenate(values, *axes(op, "axis", values[0].ndim))


def _pad(arrays: Arrays, op: Operation) -> Array:
    x, amounts = arrays.operands[0], integers(op, "paddings")
    if op.operand("paddings").type.shape != (x.ndim, 2) or min(amounts, default=0) < 0:
        raise op.error(f"needs {x.ndim} pairs of amounts, of which none is negative")
    return pad(x, list(zip(amounts[::2], amounts[1::2])))


RULES: dict[str, Rule] = {
    "Const": _const,
    "Identity": lambda arrays, _: arrays.operands[0],
    "Reshape": _reshape,
    "Transpose": _transpose,
    "ConcatV2": _concat,
    "Pad": _pad,
}
