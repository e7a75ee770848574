"""Products and reductions. Elements combine in the order of their indices, accumulator first."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import FloatType, Operation, Type
from ..arith import CASTS, combine, identity
from ..machine import Frame
from ..rounding import fused_multiply_add
from ..rules import Unsupported, computes, rule
from ..values import Array, check_same_shape
from .masks import active_lanes


def _accumulate(
    op: Operation, acc: Any, values: Array, kept: Sequence[int], mask: Array | None
) -> Any:
    """Combine into `acc`, whose dimensions are the `kept` ones of `values`, all the others."""
    kind, type = op.props["kind"], op.result.type
    order = [*(axis for axis in range(values.ndim) if axis not in kept), *kept]
    check_same_shape([values.shape[axis] for axis in kept], acc.shape)

    def slices(array: Array) -> Array:
        return array.transpose(order).reshape(-1, *acc.shape)

    if mask is None:
        return functools.reduce(lambda a, b: combine(kind, a, b, type), slices(values), acc)
    for value, active in zip(slices(values), slices(mask)):
        acc = np.where(active, combine(kind, acc, value, type), acc)
    return acc[()]


@rule("vector.reduction")
def _reduction(op: Operation, frame: Frame) -> list[Any]:
    values, acc = np.ravel(frame.operand(op, "vector")), frame.operand(op, "acc")
    if (mask := active_lanes(op, frame)) is not None:
        values = values[mask]
    if acc is None:
        acc = values[0] if len(values) else identity(op.props["kind"], op.result.type)
        values = values[1:]
    return [_accumulate(op, acc, values, (), None)]


@rule("vector.multi_reduction")
def _multi_reduction(op: Operation, frame: Frame) -> list[Any]:
    source, acc = frame.operands(op)
    kept = [axis for axis in range(source.ndim) if axis not in op.props["reduction_dims"]]
    return [_accumulate(op, acc, source, kept, active_lanes(op, frame))]


@computes("vector.scan")
def _scan(op: Operation, source: Array, initial: Array) -> list[Any]:
    """An exclusive scan starts from the initial value; an inclusive one does not use it."""
    axis, (source_type, initial_type) = op.props["reduction_dim"], (v.type for v in op.operands)
    if source_type.element is not initial_type.element:
        raise Unsupported("needs an initial value with the element type of its source")
    slices = list(np.moveaxis(source, axis, 0))
    check_same_shape(slices[0].shape, initial.shape)
    totals = slices if op.props["inclusive"] else [initial, *slices[:-1]]
    for i in range(1, len(totals)):
        totals[i] = combine(op.props["kind"], totals[i - 1], totals[i], source_type)
    return [np.stack(totals, axis), totals[-1]]


computes("vector.fma")(lambda op, a, b, c: fused_multiply_add(a, b, c))


@rule("vector.outerproduct")
def _outer_product(op: Operation, frame: Frame) -> list[Any]:
    lhs, rhs, acc = (frame.operand(op, name) for name in ("lhs", "rhs", "acc"))
    kind, type = op.props["kind"], op.result.type
    lhs = lhs[:, None] if rhs.ndim else lhs
    if acc is None:
        return [combine("mul", lhs, rhs, type)]
    if kind == "add" and isinstance(type.element, FloatType):
        result = fused_multiply_add(lhs, rhs, acc)
    else:
        result = combine(kind, acc, combine("mul", lhs, rhs, type), type)
    mask = active_lanes(op, frame)
    return [result if mask is None else np.where(mask, result, acc)]


def _promoted(values: Array, source: Type, target: Type) -> Any:
    if source is target:
        return values
    if isinstance(source, FloatType) != isinstance(target, FloatType):
        raise Unsupported(f"cannot accumulate products of {source} in {target}")
    return CASTS["extf" if isinstance(source, FloatType) else "extsi"](values, source, target)


@rule("vector.contract")
def _contract(op: Operation, frame: Frame) -> list[Any]:
    *maps, acc_map = op.props["indexing_maps"]
    element, sizes, factors = op.result.type.element, dict[int, int](), []
    for operand, map in zip(op.operands, maps):
        values = _promoted(frame[operand], operand.type.element, element)
        agreed = [sizes.setdefault(loop, size) for loop, size in zip(map.positions, values.shape)]
        check_same_shape(values.shape, agreed)
        absent = [i for i in range(map.dim_count) if i not in map.positions]
        factors.append(np.expand_dims(values.transpose(np.argsort(map.positions)), absent))
    products = combine("mul", factors[0], factors[1], element)
    acc, mask = frame.operand(op, "acc"), active_lanes(op, frame)
    return [_accumulate(op, acc, products, acc_map.positions, mask)]
