"""The integers and the shapes in a whole function of buffer code, through loops and branches.

A value that a loop carries is first assumed to keep its initial form, then to stay within bounds,
then only within those that a trip did not break. Integers of 32 bits or more count as never
wrapping around, and assertions as true. So whoever relies on an answer also checks it at run time.
"""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...dialects.common.slices import Index, constant_int
from ...errors import Location
from ...ir import (
    ALLOCATION,
    CALL,
    FOR_LOOP,
    I1,
    INDEX,
    LOOP,
    Block,
    IntegerType,
    MemRefType,
    Operation,
    Region,
    Value,
)
from ...ir.dominance import reverse_postorder
from ...ir.loops import Counter, Extent, counters_of
from ..channels import channels_of, incoming_edges, passed_span
from .linear import VSCALE, Dim, Linear, maximum, minimum, shortened, symbol
from .ranges import Ends
from .reading import CASTS, Prover, arith_name

_NARROWEST = 32  # Narrower integers wrap around too readily.
_ZERO, _ONE = Linear(0), Linear(1)

Slot = Value | Extent  # An integer, or a size of a memref.
_Equalities = Mapping[Linear, Linear]  # From a form to another that is asserted to equal it.


class Cause(NamedTuple):
    """Why a value does not follow from the shapes of the arguments."""

    what: str
    location: Location | None


class Interval(NamedTuple):
    """In terms of `Dim`s. Both ends are included, and None is no bound."""

    low: Linear | None = None
    high: Linear | None = None
    cause: Cause | None = None

    @property
    def exact(self) -> Linear | None:
        return self.low if self.low == self.high else None


def join(intervals: Iterable[Interval]) -> Interval:
    def two(a: Interval, b: Interval) -> Interval:
        low = a.low and b.low and minimum(a.low, b.low)
        high = a.high and b.high and maximum(a.high, b.high)
        return Interval(low, high, a.cause or b.cause)

    return functools.reduce(two, dict.fromkeys(intervals))


def slots_of(value: Value) -> list[Slot]:
    if isinstance(value.type, MemRefType):
        return [Extent(value, axis) for axis in range(value.type.rank)]
    type = value.type
    is_wide = isinstance(type, IntegerType) and _NARROWEST <= type.width <= 64
    return [value] if is_wide or type in (I1, INDEX) else []


class _Link(NamedTuple):
    """Control flow passes one of the `sources` to the `targets`."""

    targets: Sequence[Slot]
    sources: Sequence[Slot]


def _links(targets: Sequence[Value], sources: Sequence[Value]) -> Iterator[_Link]:
    for row in zip(*map(slots_of, (*targets, *sources))) if sources else ():
        if not isinstance(row[0], Extent) or row[0].shaped.type.shape[row[0].axis] is None:
            yield _Link(row[: len(targets)], row[len(targets) :])


def _passes_sizes(op: Operation) -> bool:
    """Other loops and branches, as most of a kernel's are, need not be looked into."""
    if op.regions:
        return any(map(slots_of, op.results)) or op.name == "scf.while"
    return op.has(CALL) or (op.has(ALLOCATION) and not op.result.type.is_static)


def _is_dim(name: Hashable) -> bool:
    return isinstance(name, Dim)


def _is_fixed(form: Linear) -> bool:
    return all(map(_is_dim, form.symbols))


class FunctionFacts(Prover):
    """Of what allocations, calls and returns take. `arguments` has an interval for each slot."""

    def __init__(
        self,
        function: Operation,
        arguments: Sequence[Sequence[Interval]] = (),
        vscales: range | None = None,
    ) -> None:
        super().__init__(depth=0)  # Each op is read before its users.
        self._causes: dict[Hashable, Cause | None] = {VSCALE: None}
        self._equalities: dict[Linear, Linear] = {}
        self._body = function.body
        # The bounds of carried values that change, so that an inner loop is not tried afresh.
        self._changing: dict[Slot, Interval] = {}
        self._followed = {
            outer for op in function.walk() if _passes_sizes(op) for outer in (op, *op.ancestors())
        }
        if vscales:
            self.declare(VSCALE, vscales[0], vscales[-1])
        for argument, intervals in zip(function.body.args, arguments):
            for slot, interval in zip(slots_of(argument), intervals):
                self._confine(slot, interval)
        self._visit_region(function.regions[0])

    def intervals(self, value: Value) -> list[Interval]:
        return [self._interval(slot) for slot in slots_of(value)]

    def is_unchanged(self, carried: Value) -> bool:
        """Whether a loop's argument has its initial value or shape in every trip."""
        return not any(slot in self._changing for slot in slots_of(carried))

    def form(self, index: Index) -> Linear:
        if isinstance(index, int) or index.type is not I1:
            return super().form(index)
        return self._read(index) if (n := constant_int(index)) is None else Linear(n & 1)

    def _get(self, slot: Slot) -> Linear:
        return self.size(*slot) if isinstance(slot, Extent) else self.form(slot)

    def _interval(self, slot: Slot) -> Interval:
        low, high = self.bounds(form := self._get(slot), _is_dim)
        if isinstance(slot, Extent):
            low, high = maximum(low or 0, 0), high and maximum(high, 0)
        if low and low == high:
            return Interval(low, high)
        return Interval(low, high, self._cause([form]) or (None if low and high else _cause(slot)))

    def _cause(self, forms: Iterable[Linear]) -> Cause | None:
        names = (name for form in forms for name in form.symbols if not _is_dim(name))
        causes = (self._causes[name] if name in self._causes else _cause(name) for name in names)
        return next(filter(None, causes), None)

    def _natural_ends(self, name: Hashable) -> Ends:
        is_truth = isinstance(name, Value) and name.type is I1
        return (_ZERO, _ONE) if is_truth else super()._natural_ends(name)

    # What is known of a slot.

    def _clear(self, slot: Slot) -> None:
        """An earlier try at a loop may have known more."""
        self.forget(slot)
        self._causes.pop(slot, None)
        self._forms[slot] = symbol(slot)

    def _choose(self, slot: Slot, cases: Sequence[Linear]) -> None:
        """It is one of the `cases`. Keeping only their bounds keeps later queries short."""
        first, *others = dict.fromkeys(cases)
        if others or (first.is_too_long and not _is_fixed(first)):
            self._confine(
                slot, join(Interval(*self.bounds(c, _is_dim), self._cause([c])) for c in cases)
            )
        else:
            self._clear(slot)
            self._forms[slot] = shortened(first)

    def _confine(self, slot: Slot, interval: Interval) -> None:
        self._clear(slot)
        if interval.exact:
            self._forms[slot] = interval.exact
        else:
            self.declare(slot, interval.low, interval.high)
            self._causes[slot] = interval.cause

    def _select(self, slot: Slot, condition: Linear, yes: Linear, no: Linear) -> None:
        if not all(map(_is_fixed, (condition, yes, no))):
            cases = [yes, no]
        elif yes.terms != no.terms and yes.is_natural and no.is_natural:
            # A sum would be bounded by both sizes together, and be multiplied out.
            cases = [maximum(condition * yes, (_ONE - condition) * no)]
        else:
            cases = [no + condition * (yes - no)]
        self._choose(slot, cases)

    # Assertions.

    @contextmanager
    def _scope(self) -> Iterator[_Equalities]:
        """What is asserted inside is moved to the mapping where it ends."""
        start, inside = len(self._equalities), dict[Linear, Linear]()
        yield inside
        inside.update(self._equalities.popitem() for _ in range(len(self._equalities) - start))

    def _are_equal(self, left: Linear, right: Linear, also: _Equalities) -> bool:
        known = ChainMap(self._equalities, dict(also))
        return _root(left, known) == _root(right, known)

    def _assume(self, condition: Value) -> None:
        if (test := condition.defined_by("arith.cmpi")) and test.props["predicate"] == "eq":
            left, right = (_root(self.form(v), self._equalities) for v in test.operands)
            if left != right:
                self._equalities[right] = left

    def _limit(self, condition: Value) -> None:
        """A number from data is as small as every call asserts it to be."""
        for name, most in self._limits(condition).items():
            low, high = self._ends.get(name, (None, None))
            self.declare(name, low, high or most)

    def _limits(self, condition: Value, depth: int = 4) -> dict[Value, Linear]:
        if depth and (logic := condition.defined_by("arith.andi", "arith.ori")):
            left, right = (self._limits(part, depth - 1) for part in logic.operands)
            if logic.name == "arith.andi":
                return right | left
            return {
                name: maximum(most, right[name]) for name, most in left.items() if name in right
            }
        test = condition.defined_by("arith.cmpi")
        if test is None or (predicate := test.props["predicate"]) in ("eq", "ne"):
            return {}
        small, large = map(self.form, test.operands[:: -1 if predicate[1] == "g" else 1])
        name, most = small.as_term, self.bounds(large, _is_dim)[1]
        is_signed = predicate[0] == "s" or self.at_least(large, 0)
        return {name: most} if isinstance(name, Value) and most and is_signed else {}

    # Control flow.

    def _visit_region(self, region: Region) -> None:
        order, seen = reverse_postorder(region), set[Block]()
        if len(order) == 1:
            self._visit_block(order[0])
            return
        edges = incoming_edges(region)
        for block in order:
            if edges[block] and all(branch.block in seen for branch, _ in edges[block]):
                passed = [[op.operands[i] for i in passed_span(op, e)] for op, e in edges[block]]
                for argument, *values in zip(block.args, *passed):
                    for link in _links([argument], values):
                        self._pass_on(link)
            seen.add(block)
            with self._scope():
                self._visit_block(block)

    def _visit_block(self, block: Block) -> None:
        for op in block.ops:
            if op.regions and op not in self._followed:
                continue
            if op.regions:
                channels = [
                    (c.values, [u.operands[i] for u, i in c.sources]) for c in channels_of(op)
                ]
                links = [link for channel in channels for link in _links(*channel)]
                (self._visit_loop if op.has(LOOP) else self._visit_branches)(op, links)
            elif op.name == "cf.assert":
                self._assume(op.operands[0])
                if block is self._body:
                    self._limit(op.operands[0])
            elif op.name == "arith.select":
                for (slot,), cases in _links(op.results, op.operands[1:]):
                    self._select(slot, self.form(op.operands[0]), *map(self._get, cases))
            elif len(op.results) == 1 and not _is_static_buffer(op.result):
                for slot in slots_of(op.result):
                    self._visit_result(op, slot)

    def _visit_result(self, op: Operation, slot: Slot) -> None:
        if isinstance(slot, Extent) and slot.shaped.type.shape[slot.axis] is not None:
            return
        self._clear(slot)
        if form := self._describe(slot):
            is_size = isinstance(slot, Extent) and _is_fixed(form)
            self._choose(slot, [maximum(form, 0) if is_size else form])
        elif slot in self._ends:
            self._causes[slot] = self._cause(map(self.form, op.operands))

    def _pass_on(self, link: _Link) -> None:
        for slot in link.targets:
            self._choose(slot, list(map(self._get, link.sources)))

    def _visit_branches(self, op: Operation, links: Sequence[_Link]) -> None:
        scopes = []
        for region in op.regions:
            with self._scope() as asserted:
                self._visit_region(region)
            scopes.append(asserted)
        for (slot,), sources in links:
            cases = list(map(self._get, sources))
            # A result equals whatever it equals in every branch.
            for guess in [*cases, *scopes[0], *scopes[0].values()] * (len(scopes) == len(cases)):
                if all(self._are_equal(guess, *pair) for pair in zip(cases, scopes)):
                    cases = [guess]
                    break
            if op.name == "scf.if" and len(cases) == 2:
                self._select(slot, self.form(op.operands[0]), *cases)
            else:
                self._choose(slot, cases)

    def _visit_loop(self, loop: Operation, links: Sequence[_Link]) -> None:
        """By induction: what is assumed at the start of a trip has to hold at its end."""
        for counter in counters_of(loop) or self._narrow_counters(loop):
            self._declare_loop(counter)
        carried = [link for link in links if len(link.sources) == 2]
        is_settled = False
        while not is_settled:
            for targets, (initial, _) in carried:
                if (key := targets[-1]) in self._changing:
                    self._changing[key] = join([self._changing[key], self._interval(initial)])
                for slot in targets:
                    if key in self._changing:
                        self._confine(slot, self._changing[key])
                    else:
                        self._choose(slot, [self._get(initial)])
            with self._scope():
                self._visit_region(loop.regions[0])
                for link in (link for link in links if len(link.sources) == 1):
                    self._pass_on(link)  # From the condition of a `while` to its body.
                for region in loop.regions[1:]:
                    self._visit_region(region)
                is_settled = all([self._holds(link) for link in carried])  # noqa: C419

    def _holds(self, link: _Link) -> bool:
        """Whether a trip keeps what was assumed of a value. If not, assume less."""
        key, (initial, yielded) = link.targets[-1], map(self._get, link.sources)
        if (old := self._changing.get(key)) is None:
            if not self._are_equal(initial, yielded, {}):
                self._changing[key] = join(map(self._interval, link.sources))
            return key not in self._changing
        low = old.low if old.low and self.at_least(yielded, old.low) else None
        high = old.high if old.high and self.at_least(old.high, yielded) else None
        if (low, high) == old[:2]:
            self._changing[key] = old._replace(cause=old.cause or self._cause([yielded]))
            return True
        cause = Cause("a value that changes from trip to trip of this loop", _place_of(key))
        self._changing[key] = Interval(low, high, cause)
        return False

    def _narrow_counters(self, loop: Operation) -> list[Counter]:
        """Of an `scf.for` that is unsigned, or counts in another type than `index`."""
        if not loop.has(FOR_LOOP) or not slots_of(value := loop.body.args[0]) or value.type is I1:
            return []
        self._clear(value)
        bounds = loop.operands[:2] if loop.props["unsignedCmp"] else ()
        is_signed = all(self.at_least(self.form(bound), 0) for bound in bounds)
        return [Counter([value], *loop.operands[:3])] if is_signed else []

    def _declare_loop(self, counter: Counter) -> None:
        for value in counter.values[:1]:
            self._clear(value)
            super()._declare_loop(counter)
            self._causes[value] = self._cause(self._counters[value][:2])

    # Arithmetic.

    def _keeps_value(self, op: Operation) -> bool:
        return True

    def _as_divisor(self, form: Linear) -> Linear | None:
        """Sizes are computed even for code that does not run, so none may divide by zero."""
        return maximum(form, 1) if self.at_least(form, 0) else None

    def _divide(self, kind: str, left: Linear, right: Linear) -> Linear:
        is_safe = self.at_least(right, 0)
        return super()._divide(kind, left, right) if is_safe else symbol((kind, left, right))

    def _arithmetic(self, op: Operation) -> Linear | None:
        name, is_truth = arith_name(op), op.result.type is I1
        if not name or not all(slots_of(value) == [value] for value in op.operands):
            return None if is_truth else super()._arithmetic(op)
        operands = self.results(op)
        if any(value.type is I1 for value in op.operands):
            if name in ("extui", "index_castui"):
                return operands[0]
            return _LOGIC[name](*operands) if name in _LOGIC else None
        if name == "cmpi":
            return self._compare(op.props.get("predicate") or op.props["pred"], *operands)
        if name in CASTS and not is_truth and (name[-2:] != "ui" or self.at_least(operands[0], 0)):
            return operands[0]
        if name in ("divui", "ceildivui") and _is_fixed(operands[0]):
            # A negative size over a divisor would be refused as too large in any case.
            return self._divide("floordiv" if name == "divui" else "ceildiv", *operands)
        return super()._arithmetic(op)

    def _compare(self, predicate: str, left: Linear, right: Linear) -> Linear | None:
        if predicate[0] == "u" and not (self.at_least(left, 0) and self.at_least(right, 0)):
            return None
        relation = predicate[-2:]
        if relation in ("eq", "ne"):
            holds = _differ(left, right)
        else:
            holds = _less(left, right) if relation in ("lt", "ge") else _less(right, left)
        return holds if relation in ("ne", "lt", "gt") else _ONE - holds


# A truth value is 0 or 1.


def _less(left: Linear, right: Linear) -> Linear:
    return minimum(maximum(right - left, 0), 1)


def _differ(left: Linear, right: Linear) -> Linear:
    return maximum(_less(left, right), _less(right, left))


_LOGIC = {"andi": minimum, "ori": maximum, "xori": _differ}


def _root(form: Linear, equalities: _Equalities) -> Linear:
    while form in equalities:
        form = equalities[form]
    return form


def _is_static_buffer(value: Value) -> bool:
    return isinstance(value.type, MemRefType) and value.type.is_static


def _place_of(slot: Slot) -> Location | None:
    value = slot.shaped if isinstance(slot, Extent) else slot
    owner = value.op or value.block.parent_op
    return owner.loc if owner else None


def _cause(name: Hashable) -> Cause | None:
    if not isinstance(value := getattr(name, "shaped", name), Value):
        return None
    if value.op is None:
        return Cause("a value that control flow passes on here", _place_of(value))
    is_read = value.op.name.endswith(("load", "read"))
    return Cause("data that is read here" if is_read else "a value computed here", value.op.loc)
