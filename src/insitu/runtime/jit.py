"""Loading object code into this process."""

from __future__ import annotations

import array
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from .. import targets
from ..backend.codegen.output import HOST_CALL, RELEASE_ALL, Data, Generated, frame_header
from ..backend.codegen.pool import FORGET_WORKERS, PARALLEL, pool_text
from ..backend.objects.optimize import load, object_of_text
from ..errors import ExecutionError
from .host import serve
from .libraries import addresses_of, function_address
from .memory import OWN_MEMORY, Array, Reader, address_of, aligned_bytes, fill
from .stack import MOST_BYTES, stack_floor

_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
_RELEASE_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_HOST_CALL_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_void_p)
_HOST_FAILED = -1

_with_locks: weakref.WeakSet[TakesTurns] = weakref.WeakSet()
_pools: list[int] = []  # The `PARALLEL` of the pool of threads that all programs share.


def _place(data: Data) -> Array:
    """The memory of a global, aligned so that no vector of weights straddles two cache lines."""
    content = np.frombuffer(data.content, np.uint8)
    if data.is_constant and len(content) == data.size and address_of(content) % data.alignment == 0:
        return content
    memory = aligned_bytes(data.size, data.alignment)
    fill(memory, content)
    return memory


class TakesTurns:
    """Memory that calls write. Each holds `call_lock`, since two at once would race for it."""

    when_torn = "this process was forked during a call that writes globals; compile it again"

    def __init__(self, is_written: bool = True) -> None:
        self.call_lock: AbstractContextManager[Any] = nullcontext()
        if is_written:
            self.call_lock = threading.RLock()
            _with_locks.add(self)

    def after_fork(self) -> None:
        """In the child, where a thread that was in a call does not go on."""
        lock: Any = self.call_lock
        is_whole = not isinstance(lock, Unusable) and lock.acquire(blocking=False)
        self.call_lock = threading.RLock() if is_whole else Unusable(self.when_torn)


class Unusable(NamedTuple):
    """In place of the lock of memory that a fork has copied in the middle of a call."""

    reason: str

    def __enter__(self) -> None:
        raise ExecutionError(self.reason)

    def __exit__(self, *_: object) -> None: ...


class Executable(TakesTurns):
    """Machine code and its globals, which are released together with this object."""

    def __init__(
        self,
        generated: Generated,
        objects: Sequence[bytes],
        pool: bytes | None,
        libraries: Sequence[str],
    ) -> None:
        self._failures = generated.failures
        self.checks_stack = generated.stack_reserve is not None
        self.writes_globals = generated.writes_globals
        super().__init__(self.writes_globals)
        self._pending = threading.local()  # An exception on its way through the machine code.
        self.globals = {symbol: _place(data) for symbol, data in generated.data.items()}
        self._host_call = _HOST_CALL_TYPE(_server(generated, self._pending))

        imports = {symbol: address_of(memory) for symbol, memory in self.globals.items()}
        imports[HOST_CALL] = function_address(self._host_call)
        imports |= addresses_of(generated.externs, libraries)
        if pool is not None:
            imports[PARALLEL] = _parallel_address(pool)
        loaded, engine = load(generated.target, objects, imports, generated.exports)
        # At exit, another thread may still be running the code.
        weakref.finalize(self, lambda: (loaded.close(), engine.close())).atexit = False

        self.entries = [_ENTRY_TYPE(loaded[point.symbol]) for point in generated.entry_points]
        self.release_all: Callable[[int], None] | None = (
            _RELEASE_TYPE(loaded[RELEASE_ALL]) if RELEASE_ALL in generated.exports else None
        )

    def call(self, entry: int, words: list[int], copy_out: Reader | None, *arrays: object) -> None:
        """`words` follow the frame's header. `copy_out` runs before the heap is released.

        Only an emulator needs the `arrays` that the words point to.
        """
        frame = array.array("q", self.header() + words)
        address, _ = frame.buffer_info()
        try:
            with self.call_lock:
                if status := self.entries[entry](address):
                    raise self.error(status)
                if copy_out:
                    copy_out(OWN_MEMORY)
        finally:
            if self.release_all is not None:
                self.release_all(address)

    def header(self) -> list[int]:
        """The first words of the frame, for a call on this thread."""
        return frame_header(stack_floor() if self.checks_stack else 0, MOST_BYTES)

    def error(self, status: int) -> BaseException:
        """What a status other than 0 means."""
        if status == _HOST_FAILED:
            raised: BaseException = self._pending.__dict__.pop("error")
            return raised
        return ExecutionError(*self._failures[status - 1])


def _server(generated: Generated, pending: threading.local) -> Callable[[int, int], int]:
    sites, max_rank = generated.host_calls, generated.max_rank

    def host_call(site: int, data: int) -> int:
        try:
            serve(sites[site], data, max_rank, OWN_MEMORY)
        except BaseException as error:  # A closed pipe, or Ctrl-C, has to end the run.
            pending.error = error
            return _HOST_FAILED
        return 0

    return host_call


def _after_fork() -> None:
    for owner in _with_locks:
        owner.after_fork()


os.register_at_fork(after_in_child=_after_fork)


def load_for_good(code: bytes, imports: dict[str, int], exports: Sequence[str]) -> list[int]:
    """The addresses of `exports`, in code that may still run while the interpreter shuts down."""
    loaded, engine = load(targets.host(), [code], imports, exports)
    addresses = [loaded[symbol] for symbol in exports]
    loaded.detach()
    engine.detach()
    return addresses


@functools.cache
def pool_object() -> bytes:
    return object_of_text(pool_text(targets.host(), is_embedded=False), targets.host(), 2)


def _parallel_address(code: bytes) -> int:
    """`code` is a `pool_object`. If two threads load one at once, both use the first."""
    if not _pools:
        address, forget = load_for_good(code, {}, [PARALLEL, FORGET_WORKERS])
        os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(forget))
        _pools.append(address)
    return _pools[0]
