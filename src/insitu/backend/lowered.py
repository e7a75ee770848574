"""What the pipeline hands to code generation, and how its entry function is called."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.indices.sizes import Size
from ..bufferize.memory import Arena
from ..ir import FunctionType, Operation
from ..targets import Target


class Lowered(NamedTuple):
    """A program that is ready for code generation.

    The entry function takes the original arguments, tensors as dense row-major memrefs; then one
    such memref for each result in `out_results`; then the arena, a `memref<?xi8>` aligned to 64
    bytes. A result in `donated` is left in that argument's buffer. The function returns the other
    results in order: scalars, vectors, the program's own memrefs, and tensors whose shape depends
    on data as dense memrefs on the heap, which the caller frees.
    """

    module: Operation
    entry: Operation
    signature: FunctionType  # As the user wrote it.
    out_results: dict[int, tuple[Size, ...]]  # With their shapes, in the order of the parameters.
    donated: dict[int, int]  # From result to argument.
    arena: Arena
    target: Target
    strict_fp: bool
    externs: tuple[str, ...]  # The C functions that it may call.
    libraries: tuple[str, ...]  # Where to find them.
