"""The values that an integer, or a lane of a vector, can have, from the ops that make it.

    %low = arith.andi %bytes, 15;  %w = arith.extui %low     =>     range(0, 16)

Values are read as signed.
"""

from __future__ import annotations

from ..dialects import arith
from ..dialects.insitu import BOUNDS
from ..ir import DenseArrayAttr, Operation, Value, bit_width

_MOST_DEPTH = 8
# For the ops that only move lanes: how many of their first operands those come from.
_MOVES = {
    f"vector.{name}": count
    for count, names in (
        (1, "broadcast transpose shape_cast extract extract_strided_slice deinterleave"),
        (2, "shuffle interleave insert insert_strided_slice"),
    )
    for name in names.split()
}


def signed_values(bits: int) -> range:
    half = 1 << bits >> 1
    return range(-half, max(half, 1))


def extended(values: range, bits: int, is_signed: bool) -> range:
    """The values of an integer of so many bits, once it is widened."""
    return values if is_signed or values.start >= 0 else range(1 << bits)


def value_range(value: Value, depth: int = _MOST_DEPTH) -> range:
    every = signed_values(bit_width(value.type.element))
    found = _of_result(value.op, depth - 1) if value.op and depth else None
    # What would not fit has wrapped around.
    return found if found and every.start <= found.start and found.stop <= every.stop else every


def _of_result(op: Operation, depth: int) -> range | None:
    def operand(position: int) -> range:
        return value_range(op.operands[position], depth)

    if isinstance(bounds := op.attrs.get(BOUNDS), DenseArrayAttr) and len(bounds.values) == 2:
        return range(int(bounds.values[0]), int(bounds.values[1]) + 1)
    if op.name in _MOVES:
        parts = [operand(position) for position in range(_MOVES[op.name])]
        return range(min(part.start for part in parts), max(part.stop for part in parts))
    if op.name == "arith.constant":
        number = arith.uniform_int(op.result)
        return None if number is None else range(number, number + 1)
    if op.name in arith.INTEGER_EXTENSIONS:
        return extended(operand(0), bit_width(op.operands[0].type.element), op.name[-2] == "s")
    if op.name == "arith.trunci":
        return operand(0)
    if op.name == "arith.andi":
        stops = [side.stop for side in (operand(0), operand(1)) if side.start >= 0]
        return range(min(stops)) if stops else None
    if op.name in ("arith.maxsi", "arith.minsi"):
        left, right, pick = operand(0), operand(1), max if op.name == "arith.maxsi" else min
        return range(pick(left.start, right.start), pick(left.stop, right.stop))
    if op.name in ("arith.addi", "arith.subi"):
        left, right = operand(0), operand(1)
        least, most = (right[0], right[-1]) if op.name == "arith.addi" else (-right[-1], -right[0])
        return range(left.start + least, left.stop + most)
    if op.name in ("arith.shrsi", "arith.shrui"):
        bits, amounts = bit_width(op.result.type.element), operand(1)
        if amounts.start >= 0 and amounts.stop <= bits:
            values = extended(operand(0), bits, op.name[-2] == "s")
            ends = [
                end >> by for end in (values[0], values[-1]) for by in (amounts[0], amounts[-1])
            ]
            return range(min(ends), max(ends) + 1)
    return None
