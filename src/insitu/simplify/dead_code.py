"""Removes what no effect and no returned value depends on.

Everything starts out dead, so values that only feed each other around a loop go too, along with
the iteration arguments, results and block arguments that carry them.
"""

from __future__ import annotations

from ..analysis.channels import Channel, branch_channels, channels_of, remove_channels
from ..analysis.effects import NO_EFFECTS, own_effects
from ..ir import ISOLATED, WRAPPER, Operation, Region, Use, Value
from ..ir.dominance import reverse_postorder


def remove_dead_code(root: Operation) -> bool:
    """Says whether anything inside `root` went."""
    ops = root.walk()
    branching = [region for op in ops for region in op.regions if len(region.blocks) > 1]
    pruned = sum(remove_unreachable_blocks(region) for region in branching)
    ops = [op for op in ops[1:] if op.parent is not None]
    channels = [channel for op in ops if op.regions for channel in channels_of(op)]
    for region in branching:
        if region.parent is root or (region.parent and region.parent.parent):
            channels += branch_channels(region)
    live_ops, live_values = _mark(root, ops, channels)
    dead_ops = [op for op in ops if op not in live_ops]
    dead_channels = [
        channel
        for channel in channels
        if live_values.isdisjoint(channel.values) and _owner(channel.values[0]) in live_ops
    ]
    for op in dead_ops:
        op.set_operands(())
    remove_channels(dead_channels)
    for op in dead_ops:
        op.detach()
    return bool(pruned or dead_ops or dead_channels)


def _owner(value: Value) -> Operation | None:
    return value.op or value.block.parent_op


def _mark(
    root: Operation, ops: list[Operation], channels: list[Channel]
) -> tuple[set[Operation], set[Value]]:
    sources = {value: channel.sources for channel in channels for value in channel.values}
    passed: set[Use] = {use for channel in channels for use in channel.sources}
    inside = set(ops)
    live_ops, live_values = {root}, set[Value]()
    pending = [op for op in ops if _is_needed(op)] + _structural_ops(root)
    values: list[Value] = []
    while pending or values:
        if values:
            value = values.pop()
            if value not in live_values:
                live_values.add(value)
                values += [op.operands[position] for op, position in sources.get(value, ())]
                if value.op in inside:
                    pending.append(value.op)
        elif (op := pending.pop()) not in live_ops:
            live_ops.add(op)
            values += [value for i, value in enumerate(op.operands) if (op, i) not in passed]
            if op.regions:
                pending += _structural_ops(op)
            if (parent := op.parent_op) not in live_ops and parent is not None:
                pending.append(parent)
    return live_ops, live_values


def _is_needed(op: Operation) -> bool:
    effects = own_effects(op)
    is_seen = effects is not NO_EFFECTS and effects.is_observable
    return is_seen or op.has(ISOLATED) or "sym_name" in op.props


def _structural_ops(op: Operation) -> list[Operation]:
    """The inner ops that stay for as long as `op` does."""
    blocks = [block for region in op.regions for block in region.blocks]
    if op.has(WRAPPER):
        return [inner for block in blocks for inner in block.ops]
    return [block.terminator for block in blocks if block.is_terminated]


def remove_unreachable_blocks(region: Region) -> bool:
    reachable = set(reverse_postorder(region))
    if len(reachable) == len(region.blocks):
        return False
    dead = [op for block in region.blocks if block not in reachable for op in block.ops]
    for op in [inner for top in dead for inner in top.walk()]:
        op.set_operands(())
        op.detach()
    region.blocks = [block for block in region.blocks if block in reachable]
    return True
