"""Peeling the ragged last iteration off an `scf.for`, so that the others have full tiles.

    scf.for %i = 0 to %n step 8 {          scf.for %i = 0 to %m step 8 { use(8) }
      use(min(8, %n - %i))          =>     scf.for %i = %m to %n step 8 { use(%n - %i) }
    }

Canonicalization then gives static types to the slices whose sizes have become constants.
"""

from __future__ import annotations

from ..analysis.indices import LinearForms
from ..dialects import affine
from ..dialects.common.slices import index_value
from ..ir import AffineMap, Builder, Operation
from .loops import last_multiple, signed_bounds
from .shaped import replace


def peel(loop: Operation) -> tuple[Operation, Operation]:
    """The loop over the full steps, and one that runs at most once for the rest."""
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
