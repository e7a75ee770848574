"""Which contents are still to be read.

One backward walk records, for each tensor and each block, the ops of that block in or under
which the tensor is read. A query then climbs from an op to the tensor's definition, and so never
sees the reads of a branch that excludes the op. Shape queries and full overwrites read nothing,
and a view reads its source only if the view is read in turn.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..analysis.accesses import repeats
from ..dialects.common.slices import Slice, constant_int
from ..ir import Block, Operation, Region, Value
from ..ir.dominance import number_ops, predecessors
from .effects import Effects, is_tensor, tensor_positions
from .scope import Kind


class PendingRead(NamedTuple):
    op: Operation
    operand: int
    part: Slice | None = None
    hole: Slice | None = None  # A part that is not read.

    def on_any_trip_of(self, loop: Operation) -> PendingRead:
        """Without the slices that differ from trip to trip."""

        def invariant(slice: Slice | None) -> Slice | None:
            values = (i for entries in slice or () for i in entries if isinstance(i, Value))
            moves = any(constant_int(i) is None and loop.defines(i) for i in values)
            return None if moves else slice

        return self._replace(part=invariant(self.part), hole=invariant(self.hole))


class Liveness:
    def __init__(
        self,
        function: Operation,
        kinds: Mapping[Operation, Kind],
        effects: Mapping[Operation, Effects],
    ) -> None:
        self._kinds = kinds
        self._effects = effects
        # Positions in an order in which definitions come before uses.
        self.start: dict[Operation | Block, int] = {}
        self.end: dict[Operation | Block, int] = {}
        self.last_read: dict[Value, int] = {}  # Only tensors that are read have one.
        self._reads: dict[tuple[Value, Block], list[tuple[Operation, PendingRead]]] = {}
        self._live_in: dict[tuple[Value, Block], PendingRead] = {}
        self._live_out: dict[tuple[Value, Block], PendingRead] = {}
        self._predecessors: dict[Region, dict[Block, list[Block]]] = {}
        for op in reversed(number_ops(function, self.start, self.end)):
            if op in kinds:
                for read in self._reads_of(op):
                    self._record(op.operands[read.operand], read)
            elif op.name == "scf.forall.in_parallel":
                # A shared tensor that no thread inserts into is the result as it is.
                inserted = {insertion.operands[1] for insertion in op.body.ops}
                for shared in filter(is_tensor, op.block.args):
                    if shared not in inserted:
                        self._record(shared, PendingRead(op, 0))

    def is_read(self, value: Value) -> bool:
        return value in self.last_read

    def _reads_of(self, op: Operation) -> Iterator[PendingRead]:
        effects = self._effects.get(op)
        if effects is None:
            for position in tensor_positions(op.operands):
                if self._passes_contents(op, position):
                    yield PendingRead(op, position)
            return
        for read in effects.reads:
            yield PendingRead(op, read.operand, read.part)
        for update in effects.updates:
            if not update.overwrites:
                yield PendingRead(op, update.operand)
            elif update.part is not None and not _covers(update.part, op.operands[update.operand]):
                yield PendingRead(op, update.operand, hole=update.part)
        if effects.view is not None and self.is_read(op.result):
            yield PendingRead(op, 0, effects.view.slice)

    def _passes_contents(self, op: Operation, position: int) -> bool:
        kind = self._kinds[op]
        if kind is Kind.SELECT:
            return self.is_read(op.result)
        if kind is Kind.LOOP:
            argument = op.body.args[position - len(op.operands)]
            if op.name == "scf.while":
                return self.is_read(argument)
            # After no trips, or for the parts that no thread writes, the result is the operand.
            return self.is_read(argument) or self.is_read(op.results[position - len(op.operands)])
        parent = op.block.owner
        if kind is Kind.EDGE and not op.successors and self._kinds.get(parent) is Kind.CHOICE:
            return self.is_read(parent.results[position])
        return True

    def _record(self, value: Value, read: PendingRead) -> None:
        home, anchor = value.block, read.op
        while True:
            block = anchor.block
            region = block.parent
            assert region is not None and region.parent is not None
            self._reads.setdefault((value, block), []).append((anchor, read))
            if block is not home and len(region.blocks) > 1:
                self._flow_back(value, block, region, read._replace(part=None, hole=None))
            if region is home.parent:
                break
            anchor = region.parent
        self.last_read[value] = max(self.last_read.get(value, 0), self.end[anchor])

    def _flow_back(self, value: Value, block: Block, region: Region, read: PendingRead) -> None:
        if region not in self._predecessors:
            self._predecessors[region] = predecessors(region)
        pending = [block]
        while pending:
            block = pending.pop()
            if block is value.block or (value, block) in self._live_in:
                continue
            self._live_in[value, block] = read
            for source in self._predecessors[region][block]:
                if source in self.end:
                    self._live_out[value, source] = read
                    self.last_read[value] = max(self.last_read.get(value, 0), self.end[source])
                    pending.append(source)

    def reads_from(
        self, value: Value, op: Operation, inside: bool = True, edge: Block | None = None
    ) -> Iterator[PendingRead]:
        """The reads of `value` that may follow `op`, and those `inside` its regions.

        With `edge`, `op` is a branch that is known to go there.
        """
        home, anchor = value.block.parent, op
        while (block := anchor.parent) is not None:
            for reader, read in self._reads.get((value, block), ()):
                if reader is not anchor:
                    if reader.order < anchor.order:
                        break
                    yield read
                elif (inside and read.op is not op) if anchor is op else repeats(anchor):
                    yield read.on_any_trip_of(anchor)
            if edge is not None and anchor is op:
                onward = self._live_in.get((value, edge))
            else:
                onward = self._live_out.get((value, block)) if self._live_out else None
            if onward is not None:
                yield onward
            parent = block.parent_op
            if block.parent is home or parent is None or parent.name == "func.func":
                return
            anchor = parent


def _covers(part: Slice, whole: Value) -> bool:
    return all(
        size == extent and constant_int(offset) == 0 and (size == 1 or constant_int(stride) == 1)
        for offset, size, stride, extent in zip(*part, whole.type.shape)
    )
