"""Vector ops that rearrange or reduce lanes, and masks that are known."""

from __future__ import annotations

from ...analysis.indices import Prover, lane_count
from ...dialects import arith, vector
from ...dialects.arith import uniform
from ...dialects.common.slices import constant_int, folded, split
from ...dialects.vector.building import combine
from ...dialects.vector.types import dimensions, is_scalable
from ...ir import Operation, Value, VectorType
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import mask_truth, static_where_known

RULES = RuleSet()

_MOST_INSERTIONS_PASSED = 256  # Keeps the work for each `vector.extract` bounded.
_RESHAPES = ("vector.shape_cast", "vector.transpose")


@RULES.on(*_RESHAPES, "vector.broadcast", "vector.extract", "vector.extract_strided_slice")
def _same_in_every_lane(rewriter: Rewriter, op: Operation) -> Outcome:
    source, type = op.operands[0], op.result.type
    if number := uniform(source):
        return arith.constant(rewriter, number, type)
    broadcast = source.defined_by("vector.broadcast")
    if broadcast is None or isinstance(broadcast.operands[0].type, VectorType):
        return None
    scalar = broadcast.operands[0]
    return scalar if scalar.type is type else rewriter.value("vector.broadcast", [scalar], type)


@RULES.on("vector.transpose")
def _identity_permutation(rewriter: Rewriter, op: Operation) -> Outcome:
    order = op.props["permutation"]
    return op.operands[0] if order == tuple(range(len(order))) else None


@RULES.on("vector.extract", "vector.insert")
def _static_position(rewriter: Rewriter, op: Operation) -> Outcome:
    static, dynamic = split(static_where_known(vector.position(op)))
    is_new = static != op.props["static_position"]
    return is_new and rewriter.update(op, {"dynamic_position": dynamic}, static_position=static)


def _extract(
    rewriter: Rewriter, op: Operation, source: Value, position: tuple[int, ...]
) -> Outcome:
    """Make `op` read from another place."""
    if not position and source.type is op.result.type:
        return source
    is_vector = isinstance(source.type, VectorType)
    return is_vector and rewriter.update(op, {"source": [source]}, static_position=position)


def _fixed_position(op: Operation) -> tuple[int, ...] | None:
    position: tuple[int, ...] = op.props["static_position"]
    return None if op.group("dynamic_position") or vector.POISON_INDEX in position else position


@RULES.on("vector.extract")
def _known_lanes(rewriter: Rewriter, op: Operation) -> Outcome:
    source, position = op.operands[0], _fixed_position(op)
    producer = source.op
    if producer is None or position is None:
        return None
    if producer.name == "vector.from_elements" and not isinstance(op.result.type, VectorType):
        flat = 0
        for size, index in zip(source.type.static_shape, position):
            flat = flat * size + index
        return producer.operands[flat]
    if producer.name == "vector.broadcast":
        inner = producer.operands[0]
        added = source.type.rank - inner.type.rank
        if len(position) < added:
            return rewriter.value("vector.broadcast", [inner], op.result.type)
        is_stretched = source.type.shape[added:] != inner.type.shape
        return None if is_stretched else _extract(rewriter, op, inner, position[added:])
    if producer.name not in ("vector.extract", "vector.insert"):
        return None
    if (theirs := _fixed_position(producer)) is None:
        return None
    if producer.name == "vector.extract":
        return _extract(rewriter, op, producer.operands[0], theirs + position)
    # Look back past the insertions into other places.
    for _ in range(_MOST_INSERTIONS_PASSED):
        if all(ours == other for ours, other in zip(position, theirs)):
            break
        source = producer.operands[1]
        producer = source.defined_by("vector.insert")
        if producer is None or (theirs := _fixed_position(producer)) is None:
            return _extract(rewriter, op, source, position)
    else:
        return None
    if len(theirs) <= len(position):
        return _extract(rewriter, op, producer.operands[0], position[len(theirs) :])
    return None


@RULES.on("vector.insert", "vector.insert_strided_slice")
def _needless_insertion(rewriter: Rewriter, op: Operation) -> Outcome:
    part, dest = op.operands[:2]
    if part.type is dest.type:
        return part
    if uniform(part) is not None and uniform(part) is uniform(dest):
        return dest
    if op.name != "vector.insert":
        return None
    position = [*map(folded, vector.position(op))]
    extraction, earlier = part.defined_by("vector.extract"), dest.defined_by(op.name)
    if extraction and extraction.operands[0] is dest and [*vector.position(extraction)] == position:
        return dest
    if earlier and [*vector.position(earlier)] == position:
        return rewriter.update(op, {"dest": [earlier.operands[1]]})
    return None


@RULES.on("vector.from_elements")
def _repeated_element(rewriter: Rewriter, op: Operation) -> Outcome:
    if len(set(op.operands)) == 1:
        return rewriter.value("vector.broadcast", op.operands[:1], op.result.type)
    pieces = op.operands[0].defined_by("vector.to_elements")
    if pieces is None or pieces.results != op.operands:
        return None
    return pieces.operands[0] if pieces.operands[0].type is op.result.type else None


@RULES.on_pair("vector.to_elements", producer="vector.from_elements")
def _listed_elements(rewriter: Rewriter, op: Operation, listing: Operation) -> Outcome:
    return list(listing.operands)


@RULES.on("vector.shuffle")
def _shuffle_of_one(rewriter: Rewriter, op: Operation) -> Outcome:
    start = 0
    for source in op.operands if op.operands[0].type.rank else ():
        end = start + source.type.static_shape[0]
        if op.props["mask"] == tuple(range(start, end)):
            return source
        start = end
    return None


def _reaches_every_lane(mask: Operation) -> bool:
    prover, dims = Prover(), dimensions(mask.result.type) or [(1, False)]
    return all(
        prover.at_least(prover.form(bound), lane_count(*dimension))
        for bound, dimension in zip(mask.operands, dims)
    )


@RULES.on("vector.create_mask")
def _constant_bounds(rewriter: Rewriter, op: Operation) -> Outcome:
    type, bounds = op.result.type, [constant_int(operand) for operand in op.operands]
    known = [bound for bound in bounds if bound is not None]
    if any(bound <= 0 for bound in known):
        sizes = (0,) * len(bounds)
    elif len(known) == len(bounds) and not is_scalable(type):
        sizes = tuple(map(min, known, type.static_shape or (1,)))
    elif _reaches_every_lane(op):
        sizes = type.static_shape or (1,)
    else:
        return None
    return rewriter.value("vector.constant_mask", (), type, mask_dim_sizes=sizes)


@RULES.on("vector.mask")
def _full_mask(rewriter: Rewriter, op: Operation) -> Outcome:
    is_empty = vector.masked_op(op) is None and op.optional("passthru") is None
    return rewriter.inline(op.body) if is_empty or mask_truth(op.operands[0]) else None


def _box(op: Operation) -> list[tuple[int, int]]:
    """The offset and size, in each dimension of the whole, of a strided slice."""
    offsets = op.props["offsets"]
    if op.name == "vector.extract_strided_slice":
        shape = op.result.type.static_shape
        return list(zip([*offsets, *[0] * (len(shape) - len(offsets))], shape))
    shape = op.operands[0].type.static_shape
    return list(zip(offsets, (1,) * (len(offsets) - len(shape)) + shape))


def _read_from(rewriter: Rewriter, op: Operation, source: Value, offsets: list[int]) -> bool:
    sizes, strides = op.result.type.static_shape, (1,) * len(offsets)
    return rewriter.update(
        op, {"source": [source]}, offsets=tuple(offsets), sizes=sizes, strides=strides
    )


@RULES.on("vector.extract_strided_slice")
def _slice_of_known(rewriter: Rewriter, op: Operation) -> Outcome:
    producer, box = op.operands[0].op, _box(op)
    if producer is None or is_scalable(op.operands[0].type):
        return None
    if producer.name == "vector.constant_mask":
        ends = zip(producer.props["mask_dim_sizes"], box)
        sizes = tuple(max(0, min(end - offset, size)) for end, (offset, size) in ends)
        sizes = (0,) * len(sizes) if 0 in sizes else sizes
        return rewriter.value(producer.name, (), op.result.type, mask_dim_sizes=sizes)
    if producer.name not in (op.name, "vector.insert_strided_slice"):
        return None
    pairs = list(zip(box, _box(producer)))
    if producer.name == op.name:
        return _read_from(rewriter, op, producer.operands[0], [a + b for (a, _), (b, _) in pairs])
    part, dest = producer.operands
    if any(a + size <= b or b + extent <= a for (a, size), (b, extent) in pairs):
        return rewriter.update(op, {"source": [dest]})
    is_inside = all(b <= a and a + size <= b + extent for (a, size), (b, extent) in pairs)
    if is_inside and part.type.rank == dest.type.rank:
        return _read_from(rewriter, op, part, [a - b for (a, _), (b, _) in pairs])
    return None


@RULES.on_pair("vector.transpose", producer=("vector.create_mask", "vector.constant_mask"))
def _transposed_mask(rewriter: Rewriter, op: Operation, mask: Operation) -> Outcome:
    order = op.props["permutation"]
    if mask.name == "vector.create_mask":
        return rewriter.value(mask.name, [mask.operands[axis] for axis in order], op.result.type)
    sizes = tuple(mask.props["mask_dim_sizes"][axis] for axis in order)
    return rewriter.value(mask.name, (), op.result.type, mask_dim_sizes=sizes)


def _keeps_order(op: Operation) -> bool:
    """Whether the op changes the shape of a vector, but not the row-major order of its lanes."""
    if op.name == "vector.transpose":
        lanes = dimensions(op.operands[0].type)
        moved = [axis for axis in op.props["permutation"] if lanes[axis] != (1, False)]
        return moved == sorted(moved)
    source = op.operands[0].type
    return isinstance(source, VectorType) and source.element_count == op.result.type.element_count


@RULES.on_pair(*_RESHAPES, producer=(*_RESHAPES, "vector.broadcast"))
def _same_order(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    """Next to a shape cast, an op that leaves the lanes in order is part of that cast."""
    if "vector.shape_cast" not in (op.name, inner.name) or is_scalable(op.result.type):
        return None
    is_cast = _keeps_order(op) and _keeps_order(inner)
    return is_cast and rewriter.value("vector.shape_cast", inner.operands, op.result.type)


@RULES.on("vector.reduction", "vector.multi_reduction")
def _reduction_of_one(rewriter: Rewriter, op: Operation) -> Outcome:
    source, type, start = op.operands[0], op.result.type, op.optional("acc")
    lanes = dimensions(source.type)
    if any(lanes[axis] != (1, False) for axis in op.props.get("reduction_dims", range(len(lanes)))):
        return None
    if isinstance(type, VectorType):
        value = rewriter.value("vector.shape_cast", [source], type)
    else:
        value = rewriter.value("vector.extract", [source], type, static_position=(0,) * len(lanes))
    return value if start is None else combine(rewriter, op.props["kind"], value, start)
