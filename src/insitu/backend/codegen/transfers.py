"""Rules for the vector ops that read and write memory.

A transfer, load or store becomes one access for each row, along the axis of unit stride if there is
one. `lowering/vectors/stage.py` has left it no permutation, no broadcast and no bounds to check.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...dialects import vector
from ...ir import I8, I16, Operation, Type, Value, bit_width, byte_size
from ...lowering.vectors.moves import numbered
from .access import address, masked_read, masked_write
from .emitter import TRUE
from .function import Function, rule
from .gathers import Scattered
from .lanes import as_held, known_lanes, numbering, rearrange
from .predicates import live
from .rows import Row, row_offsets
from .values import Held, Reg, Scalable, Term, Unsupported, constant, element_of, scalable_axis
from .walks import walked_address

_SHORT_ROW = 4
_WAYS = (4, 8)  # The bytes in a lane of a dot instruction.


class _Box(NamedTuple):
    """The elements that an op touches, as a vector whose rows run along the last axis."""

    start: Reg
    scalar: Type
    order: list[int]  # The vector's dimensions. Two short ones may be one axis of the box.
    shape: Sequence[int]
    strides: Sequence[Term]
    mask: Value | None
    may_be_dense: bool = True  # Whether a dynamic last stride is likely to be 1.

    def rows_of(self, fn: Function, value: Value, shape: Sequence[int]) -> list[Reg]:
        """A vector of the op's shape, or a scalar in all its lanes."""
        numbers = np.broadcast_to(numbering(value.type), shape or (1,))
        numbers = numbers.transpose(self.order or [0]).reshape(self.shape)
        return rearrange(fn, fn.rows(value), numbers, self.shape[-1])


def _box_of(fn: Function, op: Operation, type: Type) -> _Box:
    base, mask = op.operand("base"), next(iter(op.groups().get("mask", ())), None)
    start, axes = _start(fn, op, mask is None), vector.base_axes(op, type)
    if not axes:
        return _Box(start, type.element, [], [1], [1], mask)
    lanes, scaled = fn.rows_of(type)[1], scalable_axis(type)
    sizes = [lanes if axis == scaled else size for axis, size in enumerate(type.static_shape)]
    steps = [fn.buffer(base).strides[axis] if axis >= 0 else 1 for axis in axes]
    long = [d for d, size in enumerate(sizes) if size > 1] or [type.rank - 1]
    along = ([d for d in long if steps[d] == 1] or long)[-1] if scaled is None else scaled
    order = [*(d for d in range(type.rank) if d != along), along]
    shape, strides = [sizes[d] for d in order], [steps[d] for d in order]
    if mask is None and scaled is None and _are_short_neighbours(shape, strides, type.element):
        shape = [*shape[:-2], shape[-2] * shape[-1]]
        return _Box(start, type.element, order, shape, [*strides[:-2], 1], None)
    return _Box(start, type.element, order, shape, strides, mask, axes[along] == base.type.rank - 1)


def _are_short_neighbours(shape: Sequence[int], steps: Sequence[Term], scalar: Type) -> bool:
    """Whether there are many short rows end to end, which move quicker as one."""
    if len(shape) < 2 or list(steps[-2:]) != [shape[-1], 1]:
        return False
    return shape[-1] <= _SHORT_ROW < shape[-2] or (scalar is I8 and shape[-1] in _WAYS)


_Access = Callable[[Row, Reg | None, Reg], Reg | None]  # `Row.read` or `Row.write`.


def _each_row(
    fn: Function, box: _Box, access: _Access, values: Sequence[Reg], masks_are_slow: bool
) -> list[Reg]:
    def rows(stride: Term, masks: Sequence[Reg] | None) -> list[Reg]:
        results = []
        for row, offset in enumerate(row_offsets(fn, box.shape[:-1], box.strides)):
            pointer = fn.advance(box.start, offset, byte_size(box.scalar), masks is None)
            place = Row(fn, pointer, stride, box.scalar)
            if result := access(place, masks[row] if masks else None, values[row]):
                results.append(result)
        return results

    def any_stride(masks: Sequence[Reg] | None) -> list[Reg]:
        stride = 1 if box.shape[-1] == 1 else box.strides[-1]
        if not box.may_be_dense:
            return rows(stride, masks)
        is_dense = fn.test("eq", stride, 1)
        return fn.choose(is_dense, lambda: rows(1, masks), lambda: rows(stride, masks))

    if box.mask is None:
        return any_stride(None)
    masks = box.rows_of(fn, box.mask, box.mask.type.static_shape)
    is_free = isinstance(box.shape[-1], Scalable)  # Where vectors scale, predicates cost nothing.
    if is_free or not masks_are_slow or all(known_lanes(mask) is not None for mask in masks):
        return any_stride(masks)
    # Most runs of a masked access in a loop are not at its edge.
    return fn.choose(_is_full(fn, box.mask), lambda: any_stride(None), lambda: any_stride(masks))


def _is_full(fn: Function, mask: Value) -> Reg:
    box = mask.defined_by("vector.create_mask")
    if box and all(bound in fn.values for bound in box.operands):  # Not if in another piece.
        sides = zip(fn.indices(box.operands), mask.type.static_shape or (1,))
        return reduce(fn.both, (fn.test("sge", *pair) for pair in sides), TRUE)
    return reduce(fn.both, map(fn.every_lane, dict.fromkeys(fn.rows(mask))), TRUE)


def _as_fields(fn: Function, box: _Box, others: Sequence[Reg]) -> list[Reg] | None:
    """Scalable rows that are interleaved, as a dot instruction's are, from one row of words."""
    ways, lanes = len(others), box.shape[-1]
    if not (isinstance(lanes, Scalable) and fn.target.has("sve") and box.scalar in (I8, I16)):
        return None
    bits = bit_width(box.scalar)
    if list(box.strides) != [1, ways] or bits * ways not in (32, 64):
        return None
    masks = box.rows_of(fn, box.mask, box.mask.type.static_shape) if box.mask else [None]
    if len(set(masks)) > 1 or (box.mask and not all(other.is_undefined for other in others)):
        return None
    words = Row(fn, box.start, 1, box.scalar).read_words(masks[0], bits * ways, lanes)
    return [fn.resize(fn.binary("lshr", words, bits * way), bits, False) for way in range(ways)]


@rule("vector.transfer_read", "vector.load", "vector.maskedload")
def _transfer_read(fn: Function, op: Operation) -> Held:
    type, box = op.result.type, _box_of(fn, op, op.result.type)
    others = [constant(element_of(type), box.shape[-1], 0)] * math.prod(box.shape[:-1])
    for other in op.groups().get("padding") or op.groups().get("pass_thru") or ():
        others = box.rows_of(fn, other, type.static_shape) if box.mask else others
    is_quick = box.strides[-1] == 1 and box.shape[-1] > 1 and fn.target.has("avx")
    is_slow = not (is_quick and byte_size(box.scalar) in (4, 8))
    rows = _as_fields(fn, box, others) or _each_row(fn, box, Row.read, others, is_slow)
    numbers = numbered([type.static_shape[d] for d in box.order]).transpose(np.argsort(box.order))
    return rearrange(fn, rows, as_held(numbers, type), fn.rows_of(type)[1])


@rule("vector.transfer_write", "vector.store", "vector.maskedstore")
def _transfer_write(fn: Function, op: Operation) -> None:
    value = op.operand("valueToStore")
    box = _box_of(fn, op, value.type)
    rows = box.rows_of(fn, value, value.type.static_shape)
    _each_row(fn, box, Row.write, rows, not (box.strides[-1] == 1 and fn.target.has("avx512bw")))


def _start(fn: Function, op: Operation, inbounds: bool, group: str = "indices") -> Reg:
    if pointer := walked_address(fn, op):
        return pointer
    base = op.operand("base")
    return address(fn, fn.buffer(base), fn.indices(op.group(group)), base.type.element, inbounds)


def _check_dense_row(fn: Function, op: Operation) -> None:
    if op.operand("mask").type.rank != 1:
        raise Unsupported("this op on a vector of several dimensions")
    strides = fn.buffer(op.operand("base")).strides
    fn.check(fn.test("eq", strides[-1] if strides else 1, 1), "the last stride must be 1")


@rule("vector.expandload")
def _expand(fn: Function, op: Operation) -> Held:
    _check_dense_row(fn, op)
    mask, other = fn.scalar(op.operand("mask")), fn.scalar(op.operand("pass_thru"))
    start, scalar = _start(fn, op, False), op.result.type.element
    return [masked_read(fn, "expandload", start, scalar, mask, other)]


@rule("vector.compressstore")
def _compress(fn: Function, op: Operation) -> None:
    _check_dense_row(fn, op)
    mask, value = fn.scalar(op.operand("mask")), op.operand("valueToStore")
    start = _start(fn, op, False)
    masked_write(fn, "compressstore", start, value.type.element, mask, fn.scalar(value))


def _scattered(fn: Function, op: Operation, scalar: Type) -> Iterator[tuple[Scattered, Reg | None]]:
    """The place and the mask of each row of a gather or a scatter."""
    start = _start(fn, op, False, "offsets")
    stride = [1, *fn.buffer(op.operand("base")).strides][-1]
    for indices, mask in zip(fn.rows(op.operand("indices")), fn.rows(op.operand("mask"))):
        wide = fn.resize(indices, fn.index_bits, signed=True)
        yield Scattered(fn, start, stride, scalar, wide), live(fn, mask.lanes, mask)


@rule("vector.gather")
def _gather(fn: Function, op: Operation) -> Held:
    rows = zip(_scattered(fn, op, op.result.type.element), fn.rows(op.operand("pass_thru")))
    return [place.read(mask, other) for (place, mask), other in rows]


@rule("vector.scatter")
def _scatter(fn: Function, op: Operation) -> None:
    value = op.operand("valueToStore")
    for (place, mask), row in zip(_scattered(fn, op, value.type.element), fn.rows(value)):
        place.write(mask, row)
