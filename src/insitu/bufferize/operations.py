"""Decides from an op's `Effects` which operands it updates in place, and places its results."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis import parts
from ..errors import CompileError
from ..ir import (
    CAST,
    INSERTION,
    RESHAPE,
    SLICE,
    VIEW,
    BaseMemRefType,
    Operation,
    Value,
    is_unranked,
)
from .copies import layouts
from .effects import Effects, Update, View, is_tensor
from .plan import Place, Reason
from .state import State
from .summaries import memory_space


def operand_places(state: State, op: Operation, effects: Effects) -> dict[int, Place]:
    """Decide each update. Returns the place of each updated or copied operand."""
    chosen: dict[int, Place] = {}
    for update in effects.updates:
        chosen[update.operand] = _place_update(state, op, effects, update, chosen)
    return chosen


def _place_update(
    state: State, op: Operation, effects: Effects, update: Update, chosen: dict[int, Place]
) -> Place:
    position, operand = update.operand, op.operands[update.operand]
    if (op, position) in state.plan.copies:
        return Place(state.new_buffer(operand))
    place = state.place(op, position)
    source = None if update.source is None else op.operands[update.source]
    written = place.within(state.path_of(update.part, operand, source))
    if source is not None and state.plan.places[source].is_same(written):
        state.plan.in_position.add(op)
        return place
    reason = state.conflict(op, written)
    clashes = [] if reason else list(_clashes(state, op, effects, position, written, chosen))
    if clashes and clashes == [update.source]:
        if shift := _shift(state, op, state.place(op, clashes[0]), written):
            state.plan.shifts[op] = shift
        else:
            state.copy(op, clashes[0], "it overlaps the place where it goes")
    elif clashes:
        reason = Reason("the op also reads it, in another order", op.operands[clashes[0]])
    if reason is None:
        state.note_write(written)
        return place
    if update.required and not state.options.whole_program and state.analyse:
        notes = [("it is read here", reason.read.op.loc)] if reason.read else []
        message = f"'{op.name}' op cannot write its destination in place: {reason.text}"
        raise CompileError(message, op.loc, notes)
    needs_contents = not (update.overwrites and parts.is_whole(state.path_of(update.part, operand)))
    return state.copy(op, position, reason, needs_contents)


def _shift(state: State, op: Operation, source: Place, target: Place) -> tuple[int, int] | None:
    """Upstream's conventions have a temporary here."""
    is_possible = (
        state.options.whole_program and op.has(INSERTION) and source.buffer is target.buffer
    )
    return parts.shift(source.path, target.path) if is_possible else None


def _clashes(
    state: State,
    op: Operation,
    effects: Effects,
    position: int,
    written: Place,
    chosen: dict[int, Place],
) -> Iterator[int]:
    """The other operands that rule out the write, by condition 5 of `state.py`."""
    in_step = effects.in_step_with(position)
    accesses = [(read.operand, read.part) for read in effects.reads]
    # Another destination is written too, or else may be read from where it is.
    accesses += [
        (u.operand, None) for u in effects.updates if u.operand in chosen or not u.overwrites
    ]
    for other, part in accesses:
        operand = op.operands[other]
        is_written = other in chosen and (op, other) not in state.plan.copies
        if other == position or (operand in state.undefined and not is_written):
            continue
        if (op, other) in state.plan.copies and not effects.is_separable(other):
            continue
        place = chosen[other] if is_written else state.place(op, other)
        if (
            place.may_overlap(written)
            and place.within(state.path_of(part, operand)).may_overlap(written)
            and (is_written or other not in in_step or not place.is_same(written))
        ):
            yield other


def place_results(state: State, op: Operation, effects: Effects, chosen: dict[int, Place]) -> None:
    if effects.view is not None:
        _place_view(state, op, effects.view)
        return
    updated = {update.result: update.operand for update in effects.updates}
    for result in op.results:
        if result.index in updated:
            position = updated[result.index]
            state.settle(result, chosen[position], state.type(op, position))
        elif is_tensor(result):
            if effects.undefined:
                state.undefined.add(result)
            buffer = state.constants if effects.constant else state.new_buffer(result)
            place = Place(buffer, parts.SOMEWHERE if effects.constant else parts.WHOLE)
            state.settle(result, place, _new_type(state, op, result))


def _new_type(state: State, op: Operation, result: Value) -> BaseMemRefType:
    """In the memory space that the op names, or else that of its first tensor operand."""
    space = op.props.get("memory_space") or memory_space(result.type, state.options)
    source = next(filter(is_tensor, op.operands), None)
    if space is None and source is not None:
        space = state.plan.types[source].space
    elif space is None and state.options.must_infer_memory_space:
        raise op.error("could not infer memory space")
    return layouts.dense_type(result.type, None if getattr(space, "value", None) == 0 else space)


def _place_view(state: State, op: Operation, view: View) -> None:
    if op.has(VIEW) and not any(map(op.has, (SLICE, RESHAPE, CAST))):
        raise op.error("cannot be bufferized as a view: it is no slice, reshape or cast")
    source, result, place = op.operands[0], op.result, state.place(op, 0)
    is_dense = place.buffer.dense and parts.is_whole(place.path)
    type = view.type(state.type(op, 0))
    if is_unranked(source.type) and view.reshaped and not is_dense:
        type = None
    elif is_unranked(source.type) and is_dense and type is not None:
        type = layouts.dense_type(type)
    if type is None:
        state.ask_for_dense_parameter(place)
        place = state.copy(op, 0, "its layout does not admit this view")
        type = view.type(state.type(op, 0))
        assert type is not None
    if source in state.undefined:
        state.undefined.add(result)
    if view.reshaped:
        steps = parts.reshape_path(source, result)
    else:
        steps = state.path_of(view.slice, source, result)
    state.settle(result, place.within(steps), type)
