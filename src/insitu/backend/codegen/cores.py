"""Rules for the multiplications of microcontrollers, where LLVM does not find the instruction."""

from __future__ import annotations

import itertools

import numpy as np

from ...analysis.ranges import signed_values
from ...ir import I8, I16, I32, I64, Operation, Value, VectorType
from ...lowering.vectors.dots import scalar_dot
from ...lowering.vectors.moves import numbered
from . import dots, requantizing  # noqa: F401  # For the rules that these fall back on.
from .function import RULES, Function
from .lanes import known_lanes, origins, rearrange, reinterpreted, unwidened
from .values import Held, Reg, constant

_CONTRACT, _EXTEND = RULES["vector.contract"], RULES["arith.extsi"]
_MULTIPLY, _TRUNCATE = RULES["arith.muli"], RULES["arith.trunci"]
_LONG_WORDS = range(1 << 16, 1 << 31)
_LANES = 4
_BYTES, _HALVES = VectorType((2,), I8), VectorType((2,), I16)


def _contract(fn: Function, op: Operation) -> Held | None:
    if (dot := scalar_dot(op, fn.target)) is None:
        return _CONTRACT(fn, op)
    *factors, total = map(fn.scalar, op.operands)
    if dot.features == "mve":  # Signed, adding, and with no lanes exchanged.
        return [fn.call("i32", 0, f"llvm.{dot.intrinsic}", *["i32 0"] * 3, total, *factors)]
    words = [reinterpreted(fn, factor, "i32", 0) for factor in factors]
    return [fn.intrinsic(dot.intrinsic, *words, total)]


def _extend(fn: Function, op: Operation) -> Held | None:
    """`sxtb16` widens the even bytes of a word, which it may rotate first."""
    if (op.operands[0].type, op.result.type) == (_BYTES, _HALVES) and fn.target.has("dsp"):
        (source, first), second = origins(fn.scalar(op.operands[0]))
        if source.lanes == 4 and second == (source, first + 2):
            word = reinterpreted(fn, source, "i32", 0)
            word = fn.intrinsic("fshr", word, word, word.like(8)) if first else word
            return [reinterpreted(fn, fn.intrinsic("arm.sxtb16", word), "i16", 2)]
    return _EXTEND(fn, op)


def _multiply(fn: Function, op: Operation) -> Held | None:
    """LLVM hoists a constant of 64 bits, forgets that 32 hold it, and then multiplies thrice."""
    if op.result.type is I64 and fn.target.is_bare_metal and fn.target.multiplies_wide:
        for factor, other in itertools.permutations(map(fn.scalar, op.operands)):
            if (factor.known or 0) in _LONG_WORDS and factor.known and factor.known.bit_count() > 1:
                word = fn.pinned(constant("i32", 0, factor.known))
                return [fn.binary("mul", other, fn.resize(word, 64, True))]
    return _MULTIPLY(fn, op)


def _truncate(fn: Function, op: Operation) -> Held | None:
    """Helium has hardly any arithmetic on 64 bits, and Armv6-M would call a routine. Both do better
    with the two words of a product:

    trunci((extsi(a) * extsi(b) + half) >> shift)
    """
    type, shift = op.result.type, op.operands[0].defined_by("arith.shrsi")
    is_helium = fn.target.has("mve") and isinstance(type, VectorType) and bool(type.rank)
    is_wide = shift and (type.element, shift.result.type.element) == (I32, I64)
    if not (shift and is_wide and (is_helium or not fn.target.multiplies_wide)):
        return _TRUNCATE(fn, op)
    source, amount, rounds = shift.operands[0], _known(fn, shift.operands[1]) or 0, False
    if (add := source.defined_by("arith.addi")) and 0 < amount < 64:
        rounds = _known(fn, add.operands[1]) == 1 << amount - 1 and amount < 63
        source = add.operands[0] if rounds else source
    product = source.defined_by("arith.muli")
    left, right = (_words(fn, factor) for factor in product.operands) if product else (None, None)
    if not (0 < amount < 64 and left and right):
        return _TRUNCATE(fn, op)
    if not is_helium:
        return [_shifted_product(fn, a, b, amount, rounds) for a, b in zip(left, right)]
    count = type.element_count
    fours = np.minimum(numbered([-(-count // _LANES), _LANES]), count - 1)
    pairs = zip(rearrange(fn, left, fours), rearrange(fn, right, fours))
    results = [_shifted_product(fn, a, b, amount, rounds) for a, b in pairs]
    return rearrange(fn, results, numbered(type.static_shape))


def _known(fn: Function, value: Value) -> int | None:
    """The number in all its lanes."""
    rows = [_numbers(row) for row in fn.rows(value)] if value in fn.values else [None]
    numbers = {number for row in rows for number in row or ()}
    return numbers.pop() if all(rows) and len(numbers) == 1 else None


def _numbers(row: Reg) -> list[int] | None:
    return known_lanes(row) if row.known is None else [row.known]


def _words(fn: Function, factor: Value) -> list[Reg] | None:
    """The rows of a wide integer in 32 bits, if those are known to hold it."""
    if factor not in fn.values:
        return None
    rows, number = fn.rows(factor), _known(fn, factor)
    if number is not None:
        fits = number in signed_values(32)
        return [constant("i32", row.lanes, number) for row in rows] if fits else None
    if rows[0].lanes:
        narrow, is_signed = unwidened(fn, rows)
    else:
        scalar, is_signed = rows[0].extension or (rows[0], True)
        narrow = [scalar]
    fits = narrow[0].bits + (not is_signed) <= 32
    return [fn.resize(row, 32, is_signed) for row in narrow] if fits else None


def _high_word(fn: Function, left: Reg, right: Reg) -> Reg:
    """From four products of halves, of which the upper ones are signed. No sum overflows."""
    (a, b), (c, d) = (
        (fn.binary("ashr", word, 16), fn.binary("and", word, 0xFFFF)) for word in (left, right)
    )
    first = fn.binary("add", fn.binary("mul", a, d), fn.binary("lshr", fn.binary("mul", b, d), 16))
    second = fn.binary("add", fn.binary("mul", b, c), fn.binary("and", first, 0xFFFF))
    carries = fn.binary("add", fn.binary("ashr", first, 16), fn.binary("ashr", second, 16))
    return fn.binary("add", fn.binary("mul", a, c), carries)


def _shifted_product(fn: Function, left: Reg, right: Reg, amount: int, rounds: bool) -> Reg:
    numbers = [known_lanes(factor) for factor in (left, right)]
    if not fn.target.has("mve"):
        high = _high_word(fn, left, right)
    elif (amount, rounds) == (31, True) and any(n and -(1 << 31) not in n for n in numbers):
        return fn.intrinsic("arm.mve.vqrdmulh.v4i32", left, right)  # It cannot saturate then.
    else:
        high = fn.intrinsic("arm.mve.vmulh.v4i32", left, right, "i32 0")
    low = fn.binary("mul", left, right)
    if amount >= 32:
        result = fn.binary("ashr", high, amount - 32)
    else:
        parts = fn.binary("shl", high, 32 - amount), fn.binary("lshr", low, amount)
        result = fn.binary("or", *parts)
    if not rounds:
        return result
    half = fn.binary("lshr", high if amount > 32 else low, (amount - 1) % 32)
    return fn.binary("add", result, fn.binary("and", half, 1))


RULES["vector.contract"], RULES["arith.muli"] = _contract, _multiply
RULES["arith.extsi"], RULES["arith.trunci"] = _extend, _truncate
