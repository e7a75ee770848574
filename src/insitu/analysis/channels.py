"""The ways by which control flow passes values on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..ir import CARRIER, FOR_LOOP, RUNS_ONCE, Block, Operation, Region, Use, Value

_PLAIN_BRANCHES = ("cf.br", "cf.cond_br")


class Channel(NamedTuple):
    """Results and block arguments, and the operands that feed them. All can go together."""

    values: Sequence[Value]
    sources: Sequence[Use]


def channels_of(op: Operation) -> Iterator[Channel]:
    """Those of a loop or a conditional."""
    if op.has(FOR_LOOP):
        first, end = len(op.operands) - len(op.results), op.body.terminator
        for i, result in enumerate(op.results):
            yield Channel((result, op.body.args[i + 1]), ((op, first + i), (end, i)))
    elif op.has(CARRIER) and op.has(RUNS_ONCE) and op.results:
        ends = [block.terminator for region in op.regions for block in region.blocks]
        exits = [end for end in ends if not end.successors]
        if all(len(end.operands) == len(op.results) for end in exits):
            for i, result in enumerate(op.results):
                yield Channel((result,), [(end, i) for end in exits])
    elif op.name == "scf.while":
        before, after = op.body, op.regions[1].blocks[0]
        for i, argument in enumerate(before.args):
            yield Channel((argument,), ((op, i), (after.terminator, i)))
        for i, result in enumerate(op.results):
            yield Channel((result, after.args[i]), ((before.terminator, i + 1),))


def branch_channels(region: Region) -> Iterator[Channel]:
    """Those of the blocks that only plain branches reach."""
    for block, edges in incoming_edges(region).items():
        if edges and all(branch.name in _PLAIN_BRANCHES for branch, _ in edges):
            starts = [(branch, passed_span(branch, edge).start) for branch, edge in edges]
            for i, argument in enumerate(block.args):
                yield Channel((argument,), [(branch, start + i) for branch, start in starts])


def incoming_edges(region: Region) -> dict[Block, list[tuple[Operation, int]]]:
    """For each block, the branches to it, and which of their successors it is."""
    edges: dict[Block, list[tuple[Operation, int]]] = {block: [] for block in region.blocks}
    for block in region.blocks:
        for position, successor in enumerate(block.successors):
            edges[successor].append((block.terminator, position))
    return edges


def passed_span(branch: Operation, edge: int) -> range:
    assert branch.definition.successor_operands is not None
    return branch.definition.successor_operands(branch, edge)


def remove_channels(channels: Iterable[Channel]) -> None:
    """Their values may be used by nothing but the sources of these channels."""
    operands: dict[Operation, set[int]] = {}
    values: dict[Operation | Block, list[int]] = {}
    for channel in channels:
        for op, position in channel.sources:
            operands.setdefault(op, set()).add(position)
        for value in channel.values:
            values.setdefault(value.op or value.block, []).append(value.index)
    for op, dropped in operands.items():
        if op.segments is not None:
            spans = [op.span(name) for name in op.definition.operands]
            op.segments = tuple(sum(i not in dropped for i in span) for span in spans)
        op.set_operands(value for i, value in enumerate(op.operands) if i not in dropped)
    for owner, positions in values.items():
        if isinstance(owner, Block):
            owner.erase_args(positions)
        else:
            owner.erase_results(positions)
