"""Calling LLVM in other processes, which it may abort in place of the user's.

Its Arm and RISC-V back ends abort on some vector code, above all on a scalable op for which they
have no instruction. Code generation avoids the known cases. This contains the others.
Processes are also the only way to use several cores, as llvmlite lets one thread in at a time.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...workers import Aborted, Worker, call_in_worker
from . import llvm_calls

_MOST_WORKERS = 16  # Each holds a copy of LLVM's data.
# llvmlite never frees 1,472 bytes of a pass builder, and each module needs a new builder.
# These many add up to about what a worker takes, whose leaks end with it.
_MOST_CALLS_HERE = 1 << 16

_calls = itertools.count()


def has_leaked_enough() -> bool:
    """Whether a call that is about to be made should go to a worker, for the memory's sake."""
    return next(_calls) >= _MOST_CALLS_HERE


def call_apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A function of `llvm_calls`. It returns and raises as it would here."""
    return call_in_worker(llvm_calls.__file__, function.__name__, *arguments)


def call_on_cores(
    function: Callable[..., Any],
    calls: Sequence[tuple[Any, ...]],
    cores: int,
    call_here: Callable[..., Any],
) -> list[Any]:
    """The result of each call. This thread makes some with `call_here`, and further workers make
    the others. What a worker fails at is done here too, so errors are the same on any machine."""
    answers: dict[int, Any] = {}
    pending = deque(range(len(calls)))

    def take() -> Iterator[int]:
        with contextlib.suppress(IndexError):
            while True:
                yield pending.popleft()

    def serve(worker: Worker) -> None:
        with contextlib.suppress(Aborted, OSError):
            for index in take():
                answer = worker.call(function.__name__, calls[index])
                if not isinstance(answer, RuntimeError):
                    answers[index] = answer
        worker.stop()

    count = min(cores, len(calls), _MOST_WORKERS) - 1
    workers = [Worker(llvm_calls.__file__) for _ in range(count)]
    threads = [threading.Thread(target=serve, args=[worker]) for worker in workers]
    try:
        for thread in threads:
            thread.start()
        answers.update((index, call_here(function, *calls[index])) for index in take())
        for thread in threads:
            thread.join()
    finally:
        pending.clear()
        for worker in workers:
            worker.interrupt()
    return [
        answers[index] if index in answers else call_here(function, *arguments)
        for index, arguments in enumerate(calls)
    ]
