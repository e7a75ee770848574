"""Structured and unstructured branches, assertions that hold, and calls of known functions."""

from __future__ import annotations

from ...analysis.channels import channels_of
from ...dialects import arith, cf
from ...dialects.common.slices import constant_int
from ...ir import CONDITIONAL, I1, BaseTensorType, Block, Builder, Operation, Value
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


@RULES.on_pair("scf.if", producer="arith.xori")
def _negated_condition(rewriter: Rewriter, op: Operation, negation: Operation) -> Outcome:
    if not has_bits(negation.operands[1], 1) or not op.regions[1].blocks:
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


def _edge(branch: Operation, position: int) -> tuple[Block, list[Value]]:
    return branch.successors[position], cf.successor_operands(branch, position)


def _jump(rewriter: Rewriter, block: Block, values: list[Value]) -> Outcome:
    rewriter.op("cf.br", [values], successors=[block])
    return []


@RULES.on("cf.assert")
def _holds(rewriter: Rewriter, op: Operation) -> Outcome:
    return [] if constant_int(op.operands[0]) == 1 else None


@RULES.on("cf.cond_br")
def _one_way(rewriter: Rewriter, op: Operation) -> Outcome:
    condition, edges = op.operands[0], [_edge(op, 0), _edge(op, 1)]
    if (holds := constant_int(condition)) is not None:
        return _jump(rewriter, *edges[0 if holds else 1])
    if edges[0][0] is edges[1][0]:
        pairs = zip(edges[0][1], edges[1][1])
        chosen = [rewriter.value("arith.select", [condition, a, b], a.type) for a, b in pairs]
        return _jump(rewriter, edges[0][0], chosen)
    negation = condition.defined_by("arith.xori")
    if negation and has_bits(negation.operands[1], 1) and not op.props["branch_weights"]:
        operands = [negation.operands[:1], edges[1][1], edges[0][1]]
        rewriter.op(op.name, operands, successors=op.successors[::-1])
        return []
    return None


@RULES.on("cf.switch")
def _one_case(rewriter: Rewriter, op: Operation) -> Outcome:
    flag = op.operands[0]
    if constant_int(flag) is not None:
        cases = enumerate(cf.case_values(op), 1)
        taken = next((position for position, case in cases if has_bits(flag, case)), 0)
        return _jump(rewriter, *_edge(op, taken))
    default = _edge(op, 0)
    is_fixed = all(_edge(op, position) == default for position in range(1, len(op.successors)))
    return _jump(rewriter, *default) if is_fixed else None


def _beyond(block: Block, values: list[Value]) -> tuple[Block, list[Value]] | None:
    """Where an edge leads, if its block does nothing but branch on to a block that does more."""
    branch = block.terminator
    if branch.name != "cf.br" or branch.prev is not None:
        return None
    onward = branch.successors[0].terminator
    if onward.name == "cf.br" and onward.prev is None:
        return None  # This may be a cycle. Otherwise the later block is skipped first.
    if any(user is not branch for argument in block.args for user, _ in argument.uses):
        return None
    given = dict(zip(block.args, values))
    return branch.successors[0], [given.get(value, value) for value in branch.operands]


@RULES.on("cf.br", "cf.cond_br")
def _skip_empty_block(rewriter: Rewriter, op: Operation) -> Outcome:
    groups = list(op.definition.operands)[-len(op.successors) :]
    for position, group in enumerate(groups):
        if edge := _beyond(*_edge(op, position)):
            op.successors = [*op.successors[:position], edge[0], *op.successors[position + 1 :]]
            op.set_group(group, edge[1])
            return True
    return None


@RULES.on_pair("func.call_indirect", producer="func.constant")
def _known_callee(rewriter: Rewriter, op: Operation, function: Operation) -> Outcome:
    types = [result.type for result in op.results]
    callee = function.props["value"]
    return rewriter.op("func.call", [op.operands[1:]], types, callee=callee, **op.props).results
