"""Does the work on integers that fill no whole byte, such as i4, with shifts of wider ones.

The first element of a vector lies in its lowest bits, as on every target.

    extsi %v : <8xi4> to <8xi8>   =>   %b = bitcast %v : <4xi8>; interleave (%b << 4) >> 4, %b >> 4
"""

from __future__ import annotations

from ...dialects import arith
from ...dialects.vector.types import dimensions, is_scalable, vector_of
from ...ir import I8, Builder, DenseAttr, IntegerType, Operation, Type, Value, VectorType, bit_width
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .reductions import converted

REWRITE_NARROW_TYPES = RuleSet()

_SIGNED = ("arith.extsi", "arith.sitofp")
_UNSIGNED = ("arith.extui", "arith.uitofp")


def _width(value: Value) -> int:
    """Of the integers in a vector that has dimensions, and 0 for anything else."""
    type = value.type
    has_integers = isinstance(type, VectorType) and isinstance(type.element, IntegerType)
    return bit_width(type.element) if has_integers and type.rank else 0


def _is_narrow(value: Value) -> bool:
    """Masks have registers of their own."""
    return _width(value) % 8 != 0 and _width(value) > 1


def _with_number(builder: Builder, name: str, value: Value, number: int) -> Value:
    return builder.value(name, [value, arith.constant(builder, number, value.type)])


def _regrouped(builder: Builder, source: Value, used: int, width: int, element: Type) -> Value:
    """The low `used` bits of each lane, end to end, cut into zero-extended lanes of `width`."""
    work = max(source.type.element, element, key=bit_width)
    count = source.type.element_count * used // width
    source, type = converted(builder, source, work, "extui"), VectorType([count], work)
    # For each new lane: the old lanes that it overlaps, and the first and last bit of the overlap.
    overlaps = [
        [
            (old, max(start, old * used), min(start + width, (old + 1) * used))
            for old in range(start // used, (start + width - 1) // used + 1)
        ]
        for start in range(0, count * width, width)
    ]
    whole = None
    for number in range(max(map(len, overlaps))):
        pieces = [own[number] if number < len(own) else (0, 0, 0) for own in overlaps]
        lanes = tuple(old for old, _, _ in pieces)
        part = builder.value("vector.shuffle", [source, source], mask=lanes)
        for name, amounts in (
            ("arith.shrui", [start % used for _, start, _ in pieces]),
            ("arith.andi", [(1 << (end - start)) - 1 for _, start, end in pieces]),
            ("arith.shli", [start % width for _, start, _ in pieces]),
        ):
            if any(amounts):
                constant = arith.constant(builder, DenseAttr.from_values(amounts, type))
                part = builder.value(name, [part, constant])
        whole = builder.value("arith.ori", [whole, part]) if whole else part
    assert whole is not None
    return converted(builder, whole, element)


def _is_row(value: Value) -> bool:
    return _width(value) > 0 and value.type.rank == 1 and not is_scalable(value.type)


@REWRITE_NARROW_TYPES.on("vector.bitcast")
def _packed(rewriter: Rewriter, op: Operation) -> Outcome:
    narrow, cut = op.operands[0], op.operands[0].defined_by("arith.trunci")
    if cut is None or not (_is_narrow(narrow) and _is_row(op.result)) or _width(op.result) % 8:
        return None
    element = op.result.type.element
    return _regrouped(rewriter, cut.operands[0], _width(narrow), bit_width(element), element)


@REWRITE_NARROW_TYPES.on("arith.extsi", "arith.extui")
def _unpacked(rewriter: Rewriter, op: Operation) -> Outcome:
    narrow, cast = op.operands[0], op.operands[0].defined_by("vector.bitcast")
    if cast is None or not (_is_narrow(narrow) and _is_row(source := cast.operands[0])):
        return None
    if _width(source) % 8 or _width(op.result) % 8:
        return None
    wide = _regrouped(rewriter, source, _width(source), _width(narrow), op.result.type.element)
    for name in ("arith.shli", "arith.shrsi") if op.name in _SIGNED else ():
        wide = _with_number(rewriter, name, wide, _width(wide) - _width(narrow))
    return wide


def _as_bytes(value: Value) -> VectorType | None:
    """The type of the same bits, if a byte holds several whole lanes and a row whole bytes."""
    if _width(value) not in (2, 4):
        return None
    *outer, (size, scalable) = dimensions(value.type)
    count, rest = divmod(size * _width(value), 8)
    return None if rest else vector_of([*outer, (count, scalable)], I8)


@REWRITE_NARROW_TYPES.on(*_SIGNED, *_UNSIGNED)
def _from_bytes(rewriter: Rewriter, op: Operation) -> Outcome:
    narrow, is_signed = op.operands[0], op.name in _SIGNED
    if (type := _as_bytes(narrow)) is None or 0 < _width(op.result) < 8:
        return None
    packed, width = rewriter.value("vector.bitcast", [narrow], type), _width(narrow)
    down = "arith.shrsi" if is_signed else "arith.shrui"
    fields = []
    for above in range(8 - width, -1, -width):
        on_top = _with_number(rewriter, "arith.shli", packed, above) if above else packed
        fields.append(_with_number(rewriter, down, on_top, 8 - width))
    while half := len(fields) // 2:
        fields = [rewriter.value("vector.interleave", pair) for pair in zip(fields, fields[half:])]
    if op.result.type.element is I8:
        return fields[0]
    return rewriter.value(op.name, fields, op.result.type)


@REWRITE_NARROW_TYPES.on("arith.trunci")
def _to_bytes(rewriter: Rewriter, op: Operation) -> Outcome:
    if _as_bytes(op.result) is None or _width(op.operands[0]) < 8:
        return None
    if all(user.name == "vector.bitcast" and _is_row(user.result) for user in op.result.users()):
        return None  # `_packed` needs no narrow vector at all.
    packed, width = converted(rewriter, op.operands[0], I8), _width(op.result)
    while width < 8:
        *outer, (size, scalable) = dimensions(packed.type)
        halves = [vector_of([*outer, (size // 2, scalable)], I8)] * 2
        low, high = rewriter.op("vector.deinterleave", [packed], halves).results
        low = _with_number(rewriter, "arith.andi", low, (1 << width) - 1)
        high = _with_number(rewriter, "arith.shli", high, width)
        packed, width = rewriter.value("arith.ori", [low, high]), 2 * width
    return rewriter.value("vector.bitcast", [packed], op.result.type)


@REWRITE_NARROW_TYPES.on("vector.transpose")
def _as_wider(rewriter: Rewriter, op: Operation) -> Outcome:
    if not 1 < _width(op.result) < 8:
        return None
    wide = converted(rewriter, op.operands[0], I8)
    moved = rewriter.value(op.name, [wide], **op.props)
    return converted(rewriter, moved, op.result.type.element)
