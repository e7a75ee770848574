"""Confirms that the views of an arena never need the same bytes at once.

A view moves into its bytes when it is first used, and evicts whatever is there. Using what has
been evicted is the fault. So no liveness is computed that could share a mistake with the planner.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from ...analysis import calls
from ...dialects import func
from ...dialects.common.slices import Index, constant_int, merge
from ...dialects.insitu import thread_count
from ...ir import Operation, Value, byte_size
from .control import Edge, Lifetimes
from .dataflow import Dataflow
from .faults import fault, location_of, origin_note
from .numbers import Dim, plan_numbers
from .pointers import Pointers, Root, arena_of, bottom_up, is_buffer, touches_contents

# What may be true of a root. An op in their place is the one that evicted it.
_UNUSED, _SETTLED = "unused", "settled"
_ONLY_SETTLED = (_SETTLED,)


class Frame(NamedTuple):
    size: int = 0
    alignment: int = 1


def check_arena(
    module: Operation, arena_bytes: int, dim: Dim | None = None, entry: Operation | None = None
) -> None:
    """A plan for dynamic sizes is checked for those that `dim` gives the entry's arguments.

    With an `entry`, only what that may call is checked.
    """
    functions = calls.reachable(module, entry)
    frames: dict[Operation, Frame] = {}
    numbers = {} if dim is None else plan_numbers(functions, dim)

    def visit(pointers: Pointers) -> bool:
        function = pointers.timeline.function
        if function not in functions:
            return False
        known = frames.get(function)
        spans = {
            op.result: _span(op, numbers) for op in pointers.users if pointers.is_temporary(op)
        }
        lent = _set_apart(pointers, spans)
        frames[function] = _check_frame(pointers, spans, frames, arena_bytes)
        spans |= lent
        if spans:
            _check_returns(pointers, spans)
            _Walk(pointers, spans).run(pointers.users)
        return known != frames[function]

    bottom_up(module, visit, {})


def _span(view: Operation, numbers: Mapping[Value, int]) -> range:
    def number(index: Index) -> int | None:
        return index if isinstance(index, int) else numbers.get(index, constant_int(index))

    type, start = view.result.type, number(view.operands[1])
    extents = list(map(number, merge(type.shape, view.operands[2:])))
    known = [extent for extent in extents if extent is not None]
    if start is None or len(known) < len(extents):
        raise fault(view, "takes a part of the arena whose bounds are not constants")
    return range(start, start + byte_size(type.element) * math.prod(known))


def _set_apart(pointers: Pointers, spans: dict[Value, range]) -> dict[Value, range]:
    """Takes the temporaries in results out of `spans`, and gives them bytes below the arena."""
    lent: dict[Value, range] = {}
    guests: dict[Root, Root] = {}
    base = 0
    if len(set(pointers.rooms.values())) < len(pointers.rooms):
        raise fault(pointers.timeline.function, "lends the buffer of one result twice")
    for room, result in pointers.rooms.items():
        base -= (size := room.type.element_count)
        for view in (op for op in room.users() if op.results and op.result in spans):
            span = spans.pop(view.result)
            if span.start < 0 or span.stop > size:
                raise fault(view, f"takes bytes {span.start} to {span.stop} of a room of {size}")
            lent[view.result] = range(base + span.start, base + span.stop)
            guests[view.result] = result
    if guests:
        _check_loans(pointers, guests)
    return lent


def _check_loans(pointers: Pointers, guests: dict[Root, Root]) -> None:
    """A result holds its `guests`, which are temporaries, only before anything touches it."""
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
            for root in pointers.origins(pointers.roots_taken(op))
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


def _check_frame(
    pointers: Pointers, spans: Mapping[Value, range], frames: Mapping[Operation, Frame], limit: int
) -> Frame:
    alignments = {view: byte_size(view.type.element.element) for view in spans}
    for call in (op for op in pointers.users if op.name == "func.call"):
        callee = func.callee(call)
        if arena_of(callee) is None:
            continue
        view, frame = call.operands[-1], frames.get(callee, Frame())
        if view in spans:
            alignments[view] = max(alignments[view], frame.alignment)
            part = len(spans[view]) // (threads := thread_count(call))
            whom = "its callee" if threads == 1 else f"each of {threads} threads"
            if part < frame.size:
                raise fault(call, f"gives {whom} {part} bytes, but it uses {frame.size}")
            if threads > 1 and part % frame.alignment:
                raise fault(call, f"gives {whom} {part} bytes, no multiple of {frame.alignment}")
        elif not view.defined_by("memref.alloc"):
            raise fault(call, "gives its callee an arena that is not a view of its own")
    for view, span in spans.items():
        assert view.op is not None
        if span.start < 0 or span.stop > limit:
            raise fault(view.op, f"takes bytes {span.start} to {span.stop} of an arena of {limit}")
        if span.start % alignments[view]:
            message = f"starts at byte {span.start}, not at a multiple of {alignments[view]}"
            raise fault(view.op, message)
    size = max((span.stop for span in spans.values()), default=0)
    return Frame(size, max(alignments.values(), default=1))


def _check_returns(pointers: Pointers, spans: Mapping[Value, range]) -> None:
    seen: set[Root] = set()
    for op in pointers.users:
        if op.name in ("func.return", "memref.dealloc", "memref.realloc"):
            for root in pointers.origins(pointers.roots_taken(op), seen):
                # A free may stand behind a flag, which is for the heap's checker to follow.
                if root in spans and (op.name == "func.return" or root is op.operands[0]):
                    definition = ("definition: the temporary is made here", location_of(root))
                    raise fault(op, "lets a temporary leave its frame of the arena", definition)


class _Walk(Dataflow):
    """The state has what may be true of each root, and the views that may be in each segment."""

    def __init__(self, pointers: Pointers, spans: Mapping[Value, range]) -> None:
        super().__init__(pointers.timeline)
        self._pointers = pointers
        bounds = sorted({bound for span in spans.values() for bound in (span.start, span.stop)})
        self._segments: dict[Root, range] = {
            view: range(bisect_left(bounds, span.start), bisect_left(bounds, span.stop))
            for view, span in spans.items()
        }
        self._followers: dict[Root, list[Root]] = {}
        for root, sources in pointers.sources.items():
            for source in sources:
                self._followers.setdefault(source, []).append(root)
        self._lifetimes = lifetimes = Lifetimes(pointers.timeline)
        lifetimes.follow(lambda value: pointers.root(value) if is_buffer(value) else None)
        # Of all that each root may become: the last use, and the earliest definition.
        self._horizon = self._furthest(lifetimes.deaths, reverse=True)
        self._earliest = self._furthest(lifetimes.births, reverse=False)
        self._dying = lifetimes.by_last_op()
        self._users = set(pointers.users)

    def _furthest(self, times: Mapping[Any, int], reverse: bool) -> dict[Root, int]:
        seen: set[Root] = set()
        ordered = sorted(times, key=times.__getitem__, reverse=reverse)
        return {o: times[root] for root in ordered for o in self._pointers.origins([root], seen)}

    def step(self, op: Operation) -> bool:
        if op in self._users:
            self._use(op)
        return True

    def _use(self, op: Operation) -> None:
        if op.results and (view := op.results[0]) in self._segments:
            if self._earliest[view] < self._lifetimes.births[view]:
                self._evict(view, op)
            self.state.set(view, (_UNUSED,))
            return
        operands = self._pointers.roots_taken(op)
        if touches_contents(op) and op.name != "memref.dealloc":
            for operand in operands:
                self._settle(operand, op)
            self._check(op, operands)
        for result in op.results if not op.regions else ():
            if result in self._pointers.sources:
                sources = self._pointers.sources[result]
                self.state.set(result, _union(*map(self.state.get, sources)))

    def finish(self, op: Operation) -> None:
        if op.regions and op in self._users and touches_contents(op):
            self._check(op, self._pointers.roots_taken(op))
        for key in self._dying.get(op, ()):
            self.state.set(key, None)

    def cross(self, edge: Edge, changed: Callable[[], Iterable[Hashable]]) -> bool:
        state, position = self.state, self.timeline.position(edge.target)
        pairs = self._pointers.moves(edge)
        arriving = [(new, state.get(self._pointers.root(old))) for old, new in pairs]
        for key in changed():
            if self._lifetimes.is_over(key, position):
                state.set(key, None)
        for receiver, facts in arriving:
            state.set(receiver, facts)
        return True

    def meet(self, key: Hashable, old: Any, new: Any, passes: int) -> Any:
        return _union(old, new)

    def _check(self, op: Operation, roots: Iterable[Root]) -> None:
        for root in roots:
            for write in self.state.get(root) or ():
                if isinstance(write, Operation):
                    how = "is made again" if write.name == "memref.view" else "uses the same bytes"
                    raise fault(
                        op,
                        "uses a temporary after its bytes of the arena went to another",
                        origin_note(root),
                        (f"write: a temporary {how} here", write.loc),
                        ("read: it is needed here", op.loc),
                    )

    def _settle(self, root: Root, op: Operation) -> None:
        state, views = self.state, []
        if _UNUSED not in (state.get(root) or ()):
            return
        pending, seen = [root], {root}
        for current in pending:
            facts = state.get(current)
            if facts == _ONLY_SETTLED:
                continue
            if facts:
                state.set(current, _union(_ONLY_SETTLED, tuple(f for f in facts if f != _UNUSED)))
            if current in self._segments:
                views.append(current)
            fresh = [each for each in self._pointers.sources.get(current, ()) if each not in seen]
            seen.update(fresh)
            pending += fresh
        for view in views:
            for segment in self._segments[view]:
                occupants = state.get(segment) or ()
                for other in occupants:
                    if other not in seen:
                        self._evict(other, op)
                state.set(segment, _union((view,), tuple(o for o in occupants if o in seen)))

    def _evict(self, view: Root, op: Operation) -> None:
        pending, seen, now = [view], {view}, self.timeline.start[op]
        for root in pending:
            if self._horizon[root] < now:
                continue
            facts = self.state.get(root) or ()
            # An unused view still has nothing to lose, unless the same op now makes it anew.
            if _SETTLED in facts or (facts and op.name == "memref.view"):
                self.state.set(root, (op,))
            fresh = [other for other in self._followers.get(root, ()) if other not in seen]
            seen.update(fresh)
            pending += fresh


def _union(*groups: tuple[Any, ...] | None) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(member for group in groups for member in group or ()))
