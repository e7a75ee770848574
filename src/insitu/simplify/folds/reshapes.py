"""Merges chains of `expand_shape` and `collapse_shape`, and makes them static."""

from __future__ import annotations

from ...dialects import memref
from ...dialects.common.reshapes import collapsed_shape, grouping
from ...dialects.common.slices import merge, split
from ...ir import MemRefType, Operation, TensorType
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import before_cast, static_where_known

RULES = RuleSet()

_EXPANSIONS = ("tensor.expand_shape", "memref.expand_shape")
_COLLAPSES = ("tensor.collapse_shape", "memref.collapse_shape")


@RULES.on(*_EXPANSIONS, *_COLLAPSES)
def _round_trip(rewriter: Rewriter, op: Operation) -> Outcome:
    """`collapse_shape(expand_shape(%t))` => `%t`, and the other way round."""
    source, type, groups = op.operands[0], op.result.type, op.props["reassociation"]
    if source.type is type:
        return source
    inner = source.defined_by(*_EXPANSIONS, *_COLLAPSES)
    if inner is None or inner.operands[0].type is not type:
        return None
    # Two sizes in one group that are dynamic or 0 may come back split in another way.
    is_determined = op.name in _COLLAPSES or all(
        sum(not type.shape[axis] for axis in group) <= 1 for group in groups
    )
    same_groups = groups == inner.props["reassociation"]
    return inner.operands[0] if type.is_static or (same_groups and is_determined) else None


@RULES.on_pair(*_EXPANSIONS, *_COLLAPSES)
def _same_direction(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    coarse, fine = (op, inner) if op.name in _COLLAPSES else (inner, op)
    outer, parts = coarse.props["reassociation"], fine.props["reassociation"]
    groups = tuple(tuple(axis for middle in group for axis in parts[middle]) for group in outer)
    return rewriter.update(op, {"src": inner.operands[:1]}, reassociation=groups)


@RULES.on_pair("tensor.expand_shape", "tensor.collapse_shape", producer=_EXPANSIONS + _COLLAPSES)
def _opposite_directions(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    """Two static reshapes are one, if the dimensions at one end are groups of the other's."""
    source, type = inner.operands[0], op.result.type
    if not type.is_static or not source.type.is_static:
        return None
    coarse, fine = sorted((source.type.static_shape, type.static_shape), key=len)
    if len(coarse) == len(fine) or (groups := grouping(coarse, fine)) is None:
        return None
    if type.rank < source.type.rank:
        return rewriter.value("tensor.collapse_shape", [source], type, reassociation=groups)
    props = {"reassociation": groups, "static_output_shape": type.shape}
    return rewriter.value("tensor.expand_shape", [source], type, **props)


@RULES.on(*_COLLAPSES)
def _collapse_of_cast(rewriter: Rewriter, op: Operation) -> Outcome:
    """`collapse_shape(cast(%t))` => `cast(collapse_shape(%t))`."""
    source, groups = before_cast(op.operands[0]), op.props["reassociation"]
    if source is op.operands[0]:
        return None
    if not isinstance(source.type, MemRefType):
        shape = collapsed_shape(source.type.shape, groups)
        return rewriter.update(op, {"src": [source]}, [source.type.with_shape(shape)])
    type = memref.collapsed_type(source.type, groups)
    if type is None or not memref.can_cast(type, op.result.type):
        return None
    return rewriter.update(op, {"src": [source]}, [type])


@RULES.on("tensor.expand_shape")
def _static_expansion(rewriter: Rewriter, op: Operation) -> Outcome:
    type, groups = op.result.type, op.props["reassociation"]
    sizes = merge(op.props["static_output_shape"], op.group("output_shape"))
    shape, dynamic = split(static_where_known(sizes))
    if shape == type.shape or not isinstance(type, TensorType):
        return None
    source = op.operands[0]
    source = rewriter.cast(source, source.type.with_shape(collapsed_shape(shape, groups)))
    operands = {"src": [source], "output_shape": dynamic}
    return rewriter.update(op, operands, [type.with_shape(shape)], static_output_shape=shape)


@RULES.on("tensor.reshape")
def _general_reshape(rewriter: Rewriter, op: Operation) -> Outcome:
    source, type = op.operands[0], op.result.type
    return source if source.type is type and type.is_static else None
