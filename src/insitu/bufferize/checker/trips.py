"""Confirms that no trip of a loop touches what another one writes.

The optimizer reasons about index forms. This computes numbers instead: for every trip, the box
that each access covers in each view that it goes through. Two accesses are apart if, along an
axis of a view that both go through, boxes overlap only within a trip. Values that are unknown
outside the loop get a sample number, and of a very long loop only the first trips are followed.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...analysis.indices import Compound, Linear, LinearForms
from ...dialects import func
from ...dialects.common.slices import Index, Slice, kept_dimensions
from ...dialects.vector.transfers import transferred_type
from ...ir import FOR_LOOP, RESHAPE, SLICE, Operation, Value
from .control import Timeline
from .faults import fault, origin_note
from .pointers import Pointers, Root, is_cast, is_unknown, is_view

_SAMPLE = 1009
_MOST_TRIPS = 4096
_DEPTH = 40


_Span = tuple[Any, Any]  # The least and the greatest: numbers, or arrays with one for each trip.
_ANY: _Span = (-np.inf, np.inf)


class _Access(NamedTuple):
    op: Operation
    root: Root
    writes: bool
    spans: dict[tuple[Hashable, int], _Span]  # By view and axis.


def check_trips(function: Operation, loops: Iterable[Operation]) -> None:
    pointers = Pointers(Timeline(function), {})
    marks = zip(function.body.args, func.argument_attributes(function))
    unmarked = {argument for argument, mark in marks if "llvm.noalias" not in mark}
    origins = functools.cache(lambda root: set(pointers.origins([root])))

    def may_alias(left: Root, right: Root) -> bool:
        if (firsts := _first_pairs(left, right)) is not None:
            return any(may_alias(*map(pointers.root, pair)) for pair in firsts)
        ours, theirs = origins(left), origins(right)
        are_open = [not unmarked.isdisjoint(roots) for roots in (ours, theirs)]
        return all(are_open) or not ours.isdisjoint(theirs)

    for loop in loops:
        spans = _Spans(loop)
        accesses = list({_key(each): each for each in _accesses(loop, pointers, spans)}.values())
        for write in (each for each in accesses if each.writes):
            for other in accesses:
                if may_alias(write.root, other.root) and not _are_apart(write, other, spans.trips):
                    raise fault(
                        loop,
                        "runs on threads, but one trip may touch what another writes",
                        origin_note(write.root),
                        ("write: here", write.op.loc),
                        ("access: here", other.op.loc),
                    )


def _first_pairs(left: Root, right: Root) -> list[list[Value]] | None:
    """For two buffers that one loop carries and only swaps, each pair that they may start as."""
    if isinstance(left, Operation) or isinstance(right, Operation):
        return None
    loop = left.block.parent_op
    if loop is None or not loop.has(FOR_LOOP):
        return None
    pair, seen = (left, right), dict[tuple[Value, ...], None]()
    while pair not in seen:
        if any(value.op is not None or value.block is not loop.body for value in pair):
            return None
        seen[pair], yielded = None, loop.body.terminator.operands
        pair = yielded[pair[0].index - 1], yielded[pair[1].index - 1]
    return [[loop.operands[value.index - len(loop.body.args)] for value in pair] for pair in seen]


def _key(access: _Access) -> Hashable:
    ends = ((key, *(np.asarray(end).tobytes() for end in s)) for key, s in access.spans.items())
    return access.root, access.writes, tuple(ends)


def _are_apart(left: _Access, right: _Access, trips: int) -> bool:
    for key in left.spans.keys() & right.spans.keys():
        both = (*left.spans[key], *right.spans[key])
        low, high, other_low, other_high = (np.broadcast_to(end, trips) for end in both)
        started = np.searchsorted(np.sort(other_low), high, "right")
        ended = np.searchsorted(np.sort(other_high), low, "left")
        meetings = (started - ended)[~np.isnan(low)].sum()
        if meetings == ((other_low <= high) & (other_high >= low)).sum():
            return True
    return trips < 2


def _accesses(loop: Operation, pointers: Pointers, spans: _Spans) -> Iterator[_Access]:
    for op in loop.walk()[1:]:
        if op.name == "func.call" or (is_unknown(op) and op.name != "cf.assert"):
            raise fault(op, "has unknown effects in a loop that runs on threads")
        reads, writes = pointers.accesses(op)
        for position in {*reads, *writes}:
            root = pointers.root(op.operands[position])
            if not all(_is_made_in(loop, each) for each in pointers.origins([root])):
                yield _Access(op, root, position in writes, spans.covered(op, position))


def _is_made_in(loop: Operation, root: Root) -> bool:
    """Or is only another name, that an inner loop gives to its origins."""
    if not isinstance(root, Value) or not loop.defines(root):
        return False
    owner = root.op or root.block.owner
    is_name = owner is not loop and owner.has(FOR_LOOP)
    return is_name or owner.name in ("memref.alloc", "memref.alloca")


class _Spans:
    def __init__(self, loop: Operation) -> None:
        self._loop, self._forms = loop, LinearForms()
        self._known: dict[Hashable, _Span] = {}
        lower, upper, step = (self.of(bound)[0] for bound in loop.operands[:3])
        self.trips = int(min(max(-((lower - upper) // step), 2), _MOST_TRIPS))
        counters = lower + step * np.arange(self.trips, dtype=float)
        self._known[loop.body.args[0]] = counters, counters

    def covered(self, op: Operation, position: int) -> dict[tuple[Hashable, int], _Span]:
        view, found = op.operands[position], dict[tuple[Hashable, int], _Span]()
        box = self._own_box(op, view)
        while True:
            source = view.op if view.op and (is_view(view.op) or is_cast(view.op)) else None
            is_reshape = source is not None and source.has(RESHAPE)
            if not self._loop.defines(view) or view.defined_by("memref.get_global"):
                found.update({(view, axis): span for axis, span in box.items()})
            if source is None:
                return found
            if is_reshape and not any(map(self._loop.defines, source.operands)):
                name = (source.operands[0], view.type) if view.type.is_static else view
                found.update({(name, axis): span for axis, span in box.items()})
            if source.has(SLICE):
                box = self._in_source(source, box)
            elif is_reshape:
                box = {}
            elif not is_cast(source):
                return {}
            view = source.operands[0]

    def _own_box(self, op: Operation, view: Value) -> dict[int, _Span]:
        is_transfer = op.name in ("vector.transfer_read", "vector.transfer_write")
        if view.type.element.rank or not (
            is_transfer or op.name in ("memref.load", "memref.store")
        ):
            return {}
        box = dict(enumerate(map(self.of, op.group("indices"))))
        if is_transfer:
            type, exprs = transferred_type(op), op.props["permutation_map"].results
            for expr, size, scales in zip(exprs, type.static_shape, type.scalable):
                if expr.kind == "dim":
                    low, high = box[expr.value]
                    box[expr.value] = low, high + (np.inf if scales else size - 1)
        return box

    def _in_source(self, subview: Operation, box: dict[int, _Span]) -> dict[int, _Span]:
        slice, found = Slice.of(subview), {}
        kept = kept_dimensions(slice.shape, subview.result.type.shape) or ()
        inner = {axis: box[own] for own, axis in enumerate(kept) if own in box}
        for axis, (offset, size, stride) in enumerate(zip(*slice)):
            (low, high), last = inner.get(axis, _ANY), np.maximum(self.of(size)[1] - 1, 0)
            within = np.clip(low, 0, last), np.clip(high, 0, last)
            if np.count_nonzero(low <= last) > 1:
                # A sample can make trips that start past the view. They touch nothing: NaN.
                within = _sum(within, (np.where(low <= last, 0, np.nan),) * 2)
            step, most = self.of(stride)
            is_fixed = np.ndim(step) == 0 and step == most
            found[axis] = _sum(self.of(offset), _scaled(within, step)) if is_fixed else _ANY
        return found

    def of(self, index: Index, depth: int = _DEPTH) -> _Span:
        return self._of_form(self._forms(index), depth)

    def _of_form(self, form: Linear, depth: int) -> _Span:
        total: _Span = (float(form.constant),) * 2
        for term, factor in form.terms.items():
            if term not in self._known:
                self._known[term] = self._of_term(term, depth - 1)
            total = _sum(total, _scaled(self._known[term], factor))
        return total

    def _of_term(self, term: Hashable, depth: int) -> _Span:
        if isinstance(term, Compound):
            spans = (self._of_form(form, depth) for form in term.operands)
            return functools.reduce(functools.partial(_combined, term.kind), spans)
        assert isinstance(term, Value)
        op, owner = term.op, term.block.parent_op
        if depth > 0 and op and op.name in ("affine.min", "affine.max", "arith.minsi"):
            cases = [self._forms(operand) for operand in op.operands]
            if (map := op.props.get("map")) is not None:
                cases = self._forms.of_map(map, op.operands)
            pick = np.maximum if op.name == "affine.max" else np.minimum
            lows, highs = zip(*(self._of_form(case, depth) for case in cases))
            return functools.reduce(pick, lows), functools.reduce(pick, highs)
        if not self._loop.defines(term):
            return float(_SAMPLE), float(_SAMPLE)
        if depth > 0 and op is None and owner and owner.name == "scf.for" and not term.index:
            lower, upper, step = (self._forms(bound) for bound in owner.operands[:3])
            stride, span = step.as_constant or 1, self._of_form(upper - lower, depth)[1]
            last = np.floor(np.maximum(span - 1, 0) / stride) * stride
            return _sum(self._of_form(lower, depth), (0.0, last))
        return _ANY


def _sum(left: _Span, right: _Span) -> _Span:
    return left[0] + right[0], left[1] + right[1]


def _scaled(span: _Span, factor: float) -> _Span:
    low, high = span if factor > 0 else span[::-1]
    return (low * factor, high * factor) if factor else (0.0, 0.0)


def _combined(kind: str, left: _Span, right: _Span) -> _Span:
    if kind == "*" and (np.ndim(right[0]) or right[0] != right[1]):
        left, right = right, left
    if kind == "*" and np.isfinite(np.hstack([*left, *right])).all():
        corners = [a * b for a in left for b in right]
        return functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners)
    if np.ndim(number := right[0]) or number != right[1]:
        return _ANY
    if kind == "*":
        return _scaled(left, number)
    if number <= 0:  # The samples have made a divisor of something that cannot be one.
        return left if np.array_equal(*left) and not np.ndim(left[0]) else _ANY
    if kind == "mod":
        return (left[0] % number,) * 2 if np.array_equal(*left) else (0.0, number - 1)
    return np.floor(left[0] / number), np.floor(left[1] / number)
