"""`Program.profile`: copies of a program with probes in them, called on copies of its data.

The probes go into code that is already lowered, so they change no choice of the compiler's. A mark
is one store, and another thread samples the marks, so a kernel of a few cycles keeps its share.
"""

from __future__ import annotations

import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import progress
from ..backend.codegen import generate
from ..backend.codegen.probes import KERNEL_WORD, PROBES, THREAD_WORD, add_probe_memory
from ..backend.lowered import READ, Lowered
from ..dialects.vector.lengths import GRANULE_BITS
from ..errors import InputError
from ..ir import Operation
from ..report.kernels import CALLING, FIRST_KERNEL, IDLE, Kernels, remove_probe
from ..report.profile import Measured, Profile, summarize
from ..report.work import Accountant
from ..runtime import Executable, meters
from ..runtime.emulator import Emulator, Linked
from ..runtime.memory import Array, address_of
from .caller import Caller
from .collector import collector_paused
from .image import Image, images_of

if TYPE_CHECKING:
    from .program import Program

_TURNS = 4  # That the two copies take, so that both meet the same load on the machine.


class _Copy:
    """Code with globals of its own. Each call starts from what the program and its caller have."""

    def __init__(self, program: Program, image: Image, arguments: Sequence[Array]) -> None:
        self.image = image
        self.machine: Executable | Emulator
        self._restored: list[tuple[Array, Array]] = []
        if isinstance(original := program._machine, Executable):
            libraries = program._options.libraries
            self.machine = Executable(image.generated, image.objects, image.pool, libraries)
            with original.call_lock:
                self._restored += [
                    (self.machine.globals[symbol], original.globals[symbol].copy())
                    for symbol, data in program._generated.data.items()
                    if not data.is_constant
                ]
        else:
            self.machine = Emulator(Linked(image.generated), original.vector_bits)
        self._arguments = [a if use == READ else a.copy() for a, use in zip(arguments, image.uses)]
        self._restored += [
            pair for pair in zip(self._arguments, arguments) if pair[0] is not pair[1]
        ]
        self._state = program._state.copy()
        self._restored.append((self._state.memory, self._state.memory.copy()))
        self._caller = Caller(image, self.machine, self._state, [])
        self._has_shapes = None not in self._caller.sizes(*arguments).shapes
        self._out: list[Array] | None = None

    def share_buffers(self, other: _Copy) -> None:
        """Where buffers lie decides which of them collide in the caches."""
        self._caller._idle_arenas = other._caller._idle_arenas
        if self._out is not None and other._out is not None:
            for position in self.image.out_results:
                self._out[position] = other._out[position]

    def restore(self) -> None:
        for array, contents in self._restored:
            array[...] = contents

    def call(self) -> None:
        results = self._caller(*self._arguments, out=self._out)
        self._out = results if self._has_shapes else None

    def count_instructions(self, by_mark: Counter[int] | None = None) -> int:
        assert isinstance(self.machine, Emulator)
        self.restore()
        return self.machine.count(
            lambda m: Caller(self.image, m, self._state, [])(*self._arguments), by_mark
        )


def profile(program: Program, given: Sequence[Any], seconds: float) -> Profile:
    if not isinstance(seconds, int | float) or not 0 <= seconds < float("inf"):
        raise InputError(f"seconds must be a number that is not negative, but is {seconds!r}")
    program.sizes(*given)  # Refuses wrong arguments before the work of compiling.
    arguments = [parameter.array(value) for parameter, value in zip(program._arguments, given)]
    assert program._recipe is not None
    machine, options, position = program._machine, program._options, program._image.entry

    def probed(lowered: Lowered, probes: list[Operation], counters: int) -> tuple[_Copy, int]:
        generated = generate(lowered.copy())
        for probe in probes:
            remove_probe(probe)
        reader = add_probe_memory(generated, counters)
        return _Copy(program, images_of(lowered, options, generated)[position], arguments), reader

    with collector_paused(), progress.display():
        lowered = program._recipe.lower()
        kernels = Kernels(lowered.module, lowered.entries[position].function)
        bits = machine.vector_bits if isinstance(machine, Emulator) else None
        accountant = Accountant(kernels, bits // GRANULE_BITS if bits else options.vscale or 1)
        marked, _ = probed(lowered, kernels.insert_marks(as_calls=program.is_emulated), 0)
        counts = np.zeros(accountant.counters, np.int64)
        if len(counts):
            counting, reader = probed(lowered, accountant.insert_counters(), len(counts))
    with program._showing("Measuring"):
        if len(counts):
            counting.restore()
            counting.call()
            counting.machine.call(reader, [address_of(counts)], None, [], [counts], counts[:0])
            del counting
        plain, marks = _Copy(program, program._image, arguments), FIRST_KERNEL + len(kernels.codes)
        if program.is_emulated:
            measured = _count(plain, marked, marks)
        else:
            measured = _sample(plain, marked, marks, seconds)
    works = accountant.settle(counts.tolist())
    return summarize(program._recipe.model.name, options.target, kernels, works, measured)


def _count(plain: _Copy, marked: _Copy, marks: int) -> Measured:
    by_mark: Counter[int] = Counter()
    totals = plain.count_instructions(), marked.count_instructions(by_mark)
    by_mark[CALLING] += by_mark.pop(IDLE, 0)  # Before the first mark.
    return Measured(*totals, [by_mark[mark] for mark in range(marks)], 1, is_emulated=True)


def _sample(plain: _Copy, marked: _Copy, marks: int, seconds: float) -> Measured:
    assert isinstance(marked.machine, Executable)
    words = marked.machine.globals[PROBES].view(np.uint64)
    words[THREAD_WORD] = threading.get_ident()
    mark, totals = words[KERNEL_WORD:].data, np.zeros(marks, np.int64)
    generated = plain.image.generated
    may_wait = bool(plain.image.pool or generated.externs or generated.host_calls)

    def repeat(copy: _Copy, mark: memoryview, seconds: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while not times or time.perf_counter() < deadline:
            copy.restore()
            times.append(_timed(copy.call, mark, may_wait))
        return times

    unread = np.zeros(1, np.uint64).data
    for copy in (plain, marked):  # The first call maps memory, and makes a gate.
        repeat(copy, unread if copy is plain else mark, 0)
    marked.share_buffers(plain)
    plain_times, marked_times = [], []
    for _ in range(_TURNS):
        plain_times += repeat(plain, unread, seconds / _TURNS / 4)
        with meters.sampling(generated.target, words[KERNEL_WORD:], totals, may_wait):
            marked_times += repeat(marked, mark, seconds / _TURNS * 3 / 4)
    if not totals[CALLING:].any():  # The calls were over before a sample fell into one.
        totals[CALLING] = 1
    medians = statistics.median(plain_times), statistics.median(marked_times)
    return Measured(*medians, totals.tolist(), len(plain_times), is_emulated=False)


def _timed(call: Callable[[], None], mark: memoryview, may_wait: bool) -> float:
    """Without the time in which other processes had the core, where that can be told."""
    on_core, start = time.thread_time(), time.perf_counter()
    mark[0] = CALLING
    call()
    mark[0] = IDLE
    passed = time.perf_counter() - start
    return passed if may_wait else min(passed, time.thread_time() - on_core)
