"""Rules for the multiplications of microcontrollers, where LLVM does not find the instruction."""

from __future__ import annotations

import itertools

from ...ir import I8, I16, I64, Operation, VectorType
from ...lowering.vectors.dots import scalar_dot
from . import dots, requantizing  # noqa: F401  # For the rules that these fall back on.
from .function import RULES, Function
from .lanes import origins, reinterpreted
from .values import Held, constant

_CONTRACT, _EXTEND = RULES["vector.contract"], RULES["arith.extsi"]
_MULTIPLY, _LONG_WORDS = RULES["arith.muli"], range(1 << 16, 1 << 31)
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
    if op.result.type is I64 and fn.target.is_bare_metal:
        for factor, other in itertools.permutations(map(fn.scalar, op.operands)):
            if (factor.known or 0) in _LONG_WORDS and factor.known and factor.known.bit_count() > 1:
                word = fn.pinned(constant("i32", 0, factor.known))
                return [fn.binary("mul", other, fn.resize(word, 64, True))]
    return _MULTIPLY(fn, op)


RULES["vector.contract"], RULES["arith.extsi"], RULES["arith.muli"] = _contract, _extend, _multiply
