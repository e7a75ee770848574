"""Unroll-and-jam: neighbouring rows run in one inner loop, and share what they load.

for %i                           for %i step 2
  for %j                    =>     for %j
    %b[%i] = f(%a[%i], %a[%i + 1])   %b[%i] = f(%a[%i], %x = %a[%i + 1])
                                     %b[%i + 1] = f(%x, %a[%i + 2])
"""

from __future__ import annotations

from collections.abc import Hashable

from ...analysis.dependences import Access, Dependences, access_of, accesses_in
from ...analysis.indices import Linear, symbol, trip_count
from ...analysis.indices.linear import substituted
from ...dialects import arith
from ...dialects.common.slices import constant_int, index_value
from ...ir import INDEX, Builder, Operation, Value
from ...ir.bodies import copy_body
from ..loops import last_multiple
from ..nest import body_ops
from .reordering import can_interchange


def _place(access: Access, dependences: Dependences, shift: dict[Hashable, Linear]) -> Hashable:
    return access.buffer, *(substituted(form, shift) for form in dependences.forms(access))


def shared_loads(outer: Operation, inner: Operation, dependences: Dependences) -> float:
    """The share of a row's loads that the row before it makes too."""
    counter = outer.body.args[0]
    loads = [access for access in accesses_in(inner) if not access.writes]
    earlier = {_place(load, dependences, {}) for load in loads}
    later = {_place(load, dependences, {counter: symbol(counter) + 1}) for load in loads}
    return len(earlier & later) / max(len(earlier), 1)


def can_jam(outer: Operation, inner: Operation, rows: int, dependences: Dependences) -> bool:
    """For rows that do not depend on each other."""
    accesses = accesses_in(inner)
    return (
        outer.operands[0].type is INDEX
        and dependences.bounds(outer)[2].as_constant == 1
        and not any(op.regions or op.name == "cf.assert" for op in body_ops(inner))
        and can_interchange(outer, inner, dependences)
        and not any(dependences.carried(a, b, outer, rows) for a in accesses for b in accesses)
    )


def jam(outer: Operation, inner: Operation, rows: int) -> None:
    """A copy of the nest takes the rows that are over. Only `inner` may use the outer counter."""
    stride = constant_int(outer.operands[2]) or 1
    builder, counter = Builder.before(outer), outer.body.args[0]
    lower, upper, step = *outer.operands[:2], index_value(builder, rows * stride)
    end = last_multiple(builder, lower, upper, step)
    rest = Builder.after(outer).insert(outer.clone())
    rest.set_operand(0, end)
    if trip_count(rest) == 0:
        rest.erase()
    outer.set_operands([lower, end, step])
    row, inside = inner.clone(), builder.inside(inner.body)
    for offset in range(1, rows):
        later = arith.combine(inside, "addi", counter, offset * stride)
        copy_body(inside, row.body, {counter: later, row.body.args[0]: inner.body.args[0]})
    builder.insert(row).erase()


def merge_loads(loop: Operation, dependences: Dependences) -> None:
    """Of one element in one trip, if the trip does not write it. The body has no regions."""
    accesses = list(filter(None, map(access_of, loop.body.ops)))
    stores, known = [each for each in accesses if each.writes], dict[Hashable, Value]()
    for load in (each for each in accesses if not each.writes):
        if not any(dependences.in_one_trip(store, load, loop) for store in stores):
            first = known.setdefault(_place(load, dependences, {}), load.op.result)
            if first is not load.op.result:
                load.op.result.replace_uses(first)
