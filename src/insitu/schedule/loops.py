"""Peeling and unrolling. They edit bounds, so they take only an `scf.for`."""

from __future__ import annotations

from collections.abc import Sequence

from ..analysis.indices import LinearForms
from ..dialects import affine, arith, scf
from ..dialects.common.slices import constant_int, index_value
from ..ir import INDEX, AffineMap, Builder, Operation, Value
from ..ir.affine import dim
from ..ir.bodies import copy_body
from .nest import Refusal
from .shaped import replace


def is_scf_for(op: Operation) -> bool:
    return op.name == "scf.for"


def signed_bounds(primitive: str, loop: Operation) -> list[Value]:
    """The lower bound, the upper bound and the step."""
    if not is_scf_for(loop) or loop.props["unsignedCmp"]:
        raise Refusal(primitive, loop, "it is not an scf.for with signed bounds")
    return loop.operands[:3]


def last_multiple(builder: Builder, lower: Value, upper: Value, step: Value) -> Value:
    """Where the whole steps from `lower` end, short of `upper`; `lower` if there are none."""
    if lower.type is INDEX:
        end = dim(0) + (dim(1) - dim(0)) // dim(2) * dim(2)
        return index_value(builder, affine.maximum(builder, [dim(0), end], [lower, upper, step]))
    upper = builder.value("arith.maxsi", [lower, upper])
    rest = builder.value("arith.remui", [builder.value("arith.subi", [upper, lower]), step])
    return builder.value("arith.subi", [upper, rest])


def peel(loop: Operation) -> tuple[Operation, Operation]:
    """The loop over the full steps, and one that runs at most once for the rest.

        scf.for %i = 0 to %n step 8 {          scf.for %i = 0 to %m step 8 { use(8) }
          use(min(8, %n - %i))          =>     scf.for %i = %m to %n step 8 { use(%n - %i) }
        }

    Canonicalization then gives static types to the slices whose sizes have become constants.
    """
    lower, upper, step = signed_bounds("peel", loop)
    builder, initial = Builder.before(loop), loop.group("initArgs")
    boundary = last_multiple(builder, lower, upper, step)
    main = builder.insert(loop.clone())
    for part, is_full in ((main, True), (loop, False)):
        _resolve_minimums(part, is_full)
    main.set_operands([lower, boundary, step, *initial])
    loop.set_operands([boundary, upper, step, *main.results])
    return main, loop


def peel_first(loop: Operation) -> tuple[Operation, Operation]:
    """A loop that runs at most once, for the first step, and the loop over the others."""
    lower, upper, step = signed_bounds("peel", loop)
    builder, initial = Builder.before(loop), loop.group("initArgs")
    second = builder.value("arith.addi", [lower, step])
    end = builder.value("arith.minsi", [second, upper])
    first = builder.insert(loop.clone())
    first.set_operands([lower, end, step, *initial])
    loop.set_operands([second, upper, step, *first.results])
    return first, loop


def _resolve_minimums(loop: Operation, is_full: bool) -> None:
    """Drop each operand of a minimum that is known to be no less than another."""
    forms = LinearForms()
    beyond_this_step = forms(loop.operands[1]) - forms(loop.body.args[0]) - forms(loop.operands[2])
    never_negative = beyond_this_step if is_full else beyond_this_step * -1
    for op in loop.walk():
        if op.name != "affine.min" or op.parent is None:
            continue
        map: AffineMap = op.props["map"]
        kept = dict(zip(map.results, forms.of_map(map, op.operands)))
        for expr, form in list(kept.items()):
            others = (other for key, other in kept.items() if key is not expr)
            margins = ((form - other - never_negative).as_constant for other in others)
            if any(margin is not None and margin >= 0 for margin in margins):
                del kept[expr]
        if len(kept) < len(map.results):
            builder, flat = Builder.before(op), AffineMap.identity(map.input_count).results
            exprs = [expr.substitute(flat, flat[map.dim_count :]) for expr in kept]
            replace(op, [index_value(builder, affine.minimum(builder, exprs, op.operands))])


def unroll(loop: Operation, factor: int) -> Operation | None:
    """Put `factor` copies of the body in each iteration, and what is left over after the loop.

    Returns the unrolled loop, or None if no loop is needed.
    """
    lower, upper, step = signed_bounds("unroll", loop)
    if factor < 1:
        raise Refusal("unroll", loop, f"the factor must be positive, not {factor}")
    builder, carried = Builder.before(loop), loop.group("initArgs")
    type, main = lower.type, None
    first, last, stride = map(constant_int, (lower, upper, step))

    def copies(builder: Builder, counters: Sequence[Value], values: Sequence[Value]) -> list[Value]:
        for counter in counters:
            values = copy_body(builder, loop.body, dict(zip(loop.body.args, [counter, *values])))
        return list(values)

    def unrolled(end: Value, wide: Value) -> Operation:
        result = scf.build_for(builder, lower, end, wide, carried)
        inside, (counter, *arguments) = builder.inside(result.body), result.body.args
        counters = [counter]
        for _ in range(factor - 1):
            counters.append(inside.value("arith.addi", [counters[-1], step]))
        inside.op("scf.yield", copies(inside, counters, arguments))
        return result

    if first is None or last is None or stride is None or stride <= 0:
        wide = builder.value("arith.muli", [step, arith.constant(builder, factor, type)])
        boundary = last_multiple(builder, lower, upper, wide)
        main = unrolled(boundary, wide)
        loop.set_operands([boundary, upper, step, *main.results])
        return main
    rest = range(first, last, stride)
    if (rounds := len(rest) // factor) > 1:
        end = min(first + rounds * factor * stride, last)
        main = unrolled(*(arith.constant(builder, n, type) for n in (end, factor * stride)))
        rest, carried = rest[rounds * factor :], main.results
    replace(loop, copies(builder, [arith.constant(builder, n, type) for n in rest], carried))
    return main
