"""Runs the trips of a loop in the lanes of vectors. The loop itself stays for the last few.

                                        %v = for %i in 0 to %m step 8 iter_args(%s = <0, ...>) {
    for %i in 0 to %n iter_args(%s) {     yield %s + read %a[%i] : vector<8xf32>
      yield %s + load %a[%i]       =>   }
    }                                   for %i in %m to %n iter_args(%s = ... + sum of %v) { ... }

A condition that differs between lanes becomes a mask. Inner loops stay loops.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from ...analysis.dependences import Access, access_of
from ...dialects import arith, scf, vector
from ...dialects.common.slices import constant_int, index_value
from ...dialects.vector import building
from ...ir import I1, INDEX, AffineMap, Block, Builder, Operation, Type, Value, VectorType
from ...ir.affine import dim
from ..loops import last_multiple
from ..nest import body_ops
from .forms import converted
from .lockstep import Lockstep, Pattern

_MOST_STEPS = 16  # Of an index that is computed for one lane, and not taken from a vector.


def widen(lockstep: Lockstep, order: Sequence[Operation], width: int) -> None:
    """Puts a vector loop in front, and leaves the loop the trips that are over."""
    loop, builder = lockstep.loop, Builder.before(lockstep.loop)
    type, step = loop.operands[0].type, constant_int(loop.operands[2]) or 1
    lower, upper = (converted(builder, bound) for bound in loop.operands[:2])
    wide_step = index_value(builder, width * step)
    end = last_multiple(builder, lower, upper, wide_step)
    lanes, firsts = _Lanes(builder, lockstep, width), loop.group("initArgs")
    inits = [
        building.neutral(builder, kind, lanes.type(first.type)) if kind else lanes.vector(first)
        for kind, first in zip(lockstep.kinds, firsts)
    ]
    wide = scf.build_for(builder, lower, end, wide_step, inits)
    lanes = lanes.inside(wide.body)
    lanes.start(wide.body.args[0], step)
    lanes.values.update(zip(loop.body.args[1:], wide.body.args[1:]))
    lanes.builder.op("scf.yield", [lanes.run(loop.body, order)])
    rest = []
    for kind, first, result in zip(lockstep.kinds, firsts, wide.results):
        if kind:
            rest.append(building.combine(builder, kind, first, _folded(builder, kind, result)))
        else:
            rest.append(building.extract(builder, result, width - 1))
    loop.set_operands([converted(builder, end, type), *loop.operands[1:3], *rest])


def _folded(builder: Builder, kind: str, lanes: Value) -> Value:
    return builder.value("vector.reduction", [lanes], lanes.type.element, kind=kind)


class _Lanes:
    """Writes one block. A value that is the same in all lanes stays a scalar."""

    def __init__(self, builder: Builder, lockstep: Lockstep, width: int) -> None:
        self.builder, self.lockstep, self.width = builder, lockstep, width
        self.values = ChainMap[Value, Value]()
        self.singles = ChainMap[tuple[Value, int], Value]()  # By lane.
        self.mask: Value | None = None

    def inside(self, block: Block) -> _Lanes:
        inner = _Lanes(self.builder.inside(block), self.lockstep, self.width)
        inner.values, inner.singles = self.values.new_child(), self.singles.new_child()
        return inner

    def type(self, element: Type) -> VectorType:
        return VectorType([self.width], element)

    def start(self, first: Value, step: int) -> None:
        builder, counter = self.builder, self.lockstep.loop.body.args[0]
        for lane in range(self.width):
            index = arith.combine(builder, "addi", first, lane * step) if lane else first
            self.singles[counter, lane] = converted(builder, index, counter.type)
        offsets = builder.value("vector.step", (), self.type(INDEX))
        offsets = converted(builder, offsets, self.type(counter.type))
        offsets = arith.combine(
            builder, "muli", offsets, arith.constant(builder, step, offsets.type)
        )
        firsts = self.vector(self.singles[counter, 0])
        self.values[counter] = arith.combine(builder, "addi", firsts, offsets)

    def get(self, value: Value) -> Value:
        return self.values.get(value, value)

    def vector(self, value: Value) -> Value:
        return building.broadcast(self.builder, self.get(value), [(self.width, False)])

    def single(self, value: Value, lane: int, steps: int = _MOST_STEPS) -> Value:
        if value not in self.lockstep.varying:
            return self.get(value)
        if (value, lane) not in self.singles:
            op = value.op
            if op is None or op.regions or access_of(op) or not steps:
                found = building.extract(self.builder, self.vector(value), lane)
            else:
                operands = {each: self.single(each, lane, steps - 1) for each in op.operands}
                found = self.builder.insert(op.clone(operands)).results[value.index]
            self.singles[value, lane] = found
        return self.singles[value, lane]

    def run(self, block: Block, order: Sequence[Operation] | None = None) -> list[Value]:
        """Returns what the block yields, as vectors."""
        for op in block.ops[:-1] if order is None else order:
            self.builder.loc = op.loc
            self.values.update(zip(op.results, self._compute(op)))
        return list(map(self.vector, block.terminator.operands))

    def _compute(self, op: Operation) -> Sequence[Value]:
        if op.name == "scf.for":
            return self._loop(op)
        if op.name == "scf.if":
            is_uniform = self.mask is None and op.operands[0] not in self.lockstep.varying
            return self._branch(op) if is_uniform else self._both_branches(op)
        if op.name == "cf.assert":
            return self._assert(op)
        access = access_of(op)
        if access and access.writes:
            return self._store(access)
        if self.lockstep.varying.isdisjoint(op.operands):
            return self.builder.insert(op.clone({v: self.get(v) for v in op.operands})).results
        if access:
            return [self._load(access)]
        results = building.like(self.builder, op, list(map(self.vector, op.operands)))
        if (wide := results[0].op) and op.props.get("overflowFlags"):
            # A partial sum, or a lane that is masked off, may overflow where the program does not.
            wide.props["overflowFlags"] = op.definition.defaults["overflowFlags"]
        return results

    def _loop(self, op: Operation) -> Sequence[Value]:
        lower, upper, step = map(self.get, op.operands[:3])
        inits = list(map(self.vector, op.operands[3:]))
        loop = scf.build_for(self.builder, lower, upper, step, inits)
        inner = self.inside(loop.body)
        inner.values.update(zip(op.body.args, loop.body.args))
        inner.builder.op("scf.yield", [inner.run(op.body, body_ops(op))])
        return loop.results

    def _branch(self, op: Operation) -> Sequence[Value]:
        types = [self.type(result.type) for result in op.results]
        branch = scf.build_if(
            self.builder, self.get(op.operands[0]), types, bool(op.regions[1].blocks)
        )
        for old, new in zip(op.regions, branch.regions):
            for source, block in zip(old.blocks, new.blocks):
                inner = self.inside(block)
                inner.builder.op("scf.yield", [inner.run(source)])
        return branch.results

    def _both_branches(self, op: Operation) -> Sequence[Value]:
        builder, outer, holds = self.builder, self.mask, self.vector(op.operands[0])
        no, yes = (arith.constant(builder, bit, holds.type) for bit in (0, 1))
        fails, sides = arith.combine(builder, "xori", holds, yes), []
        for region, condition in zip(op.regions, (holds, fails)):
            self.mask = building.select(builder, outer, condition, no)
            sides += [self.run(block) for block in region.blocks]
        self.mask = outer
        return [building.select(builder, holds, *pair) for pair in zip(*sides)]

    def _assert(self, op: Operation) -> Sequence[Value]:
        builder, holds = self.builder, self.get(op.operands[0])
        if self.mask or isinstance(holds.type, VectorType):
            yes = arith.constant(builder, 1, self.type(I1))
            lanes = building.select(builder, self.mask, self.vector(op.operands[0]), yes)
            holds = _folded(builder, "and", lanes)
        return builder.insert(op.clone({op.operands[0]: holds})).results

    def _indices(self, access: Access, lane: int) -> list[Value]:
        return [self.single(index, lane) for index in access.indices]

    def _row(self, access: Access) -> tuple[list[Value], AffineMap, Value | None]:
        """Where adjacent elements start, their axis, and their mask."""
        pattern, axis, *_ = self.lockstep.walks[access.op]
        indices = self._indices(access, self.width - 1 if pattern is Pattern.BACKWARDS else 0)
        mask = self.mask if access.op in self.lockstep.masked else None
        return indices, AffineMap(len(indices), 0, [dim(axis)]), mask

    def _in_order(self, access: Access, row: Value) -> Value:
        if self.lockstep.walks[access.op].pattern is Pattern.FORWARDS:
            return row
        order = tuple(reversed(range(self.width)))
        return self.builder.value("vector.shuffle", [row, row], row.type, mask=order)

    def _load(self, access: Access) -> Value:
        builder, buffer, element = self.builder, access.buffer, access.buffer.type.element
        if self.lockstep.walks[access.op].pattern is Pattern.SCATTERED:
            places = [self._indices(access, lane) for lane in range(self.width)]
            elements = [builder.value("memref.load", [buffer, indices]) for indices in places]
            return building.stack(builder, self.type(element), elements)
        indices, map, mask = self._row(access)
        type, zero = self.type(element), arith.constant(builder, 0, element)
        if self.lockstep.walks[access.op].pattern is Pattern.STRIDED:
            return self._load_with_gaps(access, indices, map, zero)
        row = vector.transfer_read(builder, buffer, indices, type, zero, map, [True], mask)
        return self._in_order(access, row)

    def _load_with_gaps(
        self, access: Access, indices: list[Value], map: AffineMap, zero: Value
    ) -> Value:
        """Two halves, which overlap as far as it takes to pass no element that a trip loads."""
        builder, (_, axis, stride, below, above) = self.builder, self.lockstep.walks[access.op]
        half, halves = VectorType([length := stride * self.width // 2], zero.type), []
        second = below + (self.width - 1) * stride + above + 1 - length
        for offset in (0, second):
            start = list(indices)
            start[axis] = arith.combine(builder, "addi", indices[axis], offset - below)
            row = vector.transfer_read(builder, access.buffer, start, half, zero, map, [True])
            halves.append(row)
        places = range(below, self.width * stride, stride)
        picks = tuple(at if at < length else at - second + length for at in places)
        return builder.value("vector.shuffle", halves, self.type(zero.type), mask=picks)

    def _store(self, access: Access) -> Sequence[Value]:
        builder, lanes = self.builder, self.vector(access.op.operands[0])
        if self.lockstep.walks[access.op].pattern is Pattern.SCATTERED:
            for lane in range(self.width):
                element = building.extract(builder, lanes, lane)
                builder.op("memref.store", [element, access.buffer, self._indices(access, lane)])
        else:
            indices, map, mask = self._row(access)
            row = self._in_order(access, lanes)
            vector.transfer_write(builder, row, access.buffer, indices, map, [True], mask)
        return []
