"""Telling the user when native code ends the process, and letting Ctrl-C stop it.

A handler in the process itself could trust neither its heap nor the stack of the thread at fault.
So the command forks before it loads anything, and the parent only waits and tells.
"""

from __future__ import annotations

import ctypes
import io
import mmap
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_REQUESTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SET_PARENT_DEATH_SIGNAL = 1  # For Linux's prctl.

_OUT_OF_BOUNDS = (
    "Run it with --check and without --trust-indices, which gives a stray access its line, or with "
    "--interpret. If it recurses or has a large memref.alloca, raise the stack's limit: ulimit -s."
)
_FAULTS = {
    signal.SIGSEGV: ("a segmentation fault", _OUT_OF_BOUNDS),
    signal.SIGBUS: ("a bus error", _OUT_OF_BOUNDS),
    signal.SIGABRT: ("an abort, which may come from a damaged heap", _OUT_OF_BOUNDS),
    signal.SIGILL: (
        "an illegal instruction",
        "Run it with --interpret, which reports undefined behaviour at its source line, or choose "
        "a --target with fewer features.",
    ),
    signal.SIGFPE: ("an arithmetic fault", "Run it with --interpret, which reports the line."),
    signal.SIGKILL: (
        "SIGKILL, which may mean that memory ran out",
        "See what it needs with `insitu explain`, and try --optimize memory.",
    ),
}

_has_run = mmap.mmap(-1, 1)  # Shared with the parent: whether the user's program has started.


def continue_under_watch() -> None:
    """Returns in a child process. This one ends as that does, with a message after a fault."""
    parent, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, _REQUESTS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the status is lost.
    try:
        child = os.fork()
    except OSError:  # No more processes are allowed. The program can still run.
        child = None
    if child:
        for number in _REQUESTS:
            signal.signal(number, lambda number, _: _pass_on(child, number))
    elif child == 0:
        _die_with(parent)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt_once)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if child:
        _end_as(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _pass_on(child: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(child, number)


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _interrupt_once(number: int, frame: object) -> NoReturn:
    """Ctrl-C comes from both the terminal and the parent."""
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _end_as(status: int) -> NoReturn:
    if status >= 0:
        os._exit(status)
    if -status in _REQUESTS:  # So that a shell stops its script too.
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    unusual = f"the signal '{signal.strsignal(-status)}'", _OUT_OF_BOUNDS
    cause, advice = _FAULTS.get(-status, unusual)  # type: ignore[call-overload]
    if _has_run[0]:
        message = f"error: the program was ended by {cause}\nnote: {advice}"
    else:
        message = f"error: insitu was ended by {cause}, before the program ran"
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)
    os._exit(1)


@contextmanager
def running(is_emulated: bool) -> Iterator[None]:
    """Around calls of the user's program."""
    _has_run[0] = 1
    if isinstance(sys.stdout, io.TextIOWrapper):  # What it printed before a fault is not lost.
        sys.stdout.reconfigure(line_buffering=True)
    handler = signal.getsignal(signal.SIGINT)
    # Python would see Ctrl-C only once native code returns, which it may never do.
    if not is_emulated and handler is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if not is_emulated:
            signal.signal(signal.SIGINT, handler)
