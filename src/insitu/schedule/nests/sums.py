"""Reorders the sums in a recurrence, so that a trip waits for one addition and not for all.

%a[%i] = (%a[%i - 1] + %b[%i]) + %c[%i]   =>   %a[%i] = (%b[%i] + %c[%i]) + %a[%i - 1]
"""

from __future__ import annotations

from ...analysis.dependences import Dependences, access_of
from ...ir import Builder, Operation, Value

_SUMS = ("arith.addf", "arith.subf")


def recurrent_loads(loop: Operation, dependences: Dependences) -> list[Value]:
    """What the body may load of what it stored in the trip before."""
    accesses = list(filter(None, map(access_of, loop.body.ops)))
    stores = [access for access in accesses if access.writes]
    return [
        load.op.result
        for load in accesses
        if not load.writes and any(dependences.carried(s, load, loop, within=2) for s in stores)
    ]


def add_recurrences_last(loop: Operation, dependences: Dependences) -> bool:
    """Returns whether any sum changed. It leaves dead code."""
    late, is_changed = set(recurrent_loads(loop, dependences)), False
    for op in loop.body.ops if late else ():
        if late.isdisjoint(op.operands):
            continue
        late.update(op.results)
        if op.name not in _SUMS or _is_part_of_a_sum(op.result):
            continue
        terms = _terms(op)
        ordered = sorted(terms, key=lambda term: (term[0] in late, term[1]))
        if len(terms) > 2 and ordered != terms and not ordered[0][1]:
            builder, total = Builder.before(op), ordered[0][0]
            for value, is_negated in ordered[1:]:
                total = builder.value(_SUMS[is_negated], [total, value])
            late.add(total)
            op.replace_with([total])
            is_changed = True
    return is_changed


def _is_part_of_a_sum(value: Value) -> bool:
    op = value.defined_by(*_SUMS)
    if op is None or len(value.uses) != 1:
        return False
    (user,) = value.users()
    return user.name in _SUMS and user.parent is op.parent


def _terms(root: Operation) -> list[tuple[Value, bool]]:
    """From left to right, each with whether it is subtracted."""
    terms, pending = [], [(root.result, False)]
    while pending:
        value, is_negated = pending.pop()
        if value.op and (value.op is root or _is_part_of_a_sum(value)):
            left, right = value.op.operands
            pending += [(right, is_negated ^ (value.op.name == "arith.subf")), (left, is_negated)]
        else:
            terms.append((value, is_negated))
    return terms
