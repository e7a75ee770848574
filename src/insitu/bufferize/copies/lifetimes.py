"""Moves the allocations and frees of buffer code that anyone wrote."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from ...analysis.accesses import BufferAccesses, repeats
from ...analysis.effects import own_effects
from ...analysis.hazards import Hazards
from ...ir import (
    FRESH,
    ON_HEAP,
    STACK_SCOPE,
    UNINITIALIZED,
    BaseMemRefType,
    Block,
    Builder,
    Operation,
    Type,
    Value,
)
from ...ir.dominance import immediate_dominators, is_available
from ...ir.types import byte_size
from .rotation import hoist_allocations


def _allocating(root: Operation, trait: str) -> Iterator[tuple[Operation, list[Operation]]]:
    """Each function that has ops with this trait, with those ops."""
    for function in (op for op in root.walk() if op.name == "func.func"):
        if allocations := [op for op in function.walk() if op.has(trait)]:
            yield function, allocations


def _own_free(allocation: Operation) -> Operation | None:
    """The one `dealloc` of the buffer itself, if it stands in the same block."""
    frees = [user for user in allocation.result.users() if user.name == "memref.dealloc"]
    return frees[0] if len(frees) == 1 and frees[0].parent is allocation.parent else None


def move_frees(function: Operation, allocations: Iterable[Operation], may_advance: bool) -> None:
    """Put each `dealloc` just after the last use. Without `may_advance`, they only move later."""
    frees = {op: free for op in allocations if (free := _own_free(op))}
    if not frees:
        return
    for free in frees.values():
        free.set_operands(())
    accesses = BufferAccesses(function)
    moves = []
    for op, free in frees.items():
        free.set_operands(op.results)
        if op not in accesses.start:
            continue
        lifetime = accesses.lifetime(op.result)
        if not lifetime.outlives_trip and lifetime.last < accesses.start[op.block.terminator]:
            last = accesses.op_in(op.block, max(lifetime.last, accesses.start[op]))
            if may_advance or free.is_before(last):
                moves.append((free, last))
    for free, last in reversed(moves):
        free.move_after(last)


def free_early(root: Operation) -> None:
    for function, allocations in _allocating(root, FRESH):
        move_frees(function, allocations, may_advance=True)


def _freed_roots(
    accesses: BufferAccesses, function: Operation, ignored: Collection[Operation] = ()
) -> set[Value]:
    """Those that the function may free. As upstream has it, a callee never frees an argument."""
    freed = (v for op in function.walk() if op not in ignored for v in own_effects(op).frees)
    return accesses.reaching(root for value in freed if (root := accesses.locate(value).root))


def hoist_from_loops(root: Operation) -> None:
    """Allocate once what no trip hands on to the next. Its `dealloc` moves behind the loop."""
    for function, allocations in _allocating(root, UNINITIALIZED):
        frees = {op: free for op in allocations if (free := _own_free(op))}
        accesses = BufferAccesses(function)
        freed = _freed_roots(accesses, function, set(frees.values()))
        movable = {op for op in allocations if op.result not in freed and op in accesses.start}
        hoist_allocations(function, movable.__contains__)
        for op, free in frees.items():
            if (loop := free.ancestor_in(op.block)) is not None and loop is not free:
                free.move_after(loop)


def hoist_from_branches(root: Operation) -> None:
    """Allocate a buffer that leaves its branch in front of that branch, if its sizes allow."""
    dominators: dict[Block, Block] = {}
    for function, allocations in _allocating(root, UNINITIALIZED):
        ops = function.walk()
        # Once the frees are placed, a buffer on a path that does not use it would leak.
        if any(own_effects(op).frees for op in ops):
            continue
        for region in (region for op in ops for region in op.regions if len(region.blocks) > 1):
            dominators.update(immediate_dominators(region))
        hazards = Hazards(function)
        for op in allocations:
            if op.has(ON_HEAP) and op in hazards.start:
                _hoist(hazards, op, dominators)


def _hoist(hazards: Hazards, op: Operation, dominators: dict[Block, Block]) -> None:
    last = hazards.lifetime(op.result).last
    while last > hazards.end[op.block] and not hazards.is_in_cycle(op):
        block, owner = op.block, op.block.owner
        if block in dominators:
            anchor, user = dominators[block].terminator, hazards.block_beside(block, last)
            if _dominates(block, user, dominators) or hazards.is_in_cycle(anchor):
                return
        elif repeats(owner) or owner.has(STACK_SCOPE) or last <= hazards.end[owner]:
            return
        else:
            anchor = owner
        if not all(is_available(size, anchor) for size in op.operands):
            return
        op.move_before(anchor)


def _dominates(block: Block, other: Block | None, dominators: dict[Block, Block]) -> bool:
    while other is not None and other is not block:
        other = dominators.get(other)
    return other is block


def promote_to_stack(
    root: Operation, max_alloc_size_in_bytes: int, max_rank_of_allocated_memref: int
) -> None:
    """Turn small heap buffers that nothing frees, outside loops, into stack buffers."""

    def is_small(op: Operation) -> bool:
        type = op.result.type
        if type.is_static:
            return type.element_count * _size_of(type.element) <= max_alloc_size_in_bytes
        # A buffer that holds a shape is as short as a rank.
        is_shape = all(size.defined_by("memref.rank") for size in op.operands)
        return is_shape and type.rank <= max_rank_of_allocated_memref

    for function, allocations in _allocating(root, UNINITIALIZED):
        hazards = Hazards(function)
        freed = _freed_roots(hazards, function)
        for op in filter(is_small, allocations):
            if op in hazards.start and op.result not in freed and _stays_in_scope(hazards, op):
                groups = [op.group("dynamicSizes"), op.group("symbolOperands")]
                new = Builder.before(op).op("memref.alloca", groups, [op.result.type], **op.props)
                new.attrs.update(op.attrs)
                op.replace_with(new.results)


def _size_of(element: Type) -> int:
    if isinstance(element, BaseMemRefType):
        return 8 * (3 + 2 * len(getattr(element, "shape", ())))
    return byte_size(element)


def _stays_in_scope(hazards: Hazards, allocation: Operation) -> bool:
    lifetime, op = hazards.lifetime(allocation.result), allocation
    for outer in allocation.ancestors():
        if hazards.is_in_cycle(op) or repeats(outer) or lifetime.outlives_trip:
            return False
        if outer.has(STACK_SCOPE):
            return outer is hazards.function or lifetime.last < hazards.end[outer]
        op = outer
    return False
