"""Turns allocations into views of one arena.

    %t = memref.alloc() : memref<8xf32>      =>      %t = memref.view %arena[%offset][]

Each function has a frame. A call is planned as one more buffer of its caller, the size of the
callee's frame, so callees and branches that are never live together share their bytes. A frame
whose size follows from the entry's shapes is passed those sizes too. `Arena.heap` says why any
allocation stays on the heap. Entries never run at once, so each has its frame at the start of the
same arena.
"""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ... import limits
from ...analysis import calls
from ...analysis.accesses import BufferAccesses, is_buffer, repeats
from ...analysis.indices import Cause, Dim, Linear, Size, folded, maximum, round_up, symbol
from ...analysis.indices.linear import product
from ...analysis.indices.sizes import dims_in, in_order, signed_range, split_product, substitute
from ...dialects import func
from ...dialects.common.slices import index_value
from ...dialects.insitu import thread_count
from ...ir import (
    I8,
    INDEX,
    UNINITIALIZED,
    UNIT,
    Attribute,
    BaseMemRefType,
    Builder,
    DialectType,
    MemRefType,
    Operation,
    Type,
    Value,
    byte_size,
)
from .bounding import Entries, bound_allocations, open_sizes
from .branches import needed_spans
from .computing import SizeWriter, from_arguments, is_size_of_argument, require, start_of
from .frames import ALIGNMENT, Need, lay_out
from .loans import Loan, choose_loans, open_room
from .planner import Request, Span
from .ports import LIVE_IN, LIVE_OUT, is_port

_BYTES = MemRefType([None], I8)
_LARGEST_ON_STACK = 1 << 10
# A size that depends on data may have no better bound than the width of its integer type.
_LARGEST_GUESS = 1 << 30


class Placement(NamedTuple):
    """A buffer, or the frame of a callee. It is live while `Frame.ops[lower:upper]` run."""

    op: Operation  # The call, or the allocation, which is no longer in the module.
    size: Size
    offset: Size  # In the frame.
    lower: int
    upper: int
    alignment: int
    spans: tuple[Span, ...]  # The parts of that time, if branches leave gaps in it.


class Frame(NamedTuple):
    size: Size
    placements: list[Placement]
    ops: list[Operation]  # Of the function as it was, in order, each before those inside it.


class OnHeap(NamedTuple):
    why: str
    cause: Cause | None = None


class Arena(NamedTuple):
    size: Size  # In bytes: that of the largest entry's frame.
    frames: dict[Operation, Frame]  # By function.
    heap: dict[Operation, OnHeap]  # By allocation.
    loans: dict[Operation, Loan]  # The entries' allocations that lie in their results.
    alignment: int = ALIGNMENT


def assign_arena(
    module: Operation,
    entries: Entries,
    vscales: range = range(1, 17),
    has_heap: bool = True,
    alignment: int = ALIGNMENT,
) -> Arena:
    """Give each entry the arena as its last argument, after the buffers for its results.

    The arena has that `alignment`, unless an allocation asks for more.
    """
    names = {entry.props["sym_name"] for entry in entries}
    for op in module.walk():
        if op.name == "func.constant" and op.props["value"] in names:
            raise op.error("takes the address of the entry function, which is not supported")
        if op.has(UNINITIALIZED) and (op.props["alignment"] or 1) <= ALIGNMENT:
            alignment = max(alignment, op.props["alignment"] or 1)
    assigner = _Assigner(module, entries, vscales, has_heap, alignment)
    graph = calls.call_graph(module)
    for component in calls.strongly_connected(graph):
        for caller in component if len(entries) > 1 else ():
            if any(callee in entries and callee not in component for callee in graph[caller]):
                raise caller.error("calls an entry function, which is not supported")
        assigner.assign([function for function in component if not func.is_external(function)])
    size = _largest(assigner.frames[entry] for entry in entries)
    return Arena(size, assigner.frames, assigner.heap, assigner.loans, alignment)


def _largest(frames: Iterable[Frame]) -> Size:
    return folded(functools.reduce(maximum, (frame.size for frame in frames), Linear()))


class _Assigner:
    def __init__(
        self, module: Operation, entries: Entries, vscales: range, has_heap: bool, alignment: int
    ) -> None:
        self.entries, self.has_heap, self.alignment = entries, has_heap, alignment
        self.addressed = calls.addressed_functions(module)
        self.bounds = bound_allocations(module, entries, self.addressed, vscales)
        self._own_dims = {entry: open_sizes(entry, len(entries[entry])) for entry in entries}
        self.frames: dict[Operation, Frame] = {}
        self.heap: dict[Operation, OnHeap] = {}
        self.loans: dict[Operation, Loan] = {}
        self._dims: dict[Operation, list[Dim]] = {}  # What each function is passed.
        self._freeing: set[Operation] = set()  # Functions that may free what they are passed.

    def assign(self, members: list[Operation]) -> None:
        """Functions that call each other have one frame, in which nothing outlasts such a call."""
        if any(_may_free_others(op, self._freeing) for f in members for op in f.walk()):
            self._freeing.update(members)
        has_frame, component = self.addressed.isdisjoint(members), set(members)
        frames = {f: self._lay_out(f, component, has_frame) for f in members}
        size = _largest(frames.values())
        if isinstance(size, int) and size > min(limits.ADDRESSABLE_BYTES, signed_range(INDEX)[-1]):
            raise members[0].error(f"needs {size} bytes of temporaries, more than can be addressed")
        if has_frame and (size or not component.isdisjoint(self.entries)):
            self.frames.update({f: frame._replace(size=size) for f, frame in frames.items()})
            # The checks of a buffer's sizes may use dims that a byte count of 0 does not.
            planned = (p.op for frame in frames.values() for p in frame.placements)
            used = [size, *(dim for op in planned for dim in self._sizes_used(op))]
            self._dims.update(dict.fromkeys(members, dims_in(used)))
        for function, frame in frames.items():
            self._apply(function, {placement.op: placement for placement in frame.placements})

    def _sizes_used(self, op: Operation) -> list[Size]:
        if op.name == "func.call":
            return list(map(symbol, self._dims[func.callee(op)]))
        return [bounds.high for bounds in self.bounds.get(op, ()) if bounds.high is not None]

    def _lay_out(self, function: Operation, component: set[Operation], has_frame: bool) -> Frame:
        ops = function.walk()
        allocations = [op for op in ops if op.has(UNINITIALIZED) and not _suits_the_stack(op)]
        sites = [op for op in ops if op.name == "func.call"]
        framed = [call for call in sites if func.callee(call) in self.frames]
        if not has_frame:
            lost = OnHeap("its function may be called through a pointer, which passes no arena")
            self.heap.update({op: lost for op in allocations if op.name == "memref.alloc"})
        if not has_frame or not (allocations or framed):
            return Frame(0, [], [])
        accesses = BufferAccesses(function)
        recursive = sorted(
            accesses.start[c] for c in sites if func.callee(c) in component and c in accesses.start
        )
        freed = (v for op in ops if _may_free_others(op, self._freeing) for v in op.operands)
        pinned = accesses.reaching(accesses.locate(v).root or v for v in filter(is_buffer, freed))
        needs: dict[Operation, Need] = {}
        for op in allocations:
            lifetime, first = accesses.lifetime(op.result), _first_need(op, accesses)
            last = max(lifetime.last, first)
            why = self._unplannable(op)
            if is_port(op):  # The caller writes it before the call, or reads it afterwards.
                is_kept = LIVE_OUT in op.attrs or lifetime.outlives_trip or op.result in pinned
                first = 0 if LIVE_IN in op.attrs else first
                last = len(ops) if is_kept else last
            elif why is None and lifetime.outlives_trip:
                why = OnHeap("it is returned, resized, or carried into a later trip of a loop")
            elif why is None and bisect_left(recursive, first) < bisect_left(recursive, last + 1):
                why = OnHeap("it is live across a recursive call")
            elif why is None and op.result in pinned:
                why = OnHeap("it may be freed under another name")
            if why is None:
                size, factors = self._size(op)
                life = Request(first, last + 1, size, _alignment(op, size, self.alignment))
                spans = () if is_port(op) else needed_spans(op.result, life, accesses)
                needs[op] = Need(life, factors, spans)
            elif op.name == "memref.alloc":
                self.heap[op] = why
        for call in framed:
            position = accesses.start.get(call, 0)
            size, factors = split_product(self._callee_bytes(call, function))
            factors = in_order(factors)
            needs[call] = Need(Request(position, position + 1, size, self.alignment), factors)
        lends = function in self.entries and not any(map(is_port, allocations))
        if lends and not recursive and len(function.regions[0].blocks) == 1:
            lives = {op: need.request for op, need in needs.items() if not need.factors}
            results = function.body.args[len(function.body.args) - len(self.entries[function]) :]
            self.loans |= choose_loans(results, lives, accesses)
            needs = {op: need for op, need in needs.items() if op not in self.loans}
        offsets, total = lay_out(list(needs.values()), self.alignment)
        placements = [
            Placement(op, folded(product(factors) * size), offset, lower, upper, align, spans)
            for (op, need), offset in zip(needs.items(), offsets)
            for (lower, upper, size, align), factors, spans in [need]
        ]
        return Frame(total, placements, [op for op in accesses.start if isinstance(op, Operation)])

    def _callee_bytes(self, call: Operation, caller: Operation) -> Size:
        """The callee's frame, once for each thread that may run it."""
        size, threads = self.frames[func.callee(call)].size, thread_count(call)
        size = self._seen_from(caller, size)
        return size if threads == 1 else folded(round_up(size, ALIGNMENT) * threads)

    def _seen_from(self, function: Operation, size: Size) -> Size:
        """A callee that entries share may be bounded by dims that this entry lacks."""
        if len(self.entries) == 1 or function not in self.entries:
            return size
        own = self._own_dims[function]
        return substitute(size, lambda *place: symbol(Dim(*place)) * (place in own))

    def _unplannable(self, allocation: Operation) -> OnHeap | None:
        type = allocation.result.type
        assert isinstance(type, MemRefType)
        if type.layout is not None or isinstance(type.element, BaseMemRefType | DialectType):
            return OnHeap(f"the arena holds only dense buffers of numbers, not '{type}'")
        if (allocation.props["alignment"] or 1) > ALIGNMENT:
            return OnHeap(f"it asks for more alignment than the arena's {ALIGNMENT} bytes")
        shape = self.bounds.get(allocation, ())
        for bounds in shape:
            if bounds.high is None:
                return OnHeap("its size does not follow from the arguments' shapes", bounds.cause)
        cause = next((bounds.cause for bounds in shape if bounds.cause), None)
        if cause is not None and self.has_heap and self._size(allocation)[0] > _LARGEST_GUESS:
            return OnHeap("its size depends on data, and its upper bound is large", cause)
        return None

    def _shape(self, allocation: Operation) -> list[Size]:
        """At its largest."""
        if allocation not in self.bounds:
            return list(allocation.result.type.static_shape)
        return [folded(bounds.high or 0) for bounds in self.bounds[allocation]]

    def _size(self, allocation: Operation) -> tuple[int, tuple[Linear, ...]]:
        size, factors = byte_size(allocation.result.type.element), list[Linear]()
        for constant, others in map(split_product, self._shape(allocation)):
            size *= constant
            factors += others
        return size, in_order(factors) if size else ()

    # Rewriting.

    def _apply(self, function: Operation, placements: dict[Operation, Placement]) -> None:
        ops, arena, writer, is_entry = function.walk(), None, None, function in self.entries
        if function in self.frames:
            dims = self._dims[function]
            arena, passed = _add_arena(function, 0 if is_entry else len(dims))
            if dims and is_entry:
                writer = from_arguments(start_of(function), function.body.args)
            elif dims:
                values = dict(zip(dims, passed))
                writer = SizeWriter(start_of(function), lambda _, *place: values[Dim(*place)])

        def value(size: Size, user: Operation) -> Value:
            if isinstance(size, int):
                return index_value(Builder.before(user), size)
            assert writer is not None
            return writer.value(size)

        loans = {op: loan for op, loan in self.loans.items() if op.parent} if is_entry else {}
        lent = dict.fromkeys(loan.room for loan in loans.values())
        rooms = {room: open_room(function, room) for room in lent}
        for op, loan in loans.items():
            _replace_by_view(op, rooms[loan.room], value(loan.offset, op))
        for op in (op for op in ops if op.parent is not None):
            if op.name == "func.call" and (callee := func.callee(op)) in self.frames:
                builder, size = Builder.before(op), value(self._callee_bytes(op, function), op)
                if arena is None:
                    frame = builder.value("memref.alloc", [[size]], _BYTES, alignment=ALIGNMENT)
                    assert frame.op is not None
                    why = "its caller, called through a pointer, has no arena"
                    self.heap[frame.op] = OnHeap(why)
                else:
                    offset = value(placements[op].offset if op in placements else 0, op)
                    frame = builder.value("memref.view", [arena, offset, size], _BYTES)
                sizes = [
                    value(self._seen_from(function, symbol(d)), op) for d in self._dims[callee]
                ]
                op.set_operands([*op.operands, *sizes, frame])
                op.props["arg_attrs"] = None
            elif op in placements:
                assert arena is not None
                source, shift = arena, value(placements[op].offset, op)
                if sizes := op.group("dynamicSizes"):
                    limits = (s for s, n in zip(self._shape(op), op.result.type.shape) if n is None)
                    for size, limit in zip(sizes, limits):
                        if not is_entry or not is_size_of_argument(size, function):
                            require(op, size, "ule", value(limit, op))
                    operands = [arena, shift, value(placements[op].size, op)]
                    source = Builder.before(op).value("memref.view", operands, _BYTES)
                    shift = value(0, op)
                _replace_by_view(op, source, shift)


def _replace_by_view(allocation: Operation, source: Value, shift: Value) -> None:
    builder, type = Builder.before(allocation), allocation.result.type
    assert isinstance(type, MemRefType)
    for user in allocation.result.users():
        if user.name == "memref.dealloc":
            user.erase()
    operands = [source, shift, *allocation.group("dynamicSizes")]
    view = builder.value("memref.view", operands, MemRefType(type.shape, type.element))
    if type.space is not None:
        view = builder.value("memref.memory_space_cast", [view], type)
    allocation.replace_with([view])


def _add_arena(function: Operation, dims: int) -> tuple[Value, list[Value]]:
    added: list[tuple[Type, dict[str, Attribute]]] = [(INDEX, {}) for _ in range(dims)]
    added.append((_BYTES, {"insitu.arena": UNIT}))
    inputs = [*func.typed_arguments(function), *added]
    func.set_signature(function, inputs, func.typed_results(function))
    *sizes, arena = (function.body.add_arg(type) for type, _ in added)
    return arena, sizes


def _suits_the_stack(op: Operation) -> bool:
    type = op.result.type
    if op.name != "memref.alloca":
        return False
    if isinstance(type.element, BaseMemRefType | DialectType):
        return True
    return type.is_static and type.element_count * byte_size(type.element) <= _LARGEST_ON_STACK


def _first_need(allocation: Operation, accesses: BufferAccesses) -> int:
    """A buffer needs no bytes before its first use, or before the loop that holds that."""
    position = accesses.start.get(allocation, 0)
    used = accesses.first_use.get(allocation.result)
    if used is None or used > accesses.end[allocation.block]:
        return position
    op = accesses.op_in(allocation.block, used)
    while op.regions and not repeats(op) and all(len(r.blocks) <= 1 for r in op.regions):
        blocks = (block for region in op.regions for block in region.blocks)
        inner = next((b for b in blocks if accesses.start[b] <= used <= accesses.end[b]), None)
        if inner is None:
            break
        op = accesses.op_in(inner, used)
    return accesses.start[op]


def _alignment(allocation: Operation, size: int, most: int) -> int:
    """That of the arena, or less for a buffer that is smaller than that."""
    natural = min(most, 1 << max(size - 1, 0).bit_length())
    alignment: int = max(natural, allocation.props["alignment"] or 1)
    return alignment


def _may_free_others(op: Operation, freeing: Collection[Operation]) -> bool:
    """Whether it may free a buffer other than by a `dealloc` of the allocation itself."""
    if op.name in ("memref.dealloc", "memref.realloc"):
        return not op.operands[0].defined_by("memref.alloc")
    if op.name == "func.call":
        return func.callee(op) in freeing
    return op.name == "func.call_indirect"
