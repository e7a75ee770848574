"""The ops that deallocation adds: frees, copies, and the logic of ownership flags."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects import arith, memref, scf
from ...ir import I1, INDEX, Builder, MemRefType, Operation, StridedLayout, Value
from ...ir.layouts import strided_layout
from ...provenance import Purpose, with_purpose

_OWNERSHIP = Purpose("ownership", "its receiver frees it, and so needs a buffer of its own")

# None is the flag of what a recursive call returns before any way out of it has been seen.
Flag = bool | Value | None

VARIES = Value(I1, None)  # Stands for every run-time flag while ownership is being worked out.


class Code:
    """Emits at `builder`. Without one, it only tells which flags would vary."""

    def __init__(self, builder: Builder | None, check_comparable: Callable[[Value], None]) -> None:
        self._builder = builder
        self._check_comparable = check_comparable

    def _logic(self, name: str, left: Value, right: Value) -> Value:
        return self._builder.value(name, [left, right]) if self._builder else VARIES

    def both(self, left: Flag, right: Value) -> Value:
        return self._logic("arith.andi", left, right) if isinstance(left, Value) else right

    def either(self, left: Flag, right: Value) -> Value:
        return self._logic("arith.ori", left, right) if isinstance(left, Value) else right

    def unless(self, flag: Flag, part: Value) -> Value:
        """`flag` and not `part`, which implies it."""
        return self._logic("arith.xori", self.materialize(flag), part)

    def materialize(self, flag: Flag) -> Value:
        if isinstance(flag, Value):
            return flag
        return arith.constant(self._builder, int(bool(flag)), I1) if self._builder else VARIES

    def same_buffer(self, left: Value, right: Value) -> Value:
        self._check_comparable(left)
        if self._builder is None:
            return VARIES
        addresses = [
            self._builder.value("memref.extract_aligned_pointer_as_index", [buffer], INDEX)
            for buffer in (left, right)
        ]
        return self._builder.value("arith.cmpi", addresses, I1, predicate="eq")

    def free(self, buffer: Value, owns: Flag) -> None:
        builder = self._builder
        if builder is None or not owns:
            return
        if isinstance(owns, Value):
            builder = builder.inside(scf.build_if(builder, owns).body)
            builder.anchor = builder.op("scf.yield")
        builder.op("memref.dealloc", [_allocation(builder, buffer)])

    def owned(self, buffer: Value, owns: Flag) -> Value:
        """`buffer` where it is owned, and a copy of it elsewhere."""
        builder = self._builder
        if builder is None or owns is True:
            return buffer
        if not isinstance(owns, Value):
            return _copy(builder, buffer)
        choice = scf.build_if(builder, owns, [buffer.type])
        builder.inside(choice.body).op("scf.yield", [buffer])
        otherwise = builder.inside(choice.regions[1].blocks[0])
        otherwise.op("scf.yield", [_copy(otherwise, buffer)])
        return choice.result


def append_operands(op: Operation, values: Sequence[Value]) -> None:
    if values:
        op.set_operands([*op.operands, *values])
        if op.segments is not None:
            op.segments = (*op.segments[:-1], op.segments[-1] + len(values))


def _allocation(builder: Builder, buffer: Value) -> Value:
    """A memref that starts where the allocation under `buffer` does."""
    type = buffer.type
    if buffer.defined_by("memref.alloc") or not isinstance(type, MemRefType):
        return buffer
    if not isinstance(type.layout, StridedLayout):
        return buffer
    types = [MemRefType((), type.element, None, type.space), *[INDEX] * (1 + 2 * type.rank)]
    return builder.op("memref.extract_strided_metadata", [buffer], types).results[0]


def _copy(builder: Builder, buffer: Value) -> Value:
    builder = Builder(builder.block, builder.anchor, with_purpose(builder.loc, _OWNERSHIP))
    type = buffer.type
    if not isinstance(type, MemRefType) or strided_layout(type) is None:
        return builder.value("bufferization.clone", [buffer], type)
    copy = memref.alloc_in_layout(builder, type, memref.sizes(builder, buffer))
    builder.op("memref.copy", [buffer, copy])
    return copy
