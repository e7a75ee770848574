"""Orders and dominators of the blocks of a region."""

from __future__ import annotations

from .core import Block, Operation, Region, Value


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
            best, *others = (source for source in sources[block] if source in parent)
            for other in others:
                best = meet(best, other)
            changed |= parent.get(block) is not best
            parent[block] = best
    return {block: parent[block] for block in order[1:]}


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
