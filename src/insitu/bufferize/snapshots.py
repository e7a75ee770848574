"""Tensors that are made from the program's own memrefs, which may change under them."""

from __future__ import annotations

from ..analysis.effects import own_effects
from ..analysis.hazards import Hazards, usage_of
from ..dialects import func
from ..ir import BaseMemRefType, Operation, Value
from ..ir.symbols import is_public
from ..ir.views import view_root
from .copies import layouts
from .plan import Buffer, Place
from .state import State

# Arguments and globals may all be the same memory. What a loop or a call gives may be anything.
_SHARED, _ANYWHERE = "shared", "anywhere"


def _memory(buffer: Value) -> Value | str:
    buffer = view_root(buffer)
    if buffer.defined_by("memref.alloc", "memref.alloca", "bufferization.clone"):
        return buffer
    if (cast := buffer.defined_by("bufferization.to_buffer")) and cast.props["read_only"]:
        return buffer
    is_shared = func.function_taking(buffer) or buffer.defined_by("memref.get_global")
    return _SHARED if is_shared else _ANYWHERE


class Snapshots:
    """A `to_tensor` shares its memref, unless that is written while the tensor is still needed."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._sharing: dict[Value | str, dict[Operation, Buffer]] = {}
        self._origins: dict[Buffer, Operation] = {}
        self._hazards: Hazards | None = None

    def place(self, op: Operation) -> None:
        state, type = self._state, op.operands[0].type
        assert isinstance(type, BaseMemRefType)
        if op in state.late.snapshots:
            state.plan.snapshots.add(op)
            state.settle(op.result, Place(state.new_buffer(op.result)), layouts.dense_type(type))
            return
        buffer = state.new_buffer(op.result, layouts.is_dense(type))
        buffer.fixed = True
        if not (op.props["writable"] and op.props["restrict"]):
            buffer.refusal = "its memref is not marked both restrict and writable"
        self._sharing.setdefault(_memory(op.operands[0]), {})[op] = buffer
        self._origins[buffer] = op
        state.settle(op.result, Place(buffer), type)

    def note_writes(self, op: Operation) -> None:
        if not self._sharing:
            return
        effects = own_effects(op)
        written: list[Value | str] = [_memory(buffer) for buffer in effects.writes + effects.frees]
        if effects.unknown and op.name not in ("vector.print", "cf.assert"):
            passed = (value for value in op.operands if isinstance(value.type, BaseMemRefType))
            written += [_SHARED, *map(_memory, passed)]
        if written:
            for memory in list(self._sharing) if _ANYWHERE in written else {*written, _ANYWHERE}:
                self._check(op, self._sharing.get(memory, {}))

    def note_exposure(self, cast: Operation, place: Place) -> None:
        """A `to_buffer` that shares a memref needs it unchanged for as long as it is used."""
        for buffer, _ in place.storage():
            origin = self._origins.get(buffer)
            if origin is not None and not self._lasts(origin, cast):
                self._state.late.snapshots.add(origin)

    def _lasts(self, origin: Operation, cast: Operation) -> bool:
        if origin.props["writable"] and origin.props["restrict"]:
            return True
        if self._hazards is None:
            self._hazards = Hazards(next(o for o in cast.ancestors() if o.name == "func.func"))
        usage, source = usage_of(cast.result), origin.operands[0]
        if usage.others or any(op.name == "bufferization.to_tensor" for op in usage.reads):
            return self._hazards.is_kept_for_good(source, origin)
        return self._hazards.is_kept(source, origin, [*usage.reads, *usage.returns])

    def note_return(self, op: Operation) -> None:
        """The caller cannot know that a result shares memory that it may write."""
        places = self._state.plan.places
        is_for_outside = is_public(op.block.owner)
        returned = {p.buffer for v in op.operands if v in places for p in places[v].storage()}
        for memory in (_SHARED, _ANYWHERE):
            for origin, buffer in self._sharing.get(memory, {}).items():
                is_trusted = origin.props["restrict"] and (is_for_outside or memory != _SHARED)
                if buffer in returned and not is_trusted:
                    self._state.late.snapshots.add(origin)

    def _check(self, op: Operation, sharing: dict[Operation, Buffer]) -> None:
        state = self._state
        for origin, buffer in list(sharing.items()):
            live_values = [value for value, _, _ in state.live_values(buffer)]
            if buffer.open_updates or any(
                value in op.operands or any(state.liveness.reads_from(value, op))
                for value in live_values
            ):
                state.late.snapshots.add(origin)
                del sharing[origin]
            elif not live_values and buffer.refusal is not None:
                del sharing[origin]  # Nothing is in it, and nothing can come.
