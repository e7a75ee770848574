"""Constants, and the ops that only move elements."""

from __future__ import annotations

import math

from ...dialects.common.slices import Index, index_value
from ...dialects.stablehlo.declaring import without
from ...dialects.stablehlo.shapes import padded_size
from ...ir import DenseAttr, DenseResourceAttr, Operation, Value, is_unranked
from .building import Hlo, Rule, axes, integers, known_integers


def _const(hlo: Hlo, op: Operation) -> Value:
    if not isinstance(op.props["value"], DenseAttr | DenseResourceAttr):
        raise op.error("is supported only with a tensor of numbers as its value")
    return hlo.value("stablehlo.constant", value=op.props["value"])


def _nonzero(hlo: Hlo, size: Index) -> Index:
    if isinstance(size, int):
        return max(size, 1)
    return hlo.value("arith.maxui", [size, index_value(hlo, 1)])


def _reshape(hlo: Hlo, op: Operation) -> Value:
    value, declared = op.operand("tensor"), op.result.type
    if known_integers(op.operand("shape")) is None and not is_unranked(declared):
        # The type says as much as a constant would, if the number of elements decides the rest.
        wanted = [-1 if size is None else size for size in declared.shape]
        wanted = wanted if wanted.count(-1) <= (0 not in wanted) else integers(op, "shape")
    else:
        wanted = integers(op, "shape")
    if min(wanted, default=0) < -1 or wanted.count(-1) > 1:
        raise op.error(f"cannot reshape to {wanted}")
    count = hlo.product(hlo.sizes(value))
    sizes: list[Index] = list(wanted)
    if -1 in wanted:
        # If the new shape has a zero, TensorFlow leaves the zeros of both shapes out.
        total = hlo.product(_nonzero(hlo, n) for n in hlo.sizes(value)) if 0 in wanted else count
        known = math.prod(size for size in wanted if size > 0)
        sizes[wanted.index(-1)] = (
            total // known
            if isinstance(total, int)
            else hlo.value("arith.divui", [total, index_value(hlo, known)])
        )
    hlo.require_equal(count, hlo.product(sizes), "numbers of elements before and after")
    return hlo.reshape(value, sizes)


def _transpose(hlo: Hlo, op: Operation) -> Value:
    value = op.operand("x")
    permutation = tuple(axes(op, "perm", value.type.rank))
    if len(permutation) != value.type.rank:
        raise op.error(f"needs {value.type.rank} entries in 'perm', but has {len(permutation)}")
    shape = [value.type.shape[axis] for axis in permutation]
    return hlo.make("transpose", [value], shape, permutation=permutation)


def _concat(hlo: Hlo, op: Operation) -> Value:
    values = op.group("values")
    if len({value.type.rank for value in values}) != 1 or len(integers(op, "axis")) != 1:
        raise op.error("needs one axis, and values that all have one rank")
    (axis,) = axes(op, "axis", values[0].type.rank)
    others = without(hlo.sizes(values[0]), [axis])
    for value in values[1:]:
        for left, right in zip(others, without(hlo.sizes(value), [axis])):
            hlo.require_equal(left, right, f"sizes beside axis {axis}")
    columns = list(zip(*(value.type.shape for value in values)))
    shape = [next((size for size in column if size is not None), None) for column in columns]
    shape[axis] = None if None in columns[axis] else sum(columns[axis])
    return hlo.make("concatenate", values, shape, dimension=axis)


def _pad(hlo: Hlo, op: Operation) -> Value:
    value, amounts = op.operand("input"), integers(op, "paddings")
    if op.operand("paddings").type.shape != (value.type.rank, 2) or min(amounts, default=0) < 0:
        raise op.error(f"needs {value.type.rank} pairs of amounts, of which none is negative")
    low, high, interior = tuple(amounts[::2]), tuple(amounts[1::2]), (0,) * value.type.rank
    return hlo.make(
        "pad",
        [value, hlo.scalar(0, value.type)],
        map(padded_size, value.type.shape, low, high, interior),
        edge_padding_low=low,
        edge_padding_high=high,
        interior_padding=interior,
    )


RULES: dict[str, Rule] = {
    "Const": _const,
    "Identity": lambda hlo, op: op.operands[0],
    "Reshape": _reshape,
    "Transpose": _transpose,
    "ConcatV2": _concat,
    "Pad": _pad,
}
