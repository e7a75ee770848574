"""Calling LLVM in other processes, which it may abort in place of the user's.

Its Arm and RISC-V back ends abort on some vector code, above all on a scalable op for which they
have no instruction. Code generation avoids the known cases. This contains the others.
Processes are also the only way to use several cores, as llvmlite lets one thread in at a time.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import llvm_calls

# The worker finds llvmlite wherever this process did.
_START = (
    "import runpy, sys; sys.path[:] = sys.argv[2:]; runpy.run_path(sys.argv[1], {}, '__main__')"
)
_LONGEST_REASON = 200
_MOST_WORKERS = 16  # Each holds a copy of LLVM's data.


class Aborted(Exception):
    """With what LLVM said."""


class _Worker:
    """Starts at the first call, and serves until it is aborted or this process ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._process = self._start()
            requests, answers = self._process.stdin, self._process.stdout
            assert requests and answers
            try:
                pickle.dump((function.__name__, arguments), requests)
                requests.flush()
                return pickle.load(answers)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                raise Aborted(self.stop()[:_LONGEST_REASON]) from None
            except BaseException:  # After Ctrl-C, this answer would go to the next call.
                self.stop()
                raise

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = [llvm_calls.__file__, *map(str, sys.path)]
        command = [sys.executable or "", "-P", "-c", _START, *arguments]
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log)
        except OSError:
            self._log.close()
            raise

    def interrupt(self) -> None:
        """From another thread than the caller's, which then finds the worker aborted."""
        if process := self._process:
            process.kill()

    def stop(self) -> str:
        """End the worker, and tell what it said."""
        process, self._process = self._process, None
        if process is None:
            return ""
        with contextlib.suppress(BrokenPipeError), process:
            process.kill()
        with self._log as log:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
        fatal = [line.removeprefix("LLVM ERROR: ") for line in lines if "LLVM ERROR" in line]
        return (fatal or lines or [f"it ended with status {process.returncode}"])[-1]


_workers: dict[int, _Worker] = {}  # By process: a forked one must not use its parent's pipes.


def call_apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A function of `llvm_calls`. It returns and raises as it would here."""
    answer = _workers.setdefault(os.getpid(), _Worker()).call(function, arguments)
    if isinstance(answer, RuntimeError):
        raise answer
    return answer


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

    def serve(worker: _Worker) -> None:
        with contextlib.suppress(Aborted, OSError):
            for index in take():
                if not isinstance(answer := worker.call(function, calls[index]), RuntimeError):
                    answers[index] = answer
        worker.stop()

    workers = [_Worker() for _ in range(min(cores, len(calls), _MOST_WORKERS) - 1)]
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


@atexit.register
def _stop() -> None:
    if worker := _workers.get(os.getpid()):
        worker.stop()
