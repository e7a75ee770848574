"""Keeps in 64 bits the arithmetic on indices that might not fit the target's narrower ones.

    %i = arith.index_cast %data : i32 to index      %w = arith.addi %data64, %c4 : i64
    %end = arith.addi %i, %c4 : index          =>   %fits = arith.cmpi sle, %w, %size64 : i64
    %fits = arith.cmpi sle, %end, %size : index

So a program computes what it would on any other target, and what the passes before have proved or
folded stays true. Where such a value leaves arithmetic, say as a loop's bound, it is checked to
fit. An address needs no check, as only its low bits count: LLVM then narrows the sums again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..analysis.indices.reading import CASTS, arith_name
from ..analysis.ranges import extended, signed_values, value_range
from ..dialects import arith
from ..dialects.vector.lengths import MOST_VSCALE
from ..ir import (
    ELEMENTWISE,
    FOR_LOOP,
    I64,
    INDEX,
    SHAPE_QUERY,
    SLICE,
    BaseMemRefType,
    Builder,
    DenseAttr,
    IntegerType,
    MemRefType,
    Operation,
    ShapedType,
    Type,
    Value,
    bit_width,
)
from ..ir.dominance import number_ops
from .index_width import require_fit

_ANY = signed_values(INDEX.width)
_MOVES = ("vector.broadcast", "vector.shape_cast", "vector.extract", "vector.extract_strided_slice")
# Their extremes lie where their operands' do.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": min,
    "maxsi": max,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "divsi": lambda a, b: a // b if a >= 0 else -(-a // b),
}
_SHIFTS = ("shli", "shrsi", "shrui")
_READS_UNSIGNED = ("divui", "ceildivui", "remui", "shrui", "index_castui")


def keep_wide(module: Operation, bits: int) -> None:
    if bits != INDEX.width:
        widener = _Widener(bits)
        for op in number_ops(module, {}, {}):
            widener.visit(op)


class _Widener:
    def __init__(self, bits: int) -> None:
        self._bits, self._narrow = bits, signed_values(bits)
        self._ranges: dict[Value, range] = {}
        self._wide: dict[Value, Value] = {}  # For the low bits of each that may not fit, all bits.

    def visit(self, op: Operation) -> None:
        if not any(map(_is_index, (*op.operands, *op.results))):
            return
        name = arith_name(op)
        if name or op.has(ELEMENTWISE) or (op.name in _MOVES and len(op.operands) == 1):
            self._visit_arithmetic(op, name)
            return
        for position, operand in enumerate(op.operands):
            if operand in self._wide and not _takes_an_address(op):
                if len(values := self._of(operand)[:2]) == 1:
                    require_fit(op, values[0], self._bits)
                cast = Builder.before(op).value(
                    "arith.index_cast", [self._wide[operand]], operand.type
                )
                op.set_operand(position, cast)
        if op.has(FOR_LOOP) and _is_index(counter := op.body.args[0]):
            lower, upper = map(self._of, op.operands[:2])
            if not op.props.get("unsignedCmp"):
                self._ranges[counter] = range(lower[0], max(upper[-1], lower[0] + 1))
        elif op.has(SHAPE_QUERY) and op.results:
            self._ranges[op.results[0]] = range(self._narrow.stop)
        elif op.name in ("vector.step", "vector.vscale"):
            self._ranges[op.result] = range(op.result.type.element_count * MOST_VSCALE + 1)

    def _of(self, value: Value) -> range:
        return self._ranges.get(value, self._narrow)

    def _fits(self, values: range) -> bool:
        return self._narrow.start <= values.start and values.stop <= self._narrow.stop

    def _visit_arithmetic(self, op: Operation, name: str) -> None:
        operands = [self._of(operand) for operand in op.operands if _is_index(operand)]
        values = self._result(op, name, operands) if _is_index(op.results[0]) else range(1)
        values = values if _ANY.start <= values.start and values.stop <= _ANY.stop else _ANY
        depends_on_width = (
            (name in _READS_UNSIGNED and any(each.start < 0 for each in operands))
            or (name in _SHIFTS and not 0 <= operands[1][0] <= operands[1][-1] < self._bits)
            or (
                name in CASTS
                and not operands
                and bit_width(op.operands[0].type.element) >= self._bits + (name == "index_cast")
            )
        )
        results = list(op.results)
        if depends_on_width or not self._fits(values) or any(x in self._wide for x in op.operands):
            builder, wide = Builder.before(op), self._in_64_bits(op, name)
            for position in (i for i, result in enumerate(results) if _is_index(result)):
                low = _resized(builder, whole := wide[position], IntegerType(self._bits), True)
                wide[position] = builder.value("arith.index_cast", [low], results[position].type)
                self._wide |= {} if self._fits(values) else {wide[position]: whole}
            op.replace_with(results := wide)
        self._ranges |= dict.fromkeys(filter(_is_index, results), values)

    def _result(self, op: Operation, name: str, operands: list[range]) -> range:
        """The values that its first result has when an index has 64 bits."""
        if name == "constant":
            held = op.props["value"]
            number = held if isinstance(held, int) else arith.uniform_int(op.result)
            numbers: list[Any] = (
                DenseAttr(bytes(held.data), held.type).values() if number is None else [number]
            )
            return range(min(numbers, default=0), max(numbers, default=0) + 1)
        if name in CASTS:
            source = op.operands[0]
            return extended(
                value_range(source), bit_width(source.type.element), name == "index_cast"
            )
        if op.name == "index.sizeof":
            return range(self._bits, self._bits + 1)
        if op.name in _MOVES or name == "select":
            return range(min(each.start for each in operands), max(each.stop for each in operands))
        return _binary(name, *operands) if len(operands) == 2 else _ANY

    def _in_64_bits(self, op: Operation, name: str) -> list[Value]:
        builder = Builder.before(op)
        operands = [self._widened(builder, x) if _is_index(x) else x for x in op.operands]
        types = [
            _with(result.type, I64) if _is_index(result) else result.type for result in op.results
        ]
        if name in CASTS:
            return [_resized(builder, operands[0], types[0].element, name == "index_cast")]
        if name == "constant":
            held = op.props["value"]
            if isinstance(types[0], ShapedType):
                return [builder.value(op.name, value=DenseAttr(bytes(held.data), types[0]))]
            return [arith.constant(builder, self._result(op, name, [])[0], I64)]
        if op.name == "index.cmp":
            return [arith.compare(builder, op.props["pred"], *operands)]
        if op.name.startswith("index."):
            return [builder.value(f"arith.{name}", operands)]
        return list(builder.op(op.name, operands, types, **op.props).results)

    def _widened(self, builder: Builder, index: Value) -> Value:
        type = _with(index.type, I64)
        if len(values := self._of(index)[:2]) == 1:
            return arith.constant(builder, values[0], type)
        return self._wide.get(index) or builder.value("arith.index_cast", [index], type)


def _binary(name: str, left: range, right: range) -> range:
    if name.endswith("ui") and min(left.start, right.start) >= 0:
        name = name.removesuffix("ui") + "si"
    if "div" in name and right.start == 0:
        right = right[1:] or range(1, 2)  # Dividing by zero is an error.
    is_defined = (right.start >= 0 and right.stop <= INDEX.width) if name in _SHIFTS else True
    if name in _MONOTONIC and is_defined and ("div" not in name or right.start > 0):
        ends = [_MONOTONIC[name](a, b) for a in (left[0], left[-1]) for b in (right[0], right[-1])]
        return range(min(ends), max(ends) + 1)
    if name in ("remsi", "remui") and right.start >= 0:
        return range(0 if left.start >= 0 or name == "remui" else -right[-1], max(right[-1], 1))
    if name in ("andi", "minui") and max(left.start, right.start) >= 0:
        return range(min(side.stop for side in (left, right) if side.start >= 0))
    if name in ("andi", "ori", "xori", "minui", "maxui"):
        bits = max(max(~side.start, side[-1]) for side in (left, right)).bit_length()
        return range(-(min(left.start, right.start) < 0) << bits, 1 << bits)
    return _ANY


def _takes_an_address(op: Operation) -> bool:
    """Whether its indices only lead to an element, which has been checked to be in its buffer."""
    buffers = [x.type for x in op.operands if isinstance(x.type, MemRefType)]
    if len(buffers) != 1 or buffers[0].element.element is INDEX or op.regions:
        return False
    if op.name in ("vector.transfer_read", "vector.transfer_write"):
        return all(op.props["in_bounds"])
    effects = op.definition.effects
    return op.has(SLICE) or bool(
        effects and (effects.reads or effects.writes) and not effects.frees
    )


def _is_index(value: Value) -> bool:
    return value.type.element is INDEX and not isinstance(value.type, BaseMemRefType)


def _with(type: Type, element: Type) -> Type:
    return type.with_element(element) if isinstance(type, ShapedType) else element


def _resized(builder: Builder, value: Value, element: Type, is_signed: bool) -> Value:
    before, after = bit_width(value.type.element), bit_width(element)
    name = "trunci" if after < before else "extsi" if is_signed else "extui"
    return (
        value
        if after == before
        else builder.value(f"arith.{name}", [value], _with(value.type, element))
    )
