"""Rules for the memref dialect. Views only compute a new record; they emit next to nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack

from ...dialects.common.slices import Slice, kept_dimensions, merge
from ...ir import MemRefType, Operation, Type
from . import heap
from .access import (
    address,
    alignment_of,
    asked_alignment,
    element_size,
    linear_offset,
    load,
    load_value,
    store_value,
    to_stored,
)
from .combine import combine
from .emitter import FALSE, NULL, TRUE
from .function import Function, rule
from .stack import allocate_on_stack
from .values import Buffer, Held, Reg, Term, Unsupported, element_of, layout_of
from .walks import walked_address

# From the kinds of `memref.atomic_rmw` to those of `combine`, where they differ.
_ATOMIC_KINDS = {
    **{kind: kind[:-1] for kind in ("addf", "addi", "mulf", "muli", "ori", "andi", "xori")},
    **{kind: f"{kind}i" for kind in ("maxs", "maxu", "mins", "minu")},
}
# Up to here, loads and stores in line beat a call of the C library.
_LONGEST_INLINE_RUN = 512
_MOVES_IN_A_TRIP = 16  # Of registers, in a microcontroller's loop for a run of known length.


def _as_type(fn: Function, buffer: Buffer, type: Type) -> Buffer:
    """The record with all that `type` knows put in, padded if that is unranked."""

    def known(static: Sequence[int | None], terms: Sequence[Term]) -> list[Term]:
        return [term if number is None else number for number, term in zip(static, terms)]

    if not isinstance(type, MemRefType):
        padding = [1] * (fn.output.max_rank - len(buffer.sizes))
        return buffer._replace(sizes=[*buffer.sizes, *padding], strides=[*buffer.strides, *padding])
    layout = layout_of(type)
    offset = buffer.offset if layout.offset is None else layout.offset
    sizes, strides = known(type.shape, buffer.sizes), known(layout.strides, buffer.strides)
    return Buffer(buffer.base, offset, sizes, strides, type.rank)


# Allocation.


def _checked_bytes(fn: Function, sizes: Sequence[Term], element: Type, spare_bits: int = 2) -> Term:
    """The product, which has to leave the highest `spare_bits` of an index clear."""
    most = 1 << fn.index_bits - spare_bits
    message, valid = "the size of the buffer is negative or too large", TRUE
    static = element_size(element) * math.prod(n for n in sizes if isinstance(n, int))
    if not 0 <= static < most:
        fn.check(FALSE, message)
        return 0
    total: Term = static
    for size in (n for n in sizes if not isinstance(n, int)):
        # This saturates, so that a size that is negative or overflows stays too large.
        total = fn.intrinsic("umul.fix.sat", fn.as_reg(total), size, "i32 0")
        valid = fn.both(valid, fn.test("sge", size, 0))
    if not isinstance(total, int):
        fn.check(fn.both(valid, fn.compare("ult", total, most)), message)
    return total


@rule("memref.alloc", "memref.alloca")
def _alloc(fn: Function, op: Operation) -> Held:
    type = op.result.type
    assert isinstance(type, MemRefType)
    sizes = fn.indices(merge(type.shape, op.group("dynamicSizes")))
    buffer, extent = fn.dense(NULL, sizes), sizes
    if type.layout is not None:
        layout = layout_of(type)
        if op.group("symbolOperands"):
            fields = (layout.offset, *layout.strides)
            if fields.count(None) != len(op.group("symbolOperands")):
                raise Unsupported(f"allocating '{type}'")
            offset, *strides = fn.indices(merge(fields, op.group("symbolOperands")))
            buffer = buffer._replace(offset=offset, strides=strides)
        buffer = _as_type(fn, buffer, type)
        if any(isinstance(stride, int) and stride < 0 for stride in buffer.strides):
            raise Unsupported(f"allocating '{type}'")
        for span in (*zip(sizes, buffer.strides), [buffer.offset]):
            _checked_bytes(fn, span, type.element, 2 + type.rank.bit_length())  # So the sum fits.
        last = linear_offset(fn, buffer, [fn.add(size, -1) for size in sizes])
        extent = [fn.pick(fn.test("slt", last, 0), 0, fn.add(last, 1))]
    size, alignment = _checked_bytes(fn, extent, type.element), asked_alignment(op)
    if op.name == "memref.alloc":
        return buffer._replace(base=heap.allocate(fn, size, alignment))
    return buffer._replace(base=allocate_on_stack(fn, op, size, max(alignment, 16)))


@rule("memref.dealloc")
def _dealloc(fn: Function, op: Operation) -> None:
    heap.release(fn, fn.buffer(op.operands[0]).base)


@rule("memref.realloc")
def _realloc(fn: Function, op: Operation) -> Held:
    old, type = fn.buffer(op.operands[0]), op.result.type
    sizes = fn.indices(merge(type.shape, op.operands[1:]))
    base = heap.allocate(fn, _checked_bytes(fn, sizes, type.element), asked_alignment(op))
    kept = fn.pick(fn.test("slt", sizes[0], old.sizes[0]), sizes[0], old.sizes[0])
    copy_bytes(fn, base, old.base, fn.multiply(kept, element_size(type.element)))
    heap.release(fn, old.base)
    return fn.dense(base, sizes)


# Elements.


def _element_address(fn: Function, op: Operation, inbounds: bool = True) -> Reg:
    memref, indices = op.operand("memref"), fn.indices(op.group("indices"))
    if pointer := walked_address(fn, op):
        return pointer
    return address(fn, fn.buffer(memref), indices, memref.type.element, inbounds)


@rule("memref.load")
def _load(fn: Function, op: Operation) -> Held:
    return load_value(fn, _element_address(fn, op), op.result.type)


@rule("memref.store")
def _store(fn: Function, op: Operation) -> None:
    store_value(fn, _element_address(fn, op), fn.rows(op.operands[0]), op.operands[0].type)


@rule("memref.prefetch")
def _prefetch(fn: Function, op: Operation) -> None:
    pointer = _element_address(fn, op, inbounds=False)
    if op.props["isDataCache"]:  # Not every processor can prefetch instructions.
        hints = f"i32 {int(op.props['isWrite'])}, i32 {op.props['localityHint']}, i32 1"
        fn.do(f"call void @llvm.prefetch({pointer}, {hints})")


@rule("memref.atomic_rmw", "memref.generic_atomic_rmw")
def _atomic(fn: Function, op: Operation) -> Held:
    type, pointer = op.result.type, _element_address(fn, op)
    element, bits = element_of(type), 8 * element_size(type)
    if bits > 64 or alignment_of(type) * 8 != bits:
        raise Unsupported(f"atomic updates of '{type}'")

    def updated(old: Reg) -> Reg:
        if op.regions:
            fn.bind(op.body.args, [old])
            return fn.scalar(fn.run(op.body).operands[0])
        kind, new = op.props["kind"], fn.scalar(op.operand("value"))
        return (
            new if kind == "assign" else combine(fn, _ATOMIC_KINDS.get(kind, kind), type, old, new)
        )

    if fn.target.is_bare_metal:  # It has no threads, and may have no instruction for this.
        (old,) = load_value(fn, pointer, type)
        store_value(fn, pointer, [updated(old)], type)
        return [old]
    retry, end = fn.join([(f"i{bits}", 0)]), fn.join()
    first = fn.emit(f"i{bits}", 0, f"load atomic i{bits}, {pointer} monotonic, align {bits // 8}")
    fn.jump(retry, [first])
    (seen,) = fn.enter(retry)
    old = fn.cast("trunc" if element.startswith("i") else "bitcast", seen, element)
    stored = fn.to_bits(to_stored(fn, updated(old), type))
    pair = fn.emit(f"{{i{bits}, i1}}", 0, f"cmpxchg {pointer}, {seen}, {stored} acq_rel monotonic")
    found = fn.emit(seen.element, 0, f"extractvalue {pair}, 0")
    fn.branch(fn.emit("i1", 0, f"extractvalue {pair}, 1"), end, retry, (), [found])
    fn.enter(end)
    return [old]


# Copies, by contiguous runs.


def copy_bytes(fn: Function, target: Reg, source: Reg, size: Term) -> None:
    """A microcontroller has no room for long runs in line, and its `memcpy` may move bytes."""
    if fn.target.is_bare_metal and isinstance(size, int):
        step = _MOVES_IN_A_TRIP * (1 if fn.target.has("strict-align") else 4)
        if size >= 2 * step:
            with fn.counting(size // step) as trip:
                done = fn.multiply(trip, step)
                copy_bytes(fn, fn.advance(target, done, 1), fn.advance(source, done, 1), step)
            target, source = (fn.advance(end, size - size % step, 1) for end in (target, source))
            size %= step
    is_short = isinstance(size, int) and size <= _LONGEST_INLINE_RUN
    name = "memcpy.inline" if is_short else "memcpy"
    fn.do(f"call void @llvm.{name}({target}, {source}, {fn.as_reg(size)}, i1 false)")


def copy(fn: Function, source: Buffer, target: Buffer, element: Type) -> None:
    sizes = [a if isinstance(a, int) else b for a, b in zip(source.sizes, target.sizes)]
    if 0 in sizes:
        return
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    width = element_size(element)

    def runs(outer: list[int], run: Term) -> list[Reg]:
        with ExitStack() as loops:
            read, written = source.offset, target.offset
            for axis in outer:
                index = loops.enter_context(fn.counting(sizes[axis]))
                read = fn.add(read, fn.multiply(index, source.strides[axis]))
                written = fn.add(written, fn.multiply(index, target.strides[axis]))
            ends = fn.advance(target.base, written, width), fn.advance(source.base, read, width)
            copy_bytes(fn, *ends, fn.multiply(run, width))
        return []

    def longest(outer: list[int], run: Term) -> list[Reg]:
        """Take axes into the run while both sides are dense, which may show only at run time."""
        if not outer:
            return runs(outer, run)
        *rest, axis = outer
        left, right = (fn.test("eq", side.strides[axis], run) for side in (source, target))
        return fn.choose(
            fn.both(left, right),
            lambda: longest(rest, fn.multiply(run, sizes[axis])),
            lambda: runs(outer, run),
        )

    longest(axes, 1)


def _same_shape(fn: Function, left: Buffer, right: Buffer) -> Reg:
    same = fn.test("eq", left.rank, right.rank)
    for sizes in zip(left.sizes, right.sizes):
        same = fn.both(same, fn.test("eq", *sizes))
    return same


@rule("memref.copy")
def _copy(fn: Function, op: Operation) -> None:
    source, target = map(fn.buffer, op.operands)
    fn.check(_same_shape(fn, source, target), "the source and the target of a copy differ in shape")
    copy(fn, source, target, op.operands[0].type.element)


# Queries.


@rule("memref.dim")
def _dim(fn: Function, op: Operation) -> Held:
    buffer, axis = fn.buffer(op.operands[0]), fn.index(op.operands[1])
    size: Term = 0
    for position, candidate in enumerate(buffer.sizes):
        size = fn.pick(fn.test("eq", axis, position), candidate, size)
    return [fn.as_reg(size)]


@rule("memref.rank")
def _rank(fn: Function, op: Operation) -> Held:
    return [fn.as_reg(fn.buffer(op.operands[0]).rank)]


@rule("memref.extract_aligned_pointer_as_index")
def _pointer(fn: Function, op: Operation) -> Held:
    return [fn.cast("ptrtoint", fn.buffer(op.operands[0]).base, fn.index_type)]


@rule("memref.extract_strided_metadata")
def _metadata(fn: Function, op: Operation) -> None:
    buffer = fn.buffer(op.operands[0])
    fields = map(fn.as_reg, (buffer.offset, *buffer.sizes, *buffer.strides))
    fn.values[op.results[0]] = fn.dense(buffer.base, [])
    fn.bind(op.results[1:], fields)


# Views.


@rule("memref.assume_alignment", "memref.memory_space_cast", "memref.distinct_objects")
def _same_buffers(fn: Function, op: Operation) -> None:
    fn.values.update(zip(op.results, map(fn.buffer, op.operands)))


@rule("memref.cast")
def _cast(fn: Function, op: Operation) -> Held:
    source = fn.buffer(op.operands[0])
    result = _as_type(fn, source, op.result.type)
    fits = _same_shape(fn, source, result)
    fn.check(fits, "the value does not have the shape that it is cast to")
    return result


@rule("memref.view")
def _view(fn: Function, op: Operation) -> Held:
    source = fn.buffer(op.operand("source"))
    base = fn.advance(source.base, fn.index(op.operand("byte_shift")), 1)
    return fn.dense(base, fn.indices(merge(op.result.type.shape, op.group("sizes"))))


@rule("memref.subview")
def _subview(fn: Function, op: Operation) -> Held:
    source, box = fn.buffer(op.operand("source")), Slice.of(op)
    sizes = fn.indices(box.sizes)
    strides = list(map(fn.multiply, source.strides, fn.indices(box.strides)))
    # Which unit dimension is dropped makes no difference to any address.
    if (kept := kept_dimensions(box.shape, op.result.type.shape)) is None:
        raise Unsupported("a subview whose type does not follow from its sizes")
    offset = linear_offset(fn, source, fn.indices(box.offsets))
    view = Buffer(source.base, offset, [sizes[i] for i in kept], [strides[i] for i in kept], 0)
    return _as_type(fn, view, op.result.type)


@rule("memref.reinterpret_cast")
def _reinterpret_cast(fn: Function, op: Operation) -> Held:
    (offset,), sizes, strides = map(fn.indices, Slice.of(op))
    view = Buffer(fn.buffer(op.operand("source")).base, offset, sizes, strides, len(sizes))
    return _as_type(fn, view, op.result.type)


@rule("memref.transpose")
def _transpose(fn: Function, op: Operation) -> Held:
    source, order = fn.buffer(op.operands[0]), op.props["permutation"].positions
    sizes, strides = [source.sizes[i] for i in order], [source.strides[i] for i in order]
    return source._replace(sizes=sizes, strides=strides)


@rule("memref.expand_shape")
def _expand_shape(fn: Function, op: Operation) -> Held:
    source = fn.buffer(op.operand("src"))
    sizes = fn.indices(merge(op.props["static_output_shape"], op.group("output_shape")))
    strides: list[Term] = [1] * len(sizes)
    for group, stride in zip(op.props["reassociation"], source.strides):
        for axis in reversed(group):
            strides[axis], stride = stride, fn.multiply(stride, sizes[axis])
    return _as_type(fn, source._replace(sizes=sizes, strides=strides), op.result.type)


@rule("memref.collapse_shape")
def _collapse_shape(fn: Function, op: Operation) -> Held:
    source, type = fn.buffer(op.operand("src")), op.result.type
    assert isinstance(type, MemRefType)
    groups = op.props["reassociation"]
    sizes = [fn.product([source.sizes[axis] for axis in group]) for group in groups]
    if type.layout is None:
        return fn.dense(source.base, sizes)
    strides = []
    for first, *others in groups:
        stride = source.strides[first]
        for axis in others:  # The stride of a unit dimension means nothing.
            stride = fn.pick(fn.test("eq", source.sizes[axis], 1), stride, source.strides[axis])
        strides.append(stride)
    return _as_type(fn, source._replace(sizes=sizes, strides=strides), type)


@rule("memref.reshape")
def _reshape(fn: Function, op: Operation) -> Held:
    (source, shape), type = map(fn.buffer, op.operands), op.result.type
    integer, rank = op.operands[1].type.element, shape.sizes[0]
    most = type.rank if isinstance(type, MemRefType) else fn.output.max_rank
    fn.check(fn.test("sle", rank, most), f"an unranked value may have at most {most} dimensions")

    def size(axis: int) -> Term:
        def read() -> list[Reg]:
            stored = load(fn, address(fn, shape, [axis], integer), integer)
            return [fn.resize(stored, fn.index_bits, signed=True)]

        return fn.choose(fn.test("sgt", rank, axis), read, lambda: [fn.as_reg(1)])[0]

    view = fn.dense(source.base, [size(axis) for axis in range(most)])._replace(rank=rank)
    same = fn.test("eq", fn.product(source.sizes), fn.product(view.sizes))
    fn.check(same, "the new shape has another number of elements")
    return _as_type(fn, view, type)


@rule("vector.type_cast")
def _type_cast(fn: Function, op: Operation) -> Held:
    source, type = op.operands[0].type, op.result.type
    sizes = [t.element_count * element_size(t.element) for t in (source, type)]
    if sizes[0] != sizes[1]:
        raise Unsupported(f"viewing rows as '{type.element}', whose own rows are padded")
    buffer = fn.buffer(op.operands[0])
    return fn.dense(address(fn, buffer, [], source.element), type.static_shape)
