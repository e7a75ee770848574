"""Rules for the profiler's probes, which write to one global array of 64-bit words."""

from __future__ import annotations

from ...dialects.insitu import COUNT, MARK
from ...ir import Operation, byte_size
from .function import RUN, Function, rule
from .output import HEADER_WORDS, STATUS, Data, EntryPoint, Generated
from .values import Reg, constant

PROBES = "insitu.probes"
MARK_PREFIX = "insitu.mark."  # Of the functions by which an emulator's log shows the marks.
# The words: the kernel that is running, the `pthread_t` of the caller, and then the counters.
KERNEL_WORD, THREAD_WORD, FIRST_COUNTER = 0, 8, 16
_WORD_BYTES, _LINE_BYTES = 8, 64


def _word(fn: Function, position: int) -> Reg:
    fn.require(PROBES, f"@{PROBES} = external global i64, align {_LINE_BYTES}")
    return fn.advance(Reg("ptr", 0, f"@{PROBES}"), position, _WORD_BYTES, inbounds=False)


@rule(MARK)
def _mark(fn: Function, op: Operation) -> None:
    number = fn.scalar(op.operand("number"))

    def store(fn: Function) -> None:
        fn.do(f"store volatile {number}, {_word(fn, KERNEL_WORD)}")

    if op.props["how"] == "call":
        symbol, callee = f"{MARK_PREFIX}{number.known}", fn.helper()
        store(callee)
        callee.do("ret void")
        header = f"void @{symbol}()"
        fn.output.routines[symbol] = callee.routine(symbol, header, "noinline nounwind")
        fn.needs[symbol] = None
        fn.do(f"call {header}")
    elif op.props["how"] == "caller":
        # These attributes let LLVM ask once in each function.
        fn.require("pthread_self", "declare i64 @pthread_self() nounwind willreturn memory(none)")
        with fn.writing(fn.prologue):
            caller = fn.emit("i64", 0, f"load i64, {_word(fn, THREAD_WORD)}")
            is_caller = fn.compare("eq", fn.call("i64", 0, "pthread_self"), caller)
        with fn.only_if(is_caller):
            store(fn)
    else:
        store(fn)


@rule(COUNT)
def _count(fn: Function, op: Operation) -> None:
    amounts = [constant("i64", 0, 1)]
    for value in op.operands[1:]:
        size = fn.product([*fn.buffer(value).sizes, byte_size(value.type.element)])
        amounts.append(fn.resize(fn.as_reg(size), 64, signed=False))
    number = fn.scalar(op.operand("number"))
    for position, amount in enumerate(amounts, FIRST_COUNTER):
        place = fn.advance(_word(fn, position), number, _WORD_BYTES, inbounds=False)
        if op.props["is_shared"]:
            fn.emit("i64", 0, f"atomicrmw add {place}, {amount} monotonic")
        else:
            total = fn.binary("add", fn.emit("i64", 0, f"load i64, {place}"), amount)
            fn.do(f"store {total}, {place}")


def add_probe_memory(output: Generated, counters: int) -> int:
    """Returns the position of a new entry, which copies the counters to the address it is given."""
    size = (FIRST_COUNTER + counters) * _WORD_BYTES
    output.data[PROBES] = Data(b"\0", size, _LINE_BYTES, False)
    fn, symbol = Function(output, strict_fp=False), "insitu.read_counters"
    operands = fn.load_word(RUN, HEADER_WORDS, "ptr"), _word(fn, FIRST_COUNTER)
    length = fn.as_reg(counters * _WORD_BYTES)
    fn.do(f"call void @llvm.memcpy({operands[0]}, {operands[1]}, {length}, i1 false)")
    fn.return_status()
    fn.export(symbol, f"{STATUS} @{symbol}({RUN})")
    output.entry_points.append(EntryPoint(symbol, {HEADER_WORDS: 0}))
    return len(output.entry_points) - 1
