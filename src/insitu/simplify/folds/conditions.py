"""`scf.if`, `scf.index_switch` and `scf.execute_region`."""

from __future__ import annotations

from ...analysis.channels import channels_of
from ...dialects import arith
from ...dialects.common.slices import constant_int
from ...ir import CONDITIONAL, I1, BaseTensorType, Block, Builder, Operation
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import has_bits

RULES = RuleSet()

_MOST_JOINED_RESULTS = 64  # Each join rewrites the yields, so a long row would take quadratic time.


@RULES.on("scf.if", "arith.select", "cf.assert")
def _inside_same_condition(rewriter: Rewriter, op: Operation) -> Outcome:
    """Within a branch of an `scf.if`, its condition is known."""
    inner, condition = op, op.operands[0]
    for outer in op.ancestors() if len(condition.uses) > 1 else ():
        if outer.name == "scf.if" and outer.operands[0] is condition:
            op.set_operand(0, arith.constant(rewriter, int(inner.parent is outer.body), I1))
            return True
        inner = outer
    return None


@RULES.on("scf.if")
def _constant_condition(rewriter: Rewriter, op: Operation) -> Outcome:
    holds = constant_int(op.operands[0])
    if holds is None:
        return None
    blocks = op.regions[0 if holds else 1].blocks
    return rewriter.inline(blocks[0]) if blocks else []


@RULES.on("scf.index_switch")
def _constant_case(rewriter: Rewriter, op: Operation) -> Outcome:
    number, cases = constant_int(op.operands[0]), op.props["cases"]
    if number is None and cases:
        return None
    return rewriter.inline(op.regions[1 + cases.index(number) if number in cases else 0].blocks[0])


@RULES.on(CONDITIONAL)
def _results_from_outside(rewriter: Rewriter, op: Operation) -> Outcome:
    """A result that no branch computes is one outer value, or a choice between two."""
    changed = False
    for (result,), sources in channels_of(op):
        values = [end.operands[position] for end, position in sources]
        if not result.uses or any(map(op.defines, values)):
            continue
        if len(set(values)) == 1:
            rewriter.replace_uses(result, values[0])
        elif op.name == "scf.if" and not isinstance(result.type, BaseTensorType):
            chosen = rewriter.value("arith.select", [op.operands[0], *values], result.type)
            rewriter.replace_uses(result, chosen)
        else:
            continue
        changed = True
    return changed


@RULES.on("scf.if", "affine.if")
def _empty_else(rewriter: Rewriter, op: Operation) -> Outcome:
    blocks = op.regions[1].blocks
    if op.results or not blocks or blocks[0].terminator.prev is not None:
        return None
    blocks.pop().terminator.erase()
    return True


@RULES.on("scf.if")
def _negated_condition(rewriter: Rewriter, op: Operation) -> Outcome:
    negation = op.operands[0].defined_by("arith.xori")
    if negation is None or not has_bits(negation.operands[1], 1) or not op.regions[1].blocks:
        return None
    op.set_operand(0, negation.operands[0])
    op.regions = op.regions[::-1]
    return True


@RULES.on("scf.if")
def _same_condition_twice(rewriter: Rewriter, op: Operation) -> Outcome:
    """Join an `scf.if` to the one before it."""
    first = op.prev
    if first is None or first.name != op.name or first.operands != op.operands:
        return None
    if len(first.results) > _MOST_JOINED_RESULTS:
        return None
    for target, region in zip(first.regions, op.regions):
        if region.blocks and not target.blocks:
            Builder(target.append(Block()), None, op.loc).op("scf.yield")
        if region.blocks:
            _append_branch(rewriter, first, region.blocks[0], target.blocks[0].terminator)
    rewriter.revisit(first)
    return [first.add_result(result.type) for result in op.results]


def _append_branch(rewriter: Rewriter, first: Operation, block: Block, end: Operation) -> None:
    for inner in (inner for top in block.ops for inner in top.walk()):
        for position, operand in enumerate(inner.operands):
            if operand.op is first:
                inner.set_operand(position, end.operands[operand.index])
    rewriter.block, rewriter.anchor = end.block, end
    if passed := rewriter.inline(block):
        end.set_operands([*end.operands, *passed])


@RULES.on("scf.execute_region")
def _plain_region(rewriter: Rewriter, op: Operation) -> Outcome:
    if op.props["no_inline"] or len(op.regions[0].blocks) > 1:
        return None
    return rewriter.inline(op.body) if op.body.terminator.name == "scf.yield" else None
