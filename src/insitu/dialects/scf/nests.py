"""Builds nests of `scf.for`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...ir import Builder, Value
from .. import scf
from ..common.slices import Index, index_value

Body = Callable[[Builder, list[Value], list[Value]], Sequence[Value]]


def build_nest(
    builder: Builder,
    lowers: Sequence[Index],
    uppers: Sequence[Index],
    steps: Sequence[Index],
    inits: Sequence[Value],
    body: Body,
) -> Sequence[Value]:
    """`body` gets the indices and the carried values, and returns those for the next iteration."""
    numbers = dict.fromkeys((*lowers, *uppers, *steps))
    values = {number: index_value(builder, number) for number in numbers}
    loops, carried = [], list(inits)
    for bounds in zip(lowers, uppers, steps):
        lower, upper, step = (values[bound] for bound in bounds)
        loops.append(scf.build_for(builder, lower, upper, step, carried))
        builder, carried = builder.inside(loops[-1].body), loops[-1].body.args[1:]
    results = body(builder, [loop.body.args[0] for loop in loops], carried)
    for loop in reversed(loops):
        builder.inside(loop.body).op("scf.yield", [results])
        results = loop.results
    return results
