"""The parameters of a program's C function, which its code and its header both follow."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ...analysis.indices.sizes import Size
from ...errors import Location
from ...ir import F32, F64, ComplexType, ShapedType, Type, byte_size
from .output import ENTRY, Generated

# How a call uses a buffer. Two may overlap only if both are READ, or both are SHARED.
READ, SHARED, EXCLUSIVE = range(3)

# Bytes of stack that recursion and large `memref.alloca`s may take before the run fails.
_GROWING_STACK_BYTES = 1 << 20
_GUARD_BYTES = 256  # So that the entry's own check passes.


class Argument(NamedTuple):
    """A value or a pointer, and then an `int64_t` for each dynamic size."""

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
    What it returns is `stored` or `copied` for the caller, into memory that is `allocated` if
    the caller cannot know its shape.
    """

    type: Type
    delivery: Literal["written", "donated", "stored", "copied", "allocated"]
    shape: tuple[Size | None, ...]
    passed: Type  # As the entry function takes or returns it.
    donor: int | None = None
    slot: int = 0  # The entry function's parameter that it is written to.


class Interface(NamedTuple):
    name: str
    arguments: list[Argument]
    results: list[Result]
    arena_bytes: Size
    location: Location | None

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


def stack_bytes(generated: Generated) -> int:
    """What a call may take. Without the C library, an object cannot ask how much its thread has."""
    if generated.stack_reserve is None:
        return 0
    routines = [routine for routine in generated.routines.values() if routine.symbol != ENTRY]
    frames = generated.stack_reserve * (1 + sum(routine.checks_at_start for routine in routines))
    grows = any(routine.checks_stack for routine in routines)
    return frames + (_GROWING_STACK_BYTES if grows else _GUARD_BYTES)


def value_element(type: Type) -> str:
    """The LLVM type of a scalar that is passed by value."""
    return "float" if type is F32 else "double" if type is F64 else f"i{8 * byte_size(type)}"
