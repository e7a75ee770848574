"""Turns allocations into views of one arena.

Each function has a frame. A call is planned as one more buffer of its caller, the size of the
callee's frame, so callees and branches that are never live together share their bytes.
An allocation stays on the heap if its size is dynamic, if it outlives its function or its trip
of a loop, or if it is live across a recursive call.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection

from ..analysis import calls
from ..analysis.accesses import BufferAccesses, is_buffer
from ..dialects import func
from ..dialects.common.slices import index_value
from ..ir import (
    I8,
    UNIT,
    BaseMemRefType,
    Builder,
    DialectType,
    MemRefType,
    Operation,
    Value,
    byte_size,
)
from .planner import Request, extent, plan

ALIGNMENT = 64
_ARENA = MemRefType([None], I8)
_LARGEST_ARENA = 1 << 47


def assign_arena(module: Operation, entry: Operation) -> int:
    """Give `entry` the arena as its last argument, and return the arena's size in bytes."""
    addressed = {op.props["value"]: op for op in module.walk() if op.name == "func.constant"}
    if use := addressed.get(entry.props["sym_name"]):
        raise use.error("takes the address of the entry function, which is not supported")
    frames: dict[Operation, int] = {}
    freeing: set[Operation] = set()  # Functions that may free what they are passed.
    for component in calls.components(module):
        members = [function for function in component if not func.is_external(function)]
        if any(_frees_arguments(function, freeing) for function in members):
            freeing.update(members)
        # A function that is called through its address cannot be given a frame.
        has_frame = not any(function.props["sym_name"] in addressed for function in members)
        layouts = {f: _lay_out(f, frames, set(members), freeing, has_frame) for f in members}
        size = max((size for _, size in layouts.values()), default=0)
        if size > _LARGEST_ARENA:
            raise members[0].error(f"needs {size} bytes of temporaries, more than can be addressed")
        if has_frame and (size or entry in members):
            frames.update(dict.fromkeys(members, size))
        for function, (offsets, _) in layouts.items():
            _apply(function, offsets, frames)
    return frames[entry]


def _frees_arguments(function: Operation, freeing: Collection[Operation]) -> bool:
    return any(
        (
            op.name in ("memref.dealloc", "memref.realloc")
            and not op.operands[0].defined_by("memref.alloc")
        )
        or (op.name == "func.call" and func.callee(op) in freeing)
        or op.name == "func.call_indirect"
        for op in function.walk()
    )


def _lay_out(
    function: Operation,
    frames: dict[Operation, int],
    component: set[Operation],
    freeing: Collection[Operation],
    has_frame: bool,
) -> tuple[dict[Operation, int], int]:
    """The offset of each allocation and call that is in the frame, and the frame's size."""
    ops = function.walk()
    allocations = [op for op in ops if op.name == "memref.alloc" and _is_plain(op)]
    sites = [op for op in ops if op.name == "func.call"]
    framed = [call for call in sites if func.callee(call) in frames]
    if not has_frame or not (allocations or framed):
        return {}, 0
    accesses = BufferAccesses(function)
    recursive = sorted(
        accesses.start[c] for c in sites if func.callee(c) in component and c in accesses.start
    )
    pinned = accesses.reaching(_freed_elsewhere(ops, accesses, freeing))
    requests: dict[Operation, Request] = {}
    for op in allocations:
        lifetime, first = accesses.lifetime(op.result), accesses.start.get(op, 0)
        last = max(lifetime.last, first)
        crosses_recursion = bisect_left(recursive, first) < bisect_left(recursive, last + 1)
        if not (lifetime.outlives_trip or crosses_recursion or op.result in pinned):
            size = op.result.type.element_count * byte_size(op.result.type.element)
            requests[op] = Request(first, last + 1, size, _alignment(op, size))
    for call in framed:
        position = accesses.start.get(call, 0)
        requests[call] = Request(position, position + 1, frames[func.callee(call)], ALIGNMENT)
    offsets = plan(list(requests.values()))
    return dict(zip(requests, offsets)), extent(list(requests.values()), offsets)


def _is_plain(allocation: Operation) -> bool:
    type = allocation.result.type
    assert isinstance(type, MemRefType)
    holds_numbers = not isinstance(type.element, BaseMemRefType | DialectType)
    is_aligned = (allocation.props["alignment"] or 1) <= ALIGNMENT
    return type.is_static and type.layout is None and holds_numbers and is_aligned


def _alignment(allocation: Operation, size: int) -> int:
    """A cache line, or less for a buffer that is smaller than one."""
    natural = min(ALIGNMENT, 1 << max(size - 1, 0).bit_length())
    alignment: int = max(natural, allocation.props["alignment"] or 1)
    return alignment


def _freed_elsewhere(
    ops: list[Operation], accesses: BufferAccesses, freeing: Collection[Operation]
) -> list[Value]:
    """The buffers that are freed other than by a `dealloc` of the allocation itself."""
    found = []
    for op in ops:
        is_indirect = op.name == "memref.dealloc" and not op.operands[0].defined_by("memref.alloc")
        if (
            is_indirect
            or op.name == "func.call_indirect"
            or (op.name == "func.call" and func.callee(op) in freeing)
        ):
            found += [
                root for v in filter(is_buffer, op.operands) if (root := accesses.locate(v).root)
            ]
    return found


def _apply(
    function: Operation, offsets: dict[Operation, int], frames: dict[Operation, int]
) -> None:
    arena = _add_arena(function) if function in frames else None
    for op in function.walk():
        if op.parent is None:
            continue
        if op.name == "func.call" and (callee := func.callee(op)) in frames:
            builder = Builder.before(op)
            size = index_value(builder, frames[callee])
            if arena is None:
                frame = builder.value("memref.alloc", [[size]], _ARENA, alignment=ALIGNMENT)
            else:
                frame = builder.value(
                    "memref.view", [arena, index_value(builder, offsets.get(op, 0)), size], _ARENA
                )
            op.set_operands([*op.operands, frame])
            op.props["arg_attrs"] = None
        elif op in offsets:
            builder, type = Builder.before(op), op.result.type
            assert isinstance(type, MemRefType)
            for user in op.result.users():
                if user.name == "memref.dealloc":
                    user.erase()
            shift = index_value(builder, offsets[op])
            view = builder.value(
                "memref.view", [arena, shift], MemRefType(type.shape, type.element)
            )
            if type.space is not None:
                view = builder.value("memref.memory_space_cast", [view], type)
            op.replace_with([view])


def _add_arena(function: Operation) -> Value:
    signature = func.signature(function)
    inputs = list(zip(signature.inputs, func.argument_attributes(function)))
    results = list(zip(signature.results, func.result_attributes(function)))
    func.set_signature(function, [*inputs, (_ARENA, {"insitu.arena": UNIT})], results)
    return function.body.add_arg(_ARENA)
