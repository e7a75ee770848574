"""Rules for the integer ops that end a quantized kernel, where LLVM finds slow code for AVX2.

A product of widened 32-bit lanes is two `vpmuldq`, for the even lanes and the odd ones. LLVM would
take three multiplications for each once a factor is hoisted out of the loop. And it would narrow
each register by itself, where two packs and a permutation narrow four.
"""

from __future__ import annotations

import math

import numpy as np

from ...analysis.ranges import value_range
from ...ir import I8, I32, I64, Operation, Value, VectorType
from ...lowering.vectors.moves import numbered
from . import arithmetic  # noqa: F401  # For the rules that these fall back on.
from .function import RULES, Function
from .lanes import origins, rearrange, reinterpreted, unwidened
from .values import Held, Reg

_WORDS = 8  # In a register.
_MULTIPLY, _TRUNCATE = RULES["arith.muli"], RULES["arith.trunci"]


def _fills_registers(fn: Function, value: Value) -> bool:
    type = value.type
    is_avx2 = fn.target.has("avx2") and isinstance(type, VectorType) and not any(type.scalable)
    return is_avx2 and bool(type.shape) and type.static_shape[-1] % _WORDS == 0


def _multiply(fn: Function, op: Operation) -> Held | None:
    if op.result.type.element is not I64 or not _fills_registers(fn, op.result):
        return _MULTIPLY(fn, op)
    narrow = [unwidened(fn, fn.rows(operand)) for operand in op.operands]
    if not all(is_signed and rows[0].bits == 32 for rows, is_signed in narrow):
        return _MULTIPLY(fn, op)
    shape = op.result.type.static_shape
    lanes = math.gcd(shape[-1], fn.vector_bits // 32)
    words = numbered(shape).reshape(-1, lanes // 2, 2)
    twice = words.transpose(0, 2, 1).repeat(2, axis=2)  # For the odd ones, a move to the low half.
    twice[:, 0] = words.reshape(-1, lanes)

    def low_halves(row: Reg) -> Reg:
        """In the form that LLVM sinks to the multiplication."""
        return fn.binary(
            "ashr", fn.binary("shl", reinterpreted(fn, row, "i64", lanes // 2), 32), 32
        )

    factors = [rearrange(fn, rows, twice) for rows, _ in narrow]
    halves = {row: low_halves(row) for row in dict.fromkeys((*factors[0], *factors[1]))}
    products = [fn.binary("mul", halves[left], halves[right]) for left, right in zip(*factors)]
    places = numbered([len(words), 2, lanes // 2]).transpose(0, 2, 1)
    return rearrange(fn, products, places.reshape(shape))


def _truncate(fn: Function, op: Operation) -> Held | None:
    source, types = op.operands[0], (op.operands[0].type.element, op.result.type.element)
    if _fills_registers(fn, source):
        shift = source.defined_by("arith.shrsi", "arith.shrui")
        is_high = shift and value_range(shift.operands[1]) == range(32, 33)
        if types == (I64, I32) and shift and is_high and shift.operands[0] in fn.values:
            return _high_words(fn, fn.rows(shift.operands[0]))
        is_stored = all(user.name == "vector.transfer_write" for user in op.result.users())
        if types == (I32, I8) and is_stored and not fn.target.has("avx512f"):
            return _packed(fn, source)
    return _TRUNCATE(fn, op)


def _high_words(fn: Function, rows: list[Reg]) -> list[Reg]:
    lanes = [lane for row in rows for lane in origins(row)]
    sources = dict.fromkeys(source for source, _ in lanes)
    words = [reinterpreted(fn, source, "i32", 2 * (source.lanes or 1)) for source in sources]
    starts = dict(zip(sources, np.cumsum([0, *(row.lanes for row in words)])))
    numbers = np.array([starts[source] + 2 * position + 1 for source, position in lanes])
    # Each register is made by itself. LLVM would move the lanes of a longer row across them.
    highs = [Reg(*row.kind, row.name) for row in rearrange(fn, words, numbers.reshape(-1, _WORDS))]
    return rearrange(fn, highs, numbered([len(rows), rows[0].lanes]))


def _packed(fn: Function, source: Value) -> list[Reg]:
    values, count = value_range(source), source.type.element_count
    is_signed = values.start >= -128 and values.stop <= 128
    fits = is_signed or (values.start >= 0 and values.stop <= 256)
    limits = (
        {"arith.maxsi": -128, "arith.minsi": 127}
        if is_signed
        else {"arith.maxsi": 0, "arith.minsi": 255}
    )
    while fits and (clamp := source.defined_by(*limits)) and clamp.operands[0] in fn.values:
        if list(value_range(clamp.operands[1])[:2]) != [limits[clamp.name]]:
            break
        source = clamp.operands[0]  # The packs saturate.
    registers = rearrange(fn, fn.rows(source), numbered([count // _WORDS, _WORDS]))
    registers = registers if fits else [fn.binary("and", row, 0xFF) for row in registers]
    to_bytes, packs = "packsswb" if is_signed else "packuswb", []
    for start in range(0, len(registers), 4):
        four = (registers[start : start + 4] * 4)[:4]
        halves = [fn.call("i16", 16, "llvm.x86.avx2.packssdw", *four[i : i + 2]) for i in (0, 2)]
        mixed = fn.call("i8", 32, f"llvm.x86.avx2.{to_bytes}", *halves)
        # Each pack works within halves of its registers.
        (words,) = rearrange(fn, [reinterpreted(fn, mixed, "i32", 8)], numbered([2, 4]).T.ravel())
        packs.append(reinterpreted(fn, words, "i8", 32))
    return rearrange(fn, packs, numbered(source.type.static_shape))


RULES["arith.muli"], RULES["arith.trunci"] = _multiply, _truncate
