"""LLVM IR, written with Python's operators. Numbers stand for splat constants."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

from ..emitter import Emitter
from ..values import Reg, integers

_SAME_WIDTH = {"float": "i32", "i32": "float", "double": "i64", "i64": "double"}


def _operator(
    on_integers: str | None, on_floats: str | None = None
) -> Callable[[Term, Operand], Term]:
    def apply(left: Term, right: Operand) -> Term:
        opcode = on_floats if left.reg.is_float else on_integers
        assert opcode is not None
        return Term(left.fn, left.fn.binary(opcode, left.reg, left.like(right).reg))

    return apply


def _comparison(predicate: str) -> Callable[[Term, Operand], Term]:
    return lambda a, b: Term(a.fn, a.fn.compare(predicate, a.reg, a.like(b).reg))


class Term:
    """A register of a function under construction. Comparisons of floats are false for NaN."""

    def __init__(self, fn: Emitter, reg: Reg) -> None:
        self.fn, self.reg = fn, reg

    def like(self, other: Operand) -> Term:
        if isinstance(other, Term):
            return other
        exact = _to_single(other) if self.reg.element == "float" else other
        return Term(self.fn, self.reg.like(exact))

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator(None, "fdiv")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__, __gt__, equals = _comparison("olt"), _comparison("ogt"), _comparison("oeq")

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return Term(self.fn, self.fn.emit(*self.reg.kind, f"fneg {self.reg}"))

    def __abs__(self) -> Term:
        return intrinsic("fabs", self)

    def __invert__(self) -> Term:
        return self ^ -1

    def convert(self, opcode: str, element: str) -> Term:
        return Term(self.fn, self.fn.cast(opcode, self.reg, element))

    def bitcast(self) -> Term:
        """A float as the integer of its width, or the reverse."""
        return self.convert("bitcast", _SAME_WIDTH[self.reg.element])

    def where(self, condition: Term, replacement: Operand) -> Term:
        """This value, but `replacement` in the lanes where `condition` holds."""
        return Term(self.fn, self.fn.select(condition.reg, self.like(replacement).reg, self.reg))

    def where_seldom(self, condition: Term, replacement: Callable[[], Term]) -> Term:
        """As `where`, but the replacement is computed only if some lane needs it."""
        fn = self.fn
        flags = fn.freeze(condition.reg)  # An unused lane may hold poison.
        needed = fn.call("i1", 0, "llvm.vector.reduce.or", flags) if flags.lanes else flags
        seldom, after = fn.join(), fn.join([self.reg.kind])
        fn.branch(fn.intrinsic("expect", needed, "i1 false"), seldom, after, (), [self.reg])
        fn.enter(seldom)
        fn.jump(after, [self.where(condition, replacement()).reg])
        return Term(fn, fn.enter(after)[0])

    @property
    def can_scale(self) -> bool:
        return self.fn.target.has("avx512vl") and bool(self.reg.lanes)

    def scaled(self, exponent: Term) -> Term:
        """self * 2^exponent, in one instruction of AVX-512, if it `can_scale`."""
        fn, count, bits = self.fn, self.reg.lanes, self.reg.bits
        full = max(1 << (count - 1).bit_length(), 128 // bits)

        def resized(row: Reg, lanes: int) -> Reg:
            picks = integers("i32", [min(lane, count - 1) for lane in range(lanes)])
            return fn.emit(row.element, lanes, f"shufflevector {row}, {row.type} poison, {picks}")

        left, right = resized(self.reg, full), resized(exponent.reg, full)
        rest = [f"i{max(full, 8)} -1", *["i32 4"] * (full * bits == 512)]  # All lanes, as rounded.
        name = f"x86.avx512.mask.scalef.{'ps' if bits == 32 else 'pd'}.{full * bits}"
        return Term(fn, resized(fn.intrinsic(name, left, right, left, *rest), count))

    def clamp(self, low: float, high: float) -> Term:
        """Keeps NaN. On x86, each bound takes one instruction."""
        raised = self.where(self < low, low)
        return raised.where(raised > high, high)


Operand = Term | float


def _to_single(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def intrinsic(name: str, *operands: Operand) -> Term:
    """A call of an intrinsic whose operands and result have one type."""
    model = next(operand for operand in operands if isinstance(operand, Term))
    return Term(model.fn, model.fn.intrinsic(name, *(model.like(each).reg for each in operands)))


def fma(left: Operand, right: Operand, addend: Operand) -> Term:
    """Fused where the target can do so."""
    return intrinsic("fmuladd", left, right, addend)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """By Horner's rule. The constant coefficient comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
