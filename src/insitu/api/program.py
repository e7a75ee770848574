"""A compiled program, and calling it."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import progress
from ..backend import standalone
from ..backend.lowered import EXCLUSIVE, READ, Lowered
from ..backend.objects.optimize import assembly
from ..dialects.vector.lengths import GRANULE_BITS
from ..errors import InputError
from ..ir import BaseMemRefType, ShapedType
from ..pipeline.settings import Options
from ..runtime import Executable
from ..runtime.gate import DECLINED
from ..runtime.host import memref_words, read_memref
from ..runtime.memory import Array, Memory, address_of, aligned_bytes, word_of
from ..system import default_float_mode
from .collector import collector_paused
from .dlpack import claim_for_writing
from .image import Image, images_of
from .overlaps import Used, refuse_overlaps, refuse_shared_elements
from .parameters import Layout, Parameter
from .plain import PlainCall, plain_call
from .recipe import Recipe
from .sizing import Shapes, Sizer, Sizes

if TYPE_CHECKING:
    from ..report import Report
    from ..runtime.emulator import EmulatedCall, Emulator

_SEQUENCES = (list, tuple)
# From this size, a result starts on a cache line, so that no vector store straddles two.
_SMALLEST_ALIGNED = 16 << 10
_MOST_REMEMBERED = 256  # Sets of shapes that take the quick way.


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

    Several threads may call it at once: each running call has an arena of its own. If it has
    mutable globals, the calls take turns.
    """

    @default_float_mode()
    def __init__(self, lowered: Lowered, options: Options) -> None:
        (image,) = images_of(lowered, options)
        self._load(image, options, None)

    @classmethod
    def _of(cls, image: Image, options: Options, recipe: Recipe | None) -> Program:
        program = cls.__new__(cls)
        program._load(image, options, recipe)
        return program

    def _load(self, image: Image, options: Options, recipe: Recipe | None) -> None:
        self.arena_bytes = image.arena_bytes if isinstance(image.arena_bytes, int) else None
        """The scratch memory that one call uses. None if that varies: see `sizes`."""
        self.signature = image.signature
        """The type of the entry function, as it was written."""
        self.threads = options.threads
        """The most threads that one call uses."""
        inputs, passed, location = image.signature.inputs, image.passed.inputs, image.location
        parameters = [Parameter(f"argument {i}", t, location) for i, t in enumerate(inputs)]
        self._results = [
            Parameter(f"result {i}", type, location)
            for i, type in enumerate(self.signature.results)
        ]
        self._donated = image.donated
        self._written = list(image.out_results)
        self._sizer = Sizer(image)
        placed = {*image.out_results, *image.donated}
        returned = [i for i in range(len(self._results)) if i not in placed]
        self._returned = list(zip(returned, image.passed.results, strict=True))

        self._image, self._options, self._recipe = image, options, recipe
        self._generated, uses = image.generated, image.uses
        layouts = [Layout(type, self._generated.max_rank) for type in passed]
        self._arguments = list(map(_Argument, parameters, layouts, uses))
        self._out_types = passed[len(inputs) : -1]
        self._alignments = [Layout(result.type, 0).alignment for result in self._results]
        self._numbers = [i for i, parameter in enumerate(parameters) if parameter.shape == ()]
        self._may_be_plain = (
            image.emulated_bits is None
            and all(layout.is_dense for layout in layouts[:-1])
            and not any(isinstance(type, ShapedType) for _, type in self._returned)
        )
        self._plain: dict[tuple[Any, ...], PlainCall] = {}  # By the arguments' shapes.
        self._is_static = all(t.is_static for t in (*inputs, *self.signature.results))
        self._static: PlainCall | None = None
        self._machine: Executable | Emulator
        if image.emulated_bits is None:
            self._machine = Executable(
                self._generated, image.objects, image.pool, options.libraries
            )
        else:
            from ..runtime.emulator import Emulator, Linked

            self._machine = Emulator(Linked(self._generated), image.emulated_bits)
        self._idle: list[_Workspace] = []

    @property
    def llvm_ir(self) -> str:
        """The generated LLVM IR, before LLVM optimizes it."""
        return self._generated.text()

    @property
    @default_float_mode()
    def assembly(self) -> str:
        """The machine code as text. Asking for it compiles the LLVM IR again."""
        return assembly(self._generated)

    @functools.cached_property
    @default_float_mode()
    def report(self) -> Report:
        """What `insitu explain` tells. The first use lowers the source again, a few times."""
        from ..report import explain

        assert self._recipe is not None
        with collector_paused(), progress.display():
            return explain(self._recipe.model, self._recipe.options, self._recipe.schedule)

    @property
    def is_emulated(self) -> bool:
        """Whether calls run under QEMU."""
        return not isinstance(self._machine, Executable)

    def emulated(self, vector_bits: int) -> Program:
        """The same code on an emulated machine with that length of scalable vectors."""
        from ..runtime.emulator import Emulator

        if not self._options.target.is_scalable:
            raise InputError(f"the vectors of '{self._options.target.name}' have only one length")
        self._options.target.check_length(vector_bits)
        return self._on(Emulator(self._emulator().linked, vector_bits))

    def count_instructions(self, *arguments: Any) -> int:
        """Run the program once under QEMU, and tell how many instructions that took."""
        from ..runtime.emulator import CountingEmulator

        model = self._emulator()
        counter = CountingEmulator(model.linked, model.vector_bits)
        self._on(counter)(*arguments)
        return counter.finish()

    def _emulator(self) -> Emulator:
        from ..runtime.emulator import Emulator, Linked

        if isinstance(self._machine, Emulator):
            return self._machine
        return Emulator(Linked(self._generated), (self._options.vscale or 1) * GRANULE_BITS)

    def _on(self, emulator: Emulator) -> Program:
        program = Program.__new__(Program)
        vars(program).update(vars(self))
        program._machine, program._may_be_plain = emulator, False
        program._plain, program._static = {}, None
        return program

    @default_float_mode()
    def save(
        self, path: str | os.PathLike[str], *, name: str | None = None, emit: str | None = None
    ) -> None:
        """Write the program as `insitu compile` does: an object gets a C header beside it.

        Args:
            name: Of the C function. By default the file's own name.
            emit: "obj", "shared", "asm", "llvm" or "mlir". By default, what the path ends in.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"expected a path to save to, but got {type(path).__name__}")
        output = os.fsdecode(path)
        symbol, kind = standalone.symbol_name(name, output), emit or standalone.kind_of(output)
        standalone.write_all(standalone.build(self._for_object(), output, symbol, kind))

    def _for_object(self) -> Lowered:
        """A program keeps no IR, so this lowers its source again."""
        assert self._recipe is not None
        recipe = self._recipe.for_object()
        with collector_paused(), progress.display():
            return recipe.lower()

    def __reduce__(self) -> tuple[Any, ...]:
        from .. import _unpickle
        from .stored import record_of

        recipe = self._recipe
        assert recipe is not None
        bits = None if isinstance(self._machine, Executable) else self._machine.vector_bits
        is_changed = bits != self._image.emulated_bits
        return _unpickle, (record_of(recipe, self._image, bits if is_changed else None),)

    def sizes(self, *arguments: Any) -> Sizes:
        """The bytes of the arena and the shapes of the results, without running the program."""
        if len(arguments) != len(self._arguments):
            raise InputError(_miscount("argument", len(self._arguments), len(arguments)))
        return self._sizer([a.parameter.array(x) for a, x in zip(self._arguments, arguments)])

    def __repr__(self) -> str:
        arena = "dynamic size" if self.arena_bytes is None else f"{self.arena_bytes} bytes"
        return f"<insitu.Program {self.signature}, arena of {arena}>"

    def __call__(self, *arguments: Any, out: Sequence[Any] | None = None) -> list[Array]:
        """Run the program, and return a list of its results: those of `out`, if that is given."""
        if len(arguments) != len(self._arguments):
            raise InputError(_miscount("argument", len(self._arguments), len(arguments)))
        if out is not None and not isinstance(out, _SEQUENCES):
            raise InputError("out must be a list, with one array for each result")
        if out is not None and len(out) != len(self._results):
            raise InputError(_miscount("array", len(self._results), len(out), " in out"))
        if (plain := self._static or self._plain.get(_shapes_of(arguments))) is None:
            return self._call_carefully(arguments, out)
        run, arena_bytes, shapes = plain
        values = self._with_numbers_as_arrays(arguments) if self._numbers else arguments
        results = self._fresh_results(values, shapes) if out is None else [*out]
        workspace = self._workspace(arena_bytes)
        status = run(workspace.arena, *values, *results)
        self._idle.append(workspace)
        if not status:
            return results
        if status == DECLINED:
            return self._call_carefully(arguments, out)
        assert isinstance(self._machine, Executable)
        raise self._machine.error(status)

    def _with_numbers_as_arrays(self, arguments: Sequence[Any]) -> list[Any]:
        values = list(arguments)
        for position in self._numbers:
            values[position] = self._arguments[position].parameter.array(values[position])
        return values

    def _remember(self, shapes: tuple[tuple[int, ...], ...], sizes: Sizes) -> None:
        """So that the next call with these shapes takes the quick way."""
        if len(self._plain) >= _MOST_REMEMBERED:
            self._plain.clear()
        assert isinstance(self._machine, Executable)
        parameters = [*(argument.parameter for argument in self._arguments), *self._results]
        plain = plain_call(self._image, self._machine, parameters, shapes, sizes)
        self._plain[shapes] = plain
        self._static = plain if self._is_static else None

    def _call_carefully(self, arguments: Sequence[Any], out: Sequence[Any] | None) -> list[Array]:
        words: list[int] = []
        buffers: list[Used] = []
        to_write_back = []
        read: list[Array] = []
        written: list[Array] = []
        for value, (parameter, layout, use) in zip(arguments, self._arguments):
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
            buffers.append(Used(parameter.name, array, use))
            (read if use == READ else written).append(passed)
            words += fields

        arrays = [buffer.array for buffer in buffers]
        arena_bytes, shapes = sizes = self._sizer(arrays)
        if self._may_be_plain and (key := _shapes_of(arrays)) not in self._plain:
            self._remember(key, sizes)
        if out is None:
            results = self._fresh_results(arrays, shapes)
        else:
            results = self._given_results(arrays, shapes, out)
            undonated = (i for i in range(len(results)) if i not in self._donated)
            buffers += [Used(f"out[{i}]", results[i], EXCLUSIVE) for i in undonated]
        if any(buffer.use != READ for buffer in buffers):
            refuse_overlaps(buffers)
        outs = [results[position] for position in self._written]
        for array, type in zip(outs, self._out_types):
            words.append(address_of(array))
            words += [size for size, static in zip(array.shape, type.shape) if static is None]
        self._run(words, results, arena_bytes, read, written + outs)
        for array, passed in to_write_back:
            array[...] = passed
        return results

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

    def _workspace(self, arena_bytes: int) -> _Workspace:
        try:
            workspace = self._idle.pop()
        except IndexError:
            return _Workspace(arena_bytes)
        return workspace if workspace.arena_words[1] >= arena_bytes else _Workspace(arena_bytes)

    def _run(
        self,
        words: list[int],
        results: list[Any],
        arena_bytes: int,
        read: Sequence[Array] = (),
        written: Sequence[Array] = (),
    ) -> None:
        """Only an emulator needs to be told the arrays that `words` point to."""
        workspace = self._workspace(arena_bytes)
        words = words + workspace.arena_words
        records = []
        for position, type in self._returned:
            if isinstance(type, BaseMemRefType):
                count = memref_words(type, self._generated.max_rank)
                record = np.empty(count, word_of(self._generated.target))
                records.append((position, type, record))
            else:
                record = results[position]
            words.append(address_of(record))
            written = [*written, record]
        machine = self._machine
        frame = workspace.fill(machine.header() + words)
        executable: Executable | EmulatedCall = (
            machine
            if isinstance(machine, Executable)
            else machine.begin_call(read, written, workspace.arena)
        )
        try:
            with executable.call_lock:
                if status := executable.run(self._image.entry, frame):
                    raise executable.error(status)
                if records:
                    self._copy_out(records, results, executable.memory)
        finally:
            if executable.release_all is not None:
                executable.release_all(frame)
            self._idle.append(workspace)

    def _copy_out(
        self, records: list[tuple[int, BaseMemRefType, Array]], results: list[Any], memory: Memory
    ) -> None:
        """Returned memrefs may lie on the heap or in the arena, which do not outlast a call."""
        views = {
            position: read_memref(record, type, memory).elements
            for position, type, record in records
        }
        for position, view in views.items():
            if results[position] is None:
                results[position] = np.empty(view.shape, view.dtype)
            elif (shape := results[position].shape) != view.shape:
                raise InputError(
                    f"out[{position}] has shape {shape}, but the result has {view.shape}"
                )
        for position, view in views.items():
            results[position][...] = view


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
