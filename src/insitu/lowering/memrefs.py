"""Clones, `bufferization.dealloc`, DMA and hints, in plainer ops on memrefs."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ir
from ..dialects import arith, memref, scf
from ..dialects.arith import combine
from ..dialects.common.slices import Slice, constant_int, index_value
from ..dialects.memref.transfers import dma_parts
from ..dialects.scf.nests import build_nest
from ..ir import I1, INDEX, Builder, MemRefType, Operation, Value
from ..ir.layouts import strided_layout
from ..ir.rewrite import Rules


def _clone(builder: Builder, op: Operation) -> list[Value]:
    source, type = op.operands[0], op.result.type
    if not isinstance(type, MemRefType):
        return [_clone_unranked(builder, op)]
    if strided_layout(type) is None:
        raise op.error(f"cannot be lowered: a new buffer does not have the layout of '{type}'")
    copy = memref.alloc_in_layout(builder, type, memref.sizes(builder, source))
    builder.op("memref.copy", [source, copy])
    return [copy]


def _clone_unranked(builder: Builder, op: Operation) -> Value:
    source, type = op.operands[0], op.result.type
    assert isinstance(type, ir.UnrankedMemRefType)
    rank = builder.value("memref.rank", [source])
    shape = builder.value("memref.alloca", [[rank]], MemRefType([None], INDEX))

    def measure(inner: Builder, point: list[Value], carried: list[Value]) -> list[Value]:
        size = inner.value("memref.dim", [source, *point])
        inner.op("memref.store", [size, shape, point])
        return [inner.value("arith.muli", [*carried, size])]

    count = build_nest(builder, [0], [rank], [1], [index_value(builder, 1)], measure)
    flat = memref.alloc(builder, type.with_shape([None]), count)
    copy = builder.value("memref.reshape", [flat, shape], type)
    builder.op("memref.copy", [source, copy])
    return copy


def _dealloc(builder: Builder, op: Operation) -> list[Value]:
    """Free each owned buffer once, unless a retained one shares its allocation."""
    buffers, conditions, retained = map(op.group, ("memrefs", "conditions", "retained"))
    compared = (*buffers, *retained) if buffers and len(buffers) + len(retained) > 1 else ()
    address = {v: builder.value("memref.extract_aligned_pointer_as_index", [v]) for v in compared}

    def compare(predicate: str, left: Value, right: Value) -> Value:
        return arith.compare(builder, predicate, address[left], address[right])

    def is_owned(value: Value, count: int) -> Value:
        """Through one of the first `count` buffers."""
        pairs = zip(buffers[:count], conditions)
        hits = [combine(builder, "andi", owned, compare("eq", v, value)) for v, owned in pairs]
        return combine(builder, "ori", *hits) if hits else arith.constant(builder, 0, I1)

    for position, (buffer, condition) in enumerate(zip(buffers, conditions)):
        tests = [condition, *(compare("ne", buffer, kept) for kept in retained)]
        if position:
            is_freed = is_owned(buffer, position)
            tests.append(combine(builder, "xori", is_freed, arith.constant(builder, 1, I1)))
        inner, frees = builder, combine(builder, "andi", *tests)
        if constant_int(frees) != 1:
            block = scf.build_if(builder, frees).body
            builder.inside(block).op("scf.yield")
            inner = builder.inside(block)
        inner.op("memref.dealloc", [buffer])
    return [is_owned(kept, len(buffers)) for kept in retained]


def _run_from(builder: Builder, place: Sequence[Value], count: Value) -> Value:
    """A view of `count` consecutive elements, from the one that a memref and indices name."""
    buffer, *indices = place
    assert isinstance(buffer.type, MemRefType)
    origin = MemRefType((), buffer.type.element, None, buffer.type.space)
    types = [origin, *[INDEX] * (1 + 2 * len(indices))]
    base, offset, *rest = builder.op("memref.extract_strided_metadata", [buffer], types).results
    for index, stride in zip(indices, rest[len(indices) :]):
        offset = builder.value("arith.addi", [offset, builder.value("arith.muli", [index, stride])])
    box = Slice([offset], [count], [1])
    type = origin.with_shape([None]).with_layout(ir.StridedLayout([1], None))
    return builder.value("memref.reinterpret_cast", [base, *box.operands()], type, **box.props())


def _start_dma(builder: Builder, op: Operation) -> list[Value]:
    """The transfer is over as soon as it starts."""
    source, target, (count,), _, *strides = dma_parts(op)
    if strides:
        raise op.error("has a stride, whose meaning depends on the memory spaces of a device")
    runs = [_run_from(builder, place, count) for place in (source, target)]
    return builder.op("memref.copy", runs).results


DMA: Rules = {"memref.dma_start": _start_dma, "memref.dma_wait": lambda builder, op: []}
BUFFERIZATION: Rules = {"bufferization.clone": _clone, "bufferization.dealloc": _dealloc}


def _prefetch(builder: Builder, op: Operation) -> list[Value]:
    """Into the second cache, since the first is full of what is in use."""
    hint = {"isWrite": False, "localityHint": 2, "isDataCache": True}
    return builder.op("memref.prefetch", [op.operands[0], op.operands[1:]], **hint).results


HINTS = {"insitu.prefetch": _prefetch}
