"""Simplifies the graph of blocks in a region."""

from __future__ import annotations

from ..analysis.channels import branch_channels, incoming_edges, remove_channels
from ..ir import Block, Builder, Operation, Region
from .dead_code import remove_unreachable_blocks


def holds_many_blocks(op: Operation | None) -> bool:
    return op is not None and op.name in ("func.func", "scf.execute_region")


def splice_region(op: Operation) -> None:
    """Replace an `scf.execute_region` by its blocks."""
    head, blocks = op.block, op.regions[0].take().blocks
    region, tail = head.parent, Block(result.type for result in op.results)
    assert region is not None
    while (following := op.next) is not None:
        following.detach()
        tail.insert(following)
    for end in [block.terminator for block in blocks if block.terminator.name == "scf.yield"]:
        Builder.before(end).op("cf.br", end.operands, successors=[tail])
        end.erase()
    Builder.before(op).op("cf.br", successors=[blocks[0]])
    op.replace_with(tail.args)
    for block in (*blocks, tail):
        block.parent = region
    position = region.blocks.index(head) + 1
    region.blocks[position:position] = [*blocks, tail]


def simplify_blocks(region: Region) -> bool:
    changed = remove_unreachable_blocks(region)
    changed |= _merge_straight_lines(region)
    return _forward_fixed_arguments(region) or changed


def _merge_straight_lines(region: Region) -> bool:
    """Append a block to its only predecessor, if that can go nowhere else."""
    absorbed = {
        block
        for block, edges in incoming_edges(region).items()
        if len(edges) == 1 and edges[0][0].name == "cf.br"
    }
    region.blocks = [block for block in region.blocks if block not in absorbed]
    for block in region.blocks:
        while (branch := block.terminator).name == "cf.br" and branch.successors[0] in absorbed:
            following = branch.successors[0]
            for argument, operand in zip(following.args, branch.operands):
                argument.replace_uses(operand)
            branch.erase()
            following.move_ops_to(block)
    return bool(absorbed)


def _forward_fixed_arguments(region: Region) -> bool:
    """Drop the block arguments that get the same value on every edge."""
    fixed = []
    for channel in branch_channels(region):
        (argument,) = channel.values
        passed = {branch.operands[position] for branch, position in channel.sources} - {argument}
        if len(passed) == 1:
            argument.replace_uses(passed.pop())
            fixed.append(channel)
    remove_channels(fixed)
    return bool(fixed)
