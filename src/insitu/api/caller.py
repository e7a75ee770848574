"""Calling one entry of loaded code: checking the arguments, filling its frame, making results.

The first call with some shapes takes the full checks, in Python. Later ones go through a native
gate, which only ever accepts: whatever it does not, right or wrong, takes the full checks again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend.codegen.output import memref_words
from ..backend.lowered import EXCLUSIVE, READ, dynamic_only
from ..errors import InputError
from ..ir import BaseMemRefType, ShapedType
from ..runtime import Executable
from ..runtime.gate import DECLINED, Slot, gate
from ..runtime.host import read_memref
from ..runtime.memory import Array, Memory, address_of, aligned_bytes, word_of
from ..runtime.state import State
from .dlpack import claim_for_writing
from .image import Image, Shapes, Sizes
from .parameters import (
    Layout,
    Parameter,
    Used,
    parameters_of,
    refuse_overlaps,
    refuse_shared_elements,
)

if TYPE_CHECKING:
    from ..runtime.emulator import Emulator

# For one shape of each argument: a gate, the bytes of the arena, and the shapes of the results.
_Gated = tuple[Callable[..., int], int, Shapes]

_SEQUENCES = (list, tuple)
# From this size, a result starts on a cache line, so that no vector store straddles two.
_SMALLEST_ALIGNED = 16 << 10
_MOST_REMEMBERED = 256  # Sets of shapes.


class Caller:
    """The callers of a program's entries may share one machine, one state and their arenas."""

    def __init__(
        self, image: Image, machine: Executable | Emulator, state: State, arenas: list[Array]
    ) -> None:
        self._state, self._has_state = state, bool(state.nbytes)
        self._image, self._machine, self._donated = image, machine, image.donated
        self._arguments = parameters_of("argument", image.signature.inputs, image.location)
        self._results = parameters_of("result", image.signature.results, image.location)
        self._layouts = [Layout(type, image.generated.max_rank) for type in image.passed.inputs]
        self._alignments = [Layout(result.type, 0).alignment for result in self._results]
        self._numbers = [i for i, argument in enumerate(self._arguments) if argument.shape == ()]
        self._written = list(zip(image.out_results, image.passed.inputs[len(self._arguments) :]))
        placed = {*image.out_results, *image.donated}
        returned = [i for i in range(len(self._results)) if i not in placed]
        self._returned = dict(zip(returned, image.passed.results, strict=True))
        self._sizes = functools.lru_cache(_MOST_REMEMBERED)(image.sizes)
        self._may_be_gated = (
            image.offsets is None
            and all(layout.is_dense for layout in self._layouts)
            and not any(isinstance(type, ShapedType) for type in image.passed.results)
        )
        self._gated: dict[tuple[Any, ...], _Gated] = {}  # By the arguments' shapes.
        self._static: _Gated | None = None  # The only one, if all shapes are static.
        self._idle_arenas = arenas

    def sizes(self, *arguments: Any) -> Sizes:
        """The bytes of the arena and the shapes of the results, without running the program."""
        if len(arguments) != len(self._arguments):
            raise InputError(_miscount("argument", len(self._arguments), len(arguments)))
        shapes = _shapes_of(list(map(Parameter.array, self._arguments, arguments)))
        self._check_open_sizes(shapes)
        return self._sizes(shapes)

    def _check_open_sizes(self, shapes: Sequence[tuple[int, ...]]) -> None:
        """The formulas of the sizes rely on what a call would assert."""
        seen: dict[str, tuple[int, str]] = {}
        for (argument, axis), (name, bounds) in self._image.names.sizes.items():
            size, place = shapes[argument][axis], f"axis {axis} of argument {argument}"
            if bounds and not bounds[0] <= size <= bounds[1]:
                allowed = f"from {bounds[0]} to {bounds[1]}"
                raise InputError(f"'{name}' has to be {allowed}, but {place} is {size}")
            first, where = seen.setdefault(name, (size, place))
            if first != size:
                raise InputError(f"the sizes of {where} and {place} disagree: both are '{name}'")

    def __call__(
        self, *arguments: Any, out: Sequence[Any] | None = None, state: State | None = None
    ) -> list[Array]:
        """Run the program, and return a list of its results: those of `out`, if that is given.

        It updates `state`, or else the program's own.
        """
        if state is None:
            state = self._state
        elif not isinstance(state, State) or state.layout is not self._state.layout:
            raise InputError("state must come from new_state() of this program")
        if len(arguments) != len(self._arguments):
            raise InputError(_miscount("argument", len(self._arguments), len(arguments)))
        if out is not None and not isinstance(out, _SEQUENCES):
            raise InputError("out must be a list, with one array for each result")
        if out is not None and len(out) != len(self._results):
            raise InputError(_miscount("array", len(self._results), len(out), " in out"))
        if (gated := self._static or self._gated.get(_shapes_of(arguments))) is None:
            return self._call_carefully(arguments, out, state)
        run, arena_bytes, shapes = gated
        values = self._with_numbers_as_arrays(arguments) if self._numbers else arguments
        results = self._fresh_results(values, shapes) if out is None else [*out]
        arena = self._take_arena(arena_bytes)
        if self._has_state:
            with state.call_lock:
                status = run(arena, *values, *results, state.memory)
        else:
            status = run(arena, *values, *results)
        self._idle_arenas.append(arena)
        if not status:
            return results
        if status == DECLINED:
            return self._call_carefully(arguments, out, state)
        assert isinstance(self._machine, Executable)
        raise self._machine.error(status)

    def _with_numbers_as_arrays(self, arguments: Sequence[Any]) -> list[Any]:
        values = list(arguments)
        for position in self._numbers:
            values[position] = self._arguments[position].array(values[position])
        return values

    def _take_arena(self, size: int) -> Array:
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            return aligned_bytes(size)
        return arena if len(arena) >= size else aligned_bytes(size)

    def _add_gate(self, machine: Executable, shapes: tuple[Any, ...], sizes: Sizes) -> None:
        """The gate's slots are the arguments, the results, and the state if there is any."""
        image, count, frame = self._image, len(shapes), machine.header()
        parameters = [*self._arguments, *self._results]
        every = [*shapes, *(shape or () for shape in sizes.shapes)]
        state_word = len(frame)
        frame += [0] * self._has_state
        words = {}  # For each slot, the word of the frame that takes its address.
        passed = [*range(count), *(count + result for result in image.out_results)]
        for position, type in zip(passed, image.passed.inputs):
            words[position] = len(frame)
            frame += [0, *dynamic_only(every[position], type.shape)]
        arena_word = len(frame)
        frame += [0, sizes.arena_bytes]
        for result in self._returned:
            words[count + result] = len(frame)
            frame.append(0)
        slots = [
            Slot(parameter.dtype, shape, i >= count or image.uses[i] != READ, words.get(i, 0))
            for i, (parameter, shape) in enumerate(zip(parameters, every))
        ]
        for result, donor in image.donated.items():
            slots[count + result] = Slot(slots[donor].dtype, every[donor], donor=donor)
        if self._has_state:
            slots.append(Slot(np.dtype(np.uint8), (self._state.nbytes,), True, state_word))
        if len(self._gated) >= _MOST_REMEMBERED:
            self._gated.clear()
        gated = self._gated[shapes] = gate(machine, image.entry, slots, frame, arena_word), *sizes
        self._static = gated if all(each.type.is_static for each in parameters) else None

    def _call_carefully(
        self, arguments: Sequence[Any], out: Sequence[Any] | None, state: State
    ) -> list[Array]:
        words = [address_of(state.memory)] * self._has_state
        buffers: list[Used] = []
        to_write_back = []
        read: list[Array] = []
        written = [state.memory] * self._has_state
        uses = self._image.uses
        for value, parameter, layout, use in zip(arguments, self._arguments, self._layouts, uses):
            array = parameter.array(value)
            if use != READ:
                claim_for_writing(array, parameter.name)
            if parameter.shape is None and array.ndim > layout.max_rank:
                raise InputError(f"{parameter.name} has more than {layout.max_rank} dimensions")
            fields, passed = layout.words(array), array
            if fields is None:
                passed = layout.staged(array)
                fields = layout.words(passed)
                assert fields is not None
                if use != READ:
                    refuse_shared_elements(array, parameter.name)
                    to_write_back.append((array, passed))
                    use = EXCLUSIVE  # A copy would no longer alias.
            if use != READ and self._image.offsets is not None:
                use = EXCLUSIVE  # Nor would one in the arena.
            buffers.append(Used(parameter.name, array, use))
            (read if use == READ else written).append(passed)
            words += fields

        arrays = [buffer.array for buffer in buffers]
        arena_bytes, shapes = sizes = self._sizes(key := _shapes_of(arrays))
        if self._may_be_gated and isinstance(self._machine, Executable) and key not in self._gated:
            self._add_gate(self._machine, key, sizes)
        if out is None:
            results = self._fresh_results(arrays, shapes)
        else:
            results = self._given_results(arrays, shapes, out)
            undonated = (i for i in range(len(results)) if i not in self._donated)
            buffers += [Used(f"out[{i}]", results[i], EXCLUSIVE) for i in undonated]
        if any(buffer.use != READ for buffer in buffers):
            refuse_overlaps(buffers)
        for position, type in self._written:
            written.append(array := results[position])
            words += [address_of(array), *dynamic_only(array.shape, type.shape)]
        arena, records = self._take_arena(arena_bytes), {}
        words += [address_of(arena), len(arena)]
        if self._image.offsets is not None:
            to_write_back = self._through_arena(arena, arrays, results, read, written)
        for position, type in self._returned.items():
            place, generated = results[position], self._image.generated
            if isinstance(type, BaseMemRefType):
                count = memref_words(type, generated.max_rank)
                place = records[position] = np.empty(count, word_of(generated.target))
            written.append(place)
            words.append(address_of(place))
        copy_out = functools.partial(self._copy_out, records, results) if records else None
        try:
            with state.call_lock:
                self._machine.call(self._image.entry, words, copy_out, read, written, arena)
        finally:
            self._idle_arenas.append(arena)
        for array, passed in to_write_back:
            array[...] = passed
        return results

    def _through_arena(
        self,
        arena: Array,
        arguments: Sequence[Array],
        results: Sequence[Array],
        read: list[Array],
        written: list[Array],
    ) -> list[tuple[Array, Array]]:
        """Copies the buffers in, and tells which arrays get which part of the arena afterwards."""
        image, to_write_back = self._image, []
        assert image.offsets is not None

        def place(array: Array, offset: int) -> Array:
            dtype = array.dtype.newbyteorder("=")
            return np.ndarray(array.shape, dtype, arena, offset)

        for array, offset, type, use in zip(
            arguments, image.offsets, image.passed.inputs, image.uses
        ):
            if isinstance(type, BaseMemRefType):
                read.append(copy := place(array, offset))
                copy[...] = array
                to_write_back += [(array, copy)] * (use != READ)
        for i in image.out_results:
            to_write_back.append((results[i], place(results[i], image.offsets[len(arguments) + i])))
        written += [copy for _, copy in to_write_back]
        return to_write_back

    def _fresh_results(self, arrays: Sequence[Array], shapes: Shapes) -> list[Any]:
        """Those whose shape depends on data are made after the run."""
        results: list[Array | None] = []
        for position, result in enumerate(self._results):
            if position in self._donated:
                results.append(arrays[self._donated[position]])
            elif (shape := shapes[position]) is not None:
                results.append(_empty(shape, result.dtype))
            else:
                results.append(None)
        return results

    def _given_results(self, arrays: list[Array], shapes: Shapes, out: Sequence[Any]) -> list[Any]:
        results = []
        for position, (value, result) in enumerate(zip(out, self._results)):
            name = f"out[{position}]"
            if not isinstance(value, np.ndarray) and not hasattr(value, "__dlpack__"):
                raise InputError(f"{name} must be an array, but is of type {type(value).__name__}")
            array = result.array(value, name)
            claim_for_writing(array, name)
            flags, donor = array.flags, self._donated.get(position)
            if donor is not None:
                if not _is_same_view(array, arrays[donor]):
                    raise InputError(f"{name} must be argument {donor}, which is donated to it")
            elif (shape := shapes[position]) not in (None, array.shape):
                raise InputError(f"{name} has shape {array.shape}, but the result has {shape}")
            elif not array.dtype.isnative:
                raise InputError(f"{name} is not in this machine's byte order")
            elif not flags.c_contiguous:
                raise InputError(f"{name} is not contiguous")
            elif address_of(array) % self._alignments[position]:
                raise InputError(f"{name} is not aligned to {self._alignments[position]} bytes")
            results.append(array)
        return results

    def _copy_out(self, records: dict[int, Array], results: list[Any], memory: Memory) -> None:
        """Returned memrefs may lie on the heap or in the arena, which do not outlast a call."""
        views = {i: read_memref(record, self._returned[i], memory) for i, record in records.items()}
        for i, view in views.items():
            if results[i] is None:
                results[i] = np.empty(view.shape, view.dtype)
            elif (shape := results[i].shape) != view.shape:
                raise InputError(f"out[{i}] has shape {shape}, but the result has {view.shape}")
        for i, view in views.items():
            results[i][...] = view


def _shapes_of(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([value.shape if isinstance(value, np.ndarray) else () for value in values])


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_ALIGNED:
        return np.empty(shape, dtype)
    return aligned_bytes(size, zeroed=False).view(dtype).reshape(shape)


def _is_same_view(left: Array, right: Array) -> bool:
    return left is right or (
        address_of(left) == address_of(right)
        and (left.shape, left.strides) == (right.shape, right.strides)
    )


def _miscount(noun: str, expected: int, given: int, where: str = "") -> str:
    return f"the program takes {expected} {noun}{'s' * (expected != 1)}{where}, but got {given}"
