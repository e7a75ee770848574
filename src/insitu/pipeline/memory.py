"""The stages that give a program its buffers: those of its results, its arena and its heap."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from .. import bufferize
from ..analysis.indices.arguments import axis_names, size_bounds
from ..analysis.indices.sizes import Size, dims_in, evaluate
from ..autoschedule.repeats import Instances
from ..backend.lowered import Entry
from ..bufferize.deallocate import deallocate
from ..bufferize.memory import (
    Arena,
    assign_arena,
    close_ports,
    open_ports,
    place_results,
    refuse_called_entries,
    refuse_heap,
)
from ..ir import FunctionType, Operation
from ..ir.types import MOST_HARDWARE_VSCALE
from ..lowering.index_width import require_fit
from .fitting import require_small_enough
from .settings import Options

# The dynamic sizes, by argument and axis, at which the checker follows the arena's plan.
_SAMPLE_SIZES: list[Callable[[int, int], int]] = [
    lambda argument, axis: 1,
    lambda argument, axis: 67 + 2 * axis + 6 * argument,
    lambda argument, axis: 3 + 40 // (1 + axis + argument),
]


def bufferize_program(
    module: Operation,
    signatures: Mapping[Operation, FunctionType],
    donations: Iterable[tuple[int, ...]],
    options: Options,
    instances: Instances,
) -> list[Entry]:
    """`signatures` and `donations` are those of the entries."""
    names = (function.props["sym_name"] for function in signatures)
    conventions = bufferize.Options(
        whole_program=True,
        donated=dict(zip(names, donations)),
        consumes_arguments=options.io_in_arena,
        alignment=None,
        check=options.check,
    )
    delivered = bufferize.bufferize(module, conventions, for_arena=True)
    instances.inline(module)
    placed, entries = place_results(module, signatures), []
    for function, signature in signatures.items():
        deliveries = delivered[function]
        donated = {
            i: how.argument
            for i, how in deliveries.items()
            if how.argument is not None and i < len(signature.results)  # The rest is state.
        }
        shapes: dict[int, tuple[Size, ...]] = {
            i: how.type.static_shape for i, how in sorted(deliveries.items()) if how.type
        }
        returned = [i for i in range(len(signature.results)) if i not in deliveries]
        shapes |= {returned[i]: shape for i, shape in placed[function].items()}
        entries.append(Entry(function, signature, shapes, donated))
    return entries


def plan_memory(
    module: Operation, entries: Sequence[Entry], options: Options
) -> tuple[Arena, list[Entry]]:
    """Put what can be planned in the arena, and free the rest. The entries get their plans."""
    fixed = options.target.vscale
    vscales = range(fixed or 1, (fixed or MOST_HARDWARE_VSCALE) + 1)
    outputs = {entry.function: entry.out_results.values() for entry in entries}
    if options.io_in_arena:
        refuse_called_entries(module, outputs)
    ports = {
        entry.function: open_ports(
            entry.function, entry.signature, entry.out_results, entry.donated
        )
        for entry in (entries if options.io_in_arena else ())
    }
    arena = assign_arena(module, outputs, vscales, options.heap, options.target.alignment)
    require_small_enough(arena, options.max_arena)
    if options.check:
        _deallocate_checked(module, {entry: arena.frames[entry].size for entry in outputs})
    else:
        deallocate(module)
    planned = []
    for entry in entries:
        frame = arena.frames[entry.function]
        if isinstance(frame.size, int):
            require_fit(entry.function, frame.size, options.target.pointer_bits, "an arena of")
        if entry.function in ports:
            fixed_places = {p.op: p.offset for p in frame.placements if isinstance(p.size, int)}
            offsets = close_ports(entry.function, ports[entry.function], fixed_places)
            entry = entry._replace(offsets=tuple(offsets))
        planned.append(entry._replace(arena_bytes=frame.size))
    if not options.heap:
        refuse_heap(module, outputs, arena)
    return arena, planned


def _deallocate_checked(module: Operation, sizes: Mapping[Operation, Size]) -> None:
    from ..bufferize import checker

    trusted = checker.own_frees(module)
    deallocate(module)
    for entry, size in sizes.items():
        for sample in _SAMPLE_SIZES if dims_in([size]) else _SAMPLE_SIZES[:1]:
            allowed = _allowed(entry, sample)
            checker.check_arena(module, evaluate([size], allowed)[0], allowed, entry)
    checker.check_heap(module, trusted)


def _allowed(entry: Operation, sample: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """The sample, with one size for each name, and that within its bounds."""
    bounds, chosen, sizes = size_bounds(entry), dict[str, int](), {}
    for argument in entry.body.args:
        for axis, name in enumerate(axis_names(entry, argument.index)):
            size = sample(argument.index, axis)
            low, high = bounds.get(name, (size, size))
            if name:
                sizes[argument.index, axis] = chosen.setdefault(name, min(max(size, low), high))
    return lambda argument, axis: sizes.get((argument, axis), sample(argument, axis))
