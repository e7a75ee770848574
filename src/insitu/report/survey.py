"""Lowers a program once, and lists every buffer and copy that is left in it."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from ..analysis.accesses import BufferAccesses
from ..analysis.indices.sizes import Size, dims_in, evaluate, spell
from ..backend.lowered import Lowered
from ..bufferize.memory import ALIGNMENT, Arena
from ..bufferize.memory.arena import OnHeap
from ..bufferize.memory.heap import why_on_heap
from ..bufferize.memory.planner import Request, in_sections, lower_bound, pieces_of
from ..dialects import func
from ..errors import InputError, Location, Source
from ..importers.model import Model
from ..ir import ALLOCATION, ON_HEAP, Operation
from ..pipeline import stages
from ..pipeline.settings import Options
from ..provenance import purpose_at
from .moves import Move, measured, moves_in, static_bytes
from .reasons import Story, buffer_story, call_story, copy_story
from .records import Buffer, Copy, Frame, Item, Note, Report, Variable
from .sites import position, site_of
from .weights import weights_of


class Survey(NamedTuple):
    report: Report
    stories: list[tuple[Item, Story]]
    lowered: Lowered


def survey(model: Model, options: Options, schedule: Source | None, dynamic_size: int) -> Survey:
    surveyor = _Surveyor()
    module = model.for_sizes(options.sizes).module()
    lowered = stages.lower(module, options, schedule, surveyor.look_at_buffers)
    arena, sizes = lowered.arena, _evaluated(lowered.arena, dynamic_size)
    needs = {each.function: sizes[arena.frames[each.function].size] for each in lowered.entries}
    entry = max(needs, key=needs.__getitem__)
    size = arena.frames[entry].size
    state = [
        Variable(each.name, str(each.type), each.size, each.offset, site_of(each.location))
        for each in lowered.state.variables
    ]
    frames, peak = surveyor.list_arena(arena, entry, sizes)
    surveyor.list_the_rest(lowered.module, arena, entry)
    buffers = sorted(surveyor.buffers, key=_by_size)
    for id, buffer in enumerate(buffers):
        buffer.id = id
    weights = weights_of(lowered.module, options.target.alignment)
    report = Report(
        file=model.name,
        entry=_name(entry),
        target=options.target.name,
        arena_bytes=sizes[size],
        arena_formula=_formula(size),
        dynamic_size=dynamic_size if dims_in([size]) else None,
        lower_bound=frames[0].lower_bound,
        peak=sorted(buffer.id for buffer in peak),
        frames=frames,
        weight_bytes=sum(weight.bytes for weight in weights),
        weights=weights,
        buffers=buffers,
        copies=sorted(surveyor.copies.values(), key=_by_size),
        entries={_name(function): need for function, need in needs.items()},
        state_bytes=lowered.state.size,
        state=sorted(state, key=lambda variable: -variable.bytes),
    )
    return Survey(report, surveyor.stories, lowered)


def _by_size(item: Item) -> tuple[bool, int]:
    return item.bytes is not None, -(item.bytes or 0)


def _name(function: Operation) -> str:
    return str(function.props["sym_name"])


def _formula(size: Size) -> str | None:
    return None if isinstance(size, int) else spell(size, "arg{}_dim{}".format)


def _evaluated(arena: Arena, dynamic_size: int) -> dict[Size, int]:
    sizes = [frame.size for frame in arena.frames.values()]
    sizes += [n for f in arena.frames.values() for p in f.placements for n in (p.size, p.offset)]
    try:
        return dict(zip(sizes, evaluate(sizes, lambda argument, axis: dynamic_size)))
    except OverflowError:
        raise InputError(f"with dynamic sizes of {dynamic_size}, the arena is too large") from None


class _Surveyor:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.copies: dict[object, Copy] = {}
        self.stories: list[tuple[Item, Story]] = []
        # By location, which is made an op's own so that it leads to the op's clones too.
        self._allocations: dict[Location | None, Story] = {}
        self._owners: dict[Location | None, Operation] = {}
        self._seen: set[Location | None] = set()

    def look_at_buffers(self, module: Operation, entries: Sequence[Operation]) -> None:
        """Before loops move into functions for threads, and buffers become views of the arena."""
        for function in func.functions(module):
            if func.is_external(function):
                continue
            accesses = BufferAccesses(function)
            for op in function.walk():
                if op.has(ALLOCATION):
                    op.loc = copy(op.loc)
                    self._owners[op.loc] = function
                    self._allocations[op.loc] = buffer_story(op, accesses)
            for move in moves_in(function, accesses):
                move.op.loc = copy(move.op.loc)
                self._seen.add(move.op.loc)
                self._add_copy(function, move, copy_story(move, accesses, entries))

    def _add_copy(self, function: Operation, move: Move, story: Story) -> None:
        """The stores that one op makes from one buffer to another are one copy."""
        op = move.op
        key = op if op.name == "memref.copy" else (position(op.loc), move.source, move.target)
        if (known := self.copies.get(key)) is not None:
            is_static = known.bytes is not None and move.bytes is not None
            known.bytes = (known.bytes or 0) + (move.bytes or 0) if is_static else None
        elif move.bytes != 0 and move.repeats != 0:
            self.copies[key] = Copy(
                function=_name(function),
                kind=story.kind,
                bytes=move.bytes,
                site=site_of(story.location),
                reason=story.reason,
                notes=list(story.notes),
                repeats=move.repeats,
            )
            self.stories.append((self.copies[key], story))

    def _add_buffer(self, function: Operation, op: Operation, story: Story | None = None) -> Buffer:
        is_call = op.name == "func.call"
        story = story or self._allocations.get(op.loc) or buffer_story(op, None)
        type = "bytes" if is_call else str(op.result.type)
        buffer = Buffer(
            function=_name(function),
            kind=story.kind,
            bytes=None if is_call else static_bytes(op.result.type),
            site=site_of(story.location),
            reason=story.reason,
            notes=list(story.notes),
            place="arena",
            type=type.removeprefix("memref<").removesuffix(">"),
            callee=op.props["callee"] if is_call else None,
        )
        self.buffers.append(buffer)
        self.stories.append((buffer, story))
        return buffer

    def list_arena(
        self, arena: Arena, entry: Operation, sizes: dict[Size, int]
    ) -> tuple[list[Frame], list[Buffer]]:
        """The frames, and the buffers of the peak."""
        frames: dict[str, Frame] = {}
        peak_bytes: dict[str, int] = {}
        peaks: dict[str, list[Buffer]] = {}
        for function, frame in arena.frames.items():  # Callees come first.
            placed = [p for p in frame.placements if sizes[p.size]]
            lives = [pieces_of(Request(p.lower, p.upper, 1), p.spans) for p in placed]
            steps = in_sections([piece for life in lives for piece in life])
            unread, owners, least, live = iter(steps), [], [], []
            for placement, life in zip(placed, lives):
                op, size = placement.op, sizes[placement.size]
                pieces = list(islice(unread, len(life)))
                lower, upper = pieces[0].lower, pieces[-1].upper
                if op.name == "func.call":
                    # A better plan would be free to spread a callee's buffers, or to pack them.
                    callee = frames[op.props["callee"]]
                    threads = _frames_in(size, callee)
                    buffer = self._add_buffer(function, op, call_story(op, threads))
                    least.append(Request(lower, upper, callee.lower_bound * threads))
                    live.append(peak_bytes[callee.function] * threads)
                else:
                    buffer = self._add_buffer(function, op)
                    least += [Request(r.lower, r.upper, size, placement.alignment) for r in pieces]
                    live += [size] * len(pieces)
                buffer.bytes, buffer.formula = size, _formula(placement.size)
                buffer.offset, buffer.lower, buffer.upper = sizes[placement.offset], lower, upper
                buffer.gaps = [[a.upper, b.lower] for a, b in pairwise(pieces) if a.upper < b.lower]
                owners += [buffer] * len(pieces)
            name = _name(function)
            step, peak_bytes[name], count = _fullest_step(steps, live)
            peaks[name] = [b for b, r in zip(owners, steps) if r.lower <= step < r.upper]
            frames[name] = Frame(name, sizes[frame.size], lower_bound(least), count, step)
        first = frames.pop(_name(entry))
        peak = list(peaks[first.function])
        for buffer in peak:
            peak += peaks[buffer.callee] if buffer.callee and buffer.kind == "call" else []
        others = sorted(frames.values(), key=lambda frame: -frame.bytes)
        return [first, *others], [buffer for buffer in peak if buffer.kind != "call"]

    def list_the_rest(self, module: Operation, arena: Arena, entry: Operation) -> None:
        """The buffers outside the arena, and the copies that the last stages added."""
        for op in arena.loans:
            self._add_buffer(self._owners.get(op.loc, entry), op).place = "result"
        planned = {op.loc: why for op, why in arena.heap.items()}
        for function in func.functions(module):
            for op in function.walk():
                if op.name == "memref.alloca":
                    self._add_buffer(function, op).place = "stack"
                elif op.has(ON_HEAP):
                    buffer = self._add_buffer(function, op)
                    why, cause = _why_on_heap(op, arena, planned)
                    buffer.place = "heap"
                    buffer.reason += f" It is on the heap because {why}."
                    if cause is not None:
                        text = f"its size depends on {cause.what}"
                        buffer.notes.append(Note(text, site_of(cause.location)))
                elif op.name == "memref.copy" and op.loc not in self._seen:
                    move = measured(op, None, None, *(value.type for value in op.operands))
                    self._add_copy(function, move, copy_story(move, None, [entry]))


def _why_on_heap(op: Operation, arena: Arena, planned: dict[Location | None, OnHeap]) -> OnHeap:
    purpose = purpose_at(op.loc)
    if op in arena.heap or op.name == "memref.realloc" or (purpose and purpose.kind == "ownership"):
        return why_on_heap(op, arena)
    # By now, an allocation may have been cloned, or be what a clone was lowered to.
    return planned.get(op.loc) or OnHeap("it is a copy that its receiver frees")


def _frames_in(size: int, callee: Frame) -> int:
    """A call on several threads has a frame for each, on cache lines of its own."""
    return -(-size // (callee.bytes + -callee.bytes % ALIGNMENT))


def _fullest_step(lives: Sequence[Request], sizes: Sequence[int]) -> tuple[int, int, int]:
    """The first step with the most live bytes, those bytes, and the number of steps."""
    steps = max((life.upper for life in lives), default=0)
    changes = [0] * (steps + 1)
    for life, size in zip(lives, sizes):
        changes[life.lower] += size
        changes[life.upper] -= size
    live = list(accumulate(changes))
    return live.index(max(live)), max(live), steps
