"""Lets an op be tiled although no slice holds what a tile reaches of an operand.

That is so for an index that runs backwards, or that has `floordiv` or `mod`. Such an input is read
by the body. Such an output is computed in the order of the loops, and put in its place afterwards:

    out[7 - i] = f(a[i floordiv 3])    =>    staged[i] = f(extract a[index(0) floordiv 3])
                                             out[7 - i] = staged[i]
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..dialects import affine, linalg
from ..dialects.common.slices import Index, folded, index_value
from ..ir import INDEX, AffineExpr, AffineMap, Builder, Operation, Value
from ..ir.affine import dim
from .aliasing import may_overlap
from .combiners import Combiner, combiners, regroup_sums
from .nest import ZERO, Nest, panel, with_maps
from .shaped import replace, scratch
from .split_reduction import drop_promises, fill_neutral
from .window import unsliced


def sliceable(op: Operation, starts: Mapping[int, Index]) -> Operation:
    """The op, or what replaces it, ready to be cut along these loops at multiples of these indices.

    If an output admits neither way, the op stays as it is, and tiling refuses it.
    """
    starts = {loop: start for loop, start in starts.items() if folded(start) != 0}
    if not linalg.is_structured(op) or not (nest := Nest(op)).has_plain_operands:
        return op
    found = unsliced(nest, starts)
    outputs = [position for position in found if position >= nest.input_count]
    if not found or not all(_can_be_staged(nest, position) for position in outputs):
        return op
    if op.name != "linalg.generic":
        op = with_maps(Builder.before(op), nest, op.operands, nest.maps)
        replace(nest.op, op.results)
    for position in outputs:
        op = _staged(Nest(op), position)
    gather_inputs(op, starts)
    return op


def gather_inputs(op: Operation, starts: Mapping[int, Index]) -> None:
    """In place, for a generic op. Each stays an operand, since it may tell the size of a loop."""
    if op.name != "linalg.generic" or not (nest := Nest(op)).has_plain_operands:
        return
    maps, inside = list(nest.maps), Builder(op.body, op.body.first, op.loc)
    for position in unsliced(nest, starts):
        if position >= nest.input_count:
            continue
        source, map, argument = op.operands[position], maps[position], op.body.args[position]
        loops = [inside.value("linalg.index", [], INDEX, dim=i) for i in range(map.dim_count)]
        point = [index_value(inside, affine.apply(inside, expr, loops)) for expr in map.results]
        name = "tensor.extract" if nest.on_tensors else "memref.load"
        argument.replace_uses(inside.value(name, [source, point], argument.type))
        plain = [expr if expr.kind == "dim" else ZERO for expr in map.results]
        maps[position] = AffineMap(map.dim_count, 0, plain)
    op.props = op.props | {"indexing_maps": tuple(maps)}


def _loops_of(map: AffineMap) -> list[int]:
    return sorted({loop for expr in map.results for loop in expr.dims()})


def _is_injective(map: AffineMap) -> bool:
    """Whether each of its loops can be told from one index, or from a quotient and a remainder."""

    def tells(expr: AffineExpr) -> set[int]:
        terms = list(expr.linear_terms()[0])
        if len(terms) == 1 and terms[0].kind == "dim":
            return {terms[0].value}
        found = panel(expr) if expr.kind == "mod" else None
        return {found[0]} if found and dim(found[0]) // found[1] in map.results else set()

    return set().union(*(tells(expr) for expr in map.results)) == set(_loops_of(map))


def _can_be_staged(nest: Nest, position: int) -> bool:
    """Where several iterations meet in one element, their partial results have to be merged."""
    output, others = nest.op.operands[position], list(nest.op.operands)
    if not nest.on_tensors:
        del others[position]
        others += (value for inner in nest.op.walk()[1:] for value in inner.operands)
        if any(isinstance(v.type, type(output.type)) and may_overlap(output, v) for v in others):
            return False
    if _is_injective(nest.maps[position]):
        return True
    regroup_sums(nest.op)
    return combiners(nest) is not None


def _staged(nest: Nest, position: int) -> Operation:
    op, map, builder = nest.op, nest.maps[position], Builder.before(nest.op)
    output, loops = op.operands[position], _loops_of(map)
    own = [dim(loops.index(loop)) if loop in loops else ZERO for loop in range(map.dim_count)]
    maps = [AffineMap.identity(len(loops)), map.compose(AffineMap(len(loops), 0, own))]
    staged = scratch(op, [nest.size(builder, loop) for loop in loops], output.type.element)
    combiner = None if _is_injective(map) else (combiners(nest) or ())[position - nest.input_count]
    if combiner:
        start = fill_neutral(builder, combiner, staged)
    else:
        start = _moved(builder, output, staged, maps[::-1], ["parallel"] * len(loops))
    operands, own_maps = list(op.operands), list(nest.maps)
    operands[position] = start.result if start.results else staged
    own_maps[position] = AffineMap.projection(map.dim_count, loops)
    new = with_maps(builder, nest, operands, own_maps)
    if combiner:
        drop_promises(new)
    results, number = list(new.results), position - nest.input_count
    kinds = ["reduction" if combiner else "parallel"] * len(loops)
    end = _moved(builder, results[number] if results else staged, output, maps, kinds, combiner)
    results[number : number + 1] = end.results
    replace(op, results)
    return new


def _moved(
    builder: Builder,
    source: Value,
    dest: Value,
    maps: Sequence[AffineMap],
    iterators: Sequence[str],
    combiner: Combiner | None = None,
) -> Operation:
    def body(inside: Builder, pair: list[Value]) -> list[Value]:
        return [inside.value(combiner.op.name, pair[::-1]) if combiner else pair[0]]

    return linalg.build_generic(builder, [source], [dest], maps, iterators, body)
