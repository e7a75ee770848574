"""Evaluates linalg's structured ops, always with the result that their loop nest would give.

A loop whose index stands alone in the map of every output never touches one element twice, so
all its trips can run at once, as lanes of an array. The other loops run in order. If operands
overlap, or the body is not lanewise, every loop does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..dialects import linalg
from ..ir import PURE, AffineExpr, AffineMap, BaseMemRefType, Block, Operation, TensorType, Value
from .arith import BINARY
from .lanes import grid, is_lanewise
from .machine import Frame, Run
from .memory import Buffer, coincide, contents, overlap
from .rules import Fault
from .values import Array, check_indices, dtype_of

# With fewer lanes than this, a reduction spends its time in Python, so its last loop joins them.
_FEW_LANES = 256
_ACCUMULATE = {"arith.addf": np.add, "arith.mulf": np.multiply}
_ANY_ORDER = {
    f"arith.{name}"
    for name in (
        *("addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"),
        *("maximumf", "minimumf", "maxnumf", "minnumf"),
    )
}

_identity = functools.cache(AffineMap.identity)


class _Operand(NamedTuple):
    array: Array
    map: AffineMap


def run_structured(op: Operation, frame: Frame) -> Run:
    arrays = [contents(frame[value]) for value in linalg.inputs(op)]
    for value in linalg.outputs(op):
        held = frame[value]
        arrays.append(held.write() if isinstance(held, Buffer) else np.array(held, order="C"))
    operands = list(map(_Operand, arrays, linalg.indexing_maps(op)))
    split = len(linalg.inputs(op))
    inputs, outputs = operands[:split], operands[split:]
    sizes = _loop_sizes(operands)
    if 0 not in sizes:
        at_once = is_lanewise(op.body, op.body.args) and _independent(op, frame, operands, sizes)
        evaluate = _run_lanes if at_once else _run_points
        yield from evaluate(op.body, frame, inputs, outputs, sizes)
    return [
        output.array
        for output, value in zip(outputs, linalg.outputs(op))
        if isinstance(value.type, TensorType)
    ]


def _loop_sizes(operands: Sequence[_Operand]) -> list[int]:
    found: dict[int, int] = {}
    for position, (array, map) in enumerate(operands):
        for axis, (expr, size) in enumerate(zip(map.results, array.shape)):
            if expr.kind == "dim" and found.setdefault(expr.value, size) != size:
                raise Fault(
                    f"has sizes that disagree: dimension {axis} of operand {position} is {size}, "
                    f"but an earlier one makes its loop {found[expr.value]} long"
                )
    sizes = [found[loop] for loop in range(len(found))]
    if 0 not in sizes:
        for array, map in operands:
            if map.positions is None:
                check_indices(map.evaluate(grid(sizes)), array.shape)
    return sizes


def _run_points(
    body: Block, frame: Frame, inputs: list[_Operand], outputs: list[_Operand], sizes: list[int]
) -> Run:
    operands = inputs + outputs
    for point in np.ndindex(*sizes):
        frame.loop_indices[body] = [np.int64(index) for index in point]
        places = [tuple(map.evaluate(point)) for _, map in operands]
        args = [array[place] for (array, _), place in zip(operands, places)]
        args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        values = yield from frame.run_block(body, args)
        for (array, _), place, value in zip(outputs, places[len(inputs) :], values):
            array[place] = value
    return []


@functools.lru_cache(maxsize=1024)
def _linear_form(map: AffineMap) -> list[tuple[dict[AffineExpr, int], int]] | None:
    """For each result, the factor of each loop and the constant, if that is all there is."""
    forms = [expr.linear_terms() for expr in map.results]
    return forms if all(term.kind == "dim" for terms, _ in forms for term in terms) else None


def _over_loops(operand: _Operand, sizes: Sequence[int]) -> Array:
    """The operand indexed by loops, with size 1 for those it ignores: a view, if it is linear."""
    array, map = operand
    if map is _identity(len(sizes)):
        return array
    forms = _linear_form(map)
    if forms is None:
        return np.asarray(array[tuple(map.evaluate(grid(sizes)))])
    shape, strides = [1] * len(sizes), [0] * len(sizes)
    corner: list[Any] = []
    for (terms, start), stride in zip(forms, array.strides):
        corner.append(slice(start, start + 1))
        for term, factor in terms.items():
            shape[term.value] = sizes[term.value]
            strides[term.value] += factor * stride
    # Through the bits, since NumPy's array interface cannot name every dtype.
    first = array[(*corner, ...)].view(f"V{array.itemsize}")
    return as_strided(first, shape, strides).view(array.dtype)


def _repeats_elements(array: Array) -> bool:
    """Whether two indices might reach the same element."""
    reach = array.itemsize
    for stride, size in sorted((abs(n), size) for n, size in zip(array.strides, array.shape)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _memrefs(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if isinstance(value.type, BaseMemRefType)]


def _independent(op: Operation, frame: Frame, operands: list[_Operand], sizes: list[int]) -> bool:
    """Whether only the output maps say which trips of the loops have to keep their order."""
    outputs = operands[len(linalg.inputs(op)) :]
    if any(_linear_form(output.map) is None for output in outputs):
        return False
    if not _memrefs(linalg.outputs(op)):
        return True
    if any(_memrefs(inner.results) for inner in op.body.ops):
        return False
    accesses = [inner for inner in op.body.ops if not inner.has(PURE)]
    loaded = [frame[value].read() for inner in accesses for value in _memrefs(inner.operands)]
    for output in outputs:
        if _repeats_elements(output.array) or any(overlap(output.array, a) for a in loaded):
            return False
        for other in operands:
            if other is not output and overlap(output.array, other.array):
                written = _over_loops(output, sizes)
                if not coincide(written, _over_loops(other, sizes)):
                    return False
    return True


def _run_lanes(
    body: Block, frame: Frame, inputs: list[_Operand], outputs: list[_Operand], sizes: list[int]
) -> Run:
    loops = range(len(sizes))
    alone = [{expr.value for expr in map.results if expr.kind == "dim"} for _, map in outputs]
    serial = [n for n in loops if sizes[n] > 1 and not all(n in dims for dims in alone)]
    views = [_over_loops(operand, sizes) for operand in inputs + outputs]
    combiner = None
    if serial and math.prod(sizes[n] for n in loops if n not in serial) < _FEW_LANES:
        apart = not any(overlap(array, views[-1]) for array, _ in inputs)
        combiner = _combiner(body) if apart and views[-1].shape[serial[-1]] == 1 else None
    folded = serial.pop() if combiner else None
    indices = grid(sizes)
    for point in np.ndindex(*(sizes[n] for n in serial)):
        args = [_at(view, serial, point) for view in views]
        frame.loop_indices[body] = [_at(index, serial, point) for index in indices]
        values = yield from frame.run_block(body, args)
        if combiner and folded is not None:
            values = [_fold(combiner, frame, args[-1], folded, sizes[folded])]
        if len(values) > 1:  # One may be a view of an output that is about to change.
            values = [np.array(value) for value in values]
        for destination, value in zip(args[len(inputs) :], values):
            destination[...] = value
    return []


def _at(view: Array, loops: Sequence[int], point: Sequence[int]) -> Array:
    if not loops:
        return view
    index: list[Any] = [slice(None)] * view.ndim
    for loop, at in zip(loops, point):
        if view.shape[loop] > 1:
            index[loop] = slice(at, at + 1)
    return view[(*index, ...)]


def _combiner(body: Block) -> Operation | None:
    """The op of a body that ends in `yield combine(output, x)`, with x free of the output."""
    total, yielded = body.args[-1], body.terminator.operands
    op = yielded[0].op if len(yielded) == 1 else None
    if op is None or (op.name not in _ACCUMULATE and op.name not in _ANY_ORDER):
        return None
    only_link = len(total.uses) == 1 and total in op.operands and len(op.result.uses) == 1
    return op if only_link and dtype_of(total.type).kind != "V" else None


def _fold(combiner: Operation, frame: Frame, total: Array, axis: int, length: int) -> Any:
    """Combine `total` with the other operand of `combiner`, all along one axis."""
    (other,) = (value for value in combiner.operands if value is not combiner.block.args[-1])
    shape = (*total.shape[:axis], length, *total.shape[axis + 1 :])
    terms = np.concatenate([total, np.broadcast_to(frame[other], shape)], axis).swapaxes(0, axis)
    if combiner.name in _ACCUMULATE:
        terms = _ACCUMULATE[combiner.name].accumulate(terms)[-1:]
    while len(terms) > 1:
        half = len(terms) // 2
        pairs = BINARY[combiner.name](terms[:half], terms[half : 2 * half], other.type)
        terms = np.concatenate([pairs, terms[2 * half :]])
    return terms.swapaxes(0, axis)
