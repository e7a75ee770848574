"""The pool of threads as LLVM IR, which a process loads once and an object carries with it."""

from __future__ import annotations

import functools
import hashlib

from ...dialects.insitu import MOST_THREADS
from ...targets import Target
from .output import COMMON_ATTRIBUTES, Generated

# Runs `i32 task(ptr context, i64 thread, i64 begin, i64 end)` over all trips, and gives a status.
# Its last arguments are the fewest trips that are worth a thread, and the most threads.
PARALLEL = "insitu_parallel"
COUNT = "i64"  # The type in which the pool counts trips and threads, whatever an index is.
FORGET_WORKERS = "insitu_forget_workers"  # For the child of a fork.
WORKER_STACK_BYTES = 8 << 20  # The system's default may be as little as 128 KiB.

DECLARATION = f"declare i32 @{PARALLEL}(ptr, ptr, i64, i64, i64) nounwind"
ON_ONE_THREAD = f"""define internal i32 @{PARALLEL}(ptr %task, ptr %context, i64 %trips, \
i64 %least, i64 %most) nounwind {COMMON_ATTRIBUTES} {{
  %status = call i32 %task(ptr %context, i64 0, i64 0, i64 %trips)
  ret i32 %status
}}"""


def limit_threads(output: Generated, task: str, most: int) -> str:
    """The name of a constant that holds the most threads for a task. It may be set again."""
    symbol = f"{task}.threads"
    output.entities[symbol] = [f"@{symbol} = private constant i64 {most}"]
    return symbol


@functools.cache
def pool_text(target: Target, is_embedded: bool) -> str:
    from importlib import resources

    import jinja2

    source = resources.files(__package__).joinpath("pool.ll.j2").read_text()
    template: jinja2.Template = jinja2.Template(
        source, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        arch=target.arch,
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
