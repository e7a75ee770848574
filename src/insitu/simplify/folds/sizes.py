"""Answers `dim` and `rank` from types, and from the ops that made their operand."""

from __future__ import annotations

from functools import reduce

from ...analysis.indices.arguments import GIVEN
from ...analysis.indices.shapes import SIZE_GROUPS, same_shape, stated_size
from ...dialects import affine
from ...dialects.common import shapes
from ...dialects.common.slices import Index, constant_int, index_value, merge, split
from ...ir import CAST, FOR_LOOP, MemRefType, Operation, Value, is_unranked
from ...ir.loops import Extent
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from ...ir.views import dialect_of
from .matching import static_where_known

RULES = RuleSet()


def _same_shape(rewriter: Rewriter, value: Value) -> Value | None:
    op = value.op
    if op and op.has(FOR_LOOP) and keeps_shape(rewriter, op, value.index):
        return op.operands[value.index - len(op.results)]
    return same_shape(value)


def _shape_origin(rewriter: Rewriter, value: Value) -> Value:
    """The first of the chain of updates and casts that led to `value`."""
    origins, path = rewriter.origins, list[Value]()
    while True:
        known = origins.get(value)
        # A value without uses has been replaced since.
        earlier = known if known is not None and known.uses else _same_shape(rewriter, value)
        if earlier is None:
            origins.update(dict.fromkeys(path, value))
            return value
        path.append(value)
        value = earlier


def keeps_shape(rewriter: Rewriter, loop: Operation, position: int) -> bool:
    """Whether an iteration argument of a loop has the same shape in every iteration."""
    yielded = loop.body.terminator.operands[position]
    return _shape_origin(rewriter, yielded) is loop.body.args[position + 1]


def _size_from_producer(rewriter: Rewriter, value: Value, axis: int) -> Index | None:
    if (stated := stated_size(value, axis)) is None:
        return None
    sizes = [shapes.size(rewriter, *p) if isinstance(p, Extent) else p for p in stated.parts]
    if stated.is_product:
        return affine.multiply(rewriter, *sizes)
    return reduce(lambda a, b: affine.add(rewriter, a, b), sizes)


def _initial_value(rewriter: Rewriter, argument: Value) -> Value | None:
    """What a loop's argument starts as, if it keeps that shape."""
    loop = argument.block.parent_op
    if loop is None or not (loop.has(FOR_LOOP) or loop.name == "scf.forall"):
        return None
    from_end = argument.index - len(argument.block.args)
    is_kept = not loop.has(FOR_LOOP) or keeps_shape(rewriter, loop, argument.index - 1)
    return loop.operands[from_end] if is_kept else None


def earlier_shape(rewriter: Rewriter, value: Value) -> Value | None:
    """A value from which it has its shape, through updates, casts and loops."""
    if (origin := _shape_origin(rewriter, value)) is not value:
        return origin
    return None if value.op else _initial_value(rewriter, value)


@RULES.on("tensor.dim", "memref.dim")
def _known_size(rewriter: Rewriter, op: Operation) -> Outcome:
    source, axis = op.operands[0], constant_int(op.operands[1])
    if cast := source.defined_as(CAST):
        is_static = not is_unranked(source.type) and axis in range(source.type.rank)
        if not is_static or source.type.shape[axis or 0] is None:
            return rewriter.update(op, {"source": cast.operands[:1]})
    if axis is None or is_unranked(source.type) or not 0 <= axis < source.type.rank:
        return None
    if source.type.shape[axis] is not None:
        size: Index | None = source.type.shape[axis]
    elif GIVEN in op.attrs:
        return None
    elif (earlier := earlier_shape(rewriter, source)) is not None:
        size = shapes.size(rewriter, earlier, axis)
    else:
        size = _size_from_producer(rewriter, source, axis)
    return None if size is None else index_value(rewriter, size)


@RULES.on("tensor.rank", "memref.rank")
def _known_rank(rewriter: Rewriter, op: Operation) -> Outcome:
    (source,) = op.operands
    if not is_unranked(source.type):
        return index_value(rewriter, source.type.rank)
    cast = source.defined_as(CAST)
    return cast is not None and rewriter.update(op, {dialect_of(source.type): cast.operands[:1]})


@RULES.on(*SIZE_GROUPS)
def _static_sizes(rewriter: Rewriter, op: Operation) -> Outcome:
    """`empty(%c4) : tensor<?xf32>` is a cast of `empty() : tensor<4xf32>`."""
    type, group = op.result.type, SIZE_GROUPS[op.name]
    if not op.span(group) or (isinstance(type, MemRefType) and type.layout is not None):
        return None
    if op.name == "bufferization.alloc_tensor" and "tensor" in rewriter.retired:
        return None
    shape, dynamic = split(static_where_known(merge(type.shape, op.group(group))))
    return shape != type.shape and rewriter.update(op, {group: dynamic}, [type.with_shape(shape)])


@RULES.on("tensor.concat")
def _static_concatenation(rewriter: Rewriter, op: Operation) -> Outcome:
    """Its type says all that the types of its parts do."""
    type, shape = op.result.type, list(op.result.type.shape)
    for axis, sizes in enumerate(zip(*(part.type.shape for part in op.operands))):
        known = [size for size in sizes if size is not None]
        if shape[axis] is None and axis != op.props["dim"]:
            shape[axis] = next(iter(known), None)
        elif shape[axis] is None and len(known) == len(sizes):
            shape[axis] = sum(known)
    return tuple(shape) != type.shape and rewriter.update(op, {}, [type.with_shape(shape)])
