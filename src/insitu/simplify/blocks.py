"""Simplifies the graph of blocks in a region."""

from __future__ import annotations

from collections.abc import Container

from ..analysis.channels import branch_channels, incoming_edges, remove_channels
from ..ir import Block, Builder, Operation, Region
from .dead_code import remove_unreachable_blocks


def splice_regions(region: Region, chosen: Container[Operation]) -> bool:
    """Replace the chosen `scf.execute_region` ops by their blocks. Says if there were any."""
    pending = region.take().blocks[::-1]
    count = len(pending)
    while pending:
        block = region.append(pending.pop())
        # From the back, so that each op moves to a new block once.
        for op in reversed(block.ops):
            if op in chosen:
                pending += reversed(_split_at(op))
    return len(region.blocks) > count


def _split_at(op: Operation) -> list[Block]:
    """The op's own blocks, and a new one for the ops that followed it."""
    blocks, tail = op.regions[0].take().blocks, Block(result.type for result in op.results)
    while (following := op.next) is not None:
        following.detach()
        tail.insert(following)
    for end in [block.terminator for block in blocks if block.terminator.name == "scf.yield"]:
        Builder.before(end).op("cf.br", end.operands, successors=[tail])
        end.erase()
    Builder.before(op).op("cf.br", successors=[blocks[0]])
    op.replace_with(tail.args)
    return [*blocks, tail]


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
