"""Loops that run once or never, and values that pass through a loop unchanged."""

from __future__ import annotations

from ...analysis.indices import count_trips, trip_count
from ...dialects import affine, scf, tensor
from ...dialects.common.slices import Slice, constant_int, index_value, split
from ...ir import FOR_LOOP, Builder, Operation, TensorType, Value
from ...ir.loops import Extreme, carried_by, counters_of
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .indices import over_operands
from .matching import before_cast, static_where_known
from .sizes import keeps_shape

RULES = RuleSet()


def _inits(loop: Operation) -> list[Value]:
    return loop.operands[len(loop.operands) - len(loop.results) :]


@RULES.on(FOR_LOOP)
def _at_most_one_trip(rewriter: Rewriter, op: Operation) -> Outcome:
    trips = trip_count(op)
    if trips != 1:
        return _inits(op) if trips == 0 else None
    lower = next((counter.lower for counter in counters_of(op)), None)
    if isinstance(lower, Extreme):
        first = affine.maximum(rewriter, over_operands(lower.map), lower.inputs)
    else:
        first = op.operands[0]
    return rewriter.inline(op.body, [index_value(rewriter, first), *_inits(op)])


@RULES.on(FOR_LOOP)
def _unchanged_arguments(rewriter: Rewriter, op: Operation) -> Outcome:
    """Their users get the initial value. Dead code removal then drops them."""
    changed = False
    for init, argument, yielded, result in carried_by(op):
        if yielded in (init, argument) and (argument.uses or result.uses):
            rewriter.replace_uses(argument, init)
            rewriter.replace_uses(result, init)
            changed = True
        elif result.uses and not op.defines(yielded) and trip_count(op):
            rewriter.replace_uses(result, yielded)
            changed = True
    return changed


@RULES.on(FOR_LOOP)
def _static_arguments(rewriter: Rewriter, op: Operation) -> Outcome:
    """A tensor that keeps its shape is carried with all that is known of it at the start."""
    changed, end = False, op.body.terminator
    for position, init in enumerate(_inits(op)):
        source = before_cast(init)
        if source.type is init.type or not isinstance(source.type, TensorType):
            continue
        if keeps_shape(rewriter, op, position):
            op.set_operand(len(op.operands) - len(op.results) + position, source)
            for value in (op.body.args[1 + position], op.results[position]):
                value.type = source.type
                rewriter.cast_for_users(value, init.type)
            rewriter.block, rewriter.anchor = op.body, end
            end.set_operand(position, rewriter.cast(end.operands[position], source.type))
            changed = True
    return changed


@RULES.on("scf.while")
def _never_repeats(rewriter: Rewriter, op: Operation) -> Outcome:
    if constant_int(op.body.terminator.operands[0]) != 0:
        return None
    return rewriter.inline(op.body, op.operands)[1:]


@RULES.on("scf.while")
def _unchanged_while_arguments(rewriter: Rewriter, op: Operation) -> Outcome:
    before, after = op.body, op.regions[1].blocks[0]
    forwarded, replacements = before.terminator.operands[1:], []
    for init, argument, yielded in zip(op.operands, before.args, after.terminator.operands):
        if yielded.op is None and yielded.block is after:
            yielded = forwarded[yielded.index]
        if yielded in (init, argument):
            replacements.append((argument, init))
    for value, argument, result in zip(forwarded, after.args, op.results):
        if not op.defines(value):
            replacements += [(argument, value), (result, value)]
    replacements = [(old, new) for old, new in replacements if old.uses]
    for old, new in replacements:
        rewriter.replace_uses(old, new)
    return bool(replacements)


@RULES.on("scf.forall")
def _static_bounds(rewriter: Rewriter, op: Operation) -> Outcome:
    groups, props = {}, {}
    for name, entries in zip(("LowerBound", "UpperBound", "Step"), scf.forall_bounds(op)):
        known = static_where_known(entries, least=1 if name == "Step" else None)
        props[f"static{name}"], groups[f"dynamic{name}"] = split(known)
    is_new = any(op.props[name] != static for name, static in props.items())
    return is_new and rewriter.update(op, groups, **props)


@RULES.on("scf.forall")
def _at_most_one_thread(rewriter: Rewriter, op: Operation) -> Outcome:
    """A loop of one trip => its body, with `insert_slice` for each `parallel_insert_slice`."""
    bounds, outputs = scf.forall_bounds(op), op.group("outputs")
    trips = set(map(count_trips, *bounds))
    if 0 in trips:
        return outputs
    if trips - {1} or op.props["mapping"]:
        return None
    insertions, shared = op.body.terminator.body.ops, op.body.args[len(bounds[0]) :]
    for insertion in insertions:
        if insertion.name != "tensor.parallel_insert_slice" or insertion.operands[1] not in shared:
            return None
    if insertions and "tensor" in rewriter.retired:
        return None
    results, end = dict(zip(shared, outputs)), op.body.terminator
    inner = Builder.before(end)
    for insertion in insertions:
        source, dest = insertion.operands[:2]
        results[dest] = tensor.insert_slice(inner, source, results[dest], Slice.of(insertion))
    rewriter.inline(op.body, [*(index_value(rewriter, first) for first in bounds[0]), *outputs])
    return list(results.values())


@RULES.on("scf.parallel")
def _at_most_one_point(rewriter: Rewriter, op: Operation) -> Outcome:
    lowers = op.group("lowerBound")
    trips = set(map(count_trips, lowers, op.group("upperBound"), op.group("step")))
    if 0 in trips:
        return _inits(op)
    return rewriter.inline(op.body, lowers) if trips == {1} and not op.results else None
