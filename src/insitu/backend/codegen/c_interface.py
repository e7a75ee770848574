"""The parameters of an entry's C function, which its code and its header both follow."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ...analysis.indices.sizes import Size
from ...errors import CompileError, Location
from ...ir import ComplexType, MemRefType, ShapedType, Type, byte_size, is_unranked
from ..lowered import Entry, Names
from .output import Generated
from .values import Unsupported, element_of, layout_of

# Bytes of stack that recursion and large `memref.alloca`s may take before the run fails.
_GROWING_STACK_BYTES, _GROWING_ON_BARE_METAL = 1 << 20, 8 << 10
_GUARD_BYTES = 256  # So that the entry's own check passes.

Delivery = Literal["written", "donated", "copied", "allocated"]


class Argument(NamedTuple):
    """A value or a pointer, and then an index for each dynamic size."""

    type: Type  # As the user wrote it.
    passed: Type  # As the entry function takes it.
    use: int

    @property
    def is_by_value(self) -> bool:
        type = self.type
        return not isinstance(type, ShapedType | ComplexType) and byte_size(type) <= 8

    @property
    def dynamic_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.type.shape) if size is None]


class Result(NamedTuple):
    """A pointer. For one that is `allocated`, pointers to its address and to each dynamic size.

    The entry function has either `written` it, left it in a `donated` argument, or returned it.
    What it returns is `copied` for the caller, into memory that is `allocated` if the caller
    cannot know its shape.
    """

    type: Type
    delivery: Delivery
    shape: tuple[Size | None, ...]
    passed: Type  # As the entry function takes or returns it.
    donor: int | None = None
    slot: int = 0  # The entry function's parameter that it is written to.

    @property
    def known_sizes(self) -> list[Size]:
        return [size for size in self.shape if size is not None]


class Interface(NamedTuple):
    name: str
    arguments: list[Argument]
    results: list[Result]
    arena_bytes: Size
    location: Location | None
    names: Names
    offsets: tuple[int, ...] | None  # As in `Entry`. Only dynamic sizes are then parameters.

    @property
    def is_dynamic(self) -> bool:
        return any(argument.dynamic_axes for argument in self.arguments)

    @property
    def shaped_results(self) -> list[int]:
        """Those that have a function to tell their shape."""
        return [
            position
            for position, result in enumerate(self.results)
            if result.delivery == "written" and not result.type.is_static
        ]


def interface_of(entry: Entry, name: str) -> Interface:
    function, written = entry.function, entry.signature
    for noun, types in (("argument", written.inputs), ("result", written.results)):
        for position, type in enumerate(types):
            if not _crosses(type):
                message = f"{noun} {position} has the type '{type}', which C cannot pass"
                hint = "; give it a rank" if is_unranked(type) else ""
                raise CompileError(message + hint, function.loc)
    passed = entry.passed
    arguments = list(map(Argument, written.inputs, passed.inputs, entry.argument_uses))
    slots = {position: slot for slot, position in enumerate(entry.out_results, len(arguments))}
    returned, results = iter(passed.results), []
    for position, type in enumerate(written.results):
        if (donor := entry.donated.get(position)) is not None:
            results.append(Result(type, "donated", type.shape, passed.inputs[donor], donor))
        elif (slot := slots.get(position)) is not None:
            shape = entry.out_results[position]
            results.append(Result(type, "written", shape, passed.inputs[slot], slot=slot))
        else:
            delivery: Delivery = "copied" if type.is_static else "allocated"
            results.append(Result(type, delivery, type.shape, next(returned)))
    return Interface(
        name, arguments, results, entry.arena_bytes, function.loc, entry.names, entry.offsets
    )


def _crosses(type: Type) -> bool:
    try:
        if isinstance(type, MemRefType):
            layout_of(type)
        return not is_unranked(type) and element_of(type.element) != "ptr"
    except Unsupported:
        return False


def stack_bytes(generated: Generated) -> int:
    """What a call may take. Without the C library, an object cannot ask how much its thread has."""
    if generated.stack_reserve is None:
        return 0
    guards = {point.symbol for point in generated.entry_points}
    routines = [routine for routine in generated.routines.values() if routine.symbol not in guards]
    frames = generated.stack_reserve * (1 + sum(routine.checks_at_start for routine in routines))
    if not any(routine.checks_stack for routine in routines):
        return frames + _GUARD_BYTES
    return frames + (
        _GROWING_ON_BARE_METAL if generated.target.is_bare_metal else _GROWING_STACK_BYTES
    )


def stack_bound(generated: Generated, deepest: int) -> int:
    """`deepest` is what the machine code's frames take, if each function is entered only once."""
    guards = {point.symbol for point in generated.entry_points}
    grows = any(r.checks_stack for r in generated.routines.values() if r.symbol not in guards)
    # The last check passes within `stack_bytes` of the guard's frame. Both have frames beyond them.
    bound = stack_bytes(generated) + 2 * deepest if grows else deepest
    return bound + -bound % 8
