"""A compiled program, and calling it."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import codegen
from ..codegen.output import HEADER_WORDS
from ..dialects import func
from ..errors import InputError
from ..ir import BaseMemRefType, Type
from ..pipeline import Lowered, Options
from ..runtime import Executable
from ..runtime.host import memref_words, read_memref
from ..runtime.memory import Array, address_of, aligned_bytes, byte_range, usable_stack_bytes
from ..runtime.optimize import assembly
from .parameters import Layout, Parameter

# How a call uses a buffer. Two may overlap only if both are READ, or both are SHARED.
READ, SHARED, EXCLUSIVE = range(3)

# From this size, a result starts on a cache line, so that no vector store straddles two.
_SMALLEST_ALIGNED = 16 << 10


class _Argument(NamedTuple):
    parameter: Parameter
    layout: Layout
    use: int


class _Workspace:
    """What one running call needs for itself."""

    def __init__(self, arena_bytes: int) -> None:
        self.arena = aligned_bytes(arena_bytes)
        self.arena_words = [address_of(self.arena), arena_bytes]
        self.frame: Any = None
        self.frame_address = 0

    def fill(self, words: list[int]) -> int:
        if self.frame is None:
            self.frame = (ctypes.c_int64 * len(words))()
            self.frame_address = ctypes.addressof(self.frame)
            self.pack = struct.Struct(f"{len(words)}q").pack_into
        self.pack(self.frame, 0, *words)
        return self.frame_address


class Program:
    """Native code for one entry function. Make one with `insitu.compile`.

    Several threads may call it at once: each running call has an arena of its own.
    """

    def __init__(self, lowered: Lowered, options: Options) -> None:
        self.arena_bytes = lowered.arena_bytes
        """The scratch memory that one call uses."""
        self.signature = lowered.signature
        """The type of the entry function, as it was written."""
        entry, inputs = lowered.entry, lowered.signature.inputs
        passed = func.signature(entry).inputs
        parameters = [Parameter(f"argument {i}", t, entry.loc) for i, t in enumerate(inputs)]
        self._results = [
            Parameter(f"result {i}", type, entry.loc)
            for i, type in enumerate(self.signature.results)
        ]
        self._donated = lowered.donated
        self._written = lowered.out_results
        placed = {*lowered.out_results, *lowered.donated}
        returned = [i for i in range(len(self._results)) if i not in placed]
        self._returned = list(zip(returned, func.signature(entry).results, strict=True))

        uses = [
            _use(type, i in lowered.donated.values(), "llvm.noalias" in attributes)
            for i, (type, attributes) in enumerate(zip(inputs, func.argument_attributes(entry)))
        ]
        apart = [i for i in range(len(passed)) if i >= len(uses) or uses[i] != SHARED]
        self._generated = codegen.generate(
            lowered.module, entry, options.target, options.strict_fp, frozenset(apart)
        )
        layouts = [Layout(type, self._generated.max_rank) for type in passed]
        self._arguments = list(map(_Argument, parameters, layouts, uses))
        self._alignments = [Layout(result.type, 0).alignment for result in self._results]
        self._writes_arguments = any(use != READ for use in uses)
        self._executable = Executable(self._generated)
        self._header = [usable_stack_bytes()] + [0] * (HEADER_WORDS - 1)
        self._idle: list[_Workspace] = []

    @property
    def llvm_ir(self) -> str:
        """The generated LLVM IR, before LLVM optimizes it."""
        return self._generated.text()

    @property
    def assembly(self) -> str:
        """The machine code as text. Asking for it compiles the LLVM IR again."""
        return assembly(self._generated)

    def __repr__(self) -> str:
        return f"<insitu.Program {self.signature}, arena of {self.arena_bytes} bytes>"

    def __call__(self, *arguments: Any, out: Sequence[Any] | None = None) -> list[Array]:
        """Run the program, and return a list of its results: `out`, if that is given."""
        if len(arguments) != len(self._arguments):
            raise InputError(_miscount("argument", len(self._arguments), len(arguments)))
        arrays, words = [], self._header.copy()
        staged: list[tuple[Array, Array, int]] = []
        for value, (parameter, layout, use) in zip(arguments, self._arguments):
            array = parameter.array(value)
            if use != READ and not array.flags.writeable:
                raise InputError(f"{parameter.name} is read-only, but the program may write to it")
            if parameter.shape is None and array.ndim > layout.max_rank:
                raise InputError(f"{parameter.name} has more than {layout.max_rank} dimensions")
            fields = layout.words(array)
            if fields is None:
                staged.append((array, layout.staged(array), use))
                fields = layout.words(staged[-1][1])
                assert fields is not None
            arrays.append(array)
            words += fields

        results = self._fresh_results(arrays) if out is None else self._given_results(arrays, out)
        if out is not None or self._writes_arguments:
            self._refuse_overlaps(arrays, results if out is not None else (), staged)
        words += [address_of(results[i]) for i in self._written]
        self._run(words, results, out is not None)
        for array, copy, use in staged:
            if use != READ:
                array[...] = copy
        return results

    def _fresh_results(self, arrays: list[Array]) -> list[Any]:
        """Those of dynamic shape are made after the run."""
        results: list[Array | None] = []
        for position, result in enumerate(self._results):
            if position in self._donated:
                results.append(arrays[self._donated[position]])
            elif result.type.is_static:
                results.append(_empty(result))
            else:
                results.append(None)
        return results

    def _given_results(self, arrays: list[Array], out: Sequence[Any]) -> list[Any]:
        if not isinstance(out, list | tuple):
            raise InputError("out must be a list, with one array for each result")
        if len(out) != len(self._results):
            raise InputError(_miscount("array", len(self._results), len(out), " in out"))
        results = []
        for position, (value, result) in enumerate(zip(out, self._results)):
            name = f"out[{position}]"
            if not isinstance(value, np.ndarray) and not hasattr(value, "__dlpack__"):
                raise InputError(f"{name} must be an array, but is of type {type(value).__name__}")
            array = result.array(value, name)
            flags, donor = array.flags, self._donated.get(position)
            if donor is not None:
                if not _is_same_view(array, arrays[donor]):
                    raise InputError(f"{name} must be argument {donor}, which is donated to it")
            elif not flags.writeable:
                raise InputError(f"{name} is read-only")
            elif not flags.c_contiguous:
                raise InputError(f"{name} is not contiguous")
            elif address_of(array) % self._alignments[position]:
                raise InputError(f"{name} is not aligned to {self._alignments[position]} bytes")
            results.append(array)
        return results

    def _refuse_overlaps(
        self, arrays: list[Array], outs: Sequence[Array], staged: list[tuple[Array, Array, int]]
    ) -> None:
        copied = {id(array) for array, _, _ in staged}
        spans = []
        for position, array in enumerate([*arrays, *outs]):
            if position < len(arrays):
                use = self._arguments[position].use
                if use == SHARED and id(array) in copied:  # A copy would no longer alias.
                    use = EXCLUSIVE
            elif position - len(arrays) in self._donated:
                continue
            else:
                use = EXCLUSIVE
            start, size = address_of(array), array.nbytes
            if size and not array.flags.c_contiguous:
                low, high = byte_range(array.shape, array.strides, array.itemsize)
                start, size = start + low, high - low
            spans.append((start, start + size, position, use, array))
        spans.sort()
        reach = 0
        for count, (start, end, position, use, array) in enumerate(spans):
            if start < reach:
                for _, other_end, other, other_use, other_array in spans[:count]:
                    clashes = start < other_end and (use != other_use or use == EXCLUSIVE)
                    if clashes and np.shares_memory(array, other_array):
                        first, second = (self._name(i) for i in sorted((position, other)))
                        raise InputError(f"{second} overlaps {first}")
            reach = max(reach, end)

    def _name(self, position: int) -> str:
        count = len(self._arguments)
        return f"argument {position}" if position < count else f"out[{position - count}]"

    def _run(self, words: list[int], results: list[Any], is_given: bool) -> None:
        executable, max_rank = self._executable, self._generated.max_rank
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self.arena_bytes)
        words += workspace.arena_words
        records = []
        for position, type in self._returned:
            if isinstance(type, BaseMemRefType):
                records.append((position, type, np.empty(memref_words(type, max_rank), np.int64)))
                words.append(address_of(records[-1][2]))
            else:
                words.append(address_of(results[position]))
        frame = workspace.fill(words)
        try:
            if status := executable.entry(frame):
                raise executable.error(status)
            for position, type, record in records:
                elements = read_memref(address_of(record), type, max_rank).elements
                if results[position] is None:
                    results[position] = np.empty(elements.shape, elements.dtype)
                elif is_given and results[position].shape != elements.shape:
                    have, want = results[position].shape, elements.shape
                    raise InputError(f"out[{position}] has shape {have}, but the result has {want}")
            for position, type, record in records:
                results[position][...] = read_memref(address_of(record), type, max_rank).elements
        finally:
            if executable.release_all is not None:
                executable.release_all(frame)
            self._idle.append(workspace)


def _use(type: Type, is_donated: bool, is_unaliased: bool) -> int:
    if isinstance(type, BaseMemRefType):
        return EXCLUSIVE if is_unaliased else SHARED
    return EXCLUSIVE if is_donated else READ


def _empty(result: Parameter) -> Array:
    shape = (*result.type.static_shape, *result.cell)
    size = math.prod(shape) * result.dtype.itemsize
    if size < _SMALLEST_ALIGNED:
        return np.empty(shape, result.dtype)
    return aligned_bytes(size, zeroed=False).view(result.dtype).reshape(shape)


def _is_same_view(left: Array, right: Array) -> bool:
    return left is right or (
        address_of(left) == address_of(right)
        and (left.shape, left.strides) == (right.shape, right.strides)
    )


def _miscount(noun: str, expected: int, given: int, where: str = "") -> str:
    return f"the program takes {expected} {noun}{'s' * (expected != 1)}{where}, but got {given}"
