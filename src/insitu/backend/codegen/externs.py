"""Calls that leave the generated code: of C functions, and of the host for printing and clocks."""

from __future__ import annotations

from ...dialects import func
from ...interpret.runner import is_provided
from ...ir import (
    F32,
    F64,
    BaseMemRefType,
    IndexType,
    IntegerType,
    MemRefType,
    Operation,
    Type,
    byte_size,
)
from .access import load_value, write_out
from .function import Function, rule
from .output import HOST_CALL, record_words
from .predicates import length
from .scalable_moves import most_bytes, store_dense
from .values import Held, Reg, Unsupported, element_of, rows_of, scalable_axis

_C_WIDTHS = (1, 8, 16, 32, 64)
# How many arguments come before the `...` of the C library's variadic functions. A `func.func`
# cannot say so, and Darwin passes the others on the stack.
_FIXED_ARGUMENTS = {
    **dict.fromkeys(("printf", "scanf"), 1),
    **dict.fromkeys(("fprintf", "dprintf", "sprintf", "fscanf", "sscanf", "syslog"), 2),
    **dict.fromkeys(("open", "fcntl", "ioctl"), 2),
    **dict.fromkeys(("snprintf", "openat"), 3),
}


def call_external(fn: Function, call: Operation) -> Held | None:
    """A call of a function without a body."""
    callee = func.callee(call)
    if callee.props["sym_name"] in fn.output.allowed_externs:
        return _call_c(fn, call, callee)
    if not is_provided(callee):
        raise call.error(
            f"calls @{call.props['callee']}, which has no body, and is no function of the runner "
            f"with the type '{func.signature(callee)}'; if it is a C function that the program may "
            "call, name it with --extern"
        )
    return _call_host(fn, call)


def _bytes_written(fn: Function, type: Type) -> int:
    if isinstance(type, BaseMemRefType):
        return fn.word_bytes * record_words(fn.output.max_rank)
    if scalable_axis(type) is not None:
        return fn.word_bytes + most_bytes(type)
    count, lanes = rows_of(type)
    return count * max(lanes, 1) * byte_size(type.element)


@rule("vector.print")
def _call_host(fn: Function, op: Operation) -> Held | None:
    """One operand or result passes through memory, or the records of several memrefs in a row."""
    values = [*op.operands, *op.results]
    if op.name != "func.call" and any(getattr(v.type.element, "width", 0) > 64 for v in values):
        raise Unsupported("printing integers of more than 64 bits")
    data = fn.stack_slot(sum(_bytes_written(fn, value.type) for value in values) or 1)
    for position, operand in enumerate(op.operands):
        if scalable_axis(operand.type) is None:
            words = position * record_words(fn.output.max_rank)
            write_out(
                fn,
                fn.word_address(data, words) if words else data,
                fn.values[operand],
                operand.type,
            )
        else:  # The length of the scalable dimension comes first.
            fn.store_words(data, [length(fn, fn.scalar(operand).lanes)])
            store_dense(fn, fn.word_address(data, 1), fn.rows(operand), operand.type)
    fn.require(HOST_CALL, f"declare i32 @{HOST_CALL}({fn.index_type}, ptr) nounwind")
    status = fn.call("i32", 0, HOST_CALL, fn.as_reg(len(fn.output.host_calls)), data)
    fn.output.host_calls.append(op)
    fn.leave_if_failed(status)
    return load_value(fn, data, op.result.type) if op.results else None


def _call_c(fn: Function, call: Operation, callee: Operation) -> Held | None:
    """A memref is a pointer and then its dynamic sizes, as in the program's own C function."""
    name, signature = callee.props["sym_name"], func.signature(callee)
    if why := _objection(callee):
        raise call.error(f"cannot call @{name} as a C function: {why}")
    passed: list[tuple[str, str]] = []
    fixed = _FIXED_ARGUMENTS.get(name)
    for operand in call.operands:
        extension = _extension(operand.type)
        for reg in fn.flatten([operand]):
            if fixed is not None and len(passed) >= fixed:
                reg = _promoted(fn, reg, extension)
            passed.append((f"{reg.type} {extension}".strip(), reg.name))
    returned = element_of(signature.results[0]) if signature.results else "void"
    # The escape gives the same symbol another name in LLVM, where we may declare `malloc` or `sinf`
    # with a type of our own. It also leaves the system's prefix to us.
    symbol = f'"\\01{fn.target.architecture.symbol_prefix}{name}"'
    types = [type for type, _ in passed[:fixed]] + ["..."] * (fixed is not None)
    fn.require(symbol, f"declare {returned} @{symbol}({', '.join(types)}) nobuiltin nounwind")
    fn.output.externs.setdefault(name, callee.loc)
    bare = ", ".join(type.split()[0] for type in types)
    text = f"call {returned} ({bare}) @{symbol}({', '.join(map(' '.join, passed))})"
    if signature.results:
        return [fn.emit(returned, 0, text)]
    fn.do(text)
    return None


def _promoted(fn: Function, reg: Reg, extension: str) -> Reg:
    """As C passes a variadic argument."""
    if reg.element == "float":
        return fn.cast("fpext", reg, "double")
    return fn.resize(reg, 32, signed=extension == "signext") if extension else reg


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
