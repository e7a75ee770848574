"""Confirms that a result's buffer holds temporaries only before anything touches the result."""

from __future__ import annotations

from ...ir import Operation
from .faults import fault, origin_note
from .pointers import Pointers, Root, is_buffer, touches_contents


def check_loans(pointers: Pointers, guests: dict[Root, Root]) -> None:
    """`guests` has the result that each such temporary lies in."""
    function = pointers.timeline.function
    body, lenders = function.body, set(guests.values())
    if len(function.regions[0].blocks) > 1:
        raise fault(function, "lends a result's buffer, but its blocks may run in any order")
    touched: dict[Root, Operation] = {}
    for outer in body.ops:
        # All that is inside one op may run in any order, or again.
        uses = [
            (root, op)
            for op in outer.walk()
            if touches_contents(op)
            for root in pointers.origins(map(pointers.root, filter(is_buffer, op.operands)))
        ]
        touched |= {root: op for root, op in uses if root in lenders and root not in touched}
        for root, op in uses:
            if root in guests and (first := touched.get(guests[root])):
                raise fault(
                    op,
                    "uses a temporary in the buffer of a result that is already in use",
                    origin_note(root),
                    ("write: the result takes its buffer here", first.loc),
                )
