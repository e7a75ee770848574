"""Recognises the ops and loop nests that write every element of a buffer, or copy one."""

from __future__ import annotations

from ...analysis import parts
from ...analysis.accesses import Access, is_buffer
from ...analysis.indices import Linear, LinearForms
from ...dialects import linalg
from ...dialects.common.slices import Index, constant_int
from ...ir import LOAD, LOOP, STORE, Operation, Value
from ...ir.loops import Bound, Extent, Extreme, counters_of
from ...simplify.folds.matching import is_size_of


def subscripts(op: Operation, forms: LinearForms) -> tuple[Linear, ...]:
    """Of a load or store."""
    indices, affine_map = op.group("indices"), op.props.get("map")
    return tuple(forms.of_map(affine_map, indices) if affine_map else map(forms, indices))


def _as_index(bound: Bound) -> Index | None:
    if not isinstance(bound, Extreme):
        return None if isinstance(bound, Extent) else bound
    map, inputs = bound
    if len(map.results) != 1 or not (result := map.results[0]).is_leaf:
        return None
    if result.is_constant:
        return int(result.value)
    position: int = result.value + (0 if result.kind == "dim" else map.dim_count)
    return inputs[position]


def _limits(loop: Operation) -> dict[Value, Index] | None:
    """The limit of each induction variable, if all count up from 0 in steps of 1."""
    limits = {}
    for values, lower, upper, step in counters_of(loop) if loop.has(LOOP) else ():
        start, limit = _as_index(lower), _as_index(upper)
        if start is None or limit is None or (constant_int(start), constant_int(step)) != (0, 1):
            return None
        limits[values[0]] = limit
    return limits if limits and not loop.results else None


def covering_nest(access: Operation) -> list[Operation] | None:
    """The loops, from the inside out, in which a load or store visits each element once."""
    buffer, indices = access.operand("memref"), subscripts(access, LinearForms())
    axes = {
        index: axis
        for axis, index in enumerate(indices)
        if (index.as_constant, buffer.type.shape[axis]) != (0, 1)
    }
    if len(axes) + sum(index.as_constant == 0 for index in indices) != len(indices):
        return None
    nest: list[Operation] = []
    while axes:
        loop = (nest[-1] if nest else access).parent_op
        if loop is None or (counters := _limits(loop)) is None:
            return None
        for variable, limit in counters.items():
            axis = axes.pop(Linear(0, {variable: 1}), None)
            if axis is None or not is_size_of(limit, buffer, axis):
                return None
        nest.append(loop)
    return nest


def overwriter(access: Access) -> Operation | None:
    """The op, or the loop around it, that sets all of the root and reads nothing through it."""
    op = access.op
    if not access.writes or not parts.is_whole(access.path):
        return None
    if op.has(STORE) and access.operand == 1:
        return None if (nest := covering_nest(op)) is None else (op, *nest)[-1]
    if linalg.is_structured(op):
        is_blind = not op.body.args[access.operand].uses
        return op if is_blind and linalg.indexing_maps(op)[access.operand].is_permutation else None
    return op if op.name == "memref.copy" else None


def spelled_out_copy(op: Operation) -> tuple[Operation, Value, Value] | None:
    """The outermost op, source and target of the copy that a `linalg` op or a store makes."""
    if linalg.is_structured(op) and len(op.operands) == 2 and all(map(is_buffer, op.operands)):
        first, second = linalg.indexing_maps(op)
        end = op.body.terminator
        is_plain = op.body.first is end and end.operands == op.body.args[:1]
        is_copy = is_plain and first is second and first.is_permutation
        return (op, op.operands[0], op.operands[1]) if is_copy else None
    load = op.operands[0].defined_as(LOAD) if op.has(STORE) else None
    if load is None or load.next is not op or len(load.result.uses) > 1:
        return None
    forms, nest = LinearForms(), covering_nest(op)
    if nest is None or subscripts(load, forms) != subscripts(op, forms):
        return None
    if not nest or covering_nest(load) != nest:
        return None
    for loop, top, bottom in zip(nest, (load, *nest), (op, *nest)):
        if loop.body.first is not top or loop.body.terminator.prev is not bottom:
            return None
    return nest[-1], load.operand("memref"), op.operand("memref")
