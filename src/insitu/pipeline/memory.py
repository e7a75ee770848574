"""The stages that give a program its buffers: those of its results, its arena and its heap."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .. import bufferize
from ..analysis.indices.sizes import Algebra, Size, dims_in, evaluate
from ..bufferize.deallocate import deallocate
from ..bufferize.memory import Arena, assign_arena, place_results, refuse_heap
from ..ir import FunctionType, Operation
from ..ir.types import MOST_HARDWARE_VSCALE
from .settings import Options

# The dynamic sizes, by argument and axis, at which the checker follows the arena's plan.
_SAMPLE_SIZES: list[Callable[[int, int], int]] = [
    lambda argument, axis: 1,
    lambda argument, axis: 67 + 2 * axis + 6 * argument,
    lambda argument, axis: 3 + 40 // (1 + axis + argument),
]


class Results(NamedTuple):
    """Where the entry leaves its results, as `Lowered` tells."""

    shapes: dict[int, tuple[Size, ...]]
    donated: dict[int, int]
    algebra: Algebra  # That made the shapes, and goes on to the sizes of the arena.


def bufferize_program(
    module: Operation, entry: Operation, signature: FunctionType, options: Options
) -> Results:
    conventions = bufferize.Options(
        whole_program=True,
        donated={entry.props["sym_name"]: options.donate},
        alignment=None,
        check=options.check,
    )
    deliveries = bufferize.bufferize(module, conventions, for_arena=True)[entry]
    donated = {i: how.argument for i, how in deliveries.items() if how.argument is not None}
    shapes: dict[int, tuple[Size, ...]] = {
        i: how.type.static_shape for i, how in sorted(deliveries.items()) if how.type
    }
    returned = [i for i in range(len(signature.results)) if i not in deliveries]
    algebra = Algebra()
    for position, shape in place_results(module, entry, algebra).items():
        shapes[returned[position]] = shape
    return Results(shapes, donated, algebra)


def plan_memory(module: Operation, entry: Operation, results: Results, options: Options) -> Arena:
    """Put what can be planned in the arena, and free the rest."""
    fixed = options.target.vscale
    vscales = range(fixed or 1, (fixed or MOST_HARDWARE_VSCALE) + 1)
    shapes = results.shapes.values()
    arena = assign_arena(module, entry, results.algebra, shapes, vscales, options.heap)
    if options.check:
        _deallocate_checked(module, arena.size)
    else:
        deallocate(module)
    if not options.heap:
        refuse_heap(module, entry, arena)
    return arena


def _deallocate_checked(module: Operation, arena_bytes: Size) -> None:
    from ..bufferize import checker

    trusted = checker.own_frees(module)
    deallocate(module)
    for sample in _SAMPLE_SIZES if dims_in([arena_bytes]) else _SAMPLE_SIZES[:1]:
        checker.check_arena(module, evaluate([arena_bytes], sample)[0], sample)
    checker.check_heap(module, trusted)
