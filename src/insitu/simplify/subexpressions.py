"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable
from enum import IntEnum

from ..analysis.effects import effects_of, own_effects
from ..ir import COMMUTATIVE, ISOLATED, MASKING, Block, Operation, Region, Value
from ..ir.dominance import immediate_dominators
from .driver import is_structural, is_unused

_Known = dict[Hashable, Operation]


class _Impact(IntEnum):
    NONE = 0
    READS = 1
    ALLOCATES = 2
    WRITES = 3


def cse(root: Operation) -> None:
    """Replace each op inside `root` by an equal one that dominates it, and drop unused ones.

    Ops that read memory are merged within a block, if nothing is written in between.
    """
    _visit_regions(root, {})


def _impact(op: Operation) -> _Impact:
    effects = effects_of(op) if op.has(MASKING) else own_effects(op)
    if effects.is_observable:
        return _Impact.WRITES
    if effects.allocates:
        return _Impact.ALLOCATES
    return _Impact.READS if effects.reads else _Impact.NONE


def _visit_regions(op: Operation, known: _Known) -> _Impact:
    if op.has(ISOLATED) or not op.definition.registered:
        known = {}
    return max((_visit_region(region, known) for region in op.regions), default=_Impact.NONE)


def _visit_region(region: Region, known: _Known) -> _Impact:
    """Walks the dominator tree. An int on the stack is the size to which `known` returns."""
    children: dict[Block, list[Block]] = {}
    if len(region.blocks) > 1:
        for block, parent in immediate_dominators(region).items():
            children.setdefault(parent, []).append(block)
    impact = _Impact.NONE
    stack: list[Block | int] = [*region.blocks[:1]]
    while stack:
        item = stack.pop()
        if isinstance(item, Block):
            stack += [len(known), *children.get(item, ())]
            impact = max(impact, _visit_block(item, known))
        else:
            while len(known) > item:
                known.popitem()
    return impact


def _visit_block(block: Block, known: _Known) -> _Impact:
    total, writes = _Impact.NONE, 0
    for op in block.ops:
        if is_unused(op):
            op.erase()
            continue
        impact = _impact(op)
        if op.regions and not op.has(MASKING):
            impact = max(impact, _visit_regions(op, known))
        total, writes = max(total, impact), writes + (impact is _Impact.WRITES)
        if impact > _Impact.READS or is_structural(op):
            continue
        # What linalg.index gives depends on the op in which it stands.
        is_local = impact is _Impact.READS or op.name == "linalg.index"
        first = known.setdefault((_signature(op, {}), is_local and (block, writes)), op)
        if first is not op:
            op.replace_with(first.results)
    return total


def _signature(op: Operation, numbers: dict[Value | Block, int]) -> Hashable:
    """Equal for ops that compute the same. `numbers` names what is defined inside the outermost."""
    operands = [numbers.get(value, value) for value in op.operands]
    head = (
        op.name,
        frozenset(operands) if op.has(COMMUTATIVE) and len(operands) == 2 else tuple(operands),
        op.segments,
        tuple(result.type for result in op.results),
        frozenset(op.props.items()),
        frozenset(op.attrs.items()),
        tuple(numbers.get(block, block) for block in op.successors),
    )
    return (head, *(_region_signature(region, numbers) for region in op.regions))


def _region_signature(region: Region, numbers: dict[Value | Block, int]) -> Hashable:
    for block in region.blocks:
        numbers[block] = len(numbers)
        for value in (*block.args, *(result for op in block.ops for result in op.results)):
            numbers[value] = len(numbers)
    return tuple(
        (*(arg.type for arg in block.args), *(_signature(op, numbers) for op in block.ops))
        for block in region.blocks
    )
