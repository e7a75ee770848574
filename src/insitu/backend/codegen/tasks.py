"""Calls that run on the pool. The arguments pass through memory to the task of each thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects import func
from ...dialects.insitu import least_trips, thread_count
from ...ir import Operation
from .crossing import get, put, room_for
from .function import RUN, Function
from .pool import DECLARATION, PARALLEL, limit_threads
from .values import Reg, as_reg

_SHARE_BYTES = 128  # What the pool keeps on the caller's stack for each thread.


def call_on_threads(
    fn: Function, op: Operation, symbol: str, call: Callable[[Function, Sequence[Reg]], object]
) -> None:
    """The first two operands are the range of trips. An arena has an equal part for each thread."""
    _, trips, *regs = fn.flatten(op.operands)
    threads, task = thread_count(op), fn.helper()
    context, thread, begin, end = (task.fresh(element) for element in ("ptr", "i64", "i64", "i64"))
    offsets = [0]
    for reg in (RUN, *regs):
        offsets.append(offsets[-1] + room_for(reg.element, reg.lanes))
    area, loaded = fn.stack_slot(offsets[-1]), []
    task.do(f"{RUN.name} = load ptr, {context}")
    put(fn, area, RUN)
    for reg, offset in zip(regs, offsets[1:]):
        put(fn, fn.advance(area, offset, 1), reg)
        loaded.append(get(task, task.advance(context, offset, 1), (reg.element, reg.lanes)))
    if "insitu.arena" in func.argument_attributes(func.callee(op))[-1]:
        size = task.binary("udiv", loaded[-1], threads)
        loaded[-2:] = task.advance(loaded[-2], task.multiply(thread, size), 1), size
    task.needs[symbol.removeprefix("@")] = None
    call(task, [begin, end, *loaded])
    task.do("ret i32 0")
    task.do(f"ret {task.enter_failure()}")

    name = f"task.{len(fn.output.routines)}"
    header = f"i32 @{name}({context}, {thread}, {begin}, {end})"
    fn.output.routines[name] = task.routine(name, header)
    fn.output.tasks.append(name)
    fn.pieces.append(name)
    fn.needs[name] = None
    fn.require(PARALLEL, DECLARATION)
    fn.needs[most := limit_threads(fn.output, name, threads)] = None
    fn.frame_bytes += _SHARE_BYTES * threads
    limits = as_reg(least_trips(op)), fn.emit("i64", 0, f"load i64, ptr @{most}")
    status = fn.call("i32", 0, PARALLEL, f"ptr @{name}", area, trips, *limits)
    fn.leave_unless(fn.compare("eq", status, 0), status)
