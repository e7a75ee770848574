"""The affine dialect."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dialects.affine.memory import dma_places
from ..ir import AffineMap, Operation
from ..ir.loops import Bound, Extreme, counters_of
from .arith import combine, identity
from .machine import Frame, Run
from .memref import load, store, transfer
from .rules import Fault, does_nothing, rule
from .scf import points
from .values import check_indices


def _evaluate(map: AffineMap, inputs: Sequence[Any]) -> list[Any]:
    try:
        with np.errstate(divide="raise"):
            return [np.asarray(result, np.int64)[()] for result in map.evaluate(inputs)]
    except (FloatingPointError, ZeroDivisionError):
        raise Fault("divides by zero") from None


@rule("affine.apply", "affine.min", "affine.max", lanewise=True)
def _apply(op: Operation, frame: Frame) -> list[Any]:
    pick = np.maximum if op.name == "affine.max" else np.minimum
    return [functools.reduce(pick, _evaluate(op.props["map"], frame.operands(op)))]


def _inner_basis(op: Operation, frame: Frame, count: int) -> list[int]:
    """The extents of all `count` indices but the first."""
    basis = frame.mixed(op, "dynamic_basis", "static_basis")
    return basis[len(basis) - count + 1 :]


@rule("affine.delinearize_index")
def _delinearize(op: Operation, frame: Frame) -> list[Any]:
    rest, digits = frame[op.operands[0]], []
    for extent in reversed(_inner_basis(op, frame, len(op.results))):
        if extent <= 0:
            raise Fault(f"has the basis element {extent}, which is not positive")
        rest, digit = divmod(rest, extent)
        digits.append(digit)
    return [rest, *reversed(digits)]


@rule("affine.linearize_index")
def _linearize(op: Operation, frame: Frame) -> list[Any]:
    digits = frame.group(op, "multi_index")
    total = np.int64(0)
    for digit, extent in zip(digits, [1, *_inner_basis(op, frame, len(digits))]):
        total = total * extent + digit
    return [total]


def _bounds(op: Operation, frame: Frame) -> tuple[list[int], list[int]]:
    def values(bound: Bound) -> list[int]:
        assert isinstance(bound, Extreme)
        return list(map(int, _evaluate(bound.map, [frame[value] for value in bound.inputs])))

    counters = counters_of(op)
    return [max(values(c.lower)) for c in counters], [min(values(c.upper)) for c in counters]


@rule("affine.for")
def _for(op: Operation, frame: Frame) -> Run:
    (lower,), (upper,) = _bounds(op, frame)
    carried = frame.group(op, "inits")
    for index in range(lower, upper, op.props["step"]):
        carried = yield from frame.run_block(op.body, [np.int64(index), *carried])
    return carried


@rule("affine.if")
def _if(op: Operation, frame: Frame) -> Run:
    condition = op.props["condition"]
    exprs = (expr for expr, _ in condition.constraints)
    map = AffineMap(condition.dim_count, condition.symbol_count, exprs)
    rows = zip(_evaluate(map, frame.operands(op)), condition.constraints)
    holds = all(value == 0 if equal else value >= 0 for value, (_, equal) in rows)
    return (yield from frame.run_region(op.regions[0 if holds else 1]))


@rule("affine.parallel")
def _parallel(op: Operation, frame: Frame) -> Run:
    kinds, types = op.props["reductions"], [result.type for result in op.results]
    totals = list(map(identity, kinds, types))
    for point in points(*_bounds(op, frame), op.props["steps"]):
        values = yield from frame.run_block(op.body, point)
        totals = list(map(combine, kinds, totals, values, types))
    return totals


def _place(op: Operation, frame: Frame) -> tuple[Any, list[Any]]:
    return frame.operand(op, "memref"), _evaluate(op.props["map"], frame.group(op, "indices"))


rule("affine.load", lanewise=True)(lambda op, frame: [load(*_place(op, frame))])


@rule("affine.store")
def _store(op: Operation, frame: Frame) -> list[Any]:
    store(frame[op.operands[0]], *_place(op, frame))
    return []


def _window(corner: Sequence[int], shape: Sequence[int], within: Sequence[int]) -> tuple[Any, ...]:
    """The box of a vector of `shape`, which lies along the last dimensions."""
    sizes = [1] * (len(corner) - len(shape)) + list(shape)
    check_indices(corner, within)
    check_indices([at + size - 1 for at, size in zip(corner, sizes)], within)
    return (*(slice(at, at + size) for at, size in zip(corner, sizes)), ...)


@rule("affine.vector_load")
def _vector_load(op: Operation, frame: Frame) -> list[Any]:
    (buffer, corner), shape = _place(op, frame), frame.result_shape(op)
    return [np.array(buffer.read()[_window(corner, shape, buffer.shape)]).reshape(shape)]


@rule("affine.vector_store")
def _vector_store(op: Operation, frame: Frame) -> list[Any]:
    (buffer, corner), value = _place(op, frame), frame[op.operands[0]]
    buffer.write()[_window(corner, value.shape, buffer.shape)] = value
    return []


@rule("affine.dma_start")
def _dma_start(op: Operation, frame: Frame) -> list[Any]:
    places, sizes = dma_places(op)
    source, target, _ = ((frame[m], _evaluate(map, frame.ints(at))) for m, map, at in places)
    transfer(source, target, frame.ints(sizes))
    return []


does_nothing("affine.prefetch", "affine.dma_wait")
