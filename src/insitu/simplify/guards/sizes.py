"""Turns dynamic sizes that disagree into an error, before a loop can run past a buffer."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from ...analysis.indices.shapes import SIZE_GROUPS
from ...analysis.reaches import Reach, reach_of
from ...dialects import affine, linalg, tensor
from ...dialects.common.slices import Index, Slice, constant_int, kept_dimensions, merge
from ...ir import INDEX, AffineExpr, MemRefType, Operation, Type, Value, byte_size, is_unranked
from ...ir.affine import binary, constant, dim
from ...ir.layouts import strided_layout
from .guard import Facts, Guard, may_repeat, name_of
from .indices import require_inside

_NEGATIVE = "the size of the buffer is negative or too large"


class SizeChecks:
    """A schedule hides sizes in the bounds of its loops, so the program is checked before that,
    as it was written. What the schedule and the decompositions add is checked after them."""

    def __init__(self, module: Operation, indexed: Container[Operation]) -> None:
        """The `indexed` ops have had their indices checked."""
        self._module, self._indexed = module, indexed
        self._checked: set[Operation] = set()

    def of_written_ops(self) -> None:
        self._check(lambda op: True)

    def of_added_ops(self) -> None:
        self._check(lambda op: linalg.is_structured(op) or not may_repeat(op))
        self._checked.clear()

    def _check(self, is_wanted: Callable[[Operation], bool]) -> None:
        facts = Facts()
        for op in self._module.walk():
            if not _has_dynamic_size(op) or op in self._checked or not is_wanted(op):
                continue
            self._checked.add(op)
            if check := _structured if linalg.is_structured(op) else _CHECKS.get(op.name):
                check(Guard(op, facts), op)
            if reach := reach_of(op):
                _extent(Guard(op, facts), reach, op in self._indexed)


def _has_dynamic_size(op: Operation) -> bool:
    """In a type, or in an operand that gives a size, an amount, a shift or a shape."""
    for value in (*op.operands, *op.results):
        if not value.type.is_static:
            return True
    if op.name in ("tensor.reshape", "memref.reshape"):
        return not op.operands[1].defined_by("arith.constant")
    takes_number = op.name in _CHECKS and any(value.type is INDEX for value in op.operands)
    return takes_number or op.name == "memref.cast"  # Its strides may be dynamic.


def _extent(guard: Guard, reach: Reach, is_indexed: bool) -> None:
    """An access at a fixed place says how large its operand is. So does a slice that runs once."""
    op, repeats = guard.op, may_repeat(guard.op)
    if reach.is_slice:
        guard.require_not_negative((span.length for span in reach.spans), _NEGATIVE)
    elif repeats or reach.mask or reach.inputs or any(span.is_scalable for span in reach.spans):
        return
    axes = [
        axis
        for axis, (span, size) in enumerate(zip(reach.spans, reach.whole.type.shape))
        if (size is None or isinstance(span.length, Value))
        and (constant_int(span.start) is not None or (reach.is_slice and not repeats))
    ]
    if axes and not is_indexed and (not reach.wraps or len(axes) == len(reach.spans)):
        name = name_of(op, reach.whole)
        require_inside(guard, reach, axes, lambda part: f"{part}{name} is too small")


def _structured(guard: Guard, op: Operation) -> None:
    shapes = {operand: guard.sizes(operand) for operand in dict.fromkeys(op.operands)}
    indexed = [
        (f"dimension {axis} of {name_of(op, operand, position)}", index, size)
        for position, (operand, map) in enumerate(zip(op.operands, linalg.indexing_maps(op)))
        for axis, (index, size) in enumerate(zip(map.results, shapes[operand]))
    ]
    loops: dict[int, tuple[str, Index]] = {}
    for name, index, size in indexed:
        if index.kind == "dim":
            first, trips = loops.setdefault(index.value, (name, size))
            guard.require_equal(trips, size, f"the sizes of {first} and {name} disagree")
    ranges = [loops[loop][1] for loop in sorted(loops)]
    for name, index, size in indexed:
        is_static = all(isinstance(n, int) for n in (size, *(ranges[i] for i in index.dims())))
        if index.kind == "dim" or is_static:
            continue
        start, last = _ends(guard, index, ranges)
        is_empty = [guard.compare("eq", count, 0) for count in ranges]
        guard.require(guard.compare("slt", last, size), f"{name} is too small", unless=is_empty)
        if not guard.facts.prover.at_least(guard.facts.prover.form(start), 0):
            message = f"the index into {name} is out of bounds"
            guard.require(guard.compare("sge", start, 0), message, unless=is_empty)


def _ends(guard: Guard, index: AffineExpr, ranges: Sequence[Index]) -> tuple[Index, Index]:
    """Bounds on an index while each loop goes through its range."""

    def apply(expr: AffineExpr, *operands: Index) -> Index:
        return affine.apply(guard.builder, expr, operands)

    if index.is_constant:
        return index.value, index.value
    if index.is_leaf:
        return 0, apply(dim(0) - 1, ranges[index.value])
    (low, high), right = _ends(guard, index.lhs, ranges), _ends(guard, index.rhs, ranges)
    if index.kind == "+":
        return apply(dim(0) + dim(1), low, right[0]), apply(dim(0) + dim(1), high, right[1])
    if not index.rhs.is_constant:
        raise guard.op.error(
            f"has dynamic sizes and the index '{index.spell()}', which is not affine"
        )
    number = index.rhs.value
    if index.kind == "mod":
        ends = [constant(number - 1), *[dim(0)] * (isinstance(low, int) and low >= 0)]
        return 0, affine.minimum(guard.builder, ends, [high])
    low, high = (apply(binary(index.kind, dim(0), index.rhs), end) for end in (low, high))
    return (low, high) if number > 0 else (high, low)


def _concat(guard: Guard, op: Operation) -> None:
    shapes = [guard.sizes(operand) for operand in op.operands]
    names = [name_of(op, operand, position) for position, operand in enumerate(op.operands)]
    for axis, (wanted, sizes) in enumerate(zip(op.result.type.shape, zip(*shapes))):
        if axis == op.props["dim"]:
            if wanted is not None:
                message = f"the operands' sizes in dimension {axis} do not add up to {wanted}"
                guard.require_equal(guard.reduce("addi", sizes), wanted, message)
            continue
        first, other = (sizes[0], names[0]) if wanted is None else (wanted, "the result")
        for name, size in zip(names, sizes):
            message = f"the sizes of {other} and {name} disagree in dimension {axis}"
            guard.require_equal(first, size, message)


def _product(guard: Guard, parts: Sequence[Index], message: str) -> Value:
    """Of sizes that are not negative. One that wraps around fails with `message`."""
    product = guard.value(parts[0] if parts else 1)
    for part in parts[1:]:
        wide = guard.builder.op("arith.mului_extended", [product, guard.value(part)])
        guard.require_equal(wide.results[1], 0, message)
        product = guard.arith("muli", product, part)
    return product


def _expansion(guard: Guard, op: Operation) -> None:
    source, shape = op.operands[0], merge(op.props["static_output_shape"], op.group("output_shape"))
    guard.require_not_negative(shape, _NEGATIVE)
    for axis, (group, size) in enumerate(zip(op.props["reassociation"], guard.sizes(source))):
        parts = [shape[i] for i in group]
        if not all(isinstance(entry, int) for entry in (size, *parts)):
            message = f"dimension {axis} of {name_of(op, source)} does not split into the new sizes"
            guard.require_equal(_product(guard, parts, message), size, message)


def _reshape(guard: Guard, op: Operation) -> None:
    """Code generation checks those whose source or result has no rank."""
    (source, shape), type = op.operands, op.result.type
    if is_unranked(type):
        return
    read, sizes = "tensor.extract" if op.name == "tensor.reshape" else "memref.load", []
    for axis, wanted in enumerate(type.shape):
        size = guard.builder.value(read, [shape, guard.value(axis)])
        if size.type is not INDEX:
            size = guard.builder.value("arith.index_cast", [size], INDEX)
        if wanted is not None:
            guard.require_equal(size, wanted, f"size {axis} of the new shape is not {wanted}")
        sizes.append(size if wanted is None else wanted)
    guard.require_not_negative(sizes, _NEGATIVE)
    if not is_unranked(source.type):
        total = guard.arith("muli", 1, *guard.sizes(source))
        message = "the new shape has another number of elements"
        guard.require_equal(_product(guard, sizes, message), total, message)


def _cast(guard: Guard, op: Operation) -> None:
    source, type = op.operands[0], op.result.type
    if is_unranked(type):
        return
    dialect = op.name.partition(".")[0]
    message = f"{name_of(op, source)} does not have the shape that it is cast to, '{type}'"
    if is_unranked(source.type):
        guard.require_equal(guard.builder.value(f"{dialect}.rank", [source]), type.rank, message)
        for axis, wanted in enumerate(type.shape):
            if wanted is not None:
                size = guard.builder.value(f"{dialect}.dim", [source, guard.value(axis)], INDEX)
                guard.require_equal(size, wanted, message)
        return
    if any(have is None and want is not None for have, want in zip(source.type.shape, type.shape)):
        for have, wanted in zip(guard.sizes(source), type.shape):
            if wanted is not None:
                guard.require_equal(have, wanted, message)
    if isinstance(source.type, MemRefType) and source.type.layout is not None:
        _require_layout(guard, source, type)


def _require_layout(guard: Guard, source: Value, type: Type) -> None:
    assert isinstance(source.type, MemRefType) and isinstance(type, MemRefType)
    have, want = strided_layout(source.type), strided_layout(type)
    if have is None or want is None:
        return
    fields = zip((have.offset, *have.strides), (want.offset, *want.strides))
    if not any(old is None and (new is not None or type.layout is None) for old, new in fields):
        return
    message = f"{name_of(guard.op, source)} does not have the layout that it is cast to, '{type}'"
    _, offset, *rest = guard.builder.op("memref.extract_strided_metadata", [source]).results
    sizes, strides = rest[: type.rank], rest[type.rank :]
    is_empty = [guard.compare("eq", size, 0) for size in sizes]
    if want.offset is not None:
        guard.require(guard.compare("eq", offset, want.offset), message, unless=is_empty)
    for axis, stride in enumerate(want.strides):
        wanted = guard.arith("muli", 1, *sizes[axis + 1 :]) if type.layout is None else stride
        if wanted is not None:
            agrees = guard.compare("eq", strides[axis], wanted)
            is_unit = guard.compare("eq", sizes[axis], 1)
            guard.require(agrees, message, unless=[is_unit, *is_empty])


def _copy(guard: Guard, op: Operation) -> None:
    """Code generation checks those that have no rank."""
    message = "the source and the target of a copy differ in shape"
    for have, want in zip(*map(guard.sizes, op.operands)):
        guard.require_equal(have, want, message)


def _insertion(guard: Guard, op: Operation) -> None:
    source, box = op.operands[0], Slice.of(op)
    kept = kept_dimensions(box.shape, source.type.shape) or ()
    for axis, (size, place) in enumerate(zip(guard.sizes(source), kept)):
        message = f"dimension {axis} of {name_of(op, source)} and the size of its slice disagree"
        guard.require_equal(size, box.sizes[place], message)


def _pad(guard: Guard, op: Operation) -> None:
    low, high = tensor.pad_amounts(op)
    guard.require_not_negative([*low, *high], "the amount of padding is negative")
    parts = zip(low, guard.sizes(op.operands[0]), high)
    for axis, (wanted, sizes) in enumerate(zip(op.result.type.shape, parts)):
        if constant_int(low[axis]) is None and constant_int(high[axis]) is None:
            # Two huge amounts could wrap around to a size that looks right.
            both = guard.arith("addi", low[axis], high[axis])
            guard.require(guard.compare("sge", both, 0), _NEGATIVE)
        if wanted is not None:
            message = f"the size and the padding of dimension {axis} do not add up to {wanted}"
            guard.require_equal(guard.reduce("addi", sizes), wanted, message)


def _view(guard: Guard, op: Operation) -> None:
    source, shift, type = op.operand("source"), op.operand("byte_shift"), op.result.type
    sizes, (room,) = merge(type.shape, op.group("sizes")), guard.sizes(source)
    guard.require_not_negative(sizes, _NEGATIVE)
    message = f"'{op.name}' is out of bounds: {name_of(op, source)} is too small"
    needed = _product(guard, [byte_size(type.element), *sizes], message)
    ends_inside = guard.compare("ule", shift, guard.arith("subi", room, needed))
    fits = guard.arith("andi", guard.compare("ule", needed, room), ends_inside)
    guard.require(fits, message)


def _packing(guard: Guard, op: Operation) -> None:
    operands = op.operands[:2] if op.name == "linalg.pack" else op.operands[1::-1]
    plain, packed = map(guard.sizes, operands)
    outer = dict(zip(op.props["outer_dims_perm"] or range(len(plain)), packed))
    tile_sizes = merge(op.props["static_inner_tiles"], op.group("inner_tiles"))
    tiles = dict(zip(op.props["inner_dims_pos"], tile_sizes))
    for have, wanted in zip(packed[len(plain) :], tile_sizes):
        guard.require_equal(have, wanted, f"{name_of(op, operands[1])} has tiles of another size")
    may_overhang = op.name == "linalg.unpack" or op.optional("padding_value")
    for axis, size in enumerate(plain):
        message = f"dimension {axis} of {name_of(op, operands[0])} and its tiles disagree"
        if axis not in tiles:
            guard.require_equal(size, outer[axis], message)
        elif not all(isinstance(entry, int) for entry in (size, outer[axis], tiles[axis])):
            room = guard.arith("muli", outer[axis], tiles[axis])
            guard.require(guard.compare("sle" if may_overhang else "eq", size, room), message)


def _scatter(guard: Guard, op: Operation) -> None:
    slices, whole, indices = (guard.sizes(op.operand(n)) for n in ("source", "dest", "indices"))
    keeps_units, axes = len(slices) == len(indices) - 1 + len(whole), op.props["scatter_dims"]
    rest = [1 if a in axes else n for a, n in enumerate(whole) if keeps_units or a not in axes]
    for axis, pair in enumerate(zip(slices, [*indices[:-1], *rest])):
        message = f"dimension {axis} of the source disagrees with the indices or the destination"
        guard.require_equal(*pair, message)


def _collapse(guard: Guard, op: Operation) -> None:
    for size in () if op.result.type.rank else guard.sizes(op.operands[0]):
        guard.require_equal(size, 1, f"{name_of(op, op.operands[0])} has not exactly one element")


def _new(guard: Guard, op: Operation) -> None:
    guard.require_not_negative(op.group(SIZE_GROUPS[op.name]), _NEGATIVE)


_CHECKS: dict[str, Callable[[Guard, Operation], None]] = {
    "tensor.concat": _concat,
    "tensor.pad": _pad,
    "tensor.scatter": _scatter,
    "memref.view": _view,
    **dict.fromkeys(("linalg.pack", "linalg.unpack"), _packing),
    **dict.fromkeys(("tensor.collapse_shape", "memref.collapse_shape"), _collapse),
    **dict.fromkeys(("tensor.expand_shape", "memref.expand_shape"), _expansion),
    **dict.fromkeys(("tensor.reshape", "memref.reshape"), _reshape),
    **dict.fromkeys(("tensor.cast", "tensor.bitcast", "memref.cast"), _cast),
    **dict.fromkeys(("memref.copy", "bufferization.materialize_in_destination"), _copy),
    **dict.fromkeys(("tensor.insert_slice", "tensor.parallel_insert_slice"), _insertion),
    **{name: _new for name in SIZE_GROUPS if not name.startswith("memref.")},
}
