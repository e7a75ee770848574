"""The state of the forward walk that places each tensor, and the test for a safe write.

A write in place is safe if all of these hold:

1. The buffer is writable: no constant, read-only argument, or buffer that has been handed over.
2. It belongs to the innermost parallel region around the write.
3. No op around the write is updating an overlapping part itself.
4. No tensor in an overlapping part may be read afterwards, on this trip or a later one.
5. The op's other operands do not overlap it, unless they are accessed elementwise in the very
   same place. `operations.py` checks this one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..analysis import parts
from ..analysis.accesses import repeats
from ..analysis.indices import LinearForms
from ..analysis.parts import WHOLE, Path
from ..dialects.common.slices import Slice
from ..ir import BaseMemRefType, Block, Operation, Use, Value
from .copies import layouts
from .liveness import Liveness, PendingRead
from .options import Options
from .plan import Buffer, Copy, Place, Plan, Reason
from .scope import is_parallel

# Bounds the work for one write. A buffer with more pending reads than this is not written.
MOST_COMPARISONS = 256


class LateDecisions(NamedTuple):
    """Decisions that turn out to be needed only after their op. The walk is then repeated."""

    copied_inits: set[Use]
    snapshots: set[Operation]
    dense_parameters: set[int]

    def count_all(self) -> int:
        return len(self.copied_inits) + len(self.snapshots) + len(self.dense_parameters)


class State:
    def __init__(
        self, plan: Plan, liveness: Liveness, late: LateDecisions, options: Options, analyse: bool
    ) -> None:
        self.plan = plan
        self.liveness = liveness
        self.late = late
        self.options = options
        self.analyse = analyse
        self.forms = LinearForms()
        self.position = 0
        self.depth = 0
        self.loop_start = -1  # The position of the innermost loop.
        self.undefined: set[Value] = set()
        self.written_parameters: set[int] = set()
        self.exposed_parameters: set[int] = set()
        self.constants = Buffer(None, born=0, depth=0, refusal="it is a constant")

    @contextmanager
    def entering(self, op: Operation) -> Iterator[None]:
        outer = self.depth, self.loop_start
        self.depth += is_parallel(op)
        if repeats(op):
            self.loop_start = self.position + 1
        yield
        self.depth, self.loop_start = outer

    def new_buffer(self, origin: Value | None, dense: bool = True) -> Buffer:
        return Buffer(origin, self.position, self.depth, dense)

    def pointer_to(self, origin: Value, targets: list[Place]) -> Buffer:
        pointer = self.new_buffer(origin, all(t.buffer.dense and not t.path for t in targets))
        pointer.targets = targets
        return pointer

    def settle(self, value: Value, place: Place, type: BaseMemRefType) -> None:
        self.plan.places[value], self.plan.types[value] = place, type
        if self.liveness.is_read(value) and value not in self.undefined:
            for buffer, path in place.views():
                if buffer is not self.constants:
                    buffer.live_values.append((value, path, place.buffer))

    def path_of(self, slice: Slice | None, whole: Value, view: Value | None = None) -> Path:
        shape = view.type.shape if view and slice else None
        return parts.slice_path(self.forms, slice, whole.type.shape, shape) if slice else WHOLE

    # Operands.

    def place(self, op: Operation, position: int) -> Place:
        return self.plan.places[op.operands[position]]

    def type(self, op: Operation, position: int) -> BaseMemRefType:
        copy = self.plan.copies.get((op, position))
        return copy.type if copy else self.plan.types[op.operands[position]]

    def copy(
        self,
        op: Operation,
        position: int,
        reason: Reason | str,
        contents: bool = True,
        like: BaseMemRefType | None = None,
    ) -> Place:
        """Give an operand a new buffer, in the memory space of `like` or its own."""
        operand = op.operands[position]
        type = layouts.dense_type(operand.type, (like or self.plan.types[operand]).space)
        reason = Reason(reason, operand) if isinstance(reason, str) else reason
        self.plan.copies[op, position] = Copy(
            type, contents and operand not in self.undefined, reason
        )
        return Place(self.new_buffer(operand))

    # Writes.

    def live_values(self, buffer: Buffer) -> Iterator[tuple[Value, Path, Buffer]]:
        """The tensors in a buffer that may still be read. Dead ones are dropped for good."""
        live_values, last_read, index = buffer.live_values, self.liveness.last_read, 0
        while index < len(live_values):
            if last_read[live_values[index][0]] < self.position:
                live_values[index] = live_values[-1]
                live_values.pop()
            else:
                yield live_values[index]
                index += 1

    def conflict(
        self, op: Operation, place: Place, inside: bool = True, edge: Block | None = None
    ) -> Reason | None:
        """Why `op` may not write `place`, by conditions 1 to 4."""
        if not self.analyse:
            return Reason("every write gets a copy")
        budget = MOST_COMPARISONS
        for buffer, path in place.views():
            if buffer.refusal is not None:
                return Reason(buffer.refusal, buffer.origin)
            if buffer.depth < self.depth and self.options.check_parallel_regions:
                return Reason("threads would share it", buffer.origin)
            if any(parts.may_overlap(updated, path) for updated in buffer.open_updates):
                return Reason("an op around this one is updating it", buffer.origin)
            for value, held, through in self.live_values(buffer):
                if through is place.buffer and buffer is not through:
                    continue  # Already compared, and more exactly, at the pointer.
                budget -= 1
                if parts.may_overlap(held, path):
                    for read in self.liveness.reads_from(value, op, inside, edge):
                        budget -= 1
                        if budget < 0 or self._sees(read, value, held, path):
                            return Reason("its contents are read later", value, read)
                if budget < 0:
                    return Reason(f"it holds more than {MOST_COMPARISONS} live values", value)
        return None

    def _sees(self, read: PendingRead, value: Value, held: Path, written: Path) -> bool:
        if read.hole is not None:
            return not parts.contains(parts.extend(held, self.path_of(read.hole, value)), written)
        return parts.may_overlap(parts.extend(held, self.path_of(read.part, value)), written)

    def note_write(self, place: Place) -> None:
        for buffer, _ in place.storage():
            self.written_parameters |= buffer.parameters

    @contextmanager
    def updating(self, places: Iterable[Place]) -> Iterator[None]:
        views = [view for place in places for view in place.views()]
        for buffer, path in views:
            buffer.open_updates.append(path)
        yield
        for buffer, _ in views:
            buffer.open_updates.pop()

    def freeze(self, place: Place, reason: str) -> None:
        for buffer, _ in place.storage():
            buffer.refusal = buffer.refusal or reason
            self.exposed_parameters |= buffer.parameters

    def can_hand_over(self, place: Place, since: int) -> bool:
        """Whether another value could own it for good: it is all of one writable buffer, made no
        earlier than position `since`."""
        buffer = place.buffer
        return (
            buffer.targets is None
            and buffer.refusal is None
            and not buffer.fixed
            and not buffer.open_updates
            and buffer.born >= since
            and parts.is_whole(place.path)
        )

    def hand_over(self, buffer: Buffer) -> None:
        self.written_parameters |= buffer.parameters
        buffer.refusal = "its buffer has gone to another value"

    def ask_for_dense_parameter(self, place: Place) -> None:
        """A private function takes any layout, unless that costs a copy: then a dense one."""
        if self.options.whole_program:
            for buffer, _ in place.storage():
                self.late.dense_parameters.update(buffer.parameters)
