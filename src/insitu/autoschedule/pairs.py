"""Uses the instructions that add two products of 16-bit numbers to each 32-bit lane.

    %p = arith.muli %a_wide, %b_wide : vector<2x4x16xi32>
    %s = vector.multi_reduction <add>, %p, %acc [0]
becomes
    %s = vector.contract %a, %b, %acc : vector<4x2xi16>, vector<2x16xi16> into vector<4x16xi32>
"""

from __future__ import annotations

from collections.abc import Container, Mapping

from ..dialects import vector
from ..dialects.common.slices import index_value
from ..dialects.insitu import NO_SUBNORMALS
from ..ir import (
    BF16,
    F32,
    I8,
    I16,
    I32,
    TRUE,
    AffineMap,
    Builder,
    Operation,
    Type,
    Value,
    VectorType,
)
from ..schedule.nest import Nest, body_ops
from ..schedule.shaped import replace
from ..schedule.vectorize import vectorize
from ..targets import Target
from .traits import summed_product

_FITS_16_BITS = {("arith.extsi", I8), ("arith.extui", I8), ("arith.extsi", I16)}


def sums_pairs(nest: Nest, target: Target) -> bool:
    """Whether the body is `sum += a * b` in 32 bits, on inputs that fit in 16."""
    if product := bf16_product(nest):
        return (
            any(dot.left is BF16 for dot in target.dots)
            and product.attrs.get(NO_SUBNORMALS) is TRUE
        )
    return bool(target.has("avx2") and _product(nest, I32, _FITS_16_BITS))


def bf16_product(nest: Nest) -> Operation | None:
    return _product(nest, F32, {("arith.extf", BF16)})


def _product(nest: Nest, type: Type, allowed: Container[tuple[str, Type]]) -> Operation | None:
    """The multiplication, if the body only sums products of inputs widened in an `allowed` way."""
    product = summed_product(nest) if len(body_ops(nest.op)) == 4 and nest.reductions else None
    if product is None or product.result.type is not type or product.parent is not nest.op.body:
        return None
    inputs = nest.op.body.args[: nest.input_count]
    widenings = [factor.op for factor in product.operands]
    for op in widenings:
        source = op.operands[0] if op and op.operands else None
        if not op or source not in inputs or (op.name, op.operands[0].type) not in allowed:
            return None
    maps = (nest.maps[op.operands[0].index] for op in widenings if op)
    return product if all(nest.reductions[-1] in map.dims() for map in maps) else None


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
    if total.op and total.type.element is F32:
        total.op.attrs[NO_SUBNORMALS] = TRUE
    replace(fold, [total])


def _fold_between(op: Operation | None, end: Operation | None) -> Operation | None:
    while op and op is not end:
        if op.name == "vector.multi_reduction":
            return op
        op = op.next
    return None


def _without_repeats(builder: Builder, read: Operation) -> tuple[Value, AffineMap]:
    """The read without its broadcast axes, and the indexing map that restores them."""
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
    if widening is None or factor.type.element in (I16, BF16):
        return factor
    return builder.value(widening.name, [factor], VectorType(factor.type.static_shape, I16))
