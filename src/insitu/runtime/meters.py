"""The profiler's native instruments: a thread that samples marks, and loops that find the peaks."""

from __future__ import annotations

import ctypes
import functools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import resources

import jinja2
import numpy as np

from ..backend.objects.optimize import object_of_text
from ..targets import Target
from .jit import load_for_good
from .memory import Array, address_of, aligned_bytes

_NAMES = ("sample", "multiply", "read", "update")
# The most microseconds between samples. One that interrupts a thread also holds up the others.
_LONGEST_PAUSE, _LONGEST_PAUSE_WITH_WAITS = 200, 1000
_STREAMS, _UNROLLED = 2, 4
_SPARE_REGISTERS = 4
_TRIALS, _TRIAL_SECONDS = 7, 1e-3
_SMALLEST_SET, _LARGEST_SET = 16 << 10, 256 << 20


def _sums(target: Target) -> int:
    return target.vector_registers - _SPARE_REGISTERS


@functools.cache
def _functions(target: Target) -> dict[str, Callable[..., None]]:
    """They let go of the interpreter's lock."""
    source = resources.files(__package__).joinpath("meters.ll.j2").read_text("utf-8")
    text = jinja2.Template(source, undefined=jinja2.StrictUndefined).render(
        lanes=target.vector_bits // 32,
        sums=_sums(target),
        streams=_STREAMS,
        unrolled=_UNROLLED,
    )
    addresses = load_for_good(object_of_text(text, target, 2), {}, _NAMES)
    return {
        name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (5 if name == "sample" else 3))(address)
        for name, address in zip(_NAMES, addresses)
    }


@contextmanager
def sampling(target: Target, mark: Array, totals: Array, may_wait: bool) -> Iterator[None]:
    """Adds to `totals[mark[0]]` the time that passes. Unless this thread `may_wait` as a part of
    its work, that is only the time in which it has a core."""
    clock = time.CLOCK_MONOTONIC
    if not may_wait and hasattr(time, "pthread_getcpuclockid"):
        clock = time.pthread_getcpuclockid(threading.get_ident())
    stop = np.zeros(1, np.int64)
    pause = _LONGEST_PAUSE_WITH_WAITS if may_wait else _LONGEST_PAUSE
    arguments = *map(address_of, (mark, stop, totals)), clock, pause
    thread = threading.Thread(target=_functions(target)["sample"], args=arguments, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop[0] = 1
        thread.join()


@functools.cache
def peak_operations(target: Target, threads: int) -> float:
    """In a second, on f32. A multiply-add is two."""
    lanes = target.vector_bits // 32
    return (
        2 * lanes * _sums(target) * _rounds_per_second(target, "multiply", _SMALLEST_SET, threads)
    )


def working_set(target: Target, size: float) -> int:
    """The nearest size at which bandwidth is measured: a power of two that is no larger."""
    most = min(4 * target.l3_bytes, _LARGEST_SET)
    return 1 << int(min(max(size, _SMALLEST_SET), most)).bit_length() - 1


@functools.cache
def peak_bandwidth(target: Target, threads: int, size: int) -> tuple[float, float]:
    """Bytes in a second over a working set: if they are only read, and if read and written."""
    own = max(1 << (size // threads).bit_length() - 1, _SMALLEST_SET)
    read, update = (own * _rounds_per_second(target, n, own, threads) for n in ("read", "update"))
    return read, max(2 * update, read)


def _rounds_per_second(target: Target, name: str, size: int, threads: int) -> float:
    """Of all threads together, in the best of a few trials."""
    function, start = _functions(target)[name], threading.Barrier(threads)
    blocks = [aligned_bytes(size, zeroed=False) for _ in range(threads)]
    for block in blocks:
        block[:] = 0  # Pages that were never written would all be the same one.

    def seconds(block: Array, rounds: int) -> float:
        before = time.thread_time()
        function(address_of(block), size, rounds)
        return time.thread_time() - before

    rounds = 1
    while seconds(blocks[0], rounds) < _TRIAL_SECONDS:
        rounds *= 4

    def trials(block: Array) -> list[float]:
        return [seconds(block, rounds) for _ in range(_TRIALS) if start.wait() >= 0]

    with ThreadPoolExecutor(threads) as workers:
        return max(
            sum(rounds / each for each in trial) for trial in zip(*workers.map(trials, blocks))
        )
