"""Sums of products of narrow integers, two steps at a time, as x86 multiplies and adds them."""

from __future__ import annotations

from collections.abc import Mapping

from ...dialects import vector
from ...dialects.common.slices import index_value
from ...ir import I8, I16, I32, AffineMap, Builder, Operation, Value, VectorType
from ...targets import Target
from ..combiners import combiners
from ..nest import Nest, body_ops
from ..shaped import replace
from ..vectorize import vectorize

_FITS_16_BITS = {("arith.extsi", I8), ("arith.extui", I8), ("arith.extsi", I16)}


def sums_pairs(nest: Nest, target: Target) -> bool:
    """Whether the body is `sum += a * b` in 32 bits, on inputs that fit in 16."""
    folds, ops = combiners(nest), body_ops(nest.op)
    if not target.has("avx2") or not folds or len(ops) != 4 or folds[0].op.name != "arith.addi":
        return False
    product = folds[0].term.defined_by("arith.muli")
    if product is None or product.result.type is not I32 or product.parent is not nest.op.body:
        return False
    inputs = nest.op.body.args[: nest.input_count]
    widenings = [factor.defined_by("arith.extsi", "arith.extui") for factor in product.operands]
    if not all(
        op and (op.name, op.operands[0].type) in _FITS_16_BITS and op.operands[0] in inputs
        for op in widenings
    ):
        return False
    maps = (nest.maps[op.operands[0].index] for op in widenings if op)
    return all(nest.reductions[-1] in map.dims() for map in maps)


def vectorize_pair(op: Operation, sizes: Mapping[int, int], step: int) -> None:
    """An op of static sizes, with two iterations of the loop `step`, becomes a contraction."""
    start, end, extents = index_value(Builder.before(op), 0).op, op.next, Nest(op).sizes
    assert start is not None
    vectorize(op, {step: 2} | {loop: extents[loop] or 1 for loop in sizes})
    fold = _fold_between(start, end)
    start.erase()
    product = fold and fold.operands[0].op
    widenings = [factor.op for factor in product.operands] if product else []
    reads = [op and op.operands[0].defined_by("vector.transfer_read") for op in widenings]
    if fold is None or not reads or not all(reads):
        return  # A sliding window was unrolled instead, or a factor is the same in all lanes.
    builder, rank = Builder.before(fold), fold.operands[0].type.rank
    factors, maps = zip(*(_without_repeats(builder, read) for read in reads if read))
    if any(
        op and (op.name, op.operands[0].type.element) != ("arith.extsi", I8) for op in widenings
    ):
        factors = tuple(_in_16_bits(builder, *pair) for pair in zip(factors, widenings))
    total = builder.value(
        "vector.contract",
        [*factors, fold.operands[1]],
        indexing_maps=(*maps, AffineMap.projection(rank, range(1, rank))),
        iterator_types=("reduction", *["parallel"] * (rank - 1)),
        kind="add",
    )
    replace(fold, [total])


def _fold_between(op: Operation | None, end: Operation | None) -> Operation | None:
    while op and op is not end:
        if op.name == "vector.multi_reduction":
            return op
        op = op.next
    return None


def _without_repeats(builder: Builder, read: Operation) -> tuple[Value, AffineMap]:
    """The elements that a transfer broadcasts, as they lie, and where they go in its vector."""
    map, type = read.props["permutation_map"], read.result.type
    axes = {expr.value: dim for dim, expr in enumerate(map.results) if expr.kind == "dim"}
    dims = [axes[axis] for axis in sorted(axes)]
    value = vector.transfer_read(
        builder,
        read.operand("base"),
        read.group("indices"),
        VectorType([type.static_shape[dim] for dim in dims], type.element),
        read.operand("padding"),
        AffineMap.projection(map.dim_count, sorted(axes)),
        [True] * len(dims),
    )
    return value, AffineMap.projection(type.rank, dims)


def _in_16_bits(builder: Builder, factor: Value, widening: Operation | None) -> Value:
    if widening is None or factor.type.element is I16:
        return factor
    return builder.value(widening.name, [factor], VectorType(factor.type.static_shape, I16))
