"""Branches whose destination is known, assertions that hold, and calls of known functions."""

from __future__ import annotations

from ...dialects import cf
from ...dialects.common.slices import constant_int
from ...ir import Block, Operation, Value, bit_width
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import has_bits

RULES = RuleSet()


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
    if (number := constant_int(flag)) is not None:
        modulus = 1 << bit_width(flag.type)
        hits = (
            i + 1 for i, case in enumerate(cf.case_values(op)) if (case - number) % modulus == 0
        )
        return _jump(rewriter, *_edge(op, next(hits, 0)))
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


@RULES.on("func.call_indirect")
def _known_callee(rewriter: Rewriter, op: Operation) -> Outcome:
    function = op.operands[0].defined_by("func.constant")
    if function is None:
        return None
    types = [result.type for result in op.results]
    call = rewriter.op(
        "func.call", [op.operands[1:]], types, callee=function.props["value"], **op.props
    )
    return call.results
