"""Each LLVM instruction as the op of the LLVM dialect that stands for it.

%c = fadd contract float %a, 1.0    =>    %c = llvm.fadd %a, %c_0 {fastmathFlags = ...} : f32
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from .reading import Line, Operand, Type, symbol

_FAST_MATH = ("nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc", "fast")
_OVERFLOW = ("nsw", "nuw")
# These only promise something of the operands, so they may be left out.
_PROMISES = ("exact", "disjoint", "nneg", "samesign", "nusw", "tail")
_FLAGS = (*_FAST_MATH, *_OVERFLOW, *_PROMISES, "inbounds", "volatile", "atomic")
_PARAMETER_HINTS = ("noundef", "nonnull", "readonly", "writeonly", "immarg", "signext", "zeroext")

# The intrinsics whose op takes just their operands. The others are called by name.
_INTRINSIC = re.compile(
    r"@llvm\.(fma|fmuladd|fabs|sqrt|sin|cos|exp|exp2|log|log2|log10|pow|floor|ceil|round|roundeven"
    r"|trunc|copysign|m(?:ax|in)(?:num|imum)|[su]m(?:ax|in)|ctpop)\.\w+"
)

_Speller = Callable[[Line, str, Sequence[str]], str]
_SPELLERS: dict[str, _Speller] = {}


def _spells(opcodes: str) -> Callable[[_Speller], _Speller]:
    def register(function: _Speller) -> _Speller:
        _SPELLERS.update(dict.fromkeys(opcodes.split(), function))
        return function

    return register


def spell_instruction(line: Line) -> str:
    """Any but a phi or a branch."""
    opcode = line.take()
    if opcode not in _SPELLERS:
        raise line.unknown()
    return _SPELLERS[opcode](line, f"llvm.{opcode}", line.words(_FLAGS))


def dictionary(entries: Sequence[str]) -> str:
    return f" {{{', '.join(entries)}}}" if entries else ""


def names(operands: Sequence[Operand]) -> str:
    return ", ".join(operand.name for operand in operands)


def types(operands: Sequence[Operand]) -> str:
    return ", ".join(operand.type.text for operand in operands)


def parameter_attributes(line: Line) -> str:
    entries = []
    while line.token in (*_PARAMETER_HINTS, "noalias", "align"):
        if (word := line.take()) == "align":
            entries.append(f"llvm.align = {line.take()} : i64")
        elif word in ("noalias", "signext", "zeroext"):
            entries.append(f"llvm.{word}")
    return dictionary(entries)


def _modifiers(flags: Sequence[str]) -> str:
    if overflow := [flag for flag in flags if flag in _OVERFLOW]:
        return f" overflow<{', '.join(overflow)}>"
    fast = [flag for flag in flags if flag in _FAST_MATH]
    return dictionary([f"fastmathFlags = #llvm.fastmath<{', '.join(fast)}>"] if fast else [])


@_spells("add sub mul udiv sdiv urem srem and or xor shl lshr ashr fadd fsub fmul fdiv frem")
@_spells("icmp fcmp")
def _binary(line: Line, op: str, flags: Sequence[str]) -> str:
    if op.endswith("cmp"):
        predicate = line.take()
        op += f' "{"_" * (predicate in ("true", "false"))}{predicate}"'
    left = line.operand()
    return f"{op} {left}, {line.operand(left.type)}{_modifiers(flags)} : {left.type}"


@_spells("fneg freeze")
def _unary(line: Line, op: str, flags: Sequence[str]) -> str:
    value = line.operand()
    return f"{op} {value}{_modifiers(flags)} : {value.type}"


@_spells("trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint inttoptr bitcast")
def _cast(line: Line, op: str, flags: Sequence[str]) -> str:
    value = line.operand()
    line.expect("to")
    return f"{op} {value} : {value.type} to {line.type()}"


@_spells("select")
def _select(line: Line, op: str, flags: Sequence[str]) -> str:
    operands = line.until("", line.operand)
    return f"{op} {names(operands)}{_modifiers(flags)} : {types(operands[:2])}"


@_spells("extractelement insertelement")
def _element(line: Line, op: str, flags: Sequence[str]) -> str:
    vector, *inserted, lane = line.until("", line.operand)
    return f"{op} {names([*inserted, vector])}[{lane} : {lane.type}] : {vector.type}"


@_spells("extractvalue insertvalue")
def _member(line: Line, op: str, flags: Sequence[str]) -> str:
    whole = line.operand()
    inserted = [line.operand()] if op == "llvm.insertvalue" else []
    path = ", ".join(line.until("", line.take))
    return f"{op} {names([*inserted, whole])}[{path}] : {whole.type}"


@_spells("shufflevector")
def _shuffle(line: Line, op: str, flags: Sequence[str]) -> str:
    left, right = line.operand(), line.operand()
    return f"{op} {left}, {right} {line.lanes()} : {left.type}"


@_spells("getelementptr")
def _element_pointer(line: Line, op: str, flags: Sequence[str]) -> str:
    element = line.type()
    line.expect(",")
    operands = line.until("", line.operand)
    count = max(operand.type.size for operand in operands)
    result = f"vector<{count}x!llvm.ptr>" if count else "!llvm.ptr"
    place = f"{'inbounds ' * ('inbounds' in flags)}{operands[0]}[{names(operands[1:])}]"
    return f"{op} {place} : ({types(operands)}) -> {result}, {element}"


@_spells("alloca")
def _alloca(line: Line, op: str, flags: Sequence[str]) -> str:
    element = line.type()
    line.accept(",")
    count = line.operand() if line.token != "align" else line.one()
    attributes = dictionary(line.trailing_alignment())
    return f"{op} {count} x {element}{attributes} : ({count.type}) -> !llvm.ptr"


def _access(line: Line, op: str, flags: Sequence[str], operands: Sequence[Operand]) -> str:
    ordering = f" atomic {line.take()}" if "atomic" in flags else ""
    head = f"{op}{' volatile' * ('volatile' in flags)} {names(operands)}{ordering}"
    return f"{head}{dictionary(line.trailing_alignment())} : {types(operands)}"


@_spells("load")
def _load(line: Line, op: str, flags: Sequence[str]) -> str:
    result = line.type()
    line.expect(",")
    return f"{_access(line, op, flags, [line.operand()])} -> {result}"


@_spells("store")
def _store(line: Line, op: str, flags: Sequence[str]) -> str:
    return _access(line, op, flags, [line.operand(), line.operand()])


@_spells("cmpxchg")
def _exchange(line: Line, op: str, flags: Sequence[str]) -> str:
    operands = [line.operand() for _ in range(3)]
    head = f"{op} {names(operands)} {line.take()} {line.take()}"
    return f"{head}{dictionary(line.trailing_alignment())} : {types(operands[:2])}"


@_spells("ret")
def _return(line: Line, op: str, flags: Sequence[str]) -> str:
    if line.accept("void"):
        return "llvm.return"
    value = line.operand()
    return f"llvm.return {value} : {value.type}"


@_spells("unreachable")
def _unreachable(line: Line, op: str, flags: Sequence[str]) -> str:
    return op


@_spells("call")
def _call(line: Line, op: str, flags: Sequence[str]) -> str:
    def argument() -> tuple[Operand, str]:
        type = line.type()
        attributes = parameter_attributes(line)
        return line.operand(type), f"{type}{attributes}"

    result, variadic = line.type(), ""
    if line.accept("("):
        parameters = ", ".join(type.nested for type in line.until(")", line.type))
        variadic = f" vararg(!llvm.func<{result.nested} ({parameters})>)"
    callee = line.take()
    line.expect("(")
    arguments = line.until(")", argument)
    listed = f"({names([operand for operand, _ in arguments])}){variadic}{_modifiers(flags)}"
    signature = f"({', '.join(type for _, type in arguments)}) -> {_result(result)}"
    if callee[0] == "%":
        return f"{op} {callee}{listed} : !llvm.ptr, {signature}"
    if match := _INTRINSIC.fullmatch(callee):
        return f"llvm.intr.{match[1]}{listed} : {signature}"
    if callee.startswith("@llvm."):
        return f'llvm.call_intrinsic "{callee[1:]}"{listed} : {signature}'
    return f"{op} {symbol(callee)}{listed} : {signature}"


def _result(type: Type) -> str:
    return "()" if type.text == "void" else type.text
