"""torch-mlir's scans and scatters to loops, and its sort to StableHLO's."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ir
from ..dialects import scf, tensor
from ..dialects.common.control import types_of
from ..dialects.common.slices import index_value
from ..dialects.stablehlo.check import without
from ..ir import Block, Builder, Operation, Region, TensorType, Value
from ..ir.bodies import copy_body
from .stablehlo.emitting import element_at, repeat, with_element
from .stablehlo.requirements import require_equal, require_one_shape
from .stablehlo.scalars import Scalar, index_scalar


def _apply(builder: Builder, op: Operation, arguments: Sequence[Value]) -> Value:
    (yielded,) = copy_body(builder, op.body, dict(zip(op.body.args, arguments)))
    return yielded


def _scan(builder: Builder, op: Operation) -> Sequence[Value]:
    source, axis = op.operand("input"), op.props["dimension"]
    length = source.type.shape[axis]
    if length is None or not op.props["inclusive"]:
        raise op.error("is supported only if it is inclusive, along an axis of static size")

    def scan_row(outer: Builder, place: list[Value], carried: list[Value]) -> list[Value]:
        def at(position: int | Value) -> list[int | Value]:
            return [*place[:axis], position, *place[axis:]]

        first = element_at(outer, source, at(0))
        starts = [with_element(outer, carried[0], at(0), first), first]
        loop = scf.build_for(outer, 1, length, 1, starts)
        inner, (position, totals, total) = outer.inside(loop.body), loop.body.args
        total = _apply(inner, op, [total, element_at(inner, source, at(position))])
        inner.op("scf.yield", [[with_element(inner, totals, at(position), total), total]])
        return [loop.results[0], with_element(outer, carried[1], place, loop.results[1])]

    rows, outputs = without(tensor.sizes(builder, source), [axis]), op.group("outputs")
    require_one_shape(builder, [source, outputs[0]], "the input and its totals")
    require_equal(builder, rows, tensor.sizes(builder, outputs[1]), "the input and its last totals")
    return repeat(builder, rows, outputs, scan_row) if length else outputs


def _scatter(builder: Builder, op: Operation) -> Sequence[Value]:
    """As in PyTorch, a negative index counts from the end, and one out of range is an error."""
    updates, indices, dest = op.operands
    sizes = tensor.sizes(builder, dest)

    def update(inner: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
        row, *offsets = counters
        offsets = [index_value(inner, 0)] * (len(sizes) - len(offsets)) + offsets
        place = [Scalar(inner, offset) for offset in offsets]
        for column, axis in enumerate(op.props["dimension_map"]):
            start = Scalar(inner, element_at(inner, indices, [row, column])).to(ir.INDEX)
            size = index_scalar(inner, sizes[axis])
            place[axis] += (start < 0).select(start + size, start)
        for index, extent in zip(place, sizes):
            fits = (index >= 0) & (index < index_scalar(inner, extent))
            inner.op("cf.assert", [fits.value], msg="the index of a scatter is out of bounds")
        where = [index.value for index in place]
        pair = element_at(inner, updates, counters), element_at(inner, carried[0], where)
        return [with_element(inner, carried[0], where, _apply(inner, op, pair))]

    counts, rows = tensor.sizes(builder, updates), tensor.sizes(builder, indices)[0]
    require_equal(builder, counts[:1], [rows], "the updates and the indices")
    return repeat(builder, counts, [dest], update)


def _sort(builder: Builder, op: Operation) -> Sequence[Value]:
    """The region says whether two entries are in order, but a stable sort asks if one is first."""
    inner = builder.inside(block := Block(TensorType((), a.type) for a in op.body.args))
    entries = [element_at(inner, argument, []) for argument in block.args]
    swapped = [entries[position ^ 1] for position in range(len(entries))]
    precedes = Scalar(inner, _apply(inner, op, swapped)) ^ 1
    test = op.body.terminator.operands[0].defined_by("arith.cmpf")
    if test and test.operands == op.body.args[:2] and test.props["predicate"] in ("ole", "oge"):
        # PyTorch takes NaN for the greatest of all numbers.
        lesser = entries[test.props["predicate"] == "oge"]
        precedes &= Scalar(inner, inner.value("arith.cmpf", [lesser, lesser], predicate="ord"))
    answer = inner.value("tensor.from_elements", [precedes.value], TensorType((), ir.I1))
    inner.op("stablehlo.return", [answer])
    rest = {"regions": [Region([block])], "dimension": op.props["dimension"], "is_stable": True}
    return builder.op("stablehlo.sort", op.operands, types_of(op.results), **rest).results


RULES = {"tm_tensor.scan": _scan, "tm_tensor.scatter": _scatter, "tm_tensor.sort": _sort}
