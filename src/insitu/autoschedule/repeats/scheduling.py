"""Schedules the first of equal segments where it stands, and lets all of them call the result.

    %b = conv(%a, dense<w0>)          %b = <loops over %a and #insitu.per_call<p0, p1>>
    %c = conv(%b, dense<w1>)    =>    %c = conv(%b, dense<w1>)

                                =>    %b = call @repeated(%a, dense<p0>)
                                      %c = call @repeated(%b, dense<p1>)

While it is scheduled, each of its constants holds those of the whole group.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence

from ...dialects import arith, func, linalg, tensor
from ...dialects.insitu import DENSE_RESULTS
from ...ir import (
    FALSE,
    FOR_LOOP,
    INDEX,
    INSERTION,
    SHAPE_QUERY,
    UNIT,
    Builder,
    Operation,
    Type,
    Value,
)
from ...ir.attributes import PerCallAttr, per_call
from ...ir.bodies import outer_values
from ...schedule.shaped import erase_unused
from ...simplify.outlining import outline_ops
from ...simplify.sharing import Fragment
from ...targets import Costs
from ..likely import remembering_shapes
from .instances import Instances
from .segments import Segments, may_overwrite

_FEWEST_SPARED = 6  # Segments. With fewer, the calls cost about as much time as they save.

Schedule = Callable[[list[Operation]], None]


def schedule_repeats_once(
    functions: Sequence[Operation], ops: list[Operation], schedule: Schedule, costs: Costs
) -> Instances:
    """As `schedule(ops)`, which takes them last first."""
    instances, groups = Instances(), list[_Group]()
    for function in functions if len(ops) > _FEWEST_SPARED else ():
        if function.name == "func.func" and len(function.regions[0].blocks) == 1:
            segments = Segments(function.body, costs)
            with remembering_shapes():
                groups += [_Group(segments, fragments) for fragments in segments.groups()]
    if sum(len(group.fragments) - 1 for group in groups) < _FEWEST_SPARED:
        groups = []
    pending = {
        op: own for g in groups for each, own in zip(g.fragments, g.pending) for op in each.inside
    }
    for op in filter(pending.__contains__, ops):
        pending[op].append(op)
    groups = [group for group in groups if all(group.pending)]
    group_of = {op: group for group in groups for own in group.pending for op in own}
    for group, run in itertools.groupby(reversed(ops), group_of.get):
        if group is None:
            schedule([*run][::-1])
        elif group.pending[0][-1] in run:
            group.schedule(schedule, instances)
    return instances


class _Group:
    def __init__(self, segments: Segments, fragments: list[Fragment]) -> None:
        self._segments, self.fragments = segments, fragments
        self.pending: list[list[Operation]] = [[] for _ in fragments]  # The ops to schedule.

    def schedule(self, schedule: Schedule, instances: Instances) -> None:
        """The ops after the first segment have been scheduled, which may have changed some."""
        found = (self._segments.fragment(before.ops) for before in self.fragments)
        fragments = [now for now in found if now and now.key == self.fragments[0].key]
        if len(fragments) < len(self.fragments):
            schedule([op for ops in self.pending for op in ops])
            return
        self._segments.hoist_others(fragments[0].ops)
        first = _First(fragments)
        schedule(self.pending[0])
        if not first.share(instances):
            schedule([op for ops in self.pending[1:] for op in ops])


class _First:
    """The first of equal segments, from just before it is scheduled."""

    def __init__(self, fragments: Sequence[Fragment]) -> None:
        self._fragments, first = fragments, fragments[0]
        self._places = [[op.loc for op in fragment.inside] for fragment in fragments]
        self._writable = {value for value in first.inputs if may_overwrite(value, first)}
        self._writable.update(value for op in first.inside for value in _destinations(op))
        members = set(first.inside)
        self._readers = [
            next(use for use in v.uses if use[0] not in members) for v in first.outputs
        ]
        self._start, self._end = (
            builder.op("arith.constant", (), [FALSE.type], value=FALSE)
            for builder in (Builder.before(first.ops[0]), Builder.after(first.ops[-1]))
        )
        _merge_constants(fragments, Builder.after(self._start))

    def share(self, instances: Instances) -> bool:
        """Once it is scheduled. If that has reached beyond it, the code is for it alone."""
        first, host = self._fragments[0], self._start.block.owner
        ops, varying = self._take_ops()
        outputs = [op.operands[position] for op, position in self._readers if op.parent]
        given = {*first.inputs, *varying}
        if len(set(outputs)) < len(self._readers) or not _is_closed(ops, given, outputs):
            for value, constants in varying.items():
                assert value.op is not None
                value.op.props["value"] = constants.values[0]
            return False
        used = outer_values(*ops)
        function, call = outline_ops(ops, outputs, host, "repeated", _is_remade)
        function.props["sym_visibility"] = "private"
        function.attrs[DENSE_RESULTS] = UNIT
        inputs: list[tuple[Type, func.Attributes]] = [
            (value.type, {} if value in self._writable else {"bufferization.writable": FALSE})
            for value in call.operands
        ]
        func.set_signature(function, inputs, func.typed_results(function))
        self._call_from_all(call, varying, instances)
        call.erase()
        erase_unused(filter(_is_constant_or_blank, used))
        return True

    def _take_ops(self) -> tuple[list[Operation], dict[Value, PerCallAttr]]:
        """Those that it has become, and the constants that differ, which now stand before them."""
        erase_unused([value for op in _between(self._start, self._end) for value in op.results])
        inputs, varying = set(self._fragments[0].inputs), dict[Value, PerCallAttr]()
        inside = [inner for op in _between(self._start, self._end) for inner in op.walk()]
        members = set(inside)
        for op in inside:
            if op.name == "arith.constant" and isinstance(held := op.props["value"], PerCallAttr):
                varying[op.result] = held
                op.move_before(self._start)
            elif op.has(SHAPE_QUERY) and (axis := arith.constant_attr(op.operands[-1])):
                # A size may have been traced back to a tensor that is no input.
                shaped = op.operands[0]
                if shaped not in inputs and (shaped.op or shaped.block.owner) not in members:
                    op.move_before(self._start)
                    op.set_operand(1, arith.constant(Builder.before(op), axis))
        ops = _between(self._start, self._end)
        self._start.erase()
        self._end.erase()
        return ops, varying

    def _call_from_all(
        self, model: Operation, varying: dict[Value, PerCallAttr], instances: Instances
    ) -> None:
        first = self._fragments[0]
        replaced: dict[Value, Value] = {}  # One segment's output may be the input of another.
        for number, fragment in enumerate(self._fragments):
            builder = Builder.before(fragment.ops[-1] if number else model)
            given = {v: replaced.get(own, own) for v, own in zip(first.inputs, fragment.inputs)}
            given |= {v: arith.constant(builder, c.values[number]) for v, c in varying.items()}
            call = builder.insert(model.clone(given))
            call.loc = self._places[number][0]
            instances.add(call, zip(self._places[0], self._places[number]))
            for value, result in zip(fragment.outputs if number else model.results, call.results):
                value.replace_uses(result)
            replaced.update(zip(fragment.outputs, call.results))
            if number:
                used = outer_values(*fragment.ops)
                for op in reversed(fragment.ops):
                    op.erase()
                erase_unused(filter(_is_constant_or_blank, used))


def _merge_constants(fragments: Sequence[Fragment], builder: Builder) -> None:
    """Let the first read constants that hold the weights and the numbers of all."""
    first, merged = fragments[0], dict[Value, Value]()
    for values in zip(*(fragment.inputs for fragment in fragments)):
        held = list(filter(None, map(arith.constant_attr, values)))
        if held and isinstance(attribute := per_call(held), PerCallAttr):
            assert values[0].op is not None
            builder.insert(values[0].op.clone(merged)).props["value"] = attribute
    for op in first.repeated:
        if any(value in merged for value in op.operands):
            builder.insert(op.clone(merged))
    for op in first.inside:
        for position, value in enumerate(op.operands):
            if value in merged:
                op.set_operand(position, merged[value])
    erase_unused(merged)
    for uses in zip(*(fragment.numbers for fragment in fragments)):
        numbers = list(filter(None, (arith.uniform(op.operands[at]) for op, at in uses)))
        if isinstance(attribute := per_call(numbers), PerCallAttr):
            op, position = uses[0]
            op.set_operand(position, arith.constant(builder, attribute))


def _destinations(op: Operation) -> Sequence[Value]:
    """If one has to be copied, the caller does that, and so tells the true reason."""
    if linalg.is_structured(op):
        return linalg.outputs(op)
    return op.operands[1:2] if op.has(INSERTION) else op.operands if op.has(FOR_LOOP) else ()


def _between(start: Operation, end: Operation) -> list[Operation]:
    ops, op = [], start.next
    while op is not None and op is not end:
        ops.append(op)
        op = op.next
    return ops


def _is_constant_or_blank(value: Value) -> bool:
    while reshape := value.defined_by(*tensor.REASSOCIATIONS):
        value = reshape.operands[0]
    return value.defined_by("arith.constant", "tensor.empty") is not None


def _is_remade(value: Value) -> bool:
    return _is_constant_or_blank(value) and not isinstance(arith.constant_attr(value), PerCallAttr)


def _is_closed(ops: list[Operation], given: Collection[Value], outputs: list[Value]) -> bool:
    """Whether the ops read nothing else that could differ, and have just those results."""
    members = {inner for op in ops for inner in op.walk()}
    results = (value for op in ops for value in op.results)
    escaping = {value for value in results if any(user not in members for user, _ in value.uses)}
    return escaping == set(outputs) and all(
        value in given or value.type is INDEX or _is_remade(value) for value in outer_values(*ops)
    )
