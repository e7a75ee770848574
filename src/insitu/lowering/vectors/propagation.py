"""Carries what is known of bounds and divisibility to minimums, loops, masks and transfers.

scf.for %i = 0 to 48 step 16 {
  %n = affine.min(16, 48 - %i)       =>    %n is 16, so the slices that take it are static,
  %m = vector.create_mask %n               and a mask of 16 lanes is all true
}
"""

from __future__ import annotations

from ...analysis.indices import Prover, lane_count
from ...dialects import arith, vector
from ...dialects.vector.types import dimensions
from ...ir import FOR_LOOP, I1, INDEX, AffineMap, Operation, Value
from ...ir.loops import carried_by, counters_of
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from ...simplify import canonicalize
from ...simplify.driver import apply_rules

RULES = RuleSet()

_MOST_ROUNDS = 8
# By predicate: whether the right operand is the greater, and by how much at least.
_ORDERS = {"sge": (False, 0), "sgt": (False, 1), "sle": (True, 0), "slt": (True, 1)}


def propagate_bounds(root: Operation) -> None:
    for _ in range(_MOST_ROUNDS):
        canonicalize(root, fold_tensors=False)
        if not apply_rules(root, RULES):
            break


@RULES.on("affine.min", "affine.max", "arith.minsi", "arith.maxsi")
def _decided_extreme(rewriter: Rewriter, op: Operation) -> Outcome:
    if op.result.type is not INDEX:
        return None
    prover, sign = Prover(), 1 if "min" in op.name else -1
    kept = {position: form * sign for position, form in enumerate(prover.results(op))}
    count = len(kept)
    # Of two that are equal, a constant stays.
    for position in sorted(kept, key=lambda position: not kept[position].terms):
        form = kept.pop(position)
        if not any(prover.at_least(form, other) for other in kept.values()):
            kept[position] = form
    if len(kept) == count:
        return None
    if (map := op.props.get("map")) is None:
        return op.operands[next(iter(kept))]
    fewer = AffineMap(map.dim_count, map.symbol_count, [map.results[i] for i in sorted(kept)])
    return rewriter.update(op, {}, map=fewer)


@RULES.on(FOR_LOOP)
def _empty_loop(rewriter: Rewriter, op: Operation) -> Outcome:
    prover = Prover()
    for _, lower, upper, _ in counters_of(op):
        if isinstance(lower, Value) and isinstance(upper, Value):
            is_empty = prover.at_least(prover.form(lower), prover.form(upper))
            return [carried.initial for carried in carried_by(op)] if is_empty else None
    return None


@RULES.on("arith.cmpi")
def _decided_comparison(rewriter: Rewriter, op: Operation) -> Outcome:
    if op.operands[0].type is not INDEX or op.props["predicate"] not in _ORDERS:
        return None
    prover, (is_reversed, margin) = Prover(), _ORDERS[op.props["predicate"]]
    greater, lesser = prover.results(op)[:: -1 if is_reversed else 1]
    if prover.at_least(greater, lesser + margin):
        return arith.constant(rewriter, 1, I1)
    is_false = prover.at_least(lesser + margin, greater + 1)
    return arith.constant(rewriter, 0, I1) if is_false else None


@RULES.on("vector.transfer_read", "vector.transfer_write")
def _within_bounds(rewriter: Rewriter, op: Operation) -> Outcome:
    prover, base, indices = Prover(), op.operand("base"), op.group("indices")
    in_bounds = list(op.props["in_bounds"])
    lanes = zip(op.props["permutation_map"].results, dimensions(vector.transferred_type(op)))
    for position, (axis, dimension) in enumerate(lanes):
        if not in_bounds[position] and axis.kind == "dim":
            end = prover.form(indices[axis.value]) + lane_count(*dimension)
            in_bounds[position] = prover.at_least(prover.size(base, axis.value), end)
    is_new = tuple(in_bounds) != op.props["in_bounds"]
    return is_new and rewriter.update(op, {}, in_bounds=tuple(in_bounds))
