"""A compiled program, as its user sees it."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

from .. import progress
from ..backend.lowered import Names
from ..backend.objects.optimize import emit_each
from ..dialects.vector.lengths import GRANULE_BITS
from ..errors import InputError
from ..pipeline.settings import Options
from ..runtime import Executable
from ..runtime.memory import Array
from ..runtime.state import State
from ..system import default_float_mode
from .caller import Caller
from .collector import collector_paused
from .image import Image
from .ports import Port, in_order, ports_of
from .recipe import Recipe, paths_to_save

if TYPE_CHECKING:
    from ..report import Profile, Report
    from ..runtime.emulator import Emulator


class Program(Caller):
    """Native code for one entry function, or several. Make one with `insitu.compile`.

    Several threads may call it at once: each running call has an arena of its own. Calls on one
    state take turns, and so do all calls if it has a mutable `memref.global`.
    """

    def __init__(
        self, images: Sequence[Image], options: Options, recipe: Recipe | None = None
    ) -> None:
        image = images[0]
        self._images, self._selected = images, cast("str | None", None)
        self.arena_bytes = _arena_bytes(images)
        """The scratch memory that one call uses, at most. None if that varies: see `sizes`."""
        self.state_bytes = image.generated.state.size
        """The memory that one state takes."""
        self.signature = image.signature
        """The type of the entry function, as it was written."""
        self.threads = options.threads
        """The most threads that one call uses."""
        self._generated, self._options, self._recipe = image.generated, options, recipe
        machine: Executable | Emulator
        if image.emulated_bits is None:
            machine = Executable(image.generated, image.objects, image.pool, options.libraries)
        else:
            from ..runtime.emulator import Emulator, Linked

            machine = Emulator(Linked(image.generated), image.emulated_bits)
        super().__init__(image, machine, self.new_state(), [])

    @functools.cached_property
    def entries(self) -> Mapping[str, Program]:
        """Each entry by its name. They share code, weights, state and arenas.

        Calling the program itself calls the first.
        """
        found = {}
        for image in self._images:
            entry = found[image.name] = self._variant(image, self._machine, self._state)
            entry._selected, entry.arena_bytes = image.name, _arena_bytes([image])
        return MappingProxyType(found)

    def _variant(self, image: Image, machine: Executable | Emulator, state: State) -> Program:
        program = Program.__new__(Program)
        vars(program).update(vars(self), signature=image.signature)
        vars(program).pop("entries", None)
        Caller.__init__(program, image, machine, state, self._idle_arenas)
        return program

    @property
    def names(self) -> Names:
        """Of the arguments, the results and the open sizes, with the bounds of those."""
        return self._image.names

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name, dtype, shape, scale and zero point of each argument."""
        return ports_of(self.names.inputs, self._arguments, self.names.quantized_inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The name, dtype, shape, scale and zero point of each result."""
        return ports_of(self.names.outputs, self._results, self.names.quantized_outputs)

    def run(self, inputs: Mapping[str, Any], *, state: State | None = None) -> dict[str, Array]:
        """Call the program with its arguments by name, and return its results by name."""
        names = self._image.names
        return dict(zip(names.outputs, self(*in_order(names.inputs, inputs), state=state)))

    def _showing(self, stage: str) -> AbstractContextManager[None]:
        """Progress around calls, unless they may print."""
        may_print = self._generated.host_calls or self._options.externs
        return nullcontext() if may_print else progress.display(stage)

    def new_state(self) -> State:
        """A state with its initial values, for `program(..., state=...)`."""
        return State(self._generated.state)

    def reset(self) -> None:
        """Give the program's own state its initial values."""
        self._state.reset()

    @property
    def llvm_ir(self) -> str:
        """The generated LLVM IR, before LLVM optimizes it."""
        return self._generated.text()

    @property
    @default_float_mode()
    def assembly(self) -> str:
        """The machine code as text. Asking for it compiles the LLVM IR again."""
        return "".join(emit_each(self._generated, assembly=True))

    @functools.cached_property
    @default_float_mode()
    def report(self) -> Report:
        """What `insitu explain` tells. The first use lowers the source again, a few times."""
        from ..report import explain

        assert self._recipe is not None
        with collector_paused(), progress.display():
            return explain(self._recipe.model, self._recipe.options, self._recipe.schedule)

    @default_float_mode()
    def profile(self, *arguments: Any, seconds: float = 1.0) -> Profile:
        """What `insitu profile` tells: each kernel's part of a call with these arguments.

        It compiles a copy of the program, and calls that for about `seconds`. Neither the
        arguments nor the program's state are changed.
        """
        from .profiling import profile

        return profile(self, arguments, seconds)

    @property
    def is_emulated(self) -> bool:
        """Whether calls run under QEMU."""
        return not isinstance(self._machine, Executable)

    def emulated(self, vector_bits: int) -> Program:
        """The same code on an emulated machine with that length of scalable vectors."""
        if not self._options.target.is_scalable:
            raise InputError(f"the vectors of '{self._options.target.name}' have only one length")
        self._options.target.check_length(vector_bits)
        machine = self._emulator().with_length(vector_bits)
        return self._variant(self._image, machine, self.new_state())

    def count_instructions(self, *arguments: Any) -> int:
        """Run the program once under QEMU, and tell how many instructions that took.

        It runs on a copy of the state.
        """
        state = self._state.copy()
        with self._showing("Counting instructions"):
            return self._emulator().count(
                lambda machine: Caller(self._image, machine, state, [])(*arguments)
            )

    def _emulator(self) -> Emulator:
        from ..runtime.emulator import Emulator, Linked

        if isinstance(self._machine, Emulator):
            return self._machine
        return Emulator(Linked(self._generated), (self._options.vscale or 1) * GRANULE_BITS)

    @default_float_mode()
    def save(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        emit: str | None = None,
        weights: str | os.PathLike[str] | None = None,
        io_in_arena: bool | None = None,
    ) -> None:
        """Write the program as `insitu compile` does: an object gets a C header beside it.

        Args:
            name: Of the C function. By default the file's own name.
            emit: "obj", "shared", "asm", "llvm" or "mlir". By default, what the path ends in.
            weights: A file for the weights, whose address the C function then takes first.
            io_in_arena: Whether arguments and results lie in the arena. By default, as compiled.
        """
        output, apart = paths_to_save(path, weights)
        assert self._recipe is not None
        self._recipe.for_object(io_in_arena).save(output, name, emit, apart)

    def __reduce__(self) -> tuple[Any, ...]:
        from .. import _unpickle
        from .stored import record_of

        assert self._recipe is not None
        bits = None if isinstance(self._machine, Executable) else self._machine.vector_bits
        is_changed = bits != self._image.emulated_bits
        record = record_of(self._recipe, self._images, bits if is_changed else None, self._selected)
        return _unpickle, (record,)

    def __repr__(self) -> str:
        arena = "dynamic size" if self.arena_bytes is None else f"{self.arena_bytes} bytes"
        return f"<insitu.Program {self.signature}, arena of {arena}>"


def _arena_bytes(images: Sequence[Image]) -> int | None:
    fixed = [image.arena_bytes for image in images if isinstance(image.arena_bytes, int)]
    return max(fixed) if len(fixed) == len(images) else None
