"""Calling native libraries in another process, which they may end in place of the user's.

This file also runs as that process, so it imports nothing of insitu.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import threading
from typing import Any

# The worker finds packages wherever this process did.
_START = (
    "import runpy, sys; sys.path[:] = sys.argv[3:]; runpy.run_path(sys.argv[1], {}, '__main__')"
)
_LONGEST_REASON = 200
_MOST_CALLS = 4096  # Then another takes its place, which frees what a library has leaked.
_PROTOCOL = 5  # It writes buffers without a copy.


class Aborted(Exception):
    """With the worker's last words."""


class Worker:
    """Starts at the first call, and serves until it is aborted or this process ends."""

    def __init__(self, script: str) -> None:
        """It runs that file as a script, and calls its functions."""
        self._script = script
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._calls = 0

    def call(self, function: str, arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            self._calls += 1
            if not self._process or self._process.poll() is not None or self._calls > _MOST_CALLS:
                self.stop()
                self._process, self._calls = self._start(), 1
            requests, answers = self._process.stdin, self._process.stdout
            assert requests and answers
            try:
                pickle.dump((function, arguments), requests, _PROTOCOL)
                requests.flush()
                return pickle.load(answers)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                raise Aborted(self.stop()[:_LONGEST_REASON]) from None
            except BaseException:  # After Ctrl-C, this answer would go to the next call.
                self.stop()
                raise

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = [__file__, self._script, *map(str, sys.path)]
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


_workers: dict[tuple[int, str], Worker] = {}  # A forked process must not use its parent's pipes.


def call_in_worker(script: str, function: str, *arguments: Any) -> Any:
    """In this process's worker for that file. A `RuntimeError` is raised as it would be here."""
    answer = _workers.setdefault((os.getpid(), script), Worker(script)).call(function, arguments)
    if isinstance(answer, RuntimeError):
        raise answer
    return answer


@atexit.register
def _stop() -> None:
    for (process, _), worker in list(_workers.items()):
        if process == os.getpid():
            worker.stop()


def _serve(script: str) -> None:
    """Answer each pickled call with its result, or with its `RuntimeError`."""
    requests, answers = sys.stdin.buffer, open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # What a library prints is no answer.
    functions = runpy.run_path(script)
    while True:
        try:
            name, arguments = pickle.load(requests)
        except EOFError:
            return
        try:
            answer = functions[name](*arguments)
        except RuntimeError as error:
            answer = error
        del arguments
        pickle.dump(answer, answers, _PROTOCOL)
        answers.flush()
        del answer  # It may hold a model's weights, for as long as no other call comes.


if __name__ == "__main__":
    _serve(sys.argv[2])
