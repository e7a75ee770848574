"""The way from a parsed module to the loops, vectors and buffers that code generation takes."""

from __future__ import annotations

from typing import NamedTuple

from .dialects import func
from .errors import InputError
from .ir import FunctionType, Operation
from .ir.symbols import is_public
from .targets import Target


class Options(NamedTuple):
    target: Target
    entry: str | None = None
    donate: tuple[int, ...] = ()
    strict_fp: bool = False
    check: bool = False


class Lowered(NamedTuple):
    """A program that is ready for code generation.

    The entry function takes the original arguments, tensors as dense row-major memrefs; then one
    such memref for each result in `out_results`; then the arena, a `memref<?xi8>` aligned to 64
    bytes. A result in `donated` is left in that argument's buffer. The function returns the other
    results in order: scalars, vectors, the program's own memrefs, and tensors of dynamic shape as
    dense memrefs on the heap, which the caller frees.
    """

    module: Operation
    entry: Operation
    signature: FunctionType  # As the user wrote it.
    out_results: tuple[int, ...]
    donated: dict[int, int]  # From result to argument.
    arena_bytes: int


def find_entry(module: Operation, name: str | None) -> Operation:
    """The named function, or else `main`, or else the only public one."""
    defined = {f.props["sym_name"]: f for f in func.functions(module) if not func.is_external(f)}
    public = [key for key, function in defined.items() if is_public(function)]
    chosen = name or (public[0] if len(public) == 1 and "main" not in defined else "main")
    if chosen not in defined:
        choices = ", ".join((public or list(defined))[:8]) or "none"
        raise InputError(f"no function is named '{chosen}'; choose an entry from these: {choices}")
    return defined[chosen]
