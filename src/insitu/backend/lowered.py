"""What the pipeline hands to code generation, and how its entry functions are called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..analysis.indices import Dim, Size
from ..bufferize.memory import Arena
from ..dialects import func
from ..errors import Location
from ..ir import BaseMemRefType, FunctionType, Operation, Type
from ..targets import Target

# How a call uses a buffer. Two may overlap only if both are READ, or both are SHARED.
READ, SHARED, EXCLUSIVE = range(3)

T = TypeVar("T")


def dynamic_only(values: Sequence[T], static: Sequence[object]) -> list[T]:
    """The sizes or strides that a type leaves open. Only those are passed."""
    return [value for value, known in zip(values, static) if known is None]


class Variable(NamedTuple):
    """A part of the state. It starts as `initial`, repeated to fill `size` bytes."""

    name: str
    type: Type  # As the user wrote it.
    offset: int
    size: int
    initial: bytes | memoryview
    location: Location | None


class StateLayout(NamedTuple):
    """What lasts from call to call, in one block of the caller's that is aligned as an arena is."""

    variables: tuple[Variable, ...] = ()
    size: int = 0


class OpenSize(NamedTuple):
    name: str
    bounds: tuple[int, int] | None


class Names(NamedTuple):
    """The model's own, or else `arg0` and `result0`. No two inputs have one, nor two outputs."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    sizes: Mapping[Dim, OpenSize] = {}
    # The scale and the zero point of those that are quantized, by their positions.
    quantized_inputs: Mapping[int, tuple[float, int]] = {}
    quantized_outputs: Mapping[int, tuple[float, int]] = {}


class Entry(NamedTuple):
    """A function that is called from outside.

    It takes the original arguments, tensors as dense row-major memrefs; then one such memref for
    each variable in `state`, and one for each result in `out_results`; then the arena, a
    `memref<?xi8>` aligned as planned. A result in `donated` is left in that argument's buffer.
    The function returns the other results in order: scalars, vectors, the program's own memrefs,
    and tensors whose shape depends on data as dense memrefs on the heap, which the caller frees.
    Its sizes are formulas of its own arguments.
    """

    function: Operation
    signature: FunctionType  # As the user wrote it.
    out_results: dict[int, tuple[Size, ...]]  # With their shapes, in the order of the parameters.
    donated: dict[int, int]  # From result to argument.
    arena_bytes: Size = 0
    state: tuple[int, ...] = ()  # The offsets of the variables that it uses.
    names: Names = Names()
    # If they lie in the arena: the offset of each argument, and then of each result. The function
    # then finds its buffers there, and reads only the sizes of those that it is passed.
    offsets: tuple[int, ...] | None = None

    @property
    def passed(self) -> FunctionType:
        """The function's type without the variables, which its entry point finds by itself."""
        type, count = func.signature(self.function), len(self.signature.inputs)
        inputs = [*type.inputs[:count], *type.inputs[count + len(self.state) :]]
        return FunctionType(inputs, type.results)

    @property
    def argument_uses(self) -> list[int]:
        attributes, donors = func.argument_attributes(self.function), set(self.donated.values())
        uses = []
        for position, type in enumerate(self.signature.inputs):
            if isinstance(type, BaseMemRefType):
                uses.append(EXCLUSIVE if "llvm.noalias" in attributes[position] else SHARED)
            else:
                uses.append(EXCLUSIVE if position in donors else READ)
        return uses

    @property
    def unaliased(self) -> set[int]:
        """Of its buffers, only the program's own memref arguments may overlap a written one."""
        shared = {position for position, use in enumerate(self.argument_uses) if use == SHARED}
        return set(range(len(self.function.body.args))) - shared


class Lowered(NamedTuple):
    """A program that is ready for code generation.

    Its entries share functions and globals. They also share one arena: nothing in it outlasts a
    call, so each lays its temporaries out from the start.
    """

    module: Operation
    entries: Sequence[Entry]
    arena: Arena
    target: Target
    strict_fp: bool = False
    externs: tuple[str, ...] = ()  # The C functions that it may call.
    libraries: tuple[str, ...] = ()  # Where to find them.
    state: StateLayout = StateLayout()

    def copy(self) -> Lowered:
        """For code generation to edit. The weights are not copied."""
        module = self.module.clone()
        copies = dict(zip(self.module.body.ops, module.body.ops))
        entries = [entry._replace(function=copies[entry.function]) for entry in self.entries]
        return self._replace(module=module, entries=entries)
