"""Dropping the loops that run once, and the axes of size 1 that only they index.

c[0, j] = f(a[0, j])   =>   c'[j] = f(a'[j])
"""

from __future__ import annotations

from ..dialects import memref, tensor
from ..dialects.common.slices import index_value
from ..ir import AffineMap, Builder, MemRefType, Operation, Value
from ..ir.affine import dim
from .nest import ZERO, Nest, index_ops, with_maps
from .shaped import box_of, replace, take


def drop_unit_loops(op: Operation, reshape: bool = False) -> Operation:
    """Tensors lose their axes by slices, or with `reshape` by reshapes."""
    nest = Nest.given_to("drop the unit loops of", op)
    kept = nest.loops
    renamed = [dim(kept.index(i)) if i in kept else ZERO for i in range(len(nest.sizes))]
    exprs = [[expr.substitute(renamed) for expr in map.results] for map in nest.maps]
    axes = [
        [axis for axis, expr in enumerate(row) if expr is not ZERO or value.type.shape[axis] != 1]
        for row, value in zip(exprs, op.operands)
    ]
    ranks = [value.type.rank for value in op.operands]
    if not nest.has_plain_operands or (len(kept) == len(renamed) and [*map(len, axes)] == ranks):
        return op
    builder = Builder.before(op)
    maps = [AffineMap(len(kept), 0, [row[i] for i in left]) for row, left in zip(exprs, axes)]
    operands = []
    for value, indexing, row, left in zip(op.operands, nest.maps, exprs, axes):
        # An axis that a window slides along may be too long for the loop that is left.
        spans = {
            axis: (0, nest.size(builder, kept[expr.value]))
            for axis, (old, expr) in enumerate(zip(indexing.results, row))
            if expr.kind == "dim" and old.kind != "dim"
        }
        value = take(builder, value, box_of(builder, value, spans)) if spans else value
        operands.append(_narrowed(builder, value, left, reshape))
    new = with_maps(builder, nest, operands, maps, [nest.iterators[loop] for loop in kept])
    for index in index_ops(new):
        if index.props["dim"] in kept:
            index.props["dim"] = kept.index(index.props["dim"])
        else:
            index.replace_with([index_value(Builder.before(index), 0)])
    outputs = zip(new.results, nest.outputs, axes[nest.input_count :])
    replace(op, [_widened(builder, *output, reshape) for output in outputs])
    return new


def _groups(rank: int, axes: list[int]) -> tuple[tuple[int, ...], ...]:
    starts = [0, *axes[1:]] if axes else []
    return tuple(tuple(range(start, end)) for start, end in zip(starts, [*starts[1:], rank]))


def _narrowed(builder: Builder, value: Value, axes: list[int], reshape: bool) -> Value:
    if len(axes) == value.type.rank:
        return value
    is_memref = isinstance(value.type, MemRefType)
    if reshape and not is_memref:
        return tensor.collapse(builder, value, _groups(value.type.rank, axes))
    box = box_of(builder, value, {})
    shape = [box.shape[axis] for axis in axes]
    return (memref.subview if is_memref else tensor.extract_slice)(builder, value, box, shape)


def _widened(builder: Builder, value: Value, like: Value, axes: list[int], reshape: bool) -> Value:
    if len(axes) == like.type.rank:
        return value
    if not reshape:
        return tensor.insert_slice(builder, value, like, box_of(builder, like, {}))
    return tensor.expand(builder, value, _groups(like.type.rank, axes), tensor.sizes(builder, like))
