"""What `insitu-opt`'s passes on loops do: each finds its loops, and rewrites those that it may."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import is_not

from .. import limits
from ..analysis.dependences import Dependences
from ..analysis.indices import trip_count
from ..dialects.common.slices import constant_int
from ..ir import (
    INDEX,
    LOAD,
    LOOP,
    STORE,
    AffineMap,
    Block,
    Builder,
    MemRefType,
    Operation,
    Region,
    Value,
)
from ..ir.affine import constant, dim, symbol
from ..ir.layouts import is_contiguous
from ..schedule import restructure
from ..schedule.loops import is_scf_for, peel, unroll
from ..schedule.nest import Refusal
from ..schedule.nests.jamming import jam
from ..schedule.nests.lockstep import find_lockstep
from ..schedule.nests.widening import widen
from ..simplify.affine_accesses import Storages, carrying_loops
from .affine import as_scf_for
from .nests import plain_nests


def _is_plain_loop(op: Operation) -> bool:
    return op.name == "affine.for" and not op.results


def _nests(op: Operation) -> Iterator[list[Operation]]:
    """The outermost perfect nests, as far as their bounds do not depend on each other."""
    if not _is_plain_loop(op):
        for block in (block for region in op.regions for block in region.blocks):
            for inner in block.ops:
                yield from _nests(inner)
        return
    nest = [op]
    while len(body := nest[-1].body.ops) == 2 and _is_plain_loop(body[0]):
        if any(map(op.defines, body[0].operands)):
            break
        nest.append(body[0])
    yield nest


def tile_nests(
    root: Operation, tile_size: int, tile_sizes: Sequence[int], distinct_arguments: bool
) -> None:
    storages = Storages(distinct_arguments)
    for nest in list(_nests(root)):
        depth = _permutable_depth(nest, storages)
        _tile(nest[:depth], [*tile_sizes, *[tile_size] * depth])


def _permutable_depth(nest: list[Operation], storages: Storages) -> int:
    """Any order of loops keeps that of the accesses to a cell if at most one comes back to it."""
    repeated = (loop for carrying in carrying_loops(nest, storages) for loop in carrying[1:])
    return min(map(nest.index, repeated), default=len(nest))


def _tile(nest: Sequence[Operation], sizes: Sequence[int]) -> None:
    """Each loop gets one over its tiles, around the whole nest.

    affine.for %i = 0 to %n    =>    affine.for %t = 0 to %n step 8
                                       affine.for %i = %t to min(%t + 8, %n)
    """
    builder = Builder.before(nest[0])
    for loop, size in zip(nest, sizes):
        stride, trips = loop.props["step"] * size, trip_count(loop)
        loop.require(stride < 2**62, "has too large a step for such tiles")
        groups = [loop.group("lowerBoundOperands"), loop.group("upperBoundOperands"), []]
        props = {**loop.props, "step": stride}
        tiles = builder.op("affine.for", groups, [], regions=[Region([Block([INDEX])])], **props)
        builder = Builder.before(builder.inside(tiles.body).op("affine.yield"))

        upper, operands = loop.props["upperBoundMap"], loop.group("upperBoundOperands")
        count, start = upper.dim_count, tiles.body.args[0]
        is_whole = trips is not None and trips % size == 0
        ends = [dim(count) + stride, *(() if is_whole else upper.results)]
        loop.props["lowerBoundMap"] = AffineMap.identity(1)
        loop.props["upperBoundMap"] = AffineMap(count + 1, upper.symbol_count, ends)
        loop.set_group("lowerBoundOperands", [start])
        loop.set_group("upperBoundOperands", [*operands[:count], start, *operands[count:]])
    nest[0].move_before(builder.block.terminator)


def unroll_innermost(
    root: Operation,
    unroll_factor: int,
    unroll_full: bool,
    unroll_full_threshold: int | None,
    unroll_num_reps: int,
) -> None:
    is_full = unroll_full or unroll_factor < 0
    levels: dict[Operation | None, int] = {}  # How deep the affine loops in an op are nested.
    for op in reversed(root.walk()):
        level = levels.get(op, 0) + (op.name == "affine.for")
        levels[op.parent_op] = max(levels.get(op.parent_op, 0), level)
        if op.name != "affine.for":
            continue
        trips = trip_count(op)
        if is_full and unroll_full_threshold is not None:
            is_chosen = trips is not None and trips <= unroll_full_threshold
        else:
            is_chosen = level <= unroll_num_reps and not (is_full and trips is None)
        if is_chosen:
            copies = unroll_factor if trips is None else trips
            copies = copies if is_full else min(copies, unroll_factor)
            _check_copies(op, copies)
            unroll(as_scf_for(op), max(copies, 1))


def _check_copies(loop: Operation, copies: int) -> None:
    if copies > 1 and copies * len(loop.walk()) > limits.UNROLLED_OPS:
        raise loop.error(f"would unroll to over {limits.UNROLLED_OPS} ops")


def unroll_and_jam(root: Operation, unroll_jam_factor: int, distinct_arguments: bool) -> None:
    storages = Storages(distinct_arguments)
    for nest in list(_nests(root)):
        _check_copies(nest[0], unroll_jam_factor)
        nest[0].require(nest[0].props["step"] * unroll_jam_factor < 2**62, "has too large a step")
        depth = _permutable_depth(nest, storages)
        outer, *inner = list(filter(is_scf_for, as_scf_for(nest[0]).walk()))[:depth]
        if inner:
            jam(outer, inner[-1], unroll_jam_factor)
        else:
            unroll(outer, unroll_jam_factor)


def vectorize_innermost(
    root: Operation,
    virtual_vector_size: int,
    test_fastest_varying: str | None,
    vectorize_reductions: bool,
    distinct_arguments: bool,
) -> None:
    storages = Storages(distinct_arguments)

    def may_overlap(left: Value, right: Value) -> bool:
        ours, theirs = storages.of(left), storages.of(right)
        return ours is None or theirs is None or ours == theirs

    for op in plain_nests(root):
        if op.name != "affine.for" or any(inner.has(LOOP) for inner in op.walk()[1:]):
            continue
        if (op.results and not vectorize_reductions) or not _names_cells(op):
            continue
        loop, dependences = as_scf_for(op), Dependences(may_overlap)
        lockstep = find_lockstep(loop, dependences, strict_fp=False)
        if lockstep and (order := lockstep.order(virtual_vector_size, dependences)) is not None:
            widen(lockstep, order, virtual_vector_size)


def _names_cells(loop: Operation) -> bool:
    """Whether different indices are different cells in all of its accesses."""
    buffers = (op.operand("memref") for op in loop.walk() if op.has(LOAD) or op.has(STORE))
    return all(
        isinstance(each.type, MemRefType) and is_contiguous(each.type) and not loop.defines(each)
        for each in buffers
    )


def parallelize(root: Operation, max_nested: int | None, distinct_arguments: bool) -> None:
    storages = Storages(distinct_arguments)
    for loop in filter(_is_plain_loop, root.walk()):
        around = sum(op.name == "affine.parallel" for op in loop.ancestors())
        if around == max_nested or any(carrying_loops([loop], storages)):
            continue
        lower, upper = loop.props["lowerBoundMap"], loop.props["upperBoundMap"]
        Builder.before(loop).op(
            "affine.parallel",
            [loop.operands],
            [],
            regions=[loop.regions[0].take()],
            reductions=(),
            lowerBoundsMap=lower,
            lowerBoundsGroups=(len(lower.results),),
            upperBoundsMap=upper,
            upperBoundsGroups=(len(upper.results),),
            steps=(loop.props["step"],),
        )
        loop.erase()


def coalesce_nests(root: Operation) -> None:
    for outer, *inner in list(_nests(root)):
        if inner:
            with suppress(Refusal):
                restructure.coalesce(as_scf_for(outer))


def normalize_loops(root: Operation) -> None:
    """Each affine loop with one lower bound comes to count from 0 by 1.

    affine.for %i = 2 to %n step 3    =>    affine.for %j = 0 to (%n - 2) ceildiv 3
                                              %i = affine.apply (2 + 3 * %j)
    """
    for loop in (op for op in root.walk() if op.name == "affine.for"):
        lower, upper, step = (loop.props[key] for key in ("lowerBoundMap", "upperBoundMap", "step"))
        if len(lower.results) > 1 or (step == 1 and lower.results[0] is constant(0)):
            continue
        starts, ends = loop.group("lowerBoundOperands"), loop.group("upperBoundOperands")
        dims, symbols, counter = lower.dim_count, lower.symbol_count, loop.body.args[0]
        map = AffineMap(dims + 1, symbols, [lower.results[0] + dim(dims) * step])
        inputs = [*starts[:dims], counter, *starts[dims:]]
        old = Builder.before(loop.body.ops[0]).op("affine.apply", [inputs], map=map)
        counter.replace_uses(old.result, partial(is_not, old))

        # The inputs of the upper bound follow those of the lower.
        later_dims = [dim(dims + i) for i in range(upper.dim_count)]
        later_symbols = [symbol(symbols + i) for i in range(upper.symbol_count)]
        moved = (end.substitute(later_dims, later_symbols) for end in upper.results)
        counts = [(end - lower.results[0]).ceildiv(step) for end in moved]
        bound = AffineMap(dims + upper.dim_count, symbols + upper.symbol_count, counts)
        loop.props.update(lowerBoundMap=AffineMap(0, 0, [0]), upperBoundMap=bound, step=1)
        inputs = [
            *starts[:dims],
            *ends[: upper.dim_count],
            *starts[dims:],
            *ends[upper.dim_count :],
        ]
        loop.set_group("lowerBoundOperands", [])
        loop.set_group("upperBoundOperands", inputs)


def peel_loops(root: Operation) -> None:
    """Outer loops first, and not in their last steps, so that each adds only one copy."""
    pending = [root]
    while pending:
        op = pending.pop()
        if is_scf_for(op) and not op.props["unsignedCmp"] and not _has_whole_steps(op):
            op, _ = peel(op)
        blocks = (block for region in op.regions for block in region.blocks)
        pending += (inner for block in blocks for inner in block.ops)


def _has_whole_steps(loop: Operation) -> bool:
    lower, upper, step = map(constant_int, loop.operands[:3])
    return step == 1 or bool(lower is not None and upper and step and (upper - lower) % step == 0)


def _foralls(root: Operation) -> list[Operation]:
    return [op for op in reversed(root.walk()) if op.name == "scf.forall"]


def foralls_to_for(root: Operation) -> None:
    for loop in _foralls(root):
        restructure.forall_to_for(loop)


def foralls_to_parallel(root: Operation) -> None:
    for loop in _foralls(root):
        restructure.forall_to_parallel(loop)
