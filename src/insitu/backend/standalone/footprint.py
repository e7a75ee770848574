"""What an object takes of a microcontroller's RAM and flash."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..codegen.c_interface import Interface, stack_bound
from ..codegen.output import Generated
from ..codegen.weights_file import WeightsFile
from ..objects.embedding import ObjectFile


@dataclass(frozen=True)
class Footprint:
    """In bytes, without the functions that the object takes from libraries."""

    arena: int | None  # None if it depends on open sizes.
    state: int
    stack: int
    globals: int  # The program's own mutable `memref.global`s, and a word for a file of weights.
    code: int
    weights: int  # With the other constants.
    has_io: bool  # Whether the arena holds the arguments and the results.

    @property
    def ram(self) -> int:
        return (self.arena or 0) + self.state + self.stack + self.globals

    @property
    def flash(self) -> int:
        return self.code + self.weights

    def __str__(self) -> str:
        parts = [f"arena {self.arena:,}"] if self.arena is not None else []
        parts += [f"state {self.state:,}", f"stack {self.stack:,}"]
        parts += [f"globals {self.globals:,}"] * bool(self.globals)
        others = ["an arena that depends on open sizes"] * (self.arena is None)
        others += ["the arguments and results"] * (not self.has_io)
        beside = f", and {' and '.join(others)}" if others else ""
        return (
            f"RAM    {self.ram:,} bytes ({', '.join(parts)}){beside}\n"
            f"flash  {self.flash:,} bytes (code {self.code:,}, weights {self.weights:,})"
        )


def footprint_of(
    generated: Generated,
    interfaces: Sequence[Interface],
    made: ObjectFile,
    apart: WeightsFile | None,
) -> Footprint | None:
    """None unless the object is for a microcontroller."""
    if made.stack_bytes is None:
        return None
    fixed = [each.arena_bytes for each in interfaces if isinstance(each.arena_bytes, int)]
    return Footprint(
        arena=max(fixed) if len(fixed) == len(interfaces) else None,
        state=generated.state.size,
        stack=stack_bound(generated, made.stack_bytes),
        globals=made.sizes.variables,
        code=made.sizes.code,
        weights=made.sizes.constants + (apart.size if apart else 0),
        has_io=interfaces[0].offsets is not None,
    )
