"""The pool of threads, which a process loads once and an object carries, and calls that use it."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Collection, Sequence
from importlib import resources
from itertools import accumulate

from ...dialects import func
from ...dialects.insitu import MOST_THREADS, least_trips, thread_count
from ...ir import Operation
from ...targets import Target
from .access import get, put, room_for
from .function import RUN, Function
from .output import COMMON_ATTRIBUTES, Generated
from .values import Reg, constant

# Runs `i32 task(ptr context, i64 thread, i64 begin, i64 end)` over all trips, and gives a status.
# Its last arguments are the fewest trips that are worth a thread, and the most threads.
PARALLEL = "insitu_parallel"
COUNT = "i64"  # The type in which the pool counts trips and threads, whatever an index is.
FORGET_WORKERS = "insitu_forget_workers"  # For the child of a fork.
WORKER_STACK_BYTES = 8 << 20  # The system's default may be as little as 128 KiB.
_SHARE_BYTES = 128  # What the pool keeps on the caller's stack for each thread.

DECLARATION = f"declare i32 @{PARALLEL}(ptr, ptr, i64, i64, i64) nounwind"
ON_ONE_THREAD = f"""define internal i32 @{PARALLEL}(ptr %task, ptr %context, i64 %trips, \
i64 %least, i64 %most) nounwind {COMMON_ATTRIBUTES} {{
  %status = call i32 %task(ptr %context, i64 0, i64 0, i64 %trips)
  ret i32 %status
}}"""


def assign_threads(output: Generated, bound_to_caller: Collection[str]) -> None:
    """Once all routines are there: define the constant that gives each task its threads."""
    for task, allowed in output.tasks.items():
        symbol, count = f"{task}.threads", 1 if task in bound_to_caller else allowed
        output.entities[symbol] = [f"@{symbol} = private constant i64 {count}"]


@functools.cache
def pool_text(target: Target, is_embedded: bool) -> str:
    import jinja2

    source = resources.files(__package__).joinpath("pool.ll.j2").read_text()
    template: jinja2.Template = jinja2.Template(
        source, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        arch=target.arch,
        is_darwin=target.is_darwin,
        word=f"i{target.pointer_bits}",
        is_embedded=is_embedded,
        linkage="internal " if is_embedded else "",
        # Objects that are linked together share their workers, if they agree on the layout.
        workers=f"insitu.workers.{hashlib.sha256(source.encode()).hexdigest()[:8]}",
        common=COMMON_ATTRIBUTES,
        parallel=PARALLEL,
        forget=FORGET_WORKERS,
        most_threads=MOST_THREADS,
        stack_bytes=WORKER_STACK_BYTES,
        pauses_for_a_yield=128,  # Longer than most joins, which a system call would delay.
        yields_before_sleep=32,
        chunks_in_a_share=16,
    )


def call_on_threads(
    fn: Function, op: Operation, symbol: str, call: Callable[[Function, Sequence[Reg]], object]
) -> None:
    """The first two operands are the range of trips. An arena has an equal part for each thread.

    The arguments pass through memory to the task of each thread.
    """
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
    fn.output.tasks[name] = threads
    fn.pieces.append(name)
    fn.needs[name] = None
    fn.require(PARALLEL, DECLARATION)
    fn.needs[most := f"{name}.threads"] = None
    fn.frame_bytes += _SHARE_BYTES * threads
    limits = constant(COUNT, 0, least_trips(op)), fn.emit(COUNT, 0, f"load {COUNT}, ptr @{most}")
    trips = fn.cast("zext", trips, COUNT)
    fn.leave_if_failed(fn.call("i32", 0, PARALLEL, f"ptr @{name}", area, trips, *limits))
