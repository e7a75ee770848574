"""Calls of the C functions that the user has named."""

from __future__ import annotations

from ...dialects import func
from ...ir import F32, F64, IndexType, IntegerType, MemRefType, Operation, Type
from .function import Function
from .values import Held, element_of

_C_WIDTHS = (1, 8, 16, 32, 64)


def call_extern(fn: Function, call: Operation) -> Held | None:
    """A memref is a pointer and then its dynamic sizes, as in the program's own C function."""
    callee = func.callee(call)
    name, signature = callee.props["sym_name"], func.signature(callee)
    if why := _objection(callee):
        raise call.error(f"cannot call @{name} as a C function: {why}")
    passed = []
    for operand in call.operands:
        regs = fn.flatten([operand])
        passed += [(f"{reg.type} {_extension(operand.type)}".strip(), reg.name) for reg in regs]
    returned = element_of(signature.results[0]) if signature.results else "void"
    # The escape gives the same symbol another name in LLVM, where we may declare `malloc` or `sinf`
    # with a type of our own.
    symbol, types = f'"\\01{name}"', ", ".join(type for type, _ in passed)
    fn.require(symbol, f"declare {returned} @{symbol}({types}) nobuiltin nounwind")
    fn.output.externs.setdefault(name, callee.loc)
    text = f"call {returned} @{symbol}({', '.join(map(' '.join, passed))})"
    if signature.results:
        return [fn.emit(returned, 0, text)]
    fn.do(text)
    return None


def _objection(callee: Operation) -> str | None:
    signature = func.signature(callee)
    if len(signature.results) > 1 or not all(map(_is_c_scalar, signature.results)):
        return "it may return only one number; pass it a memref to write to"
    if "llvm.emit_c_interface" in callee.attrs:
        return "'llvm.emit_c_interface' asks for descriptors, but a memref is passed as a pointer"
    for position, type in enumerate(signature.inputs):
        if not (_is_c_scalar(type) or (isinstance(type, MemRefType) and type.layout is None)):
            return (
                f"argument {position} is passed as '{type}', but only f32, f64, the integers of C "
                "and ranked memrefs without a layout can be"
            )
    return None


def _is_c_scalar(type: Type) -> bool:
    return type in (F32, F64) or (
        isinstance(type, IntegerType | IndexType) and type.width in _C_WIDTHS
    )


def _extension(type: Type) -> str:
    """A C function may rely on the upper bits of a narrow argument's register."""
    if not isinstance(type, IntegerType) or type.width == 64:
        return ""
    is_unsigned = type.width == 1 or (type.signedness == "u" and type.width < 32)
    return "zeroext" if is_unsigned else "signext"
