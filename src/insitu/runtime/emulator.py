"""Running generated code under QEMU, as the JIT would run it in this process.

A call copies its arrays into the guest, points the frame at the copies, and copies back what may
have changed. Printing is served by the same code as for the JIT, from the guest's memory.
"""

from __future__ import annotations

import bisect
import dataclasses
import os
import shutil
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..backend.codegen.output import RELEASE_ALL, Generated, frame_header
from ..backend.codegen.pool import ON_ONE_THREAD, PARALLEL
from ..backend.objects.embedding import object_file
from ..backend.objects.optimize import object_of_text
from ..errors import ExecutionError, InputError
from ..outputs import write, writing
from ..system import default_float_mode
from . import qemu
from .guest import ALLOCATE, FIRST_ENTRY, FREE, RELEASE, Guest, stub_text
from .host import serve
from .jit import TakesTurns, Unusable
from .memory import OWN_MEMORY, Array, Reader, address_of, span_of, word_of
from .stack import usable

_BYTE = np.dtype(np.uint8)
_PAGE = 4096  # A copy lies as its original does within a page, so it is aligned as well.


class Linked:
    """The program file. It is made when it is first run, so that saving needs no tools."""

    def __init__(self, generated: Generated) -> None:
        self.generated = dataclasses.replace(generated, target=generated.target.for_emulator())
        self._paths: dict[int, Path] = {}  # By process, since each removes its own when it ends.

    @property
    def path(self) -> Path:
        if os.getpid() not in self._paths:
            self._paths[os.getpid()] = self._link()
        return self._paths[os.getpid()]

    @default_float_mode()
    def _link(self) -> Path:
        for name, location in self.generated.externs.items():
            message = f"an emulated program cannot call '{name}'; link its object yourself"
            raise InputError(message, location)
        generated, folder = self.generated, Path(tempfile.mkdtemp(prefix="insitu-"))
        _finalize_here(self, lambda: shutil.rmtree(folder, ignore_errors=True))
        objects = [folder / "code.o", folder / "stub.o"]
        # Code with threads comes here only to have its instructions counted.
        entities = {**generated.entities, PARALLEL: [ON_ONE_THREAD]}
        code, needs, *_ = object_file(dataclasses.replace(generated, entities=entities))
        with writing(str(folder)):
            write(objects[0], code)
            write(objects[1], object_of_text(stub_text(generated), generated.target))
            qemu.link(generated.target, objects, folder / "program", needs)
        return folder / "program"


def _finalize_here(owner: object, release: Callable[[], object]) -> None:
    """What it releases is this process's, which the child of a fork has to leave alone."""
    process = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == process and release())


class Emulator(TakesTurns):
    """One guest lasts from call to call, as globals do. Calls take turns in it."""

    def __init__(self, linked: Linked, vector_bits: int, log: int | None = None) -> None:
        """QEMU writes what it runs to the file descriptor `log`."""
        self._linked, self.vector_bits, self._log = linked, vector_bits, log
        self._generated = linked.generated
        super().__init__()
        self._guest: Guest | None = None

    def after_fork(self) -> None:
        """The guest stays the parent's, and with it the globals."""
        if self._guest is not None and self._generated.writes_globals:
            reason = "its globals are in the emulator of the parent process; compile it again"
            self.call_lock = Unusable(f"the program cannot run after a fork: {reason}")
        elif not isinstance(self.call_lock, Unusable):
            self.call_lock = threading.RLock()
        self._guest = None

    def with_length(self, vector_bits: int) -> Emulator:
        return Emulator(self._linked, vector_bits)

    def count(self, call: Callable[[Emulator], object], by_mark: Counter[int] | None = None) -> int:
        """The instructions that run when `call` makes one call on a new emulator."""
        symbols = [point.symbol for point in self._generated.entry_points]
        source, sink = os.pipe()
        logging = Emulator(self._linked, self.vector_bits, sink)
        with open(source, "rb") as log, ThreadPoolExecutor(1) as workers:
            count = workers.submit(qemu.count_instructions, log, symbols, by_mark)
            try:
                call(logging)
            finally:
                os.close(sink)
                if logging._guest is not None:
                    logging._guest.close(gently=True)
        return count.result()

    def _running_guest(self) -> Guest:
        if self._guest is None or not self._guest.is_running:
            command = qemu.command(self._generated, self.vector_bits)
            passed = [] if self._log is None else [self._log]
            command[1:1] = [*qemu.LOG_FLAGS, "-D", f"/dev/fd/{self._log}"] if passed else []
            self._guest = Guest(command, self._linked.path, word_of(self._generated.target), passed)
            _finalize_here(self, self._guest.close)
        return self._guest

    def call(
        self,
        entry: int,
        words: list[int],
        copy_out: Reader | None,
        read: Sequence[Array],
        written: Sequence[Array],
        arena: Array,
    ) -> None:
        """As `Executable.call`. The arrays are those that `words` point to."""
        generated, blocks = self._generated, list[int]()
        words = frame_header(0, usable(qemu.stack_bytes(generated.target))) + words
        spans = _merged([span_of(array) for array in (*read, *written, arena)])
        shifts: list[int] = []  # For each span, from the host's addresses to the guest's.

        def allocate(size: int) -> int:
            fits = size + _PAGE <= np.iinfo(guest.word).max
            if not (block := fits and guest.call(ALLOCATE, size + _PAGE)):
                raise ExecutionError(f"out of memory: the emulator cannot allocate {size} bytes")
            blocks.append(block)
            return block + -block % _PAGE

        def shift(address: int) -> int:
            return shifts[bisect.bisect_right(spans, address, key=lambda span: span[0]) - 1]

        def host_call(site: int, data: int) -> None:
            serve(generated.host_calls[site], data, generated.max_rank, guest)

        with self.call_lock:
            guest = self._running_guest()
            try:
                for low, high in spans:
                    copy = allocate(high - low + _PAGE) + low % _PAGE
                    shifts.append(copy - low)
                for low, high in _merged([span_of(array) for array in (*read, *written)]):
                    content = OWN_MEMORY.array_at(low, _BYTE, [high - low])
                    guest.write(low + shift(low), content.data)
                for position, offset in generated.entry_points[entry].pointers.items():
                    words[position] += shift(words[position] + offset)
                packed = np.array(words, np.int64).astype(guest.word).tobytes()
                guest.write(frame := allocate(len(packed)), packed)
                status = guest.call(FIRST_ENTRY + entry, frame, 0, host_call) & 0xFFFFFFFF
                for array in written:
                    address = address_of(array) + shift(address_of(array))
                    array[...] = guest.array_at(address, array.dtype, array.shape, array.strides)
            except BaseException:  # The guest is now in the middle of something.
                guest.close()
                raise
            try:
                if status:
                    raise ExecutionError(*generated.failures[status - 1])
                if copy_out:
                    copy_out(guest)
            finally:
                if guest.is_running:
                    if RELEASE_ALL in generated.exports:
                        guest.call(RELEASE, frame)
                    for block in blocks:
                        guest.call(FREE, block)


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Arrays that overlap here overlap in the guest."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return merged
