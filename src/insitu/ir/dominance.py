"""Orders and dominators of the blocks of a region, and of the ops in them."""

from __future__ import annotations

from functools import reduce

from .core import Block, Operation, Region, Value

Positions = dict[Operation | Block, int]


def reverse_postorder(region: Region) -> list[Block]:
    """The reachable blocks, each before those that it dominates."""
    if len(region.blocks) <= 1:
        return list(region.blocks)
    entry = region.blocks[0]
    order, seen, stack = [], {entry}, [(entry, reversed(entry.successors))]
    while stack:
        block, successors = stack[-1]
        successor = next((other for other in successors if other not in seen), None)
        if successor is None:
            order.append(block)
            stack.pop()
        else:
            seen.add(successor)
            stack.append((successor, reversed(successor.successors)))
    return order[::-1]


def predecessors(region: Region) -> dict[Block, list[Block]]:
    """With one entry for each edge."""
    found: dict[Block, list[Block]] = {block: [] for block in region.blocks}
    for block in region.blocks:
        for successor in block.successors:
            found[successor].append(block)
    return found


def immediate_dominators(region: Region) -> dict[Block, Block]:
    """Of every reachable block but the entry (Cooper, Harvey and Kennedy's iteration)."""
    order = reverse_postorder(region)
    rank = {block: i for i, block in enumerate(order)}
    sources = predecessors(region)
    parent = {block: block for block in order[:1]}

    def meet(left: Block, right: Block) -> Block:
        while left is not right:
            if rank[left] > rank[right]:
                left = parent[left]
            else:
                right = parent[right]
        return left

    changed = True
    while changed:
        changed = False
        for block in order[1:]:
            best = reduce(meet, [source for source in sources[block] if source in parent])
            changed |= parent.get(block) is not best
            parent[block] = best
    return {block: parent[block] for block in order[1:]}


def number_ops(
    parent: Operation, start: Positions, end: Positions, order: list[Operation] | None = None
) -> list[Operation]:
    """The reachable ops inside `parent`, each after those that dominate it. `start` and `end` gain
    the first and the last position in that list of each op and block, with all that it holds."""
    order = [] if order is None else order
    for region in parent.regions:
        for block in reverse_postorder(region):
            start[block] = len(order)
            for op in block.ops:
                start[op] = len(order)
                order.append(op)
                if op.regions:
                    number_ops(op, start, end, order)
                end[op] = len(order) - 1
            end[block] = len(order) - 1
    return order


def is_available(value: Value, op: Operation) -> bool:
    """Whether `op` could use `value`. Says no for other blocks of a region, bar the entry."""
    block = value.block
    user = op.ancestor_in(block)
    if user is not None:
        return value.op is None or value.op.is_before(user)
    region = block.parent
    if region is None or region.blocks[0] is not block:
        return False
    return any(outer.parent and outer.parent.parent is region for outer in (op, *op.ancestors()))
