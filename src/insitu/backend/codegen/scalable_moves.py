"""The ops that move lanes within scalable rows, where no table of lane numbers can say how.

What has no instruction goes through the stack, on which a vector lies dense and row-major.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ...ir import Operation, Type, VectorType, bit_width, byte_size
from ...ir.types import MOST_HARDWARE_VSCALE
from .function import Function, rule
from .predicates import length
from .rows import Row, row_offsets
from .values import Held, Reg, Scalable, Unsupported, element_of, scalable_axis, spell_type


def _dense_rows(fn: Function, pointer: Reg, type: Type) -> Iterator[Row]:
    shape, axis = list(type.static_shape), scalable_axis(type)
    axis = len(shape) - 1 if axis is None else axis
    sizes = [length(fn, fn.rows_of(type)[1]) if i == axis else n for i, n in enumerate(shape)]
    strides = [fn.product(sizes[i + 1 :]) for i in range(len(shape))]
    stride = strides.pop(axis)
    del shape[axis]
    for offset in row_offsets(fn, shape, strides):
        yield Row(fn, fn.advance(pointer, offset, byte_size(type.element)), stride, type.element)


def most_bytes(type: Type) -> int:
    return type.element_count * byte_size(type.element) * MOST_HARDWARE_VSCALE


def store_dense(fn: Function, pointer: Reg, rows: Sequence[Reg], type: Type) -> None:
    for row, place in zip(rows, _dense_rows(fn, pointer, type)):
        place.write(None, row)


def load_dense(fn: Function, pointer: Reg, type: Type) -> list[Reg]:
    unused = Reg(element_of(type), fn.rows_of(type)[1], "zeroinitializer")
    return [place.read(None, unused) for place in _dense_rows(fn, pointer, type)]


def _spilled(fn: Function, rows: Sequence[Reg], type: Type) -> Reg:
    slot = fn.stack_slot(most_bytes(type))
    store_dense(fn, slot, rows, type)
    return slot


def within_rows(fn: Function, op: Operation) -> list[Reg] | None:
    """The rows of the results, if the op is such a move."""
    type = op.results[0].type
    if op.name == "vector.shape_cast" and scalable_axis(type) is not None:
        return _shape_cast(fn, op)
    if op.name.endswith("interleave") and scalable_axis(type) == type.rank - 1:
        return _deinterleave(fn, op) if op.results[1:] else _interleave(fn, op)
    return None


def _shape_cast(fn: Function, op: Operation) -> list[Reg]:
    source, result = op.operands[0].type, op.result.type

    def around_rows(type: Type) -> tuple[int, int]:
        axis = scalable_axis(type) or 0
        return type.static_shape[axis], math.prod(type.static_shape[axis + 1 :])

    rows = fn.rows(op.operands[0])
    if around_rows(source) == around_rows(result):
        return rows
    return load_dense(fn, _spilled(fn, rows, source), result)


@rule("vector.bitcast")
def _bitcast(fn: Function, op: Operation) -> Held:
    source, result, rows = op.operands[0].type, op.result.type, fn.rows(op.operands[0])
    element, lanes = element_of(result), fn.rows_of(result)[1]
    if scalable_axis(source) != scalable_axis(result):
        raise Unsupported("a bitcast that changes which dimension is scalable")
    if scalable_axis(source) is not None:
        if bit_width(source.element) == bit_width(result.element):
            return [fn.cast("bitcast", row, element) for row in rows]
        if any(bit_width(t.element) != 8 * byte_size(t.element) for t in (source, result)):
            raise Unsupported("a bitcast of scalable vectors whose elements are not whole bytes")
        if not _is_exact(source, rows[0].lanes, lanes):
            return load_dense(fn, _spilled(fn, rows, source), result)
    target = spell_type(element, lanes)
    return [fn.emit(element, lanes, f"bitcast {row} to {target}") for row in rows]


def _is_exact(type: Type, *lanes: int) -> bool:
    """Whether the rows run along the last dimension, and fill their registers."""
    fill = all(isinstance(count, Scalable) and not count.is_padded for count in lanes)
    return fill and scalable_axis(type) == type.rank - 1


def _interleave(fn: Function, op: Operation) -> list[Reg]:
    type, (left, right) = op.result.type, map(fn.rows, op.operands)
    lanes, rows = fn.rows_of(type)[1], []
    if _is_exact(type, left[0].lanes, lanes):
        name = "llvm.vector.interleave2"
        return [fn.call(a.element, lanes, name, a, b) for a, b in zip(left, right)]
    line = VectorType(type.static_shape[-1:], type.element, [True])
    slot = fn.stack_slot(most_bytes(line))
    for pair in zip(left, right):
        for first, row in enumerate(pair):
            start = fn.advance(slot, first, byte_size(type.element))
            Row(fn, start, 2, type.element).write(None, row)
        rows += load_dense(fn, slot, line)
    return rows


def _deinterleave(fn: Function, op: Operation) -> list[Reg]:
    """The rows of both results."""
    type, lanes = op.operands[0].type, fn.rows_of(op.results[0].type)[1]
    element, pairs = element_of(type), []
    unused = Reg(element, lanes, "zeroinitializer")
    for row in fn.rows(op.operands[0]):
        if _is_exact(type, row.lanes, lanes):
            pair = fn.call(f"{{{unused.type}, {unused.type}}}", 0, "llvm.vector.deinterleave2", row)
            pairs.append([fn.emit(element, lanes, f"extractvalue {pair}, {i}") for i in (0, 1)])
        else:
            slot = _spilled(fn, [row], VectorType(type.static_shape[-1:], type.element, [True]))
            starts = [fn.advance(slot, i, byte_size(type.element)) for i in (0, 1)]
            pairs.append([Row(fn, at, 2, type.element).read(None, unused) for at in starts])
    return [pair[i] for i in (0, 1) for pair in pairs]


def _place_of_part(fn: Function, op: Operation, part: Type) -> tuple[Reg, Reg]:
    """The whole vector on the stack, and where the part lies in it."""
    whole, position = op.operands[-1], op.props["pos"]
    lanes, size = fn.rows_of(part)[1], part.element_count
    start = length(fn, Scalable(position, lanes.is_halved)) if isinstance(lanes, Scalable) else None
    end = fn.add(position if start is None else start, length(fn, lanes))
    fits = fn.test("sle", end, length(fn, fn.scalar(whole).lanes))
    if position < 0 or position + size > whole.type.element_count:
        fn.check(fits if position >= 0 else fits.like(0), "the part lies outside the vector")
    slot = _spilled(fn, fn.rows(whole), whole.type)
    return slot, fn.advance(slot, position if start is None else start, byte_size(part.element))


def _is_whole_part(fn: Function, op: Operation, part: Type) -> bool:
    """Whether the part is a half, or a half of a half, which Arm's registers give directly."""
    lanes, whole, position = fn.rows_of(part)[1], op.operands[-1].type, op.props["pos"]
    is_aligned = position % lanes == 0 and 0 <= position <= whole.element_count - lanes
    return is_aligned and not fn.target.has("v") and _is_exact(part, lanes, fn.rows_of(whole)[1])


@rule("vector.scalable.extract")
def _extract_part(fn: Function, op: Operation) -> Held:
    if _is_whole_part(fn, op, op.result.type):
        whole, lanes = fn.scalar(op.operands[0]), fn.rows_of(op.result.type)[1]
        start = fn.as_reg(op.props["pos"])
        return [fn.call(whole.element, lanes, "llvm.vector.extract", whole, start)]
    return load_dense(fn, _place_of_part(fn, op, op.result.type)[1], op.result.type)


@rule("vector.scalable.insert")
def _insert_part(fn: Function, op: Operation) -> Held:
    part = op.operands[0]
    if _is_whole_part(fn, op, part.type):
        row, whole = map(fn.scalar, op.operands)
        return [fn.intrinsic("vector.insert", whole, row, fn.as_reg(op.props["pos"]))]
    slot, place = _place_of_part(fn, op, part.type)
    store_dense(fn, place, fn.rows(part), part.type)
    return load_dense(fn, slot, op.result.type)
