"""Places the tensors that loops carry and that branches merge.

Where control merges, the result points to whichever buffer arrived: nothing is copied. A loop
takes its operands' buffers as a write does, and inside it each argument is a buffer of its own.
Each yield then either is that same buffer ("stays"), or hands over another whole buffer that the
loop owns, which is how buffers rotate, or is copied.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.channels import passed_span
from ..ir import Block, Operation, Use, Value
from .copies import layouts
from .effects import is_tensor, tensor_positions
from .plan import Buffer, Place, Reason, distinct_storage
from .state import State

# Bounds the work for each use of a merged value. One that could be in more buffers is copied.
MOST_TARGETS = 16

Incoming = Sequence[tuple[Value, Sequence[Use]]]


def merge(state: State, incoming: Incoming, op: Operation | None = None) -> None:
    """Place values that are each one of several operands. `op` has them as its results."""
    arrivals = [_arrivals(state, value, sources) for value, sources in incoming]
    storage = [distinct_storage(places) for places in arrivals]
    claims = Counter(place.buffer for places in storage for place in places)
    for (value, sources), places, targets in zip(incoming, arrivals, storage):
        type = layouts.join(state.type(*source) for source in sources)
        assert type is not None
        if all(user.operands[position] in state.undefined for user, position in sources):
            state.undefined.add(value)
        if all(place.is_same(places[0]) for place in places) or len(places) == 1:
            place = places[0]
        elif op is not None and all(
            claims[target.buffer] == 1 and _is_dead_after(state, op, target) for target in targets
        ):
            # All are dead otherwise, so the result owns them as one new buffer. A chain of
            # conditionals then does not pile up the buffers that a value may be in.
            for target in targets:
                state.hand_over(target.buffer)
            place = Place(state.new_buffer(value, all(target.buffer.dense for target in targets)))
        else:
            place = Place(state.pointer_to(value, targets))
        state.settle(value, place, type)


def _arrivals(state: State, value: Value, sources: Sequence[Use]) -> list[Place]:
    places = [state.place(*source) for source in sources]
    types = [state.type(*source) for source in sources]
    crowded = len({t.buffer for p in places for t in p.storage()}) > max(MOST_TARGETS, len(places))
    mismatched = layouts.join(types) is None
    for i, source in enumerate(sources):
        if crowded and places[i].buffer.targets:
            reason = Reason(f"it could be in more than {MOST_TARGETS} buffers", value)
            places[i] = state.copy(*source, reason)
        elif mismatched and types[i] is not layouts.dense_type(types[0]):
            reason = Reason("the branches' buffers have different types", value)
            places[i] = state.copy(*source, reason, like=types[0])
    # The result of a recursive call is nowhere until its function has been analysed once.
    return [place for place in places if place.buffer.targets != []] or places


def _is_dead_after(state: State, op: Operation, place: Place) -> bool:
    buffer = place.buffer
    return (
        not (buffer.parameters or buffer.carried)
        and state.can_hand_over(place, state.loop_start)
        and state.conflict(op, place, inside=False) is None
    )


class Carried(NamedTuple):
    """A tensor that a loop carries."""

    position: int  # Among the loop's operands.
    argument: Value
    outside: Place
    inside: Buffer


def enter_loop(state: State, op: Operation) -> list[Carried]:
    """Take the operands' buffers. The caller is outside the loop."""
    carried: list[Carried] = []
    taken: defaultdict[Buffer, list[Place]] = defaultdict(list)
    for position in tensor_positions(op.operands):
        argument, place = op.body.args[position - len(op.operands)], state.place(op, position)
        if (op, position) in state.late.copied_inits:
            reason: Reason | None = Reason("the loop trades its buffer for another")
        elif any(place.may_overlap(other) for t in place.storage() for other in taken[t.buffer]):
            reason = Reason("the loop carries it twice", op.operands[position])
        else:
            reason = state.conflict(op, place)
        if reason is not None:
            result = None if op.name == "scf.while" else op.results[position - len(op.operands)]
            needed = any(value and state.liveness.is_read(value) for value in (argument, result))
            place = state.copy(op, position, reason, needed)
        state.note_write(place)
        for target in place.storage():
            taken[target.buffer].append(place)
        inside = state.new_buffer(argument, layouts.is_dense(state.type(op, position)))
        inside.carried, inside.fixed = True, op.name == "scf.forall"
        inside.parameters = frozenset().union(*(p.buffer.parameters for p in place.storage()))
        carried.append(Carried(position, argument, place, inside))
    return carried


def yield_to_loop(state: State, op: Operation, end: Operation, carried: list[Carried]) -> None:
    """Decide the yields. The caller is still inside the loop."""
    plan, first = state.plan, len(op.operands) - len(end.operands)
    places = {entry: state.place(end, entry.position - first) for entry in carried}
    taken = {entry.inside for entry in carried if places[entry].is_same(Place(entry.inside))}
    plan.staying.update(entry.argument for entry in carried if entry.inside in taken)
    left = []
    for entry in carried:
        place, type = places[entry], state.type(end, entry.position - first)
        if entry.argument in plan.staying:
            continue
        fits = layouts.fits(type, plan.types[entry.argument])
        if fits and place.buffer not in taken and state.can_hand_over(place, state.loop_start):
            taken.add(place.buffer)
        else:
            left.append(entry)
    arguments = {entry.inside for entry in carried}
    for entry in left:
        use, own = (end, entry.position - first), Place(entry.inside)
        overlaps = (t for t in places[entry].storage() if t.buffer in arguments)
        if (
            entry.argument.type.is_static
            and entry.inside not in taken
            and entry.inside.refusal is None
            and all(target.is_same(own) for target in overlaps)
        ):
            plan.copied_back.add(use)
            plan.staying.add(entry.argument)
        else:
            reason = "the next trip needs it in a buffer of its own"
            state.copy(*use, reason, like=plan.types[entry.argument])


def leave_loop(state: State, op: Operation, carried: list[Carried]) -> None:
    """Place the results. The caller is outside the loop again."""
    plan = state.plan
    rotating = [entry for entry in carried if entry.argument not in plan.staying]
    parameters = frozenset().union(*(entry.inside.parameters for entry in rotating))
    for entry in rotating:
        plan.rotating.add(entry.argument)
        state.ask_for_dense_parameter(entry.outside)
        type = plan.types[entry.argument]
        takes_new_buffers = layouts.fits(layouts.dense_type(type), type)
        if takes_new_buffers and state.can_hand_over(entry.outside, state.loop_start):
            state.hand_over(entry.outside.buffer)
        else:
            state.late.copied_inits.add((op, entry.position))
    if op.name == "scf.while":
        for entry in rotating:
            entry.inside.carried = False
        outside = {e.inside: e.outside for e in carried if e.argument in plan.staying}
        _leave_while(state, op, outside, parameters)
        return
    for entry in carried:
        result, place = op.results[entry.position - len(op.operands)], entry.outside
        if entry.argument not in plan.staying:
            place = Place(state.new_buffer(result, entry.inside.dense))
            place.buffer.parameters = parameters
            plan.rotating.add(result)
        state.settle(result, place, plan.types[entry.argument])


def _leave_while(
    state: State, op: Operation, outside: dict[Buffer, Place], parameters: frozenset[int]
) -> None:
    """The results are what the condition forwards, seen from outside the loop."""

    def exported(place: Place) -> Place:
        return outside[place.buffer].within(place.path) if place.buffer in outside else place

    condition = op.body.terminator
    for result in filter(is_tensor, op.results):
        place = state.place(condition, result.index + 1)
        if place.buffer.targets:
            targets = distinct_storage([exported(target) for target in place.storage()])
            place = Place(state.pointer_to(result, targets))
        for buffer, _ in place.storage():
            if buffer.born >= state.liveness.start[op]:
                buffer.parameters |= parameters  # It may be any of the buffers that rotate.
        state.settle(result, exported(place), state.type(condition, result.index + 1))


def insert_in_parallel(state: State, end: Operation) -> None:
    """Each thread's insertions go into the shared buffers, whatever else is there."""
    plan, writes = state.plan, []
    for op in end.body.ops:
        (update,), (source, dest) = plan.effects[op].updates, op.operands[:2]
        written = plan.places[dest].within(state.path_of(update.part, dest, source))
        if plan.places[source].is_same(written):
            plan.in_position.add(op)
        else:
            writes.append(written)
    for op in end.body.ops:
        if any(map(state.place(op, 0).may_overlap, writes)):
            plan.in_position.discard(op)
            state.copy(op, 0, "an insertion would overwrite it")


def branch_to_loops(state: State, branch: Operation, headers: dict[Block, set[int]]) -> None:
    """Give each argument of a loop's first block a buffer of its own.

    `headers` collects, for each such block, the function's arguments that those may be.
    """
    handed: list[Buffer] = []
    for edge, successor in enumerate(branch.successors):
        if successor not in headers:
            continue
        start, taken = state.liveness.start[successor], set()
        goes_back = start <= state.position
        for argument, position in zip(successor.args, passed_span(branch, edge)):
            if not is_tensor(argument):
                continue
            place, type = state.place(branch, position), state.type(branch, position)
            wanted = state.plan.types.setdefault(argument, layouts.dense_type(type))
            reason = None
            if (
                place.buffer in taken
                or type is not wanted
                or not place.buffer.dense
                or not state.can_hand_over(place, start if goes_back else state.loop_start)
            ):
                reason = "the loop needs it in a buffer of its own"
            if refusal := reason or state.conflict(branch, place, edge=successor):
                state.copy(branch, position, refusal, like=wanted)
            else:
                taken.add(place.buffer)
                headers[successor] |= place.buffer.parameters
                handed += [] if goes_back else [place.buffer]
    for buffer in handed:
        state.hand_over(buffer)
