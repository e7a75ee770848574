"""Vector slices, transpositions and reductions that a simpler op can stand for."""

from __future__ import annotations

from ...dialects.vector.building import combine
from ...dialects.vector.types import dimensions, is_scalable
from ...ir import Operation, Value, VectorType
from ...ir.rewrite import Outcome, Rewriter, RuleSet

RULES = RuleSet()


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


@RULES.on("vector.transpose")
def _transposed_mask(rewriter: Rewriter, op: Operation) -> Outcome:
    mask, order = op.operands[0].op, op.props["permutation"]
    if mask is not None and mask.name == "vector.create_mask":
        return rewriter.value(mask.name, [mask.operands[axis] for axis in order], op.result.type)
    if mask is not None and mask.name == "vector.constant_mask":
        sizes = tuple(mask.props["mask_dim_sizes"][axis] for axis in order)
        return rewriter.value(mask.name, (), op.result.type, mask_dim_sizes=sizes)
    return None


def _keeps_order(op: Operation) -> bool:
    """Whether a transposition moves nothing but unit dimensions."""
    lanes = dimensions(op.operands[0].type)
    moved = [axis for axis in op.props["permutation"] if lanes[axis] != (1, False)]
    return moved == sorted(moved)


@RULES.on("vector.shape_cast", "vector.transpose")
def _same_order(rewriter: Rewriter, op: Operation) -> Outcome:
    """Next to a shape cast, an op that leaves the lanes in order is part of that cast."""
    inner, type = op.operands[0].op, op.result.type
    if inner is None or "vector.shape_cast" not in (op.name, inner.name):
        return None
    for member in (op, inner):
        if member.name == "vector.transpose":
            is_cast = _keeps_order(member)
        else:
            source = member.operands[0].type if member.operands else None
            is_cast = member.name in ("vector.shape_cast", "vector.broadcast") and (
                isinstance(source, VectorType) and source.element_count == type.element_count
            )
        if not is_cast or is_scalable(type):
            return None
    return rewriter.value("vector.shape_cast", inner.operands, type)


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
