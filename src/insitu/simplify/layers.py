"""Turns a long run of equal layers into calls of one function, ahead of all other work on them.

    %h1 = ... %h0 ... %w0 ...               %h1 = func.call @main.layers(%h0, %w0)
    %h2 = ... %h1 ... %w1 ...      =>       %h2 = func.call @main.layers(%h1, %w1)
    %h3 = ... %h2 ... %w2 ...               %h3 = func.call @main.layers(%h2, %w2)

Nothing fuses across a call. So only very long runs are cut, into long parts, where the fewest bytes
are live. Constants are copied into the function and so stay constants: layers whose weights are
different constants are left as they are, and share their kernels only once those are packed.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from ..analysis.calls import call_graph
from ..analysis.effects import is_pure, is_speculatable
from ..dialects import func
from ..ir import (
    TRUE,
    FloatType,
    IndexType,
    IntegerType,
    Operation,
    TensorType,
    Type,
    Value,
    byte_size,
)
from ..ir.bodies import outer_values
from ..provenance import fused
from .sharing import Fragment, Policy, equal_fragments, fragment_of, share
from .subexpressions import cse

# In ops, with those of callees.
_SHORTEST_RUN = 2048
_SHORTEST_PART = 200
_FEWEST_PARTS = 4
_WINDOW = 8  # Ops that have to recur together, for their distance to count as a period.
_MOST_PERIODS = 4  # That are tried.


def share_layers(module: Operation, entries: Sequence[Operation]) -> None:
    """Only in entries, since the arguments of other functions may turn out to be constants."""
    graph = call_graph(module)
    called = {callee for callees in graph.values() for callee in callees}
    sizes = {callee: len(callee.walk()) for callee in called}
    numbers = itertools.count()
    for entry in entries:
        if entry in called or len(entry.regions[0].blocks) != 1:
            continue
        if not any(_Sequence(entry, sizes).runs()):
            continue
        cse(entry)  # What all layers compute alike is computed once.
        sequence = _Sequence(entry, sizes)
        policy = Policy(sequence.is_constant, lambda op, number: False, _may_fail)
        for run, period in sequence.runs():
            parts = sequence.cut(run, period)
            groups = equal_fragments(fragment_of(part, policy) for part in parts)
            group = max(groups, key=len, default=[])  # Its calls would outdate the other groups.
            if len(group) >= _FEWEST_PARTS and all(map(_can_pass, _interface(group[0]))):
                _merge_locations(group)
                name = f"{entry.props['sym_name']}.layers.{next(numbers)}"
                function, calls = share(group, entry, name, policy)
                function.props["no_inline"] = True
                _mark_dying(function, calls)


class _Sequence:
    """The ops of a function that depend on its arguments, each with a number for its kind."""

    def __init__(self, function: Operation, sizes: dict[Operation, int]) -> None:
        self._constant: set[Operation | None] = set()
        self.ops: list[Operation] = []
        self._sizes = sizes
        ops = function.body.ops[:-1]
        for op in ops if self._size(ops) >= _SHORTEST_RUN else ():
            used = outer_values(op) if op.regions else op.operands
            if all(map(self.is_constant, used)) and is_pure(op):
                self._constant.add(op)
            else:
                self.ops.append(op)
        known: dict[Hashable, int] = {}
        self._kinds = [known.setdefault(_kind(op), len(known)) for op in self.ops]

    def is_constant(self, value: Value) -> bool:
        return value.op in self._constant

    def _size(self, ops: Sequence[Operation]) -> int:
        return sum(self._sizes[func.callee(op)] if op.name == "func.call" else 1 for op in ops)

    def runs(self) -> Iterator[tuple[range, int]]:
        """Long stretches that repeat with a period. None overlaps another."""
        kinds, is_free = self._kinds, [True] * len(self.ops)
        for period in self._periods():
            pairs = zip(kinds, kinds[period:], is_free, is_free[period:])
            start = 0
            for repeats, alike in itertools.groupby([a == b and c and d for a, b, c, d in pairs]):
                end = start + len(list(alike))
                run, start = range(start, end + period), end
                is_long = repeats and len(run) >= _FEWEST_PARTS * period and is_free[run.start]
                if is_long and self._size(self.ops[run.start : run.stop]) >= _SHORTEST_RUN:
                    is_free[run.start : run.stop] = [False] * len(run)
                    yield run, period

    def _periods(self) -> list[int]:
        last: dict[Hashable, int] = {}
        votes: Counter[int] = Counter()
        for position, window in enumerate(zip(*(self._kinds[i:] for i in range(_WINDOW)))):
            if window in last:
                votes[position - last[window]] += 1
            last[window] = position
        return [period for period, _ in votes.most_common(_MOST_PERIODS)]

    def cut(self, run: range, period: int) -> list[Sequence[Operation]]:
        ops = self.ops[run.start : run.stop]
        # The first layer stays, so that the function may overwrite its input at every call.
        first = period + _narrowest(ops[: 3 * period], period)
        layers = (len(ops) - first) // period
        fewest = -(-_SHORTEST_PART // max(self._size(ops[:period]), 1))
        # What is compiled is one part, and the layers that fill no part.
        length = period * min(range(fewest, 2 * fewest), key=lambda count: count + layers % count)
        return [ops[at : at + length] for at in range(first, len(ops) - length + 1, length)]


def _kind(op: Operation) -> Hashable:
    types = (value.type for value in (*op.operands, *op.results))
    return op.name, *types, *op.props.values()


def _narrowest(ops: Sequence[Operation], period: int) -> int:
    """Of three periods: the place in the second at which the fewest of their bytes are live."""
    block, positions = ops[0].block, {op: position for position, op in enumerate(ops)}
    changes = [0] * (len(ops) + 1)
    for position, op in enumerate(ops):
        for value in op.results:
            users = (user.ancestor_in(block) for user, _ in value.uses)
            last = max((positions.get(user, position) for user in users if user), default=position)
            size = (
                value.type.element_count * byte_size(value.type.element) if _can_pass(value) else 0
            )
            changes[position + 1] += size
            changes[last + 1] -= size
    live = list(itertools.accumulate(changes))[period : 2 * period]
    return live.index(min(live))


def _interface(fragment: Fragment) -> list[Value]:
    return [*fragment.inputs, *fragment.outputs]


def _can_pass(value: Value) -> bool:
    """A function would know less of an open size or of an index than its caller does."""
    is_number = isinstance(value.type.element, FloatType | IntegerType)
    return is_number and isinstance(value.type, TensorType) and value.type.is_static


def _may_fail(op: Operation) -> bool:
    """Its indices and sizes have yet to get their checks."""
    if op.name == "func.call":
        return func.is_external(func.callee(op))
    if op.name.startswith("arith.") and not is_speculatable(op):
        return True
    types = [value.type for value in op.operands]
    is_open = any(isinstance(type, IndexType) or not type.is_static for type in types)
    return is_open or not is_pure(op)


def _merge_locations(group: Sequence[Fragment]) -> None:
    """A report on one op of the function then names that op in every layer."""
    for first, *others in zip(*(fragment.inside for fragment in group)):
        first.loc = fused(first.loc, *(op.loc for op in others))


def _mark_dying(function: Operation, calls: Sequence[Operation]) -> None:
    """The schedule may overwrite the temporaries that die at the calls, as it could in line."""
    inputs: list[tuple[Type, func.Attributes]] = [
        (argument.type, {"bufferization.writable": TRUE} if dies else {})
        for argument, given in zip(function.body.args, zip(*(call.operands for call in calls)))
        for dies in [all(value.op and len(value.uses) == 1 for value in given)]
    ]
    func.set_signature(function, inputs, func.typed_results(function))
