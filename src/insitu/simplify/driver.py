"""Greedy rewriting that also erases unused ops and pools constants."""

from __future__ import annotations

from collections.abc import Collection

from ..analysis.effects import is_observable
from ..ir import ISOLATED, TERMINATOR, WRAPPER, Attribute, Block, Operation
from ..ir.rewrite import Rewriter, Rules, rewrite_greedily

_Pool = dict[tuple[Block, Attribute], Operation]


def apply_rules(root: Operation, rules: Rules, retired: Collection[str] = ()) -> bool:
    """Rewrite the ops inside `root` until no rule applies, and say whether anything changed."""
    pool: _Pool = {}

    def tidy(rewriter: Rewriter, op: Operation) -> bool:
        if is_unused(op):
            rewriter.erase(op)
            return True
        return op.name == "arith.constant" and _pool(rewriter, op, pool)

    return rewrite_greedily(root, rules, tidy, retired)


def _pool(rewriter: Rewriter, constant: Operation, pool: _Pool) -> bool:
    """Keep one of each constant, at the start of its function."""
    if constant.attrs:
        return False
    home = constant.block
    while (owner := home.parent_op) is not None:
        if owner.has(ISOLATED) or owner.parent is None or not owner.definition.registered:
            break
        home = owner.parent
    home = home.parent.blocks[0] if home.parent else home
    key = (home, constant.props["value"])
    known = pool.get(key)
    if known is constant:
        return False
    if known is not None and known.parent is not None:
        rewriter.replace(constant, known.results)
        return True
    pool[key] = constant
    previous = constant.prev
    if constant.parent is home and (previous is None or _is_pooled(previous, pool)):
        return False
    constant.detach()
    home.insert(constant, home.first)
    return True


def _is_pooled(op: Operation, pool: _Pool) -> bool:
    return op.name == "arith.constant" and pool.get((op.block, op.props["value"])) is op


def is_unused(op: Operation) -> bool:
    """Whether the op can go without anything changing."""
    for result in op.results:
        if result.uses:
            return False
    return not (is_structural(op) or is_observable(op))


def is_structural(op: Operation) -> bool:
    """Whether the op is a terminator, a symbol, or a part of the op around it."""
    if TERMINATOR in op.definition.traits or ISOLATED in op.definition.traits:
        return True
    parent = op.parent_op
    return "sym_name" in op.props or (parent is not None and parent.has(WRAPPER))
