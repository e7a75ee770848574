"""Rewrites a rectangular nest as a `linalg.generic` on views of its buffers.

    for %i in 1 to %n                     %x = subview %a[0] [%n - 1]
      for %k in 0 to 8               =>   %y = subview %b[1] [%n - 1]
        %b[%i] += %a[%i - 1] * ...        linalg.generic {parallel, reduction} ins(%x, ...) outs(%y)

The two mean the same if each buffer that is written is used at one place only.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...analysis.dependences import Access, Dependences, access_of, is_made_in
from ...analysis.effects import is_speculatable
from ...analysis.indices import Linear
from ...analysis.indices.linear import substituted
from ...analysis.indices.sizes import SIZE_BITS
from ...dialects import arith, linalg, memref, scf
from ...dialects.common.slices import Slice
from ...ir import I1, AffineExpr, AffineMap, Builder, Operation, Value
from ...ir.affine import constant, dim
from ..aliasing import may_overlap
from ..combiners import COMBINERS
from ..lanes import ELEMENTS, is_lanewise
from ..nest import body_ops
from .forms import can_compute, computed, converted


class _Axis(NamedTuple):
    start: Linear
    steps: dict[int, int]  # By the position of a loop.


class _Operand(NamedTuple):
    buffer: Value
    axes: list[_Axis]

    @property
    def loops(self) -> set[int]:
        return {loop for axis in self.axes for loop in axis.steps}


class Raising(NamedTuple):
    loops: Sequence[Operation]
    ranges: list[tuple[Linear, Linear, int]]  # The first value, the trips and the step of each.
    ops: list[Operation]  # The body, without what only computes indices.
    places: dict[Operation, Hashable]
    inputs: dict[Hashable, _Operand]
    outputs: dict[Hashable, _Operand]

    @property
    def parallels(self) -> set[int]:
        return next(iter(self.outputs.values())).loops

    @property
    def reductions(self) -> set[int]:
        return set(range(len(self.loops))) - self.parallels

    @property
    def is_contraction(self) -> bool:
        """Whether it reduces, and uses the elements of two inputs in several of its results."""
        summed = [each for each in self.inputs.values() if each.loops & self.reductions]
        shared = {frozenset(self.parallels - each.loops) for each in summed}
        return len(shared - {frozenset()}) > 1

    @property
    def folds_once(self) -> bool:
        """Whether each result is its old value, with one term folded in."""
        for store in (op for op in self.ops if not op.results):
            fold = store.operands[0].defined_by(*COMBINERS)
            places = [self.places.get(v.op) for v in fold.operands if v.op] if fold else []
            if self.places[store] not in places:
                return False
        return True

    def apply(self, dependences: Dependences) -> Operation:
        """In place of the loops, which by now have to hold nothing else that has an effect."""
        top, operands = self.loops[0], self.inputs | self.outputs
        builder = Builder.before(top)
        trips = [count for _, count, _ in self.ranges]
        if open := [n for n in trips if not dependences.prover.at_least(n, 1)]:
            tests = [arith.compare(builder, "sgt", computed(builder, n), 0) for n in open]
            branch = scf.build_if(builder, arith.combine(builder, "andi", *tests))
            builder = Builder.before(builder.inside(branch.body).op("scf.yield"))
        buffers = self._distinct(builder)
        sizes = [computed(builder, count) for count in trips]
        views, maps = [], []
        for operand in operands.values():
            slice, exprs = Slice([], [], []), []
            for axis in operand.axes:
                expr, size, stride = _extent(axis, trips)
                exprs.append(expr)
                size_value = sizes[expr.value] if expr.kind == "dim" else computed(builder, size)
                start = computed(builder, axis.start)
                slice = Slice(*([*a, b] for a, b in zip(slice, (start, size_value, stride))))
            buffer = buffers[operand.buffer]
            views.append(memref.subview(builder, buffer, slice) if exprs else buffer)
            maps.append(AffineMap(len(trips), 0, exprs))
        kinds = ["reduction" if i in self.reductions else "parallel" for i in range(len(trips))]
        count = len(self.inputs)
        op = linalg.build_generic(builder, views[:count], views[count:], maps, kinds, self._body)
        top.erase()
        return op

    def _distinct(self, builder: Builder) -> dict[Value, Value]:
        """Says what the caller has made sure of: that no output overlaps another buffer."""
        buffers = {each.buffer: each.buffer for each in (self.inputs | self.outputs).values()}
        written = [each.buffer for each in self.outputs.values()]
        pairs = [(a, b) for a in written for b in buffers if a is not b and may_overlap(a, b)]
        if doubtful := list(dict.fromkeys(buffer for pair in pairs for buffer in pair)):
            op = builder.op("memref.distinct_objects", doubtful, [each.type for each in doubtful])
            buffers.update(zip(doubtful, op.results))
        return buffers

    def _body(self, builder: Builder, arguments: list[Value]) -> list[Value]:
        current = dict(zip(self.inputs | self.outputs, arguments))
        values: dict[Value, Value] = {}
        used = {value for op in self.ops for value in _data_operands(op)}
        for position, (loop, (_, _, step)) in enumerate(zip(self.loops, self.ranges)):
            if (counter := loop.body.args[0]) in used:
                assert builder.block.parent_op is not None
                outside = Builder.before(builder.block.parent_op)
                first = computed(outside, self.ranges[position][0])
                index = builder.value("linalg.index", dim=position)
                index = index if step == 1 else arith.combine(builder, "muli", index, step)
                index = arith.combine(builder, "addi", index, first)
                values[counter] = converted(builder, index, counter.type)
        for op in self.ops:
            if op not in self.places:
                builder.insert(op.clone(values))
            elif op.results:
                values[op.result] = current[self.places[op]]
            else:
                current[self.places[op]] = values.get(op.operands[0], op.operands[0])
        return [current[place] for place in self.outputs]


def _extent(axis: _Axis, trips: Sequence[Linear]) -> tuple[AffineExpr, Linear, int]:
    """How the op indexes a view's axis, and the size and the stride of that."""
    if len(axis.steps) == 1:
        ((loop, step),) = axis.steps.items()
        return dim(loop), trips[loop], step
    expr, size = constant(0), Linear(1)
    for loop, step in axis.steps.items():
        expr, size = expr + dim(loop) * step, size + (trips[loop] - 1) * step
    return expr, size, 1


def _data_operands(op: Operation) -> Sequence[Value]:
    access = access_of(op)
    return op.operands[: access.writes] if access else op.operands


def find_raising(loops: Sequence[Operation], dependences: Dependences) -> Raising | None:
    """For the innermost of some nested loops, whatever else the outer ones hold."""
    top, ranges = loops[0], []
    for loop in loops:
        lower, upper, step = dependences.bounds(loop)
        if loop.results or step.terms or step.constant < 1:
            return None
        trips = (upper - lower).ceildiv(step.constant) if step.constant > 1 else upper - lower
        if not (_is_fixed(lower, top) and _is_fixed(trips, top)):
            return None
        if trips.as_constant is not None and trips.constant < 1:
            return None
        ranges.append((lower, trips, step.constant))
    if (ops := _computation(loops)) is None:
        return None
    found = Raising(loops, ranges, ops, {}, {}, {})
    accesses = list(filter(None, map(access_of, ops)))
    for access in sorted(accesses, key=lambda access: not access.writes):
        place = found.places[access.op] = access.buffer, dependences.forms(access)
        if (operand := _operand(access, found, dependences)) is None:
            return None
        if place not in found.outputs:
            (found.outputs if access.writes else found.inputs)[place] = operand
    return found if found.outputs and _is_structured(found, accesses, dependences) else None


def _is_fixed(form: Linear, top: Operation) -> bool:
    return can_compute(form) and not any(is_made_in(top, name) for name in form.symbols)


def _computation(loops: Sequence[Operation]) -> list[Operation] | None:
    """The stores of the innermost loop, and the ops from which their values follow."""
    body = body_ops(loops[-1])
    if any(op.regions or op.name == "cf.assert" for op in body):
        return None
    needed, pending = set(), [op for op in body if not op.results]
    while pending:
        if (op := pending.pop()) in needed:
            continue
        needed.add(op)
        if access := access_of(op):
            if access.buffer.type.element not in ELEMENTS - {I1}:
                return None
        elif op.name != "arith.constant" and not (is_lanewise(op) and is_speculatable(op)):
            return None
        pending += [v.op for v in _data_operands(op) if v.op and loops[0].defines(v)]
    return [op for op in loops[0].walk() if op in needed]


def _operand(access: Access, found: Raising, dependences: Dependences) -> _Operand | None:
    counters, axes = [loop.body.args[0] for loop in found.loops], []
    firsts: dict[Hashable, Linear] = {c: first for c, (first, _, _) in zip(counters, found.ranges)}
    for form in dependences.forms(access):
        rest = Linear(form.constant, {t: n for t, n in form.terms.items() if t not in firsts})
        slopes = {i: form.terms[c] for i, c in enumerate(counters) if c in form.terms}
        if not _is_fixed(rest, found.loops[0]) or any(slope < 0 for slope in slopes.values()):
            return None
        steps = {loop: slope * found.ranges[loop][2] for loop, slope in slopes.items()}
        if any(step >> SIZE_BITS for step in steps.values()):
            return None  # It stays in bounds only by wrapping around.
        axes.append(_Axis(substituted(form, firsts), steps))
    operand = _Operand(access.buffer, axes)
    return operand if sum(len(axis.steps) for axis in axes) == len(operand.loops) else None


def _is_structured(found: Raising, accesses: list[Access], dependences: Dependences) -> bool:
    operands, top = (found.inputs | found.outputs).values(), found.loops[0]
    sized = {
        i for each in operands for axis in each.axes if len(axis.steps) == 1 for i in axis.steps
    }
    if len(sized) < len(found.loops):
        return False
    for output in found.outputs.values():
        if output.loops != found.parallels or any(len(axis.steps) > 1 for axis in output.axes):
            return False
        if any(each is not output and each.buffer is output.buffer for each in operands):
            return False
    for store in (access for access in accesses if access.writes):
        for other in accesses:
            if found.places[other.op] == found.places[store.op]:
                if other.op.parent is not store.op.parent:
                    return False  # It would be loaded again after each store.
            elif dependences.in_any_trips(store, other, top):
                return False
    return True
