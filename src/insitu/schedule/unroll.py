"""Unrolling an `scf.for`."""

from __future__ import annotations

from collections.abc import Sequence

from ..dialects import arith, scf
from ..dialects.common.slices import constant_int
from ..ir import Builder, Operation, Value
from ..ir.bodies import copy_body
from .loops import last_multiple, signed_bounds
from .nest import Refusal
from .shaped import replace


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
