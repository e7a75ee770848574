"""Takes transfers towards plain loads and stores: masks, permutations, ranks and bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ...dialects import affine, linalg, memref, scf, vector
from ...dialects.arith import compare
from ...dialects.common.shapes import size
from ...dialects.common.slices import Index, Slice, folded, index_value
from ...dialects.vector import TRANSFERS, building
from ...dialects.vector.building import both, broadcast, extract, insert, lanes_along, transpose
from ...dialects.vector.types import dimensions, is_scalable, vector_of
from ...ir import AffineMap, Builder, MemRefType, Operation, Value, VectorType
from ...ir.affine import dim
from ...ir.layouts import strided_layout
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import has_dense_rows, index_op, on_maskable, plus, transfer_again
from .reductions import Operand, iterate

LOWER_MASKED_TRANSFERS, LOWER_PERMUTATIONS = RuleSet(), RuleSet()

_Branch = Callable[[Builder], Sequence[Value]]


def with_mask_operand(builder: Builder, op: Operation, mask: Value | None) -> list[Value] | None:
    """A copy of the transfer or gather that stands in a `vector.mask`, to stand without it."""
    if mask is None or isinstance(op.operand("base").type.element, VectorType):
        return None
    mask = both(builder, op.optional("mask"), mask)
    copy = builder.insert(op.clone())
    copy.set_group("mask", [mask] if mask else [])
    return copy.results


on_maskable(LOWER_MASKED_TRANSFERS, *TRANSFERS, "vector.gather")(with_mask_operand)


def _holds_scalars(op: Operation) -> bool:
    return op.operand("base").type.element is vector.transferred_type(op).element


@LOWER_PERMUTATIONS.on(*TRANSFERS)
def _unless_all_broadcast(rewriter: Rewriter, op: Operation) -> Outcome:
    return in_memory_order(rewriter, op) if op.props["permutation_map"].dims() else None


def in_memory_order(builder: Builder, op: Operation) -> list[Value] | None:
    """The transfer follows the order of its base, which its mask has already.

    transfer_read (i, j) -> (j, 0, i)  =>  transpose(broadcast(transfer_read (i, j) -> (i, j)))
    """
    type, map = vector.transferred_type(op), op.props["permutation_map"]
    used = list(vector.moving_axes(map))
    if used == list(range(type.rank)) or not _holds_scalars(op):
        return None
    changes = {
        "map": AffineMap(map.dim_count, 0, [map.results[axis] for axis in used]),
        "in_bounds": [op.props["in_bounds"][axis] for axis in used],
    }
    if op.name == "vector.transfer_write":
        return transfer_again(builder, op, transpose(builder, op.operands[0], used), **changes)
    space = dict(enumerate(dimensions(type)))
    moved = vector_of([space[i] for i in used], type.element)
    (read,) = transfer_again(builder, op, moved, **changes)
    return [Operand(read, tuple(used)).spread(builder, space, tuple(space))]


def _room(builder: Builder, op: Operation, axis: int) -> Index:
    """How many indices are in bounds, from the transfer's own on, along an axis of its base."""
    end, start = size(builder, op.operand("base"), axis), folded(op.group("indices")[axis])
    if isinstance(end, int) and isinstance(start, int):
        return end - start
    return index_op(builder, "subi", end, start)


def to_plain_transfer(builder: Builder, op: Operation) -> Outcome:
    """Leaves a transfer that is in bounds and in the order of its base.

    transfer_read %s[%i] : memref<?xf32>, <8>
    =>  transfer_read %s[%i], create_mask(dim(%s) - %i) {in_bounds = [true]}
    """
    type, map, flags = (
        vector.transferred_type(op),
        op.props["permutation_map"],
        op.props["in_bounds"],
    )
    if not all(flags):
        bounds = [
            lanes_along(builder, dimensions(type)[own]) if flags[own] else _room(builder, op, axis)
            for own, axis in vector.moving_axes(map).items()
        ]
        operands = [index_value(builder, bound) for bound in bounds or [1]]
        inside = builder.value("vector.create_mask", operands, vector.transfer_mask_type(type, map))
        op.set_group("mask", [both(builder, op.optional("mask"), inside) or inside])
        op.props["in_bounds"] = (True,) * len(flags)
    moved = in_memory_order(builder, op)
    return not all(flags) if moved is None else moved


def by_elements(builder: Builder, op: Operation) -> list[Value] | None:
    """An access to a memref of vectors loses a dimension, or becomes a `memref.load` or `store`."""
    base, type = op.operand("base"), (op.results or op.operands)[0].type
    if (cell := base.type.element) is type.element:
        return None
    outer = len(op.props.get("in_bounds", ()))
    if cell.element is not type.element or dimensions(type)[outer:] != dimensions(cell):
        raise op.error(f"cannot be compiled: it takes elements of type '{cell}' for '{type}'")
    if outer:
        return _by_rows(builder, op, unroll=True)
    if op.results:
        return [builder.value("memref.load", [base, op.group("indices")])]
    return builder.op("memref.store", [op.operands[0], base, op.group("indices")]).results


def _is_minor_identity(op: Operation) -> bool:
    map = op.props["permutation_map"]
    return bool(map.positions == tuple(range(map.dim_count - len(map.results), map.dim_count)))


def lower_transfers(most_rank: int) -> RuleSet:
    """Contiguous transfers that are in bounds become loads and stores."""
    rules = RuleSet()

    @rules.on(*TRANSFERS)
    def lower(rewriter: Rewriter, op: Operation) -> Outcome:
        base, type, mask = op.operand("base"), vector.transferred_type(op), op.optional("mask")
        if not has_dense_rows(base.type) or not 0 < type.rank <= most_rank:
            return None
        if not (_holds_scalars(op) and _is_minor_identity(op) and all(op.props["in_bounds"])):
            return None
        place = [base, *op.group("indices")]
        if op.name == "vector.transfer_write":
            if mask:
                return rewriter.op("vector.maskedstore", [*place, mask, op.operands[0]]).results
            return rewriter.op("vector.store", [op.operands[0], *place]).results
        if mask is None:
            return rewriter.value("vector.load", place, type)
        padding = broadcast(rewriter, op.operand("padding"), dimensions(type))
        return rewriter.value("vector.maskedload", [*place, mask, padding])

    return rules


def _either(builder: Builder, condition: Value | None, *branches: _Branch) -> list[Value]:
    """The first branch where `condition` holds or is None, and the second elsewhere."""
    if condition is None:
        return list(branches[0](builder))
    choice = scf.build_if(builder, condition, with_else=True)
    for region, branch in zip(choice.regions, branches):
        inside = builder.inside(region.blocks[0])
        end = inside.op("scf.yield", branch(inside))
    return [choice.add_result(value.type) for value in end.operands]


def _one_row(op: Operation, builder: Builder, row: Index, *carried: Value) -> list[Value]:
    """Transfer a row. `carried` is the vector read so far, or the tensor written so far."""
    type, map, mask = vector.transferred_type(op), op.props["permutation_map"], op.optional("mask")
    indices, condition, first = op.group("indices"), None, map.results[0]
    rest = AffineMap(map.dim_count, 0, map.results[1:])
    if first.kind == "dim":
        indices[first.value] = plus(builder, indices[first.value], row)
        if not op.props["in_bounds"][0]:
            condition = compare(builder, "slt", row, _room(builder, op, first.value))
        mask = mask and building.section(builder, mask, sorted(map.dims()).index(first.value), row)
        if mask and not rest.dims():
            condition, mask = both(builder, condition, mask), None
    in_bounds = op.props["in_bounds"][1:]
    changes = {"indices": indices, "map": rest, "in_bounds": in_bounds, "mask": mask}
    if op.name == "vector.transfer_write":
        part, base = extract(builder, op.operands[0], row), (*carried, op.operand("base"))[0]
        if not isinstance(part.type, VectorType):
            part = builder.value("vector.broadcast", [part], VectorType((), part.type))
        write = partial(transfer_again, op=op, moved=part, base=base, **changes)
        return _either(builder, condition, write, lambda inside: carried)
    dims, padding = dimensions(type)[1:], op.operand("padding")
    read = partial(transfer_again, op=op, moved=vector_of(dims, type.element), **changes)
    (part,) = _either(builder, condition, read, lambda inside: [broadcast(inside, padding, dims)])
    return [insert(builder, part, carried[0], row)]


def transfers_by_rows(most_rank: int, unroll: bool) -> RuleSet:
    """A transfer of a higher rank becomes a loop over its first dimension, or a row at a time."""
    rules = RuleSet()

    @rules.on(*TRANSFERS)
    def lower(rewriter: Rewriter, op: Operation) -> Outcome:
        type = vector.transferred_type(op)
        if type.rank <= max(most_rank, 1) or type.scalable[0] or not _holds_scalars(op):
            return None
        return _by_rows(rewriter, op, unroll)

    return rules


def _by_rows(builder: Builder, op: Operation, unroll: bool) -> list[Value]:
    type, is_read = vector.transferred_type(op), op.name == "vector.transfer_read"
    carried = [building.undefined(builder, type)] if is_read else op.operands[1:][: len(op.results)]
    return iterate(builder, dimensions(type)[0], carried, partial(_one_row, op), unroll=unroll)


def _through_buffer(builder: Builder, op: Operation) -> list[Value]:
    """The part that is in bounds is copied to or from a buffer of the vector's size."""
    type, base, indices = vector.transferred_type(op), op.operand("base"), op.group("indices")
    sizes = []
    for axis, lanes in enumerate(type.shape):
        room = affine.minimum(builder, [dim(0), dim(1)], [_room(builder, op, axis), lanes])
        sizes.append(affine.maximum(builder, [dim(0), dim(1)], [room, 0]))
    starts = [
        affine.minimum(builder, [dim(0), dim(1)], [index, size(builder, base, axis)])
        for axis, index in enumerate(indices)
    ]
    buffer = memref.alloc(builder, MemRefType(type.shape, type.element), [])
    theirs, ours = (
        memref.subview(builder, whole, Slice(offsets, sizes, [1] * type.rank))
        for whole, offsets in ((base, starts), (buffer, [0] * type.rank))
    )
    if op.name == "vector.transfer_read":
        linalg.fill(builder, op.operand("padding"), buffer)
        builder.op("memref.copy", [theirs, ours])
    origin = [index_value(builder, 0)] * type.rank
    results = transfer_again(builder, op, base=buffer, indices=origin, in_bounds=[True] * type.rank)
    if op.name == "vector.transfer_write":
        builder.op("memref.copy", [ours, theirs])
    builder.op("memref.dealloc", [buffer])
    return results


def split_transfers(strategy: str) -> RuleSet:
    """A test picks a transfer without bounds checks, where all of it is in bounds.

    Elsewhere "vector-transfer" keeps the checks and "linalg-copy" goes through a buffer.
    "force-in-bounds" takes the user's word that no test is needed.
    """
    rules = RuleSet()

    @rules.on(*TRANSFERS if strategy != "none" else ())
    def split(rewriter: Rewriter, op: Operation) -> Outcome:
        flags, base, type = op.props["in_bounds"], op.operand("base"), vector.transferred_type(op)
        if all(flags) or not _is_minor_identity(op) or not _holds_scalars(op):
            return None
        if strategy == "force-in-bounds":
            return rewriter.update(op, {}, in_bounds=(True,) * len(flags))
        if op.parent_op is not None and op.parent_op.name == "scf.if":  # Split already.
            return None
        fits, axes = None, op.props["permutation_map"].positions
        for axis, lanes, flag in zip(axes, dimensions(type), flags):
            if not flag:
                sides = lanes_along(rewriter, lanes), _room(rewriter, op, axis)
                fits = both(rewriter, fits, compare(rewriter, "sle", *sides))
        copies = (
            strategy == "linalg-copy"
            and isinstance(base.type, MemRefType)
            and strided_layout(base.type) is not None
            and base.type.rank == type.rank
            and not (is_scalable(type) or op.optional("mask"))
        )
        unchecked = partial(transfer_again, op=op, in_bounds=[True] * len(flags))
        checked = partial(_through_buffer if copies else transfer_again, op=op)
        return _either(rewriter, fits, unchecked, checked)

    return rules


LOWER_GATHER = RuleSet()


@LOWER_GATHER.on("vector.gather")
def _by_lanes(rewriter: Rewriter, op: Operation) -> Outcome:
    base, starts = op.operands[0], op.group("offsets")
    lanes = [op.operand(name) for name in ("indices", "mask", "pass_thru")]
    (count, is_unbounded), *inner = dimensions(op.result.type)
    is_memref = isinstance(base.type, MemRefType)
    # Past the end of a row, a gather goes on in the next one. Only `vector.load` does the same.
    if is_unbounded or not (inner or is_memref or len(starts) == 1) or not starts:
        return None
    whole = lanes[2]
    for position in range(count):
        step, active, idle = (extract(rewriter, value, position) for value in lanes)
        if inner:
            part = rewriter.value(op.name, [base, starts, step, active, idle])
        else:
            part = _one_lane(rewriter, base, starts, step, active, idle)
        whole = insert(rewriter, part, whole, position)
    return whole


def _one_lane(
    builder: Builder, base: Value, starts: list[Value], step: Value, active: Value, idle: Value
) -> Value:
    if step.type is not starts[-1].type:
        step = builder.value("arith.index_cast", [step], starts[-1].type)
    place = [base, *starts[:-1], plus(builder, starts[-1], step)]

    def load(inside: Builder) -> list[Value]:
        if not isinstance(base.type, MemRefType):
            return [inside.value("tensor.extract", place)]
        return [extract(inside, inside.value("vector.load", place, VectorType([1], idle.type)), 0)]

    return _either(builder, active, load, lambda inside: [idle])[0]
