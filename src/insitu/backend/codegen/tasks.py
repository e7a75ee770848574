"""Calls that run on the pool. The arguments pass through memory to the task of each thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate

from ...dialects import func
from ...dialects.insitu import least_trips, thread_count
from ...ir import Operation
from .crossing import get, put, room_for
from .function import RUN, Function
from .pool import COUNT, DECLARATION, PARALLEL, limit_threads
from .values import Reg, constant

_SHARE_BYTES = 128  # What the pool keeps on the caller's stack for each thread.


def call_on_threads(
    fn: Function, op: Operation, symbol: str, call: Callable[[Function, Sequence[Reg]], object]
) -> None:
    """The first two operands are the range of trips. An arena has an equal part for each thread."""
    _, trips, *regs = fn.flatten(op.operands)
    threads, task = thread_count(op), fn.helper()
    context, *counts = (task.fresh(element) for element in ("ptr", COUNT, COUNT, COUNT))
    thread, begin, end = (task.resize(count, fn.index_bits, signed=False) for count in counts)
    offsets = [0, *accumulate(room_for(*reg.kind) for reg in (RUN, *regs))]
    area, loaded = fn.stack_slot(offsets[-1]), []
    task.do(f"{RUN.name} = load ptr, {context}")
    put(fn, area, RUN)
    for reg, offset in zip(regs, offsets[1:]):
        put(fn, fn.advance(area, offset, 1), reg)
        loaded.append(get(task, task.advance(context, offset, 1), reg.kind))
    if "insitu.arena" in func.argument_attributes(func.callee(op))[-1]:
        size = task.binary("udiv", loaded[-1], threads)
        loaded[-2:] = task.advance(loaded[-2], task.multiply(thread, size), 1), size
    task.needs[symbol.removeprefix("@")] = None
    call(task, [begin, end, *loaded])
    task.return_status()

    name = f"task.{len(fn.output.routines)}"
    header = f"i32 @{name}({context}, {', '.join(map(str, counts))})"
    fn.output.routines[name] = task.routine(name, header)
    fn.output.tasks.append(name)
    fn.pieces.append(name)
    fn.needs[name] = None
    fn.require(PARALLEL, DECLARATION)
    fn.needs[most := limit_threads(fn.output, name, threads)] = None
    fn.frame_bytes += _SHARE_BYTES * threads
    limits = constant(COUNT, 0, least_trips(op)), fn.emit(COUNT, 0, f"load {COUNT}, ptr @{most}")
    trips = fn.cast("zext", trips, COUNT)
    fn.leave_if_failed(fn.call("i32", 0, PARALLEL, f"ptr @{name}", area, trips, *limits))
