"""LLVM IR, written with Python's operators. Numbers stand for splat constants."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

_FLOAT_NAMES = {"f32": "float", "f64": "double"}
_SAME_WIDTH = {"f32": "i32", "i32": "f32", "f64": "i64", "i64": "f64"}


class Function:
    """A function under construction, all of whose values have the same number of lanes."""

    def __init__(self, lanes: int | None, scalable: bool, avx512: bool = False) -> None:
        self.can_scale = avx512 and lanes is not None
        self.block = "%entry"
        self.lanes = lanes
        self.scalable = scalable
        self.declarations: dict[str, None] = {}
        self._arguments: list[Term] = []
        self._lines: list[str] = []

    def type(self, element: str) -> str:
        name = _FLOAT_NAMES.get(element, element)
        return f"<{'vscale x ' * self.scalable}{self.lanes} x {name}>" if self.lanes else name

    def suffix(self, element: str) -> str:
        """How the name of an intrinsic spells a type."""
        return f"{'nx' * self.scalable}v{self.lanes}{element}" if self.lanes else element

    def argument(self, element: str) -> Term:
        self._arguments.append(Term(self, f"%x{len(self._arguments)}", element))
        return self._arguments[-1]

    def constant(self, value: float, element: str) -> Term:
        text = str(value)
        if element in _FLOAT_NAMES:
            # LLVM spells every float as the bits of a double.
            exact = _to_single(value) if element == "f32" else value
            text = f"0x{struct.pack('>d', exact).hex().upper()}"
        scalar = _FLOAT_NAMES.get(element, element)
        return Term(self, f"splat ({scalar} {text})" if self.lanes else text, element)

    def emit(self, instruction: str, element: str) -> Term:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"  {name} = {instruction}\n")
        return Term(self, name, element)

    def end_block(self, terminator: str, following: str) -> None:
        self._lines.append(f"  {terminator}\n{following[1:]}:\n")
        self.block = following

    def call(self, type: str, name: str, *arguments: str) -> str:
        """The instruction, for arguments that each end in a name without spaces."""
        parameters = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self.declarations[f"declare {type} @llvm.{name}({parameters})"] = None
        return f"call {type} @llvm.{name}({', '.join(arguments)})"

    def definition(self, symbol: str, result: Term, attributes: str) -> str:
        head = f"{result.type} @{symbol}({', '.join(map(str, self._arguments))})"
        body = "".join(self._lines)
        head += f" alwaysinline {attributes}"
        return f"define internal {head} {{\nentry:\n{body}  ret {result}\n}}"


class Term:
    """A value in a `Function`. Comparisons of floats are false for NaN."""

    def __init__(self, function: Function, name: str, element: str) -> None:
        self.function = function
        self.name = name
        self.element = element
        self.type = function.type(element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> Term:
        return other if isinstance(other, Term) else self.function.constant(other, self.element)

    def _binary(self, opcode: str, other: Operand, element: str | None = None) -> Term:
        instruction = f"{opcode} {self}, {self.like(other).name}"
        return self.function.emit(instruction, element or self.element)

    def _arithmetic(self, opcode: str, other: Operand) -> Term:
        return self._binary(f"f{opcode}" if self.element in _FLOAT_NAMES else opcode, other)

    def __add__(self, other: Operand) -> Term:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Term:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self._binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.function.emit(f"fneg {self}", self.element)

    def __abs__(self) -> Term:
        return intrinsic("fabs", self)

    def __and__(self, other: Operand) -> Term:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Term:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Term:
        return self._binary("xor", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __lshift__(self, count: int) -> Term:
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> Term:
        return self._binary("ashr", count)

    def __lt__(self, other: Operand) -> Term:
        return self._binary("fcmp olt", other, "i1")

    def __gt__(self, other: Operand) -> Term:
        return self._binary("fcmp ogt", other, "i1")

    def equals(self, other: Operand) -> Term:
        return self._binary("fcmp oeq", other, "i1")

    def convert(self, opcode: str, element: str) -> Term:
        return self.function.emit(f"{opcode} {self} to {self.function.type(element)}", element)

    def bitcast(self) -> Term:
        """A float as the integer of its width, or the reverse."""
        return self.convert("bitcast", _SAME_WIDTH[self.element])

    def where(self, condition: Term, replacement: Operand) -> Term:
        """This value, but `replacement` in the lanes where `condition` holds."""
        instruction = f"select {condition}, {self.like(replacement)}, {self}"
        return self.function.emit(instruction, self.element)

    def where_seldom(self, condition: Term, replacement: Callable[[], Term]) -> Term:
        """As `where`, but the replacement is computed only if some lane needs it."""
        function = self.function
        # An unused lane may hold poison, which a branch must not see.
        flags = function.emit(f"freeze {condition}", "i1")
        if function.lanes:
            name = f"vector.reduce.or.{function.suffix('i1')}"
            flags = function.emit(function.call("i1", name, str(flags)), "i1")
        needed = function.emit(function.call("i1", "expect.i1", f"i1 {flags.name}", "i1 0"), "i1")
        before, seldom, after = function.block, f"{needed.name}.seldom", f"{needed.name}.after"
        function.end_block(f"br i1 {needed.name}, label {seldom}, label {after}", seldom)
        mended = self.where(condition, replacement())
        sources = f"[{self.name}, {before}], [{mended.name}, {function.block}]"
        function.end_block(f"br label {after}", after)
        return function.emit(f"phi {self.type} {sources}", self.element)

    def scaled(self, exponent: Term) -> Term:
        """self * 2^exponent, in one instruction of AVX-512, if the function `can_scale`."""
        function, count = self.function, self.function.lanes or 1
        bits, kind = (32, "ps") if self.element == "f32" else (64, "pd")
        full = max(1 << (count - 1).bit_length(), 128 // bits)
        type = f"<{full} x {_FLOAT_NAMES[self.element]}>"

        def resized(row: str, old: str, lanes: int) -> Term:
            picks = ", ".join(f"i32 {min(lane, count - 1)}" for lane in range(lanes))
            shuffle = f"shufflevector {old} {row}, {old} poison, <{lanes} x i32> <{picks}>"
            return function.emit(shuffle, self.element)

        left, right = (f"{type} {resized(x.name, x.type, full).name}" for x in (self, exponent))
        rest = [f"i{max(full, 8)} -1", *["i32 4"] * (full * bits == 512)]  # All lanes, as rounded.
        name = f"x86.avx512.mask.scalef.{kind}.{full * bits}"
        product = function.emit(function.call(type, name, left, right, left, *rest), self.element)
        return resized(product.name, type, count)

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
    callee = f"{model.type} @llvm.{name}.{model.function.suffix(model.element)}"
    parameters = ", ".join([model.type] * len(operands))
    model.function.declarations[f"declare {callee}({parameters})"] = None
    arguments = ", ".join(str(model.like(operand)) for operand in operands)
    return model.function.emit(f"call {callee}({arguments})", model.element)


def fma(left: Operand, right: Operand, addend: Operand) -> Term:
    """Fused where the target can do so."""
    return intrinsic("fmuladd", left, right, addend)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """By Horner's rule. The constant coefficient comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
