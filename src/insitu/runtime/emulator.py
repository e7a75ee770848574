"""Running generated code under user-mode QEMU, as the JIT would run it in this process.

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
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np

from ..backend.codegen.output import RELEASE_ALL, Generated, frame_header
from ..backend.codegen.pool import ON_ONE_THREAD, PARALLEL
from ..backend.objects.embedding import object_file
from ..backend.objects.optimize import object_of_text
from ..errors import ExecutionError, InputError
from ..system import default_float_mode
from ..targets import Target
from . import counting, qemu
from .guest import ALLOCATE, FIRST_ENTRY, FREE, RELEASE, Guest, stub_text
from .host import serve
from .memory import Array, Memory, address_of, array_at, byte_range, word_of
from .stack import usable

_BYTE = np.dtype(np.uint8)
_PAGE = 4096  # A copy lies as its original does within a page, so it is aligned as well.


class GuestMemory(Memory):
    def __init__(self, guest: Guest, target: Target) -> None:
        self._guest, self.word = guest, word_of(target)

    def bytes_at(self, address: int, size: int) -> memoryview:
        return memoryview(bytearray(self._guest.read(address, size)))

    def write(self, address: int, data: bytes) -> None:
        self._guest.write(address, data)


class Linked:
    """The program file. It is made when it is first run, so that saving needs no tools."""

    def __init__(self, generated: Generated) -> None:
        self.generated = generated

    @cached_property
    @default_float_mode()
    def path(self) -> Path:
        for name, location in self.generated.externs.items():
            message = f"an emulated program cannot call '{name}'; link its object yourself"
            raise InputError(message, location)
        generated, folder = self.generated, Path(tempfile.mkdtemp(prefix="insitu-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        objects = [folder / "code.o", folder / "stub.o"]
        # Code with threads comes here only to have its instructions counted.
        entities = {**generated.entities, PARALLEL: [ON_ONE_THREAD]}
        code = object_file(dataclasses.replace(generated, entities=entities))
        objects[0].write_bytes(code.content)
        objects[1].write_bytes(object_of_text(stub_text(generated), generated.target))
        qemu.link(generated.target, objects, folder / "program")
        return folder / "program"


class Emulator:
    """One guest lasts from call to call, as globals do. Calls take turns in it."""

    def __init__(self, linked: Linked, vector_bits: int) -> None:
        self.linked = linked
        self.vector_bits = vector_bits
        self.lock = threading.Lock()
        self._guest: Guest | None = None

    def guest(self) -> Guest:
        if self._guest is None or not self._guest.is_running:
            self._guest = self._start()
            weakref.finalize(self, self._guest.close)
        return self._guest

    def header(self) -> list[int]:
        return frame_header(0, usable(qemu.STACK_BYTES))

    def begin_call(
        self, read: Sequence[Array], written: Sequence[Array], arena: Array
    ) -> EmulatedCall:
        return EmulatedCall(self, read, written, arena)

    def _start(self, flags: Sequence[str] = (), passed: Sequence[int] = ()) -> Guest:
        generated = self.linked.generated
        command = [*qemu.command(generated, self.vector_bits), *flags]
        return Guest(command, self.linked.path, generated.target.pointer_bits // 8, passed)


class CountingEmulator(Emulator):
    """Logs what runs, in a guest that lasts for one call."""

    def _start(self, flags: Sequence[str] = (), passed: Sequence[int] = ()) -> Guest:
        log, sink = os.pipe()
        workers = ThreadPoolExecutor(1)
        symbols = [point.symbol for point in self.linked.generated.entry_points]
        self._count = workers.submit(_count_instructions, log, symbols)
        workers.shutdown(wait=False)
        try:
            return super()._start([*counting.FLAGS, "-D", f"/dev/fd/{sink}"], [sink])
        finally:
            os.close(sink)

    def finish(self) -> int:
        """End the guest, and tell how many instructions the call ran."""
        assert self._guest is not None
        self._guest.close(gently=True)
        return self._count.result()


def _count_instructions(descriptor: int, entry_points: list[str]) -> int:
    with open(descriptor, "rb") as log:
        return counting.count_instructions(log, entry_points)


class EmulatedCall:
    """One call, with the interface of the JIT's `Executable`. `release_all` ends it."""

    call_lock = nullcontext()  # It holds the emulator's lock for as long as it lasts.

    def __init__(
        self, emulator: Emulator, read: Sequence[Array], written: Sequence[Array], arena: Array
    ) -> None:
        self._generated = emulator.linked.generated
        self._lock, self._written, self._arena = emulator.lock, written, arena
        self._spans = _merged([_span(array) for array in (*read, *written, arena)])
        self._blocks: list[int] = []
        self._shifts: list[int] = []  # For each span, from the host's addresses to the guest's.
        self._lock.acquire()
        try:
            self._guest = emulator.guest()
        except BaseException:
            self._lock.release()
            raise
        self.memory: Memory = GuestMemory(self._guest, self._generated.target)

    def run(self, entry: int, frame: int) -> int:
        try:
            return self._run(entry, frame)
        except BaseException:  # The guest is now in the middle of something.
            self._guest.close()
            raise

    def _run(self, entry: int, frame: int) -> int:
        point, guest = self._generated.entry_points[entry], self._guest
        for low, high in self._spans:
            copy = self._allocate(high - low + _PAGE) + low % _PAGE
            self._shifts.append(copy - low)
            if (low, high) != _span(self._arena):
                guest.write(copy, array_at(low, _BYTE, [high - low]).data)
        words = array_at(frame, np.dtype(np.int64), [point.frame_words]).tolist()
        for position, offset in point.pointers.items():
            words[position] += self._shift(words[position] + offset)
        packed = np.array(words, np.int64).astype(self.memory.word)
        self._frame = self._allocate(packed.nbytes)
        guest.write(self._frame, packed.tobytes())
        status = guest.call(FIRST_ENTRY + entry, self._frame, 0, self._host_call) & 0xFFFFFFFF
        for array in self._written:
            address = address_of(array)
            place = address + self._shift(address), array.dtype, array.shape, array.strides
            array[...] = self.memory.array_at(*place)
        return status

    def _host_call(self, site: int, data: int) -> None:
        serve(self._generated.host_calls[site], data, self._generated.max_rank, self.memory)

    def _allocate(self, size: int) -> int:
        block = self._guest.call(ALLOCATE, _PAGE, size + -size % _PAGE)
        if not block:
            raise ExecutionError(f"out of memory: the emulator cannot allocate {size} bytes")
        self._blocks.append(block)
        return block

    def _shift(self, address: int) -> int:
        return self._shifts[bisect.bisect_right(self._spans, address, key=lambda s: s[0]) - 1]

    def error(self, status: int) -> BaseException:
        return ExecutionError(*self._generated.failures[status - 1])

    def release_all(self, frame: int) -> None:
        try:
            if self._guest.is_running:
                if RELEASE_ALL in self._generated.exports:
                    self._guest.call(RELEASE, self._frame)
                for block in self._blocks:
                    self._guest.call(FREE, block)
        finally:
            self._lock.release()


def _span(array: Array) -> tuple[int, int]:
    low, high = byte_range(array.shape, array.strides, array.itemsize) if array.size else (0, 0)
    return address_of(array) + low, address_of(array) + high


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Arrays that overlap here overlap in the guest."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return merged
