"""Rounds a product's other operand to integers at run time, in blocks with a scale each.

A block that cannot be rounded, as it holds an infinity or a NaN or is too small to be scaled, gets
a scale that is not finite. The tiles that read it then compute their sums again, from the floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...dialects import affine, arith, tensor, vector
from ...dialects.common.slices import Index, index_value
from ...dialects.insitu import ROUNDED
from ...dialects.scf.nests import build_nest
from ...dialects.vector.building import broadcast, select
from ...ir import (
    F32,
    I32,
    I64,
    AffineMap,
    Builder,
    DenseArrayAttr,
    IntegerType,
    Operation,
    Value,
    VectorType,
)
from ...ir.affine import dim
from ...schedule.shaped import size_of
from .codes import WORD_BITS
from .readers import as_float, with_number

_ROUNDER = 1.5 * 2**23  # In a sum with it, the low bits of the float are the nearest integer.
_LEAST_SCALED = 2.0**-100
_MOST_USES = 16  # That are searched for a rounding to share.


class Rounding(NamedTuple):
    axis: int
    block: int
    ways: int
    weight: int  # What the sum of a block's integers is multiplied by. With 0, there are no sums.

    @property
    def limit(self) -> int:
        """The largest magnitude of an integer."""
        return (1 << WORD_BITS // self.ways - 1) - 1


def rounded_operand(product: Operation, operand: Value, rounding: Rounding) -> Sequence[Value]:
    """Words of integers [..., blocks, words], then the scales and any sums [..., blocks].

    They are computed right after the operand, for all the products that read it.
    """
    builder, key = Builder.before(product), DenseArrayAttr(I64, rounding)
    if operand.op and operand.op.parent is builder.block and len(operand.uses) <= _MOST_USES:
        for user in operand.users():
            loop = user.ancestor_in(builder.block)
            if loop and loop.attrs.get(ROUNDED) == key and loop.is_before(product):
                return loop.results
        builder = Builder(builder.block, operand.op.next, builder.loc)
    results = _round(builder, operand, rounding)
    assert results[0].op is not None
    results[0].op.attrs[ROUNDED] = key
    return results


def _round(builder: Builder, operand: Value, rounding: Rounding) -> Sequence[Value]:
    (axis, block, ways, weight), type = rounding, operand.type
    length = type.shape[axis] or 0
    sizes = [size_of(builder, operand, other) for other in range(type.rank) if other != axis]
    sizes.append(-(-length // block))
    integer, steps = IntegerType(WORD_BITS // ways), block // ways
    starts = [tensor.empty(builder, [*sizes, steps], I32)]
    starts += [tensor.empty(builder, sizes, each) for each in (F32, I32)[: 2 if weight else 1]]

    def body(inner: Builder, point: list[Value], dests: list[Value]) -> list[Value]:
        at: list[Index] = list(point[:-1])
        at.insert(axis, affine.apply(inner, dim(0) * block, point[-1:]))
        floats = vector.transfer_read(
            inner,
            operand,
            [index_value(inner, index) for index in at],
            VectorType([block], type.element),
            arith.constant(inner, 0, type.element),
            AffineMap.projection(type.rank, [axis]),
            [length % block == 0],
        )
        integers, *scalars = _of_block(inner, as_float(inner, floats), rounding)
        narrow = inner.value("arith.trunci", [integers], VectorType([block], integer))
        words = inner.value("vector.bitcast", [narrow], VectorType([steps], I32))
        place = [*point, index_value(inner, 0)]
        write = vector.transfer_write(inner, words, dests[0], place, None, [True])
        pairs = zip(scalars, dests[1:])
        return [
            write.result,
            *(inner.value("tensor.insert", [*p, point], p[1].type) for p in pairs),
        ]

    return build_nest(builder, [0] * len(sizes), sizes, [1] * len(sizes), starts, body)


def _of_block(builder: Builder, floats: Value, rounding: Rounding) -> list[Value]:
    """Integers whose low bits are the rounded elements, their scale, and their weighted sum."""
    integers = floats.type.with_element(I32)

    def compared(predicate: str, value: Value, number: float) -> Value:
        operands = [value, arith.constant(builder, number, F32)]
        return builder.value("arith.cmpf", operands, predicate=predicate)

    # As integers, magnitudes keep their order, and a NaN is the greatest.
    bits = builder.value("arith.bitcast", [builder.value("math.absf", [floats])], integers)
    largest = builder.value("vector.reduction", [bits], I32, kind="maxsi")
    largest = builder.value("arith.bitcast", [largest], F32)
    limit, zero, nan = (arith.constant(builder, x, F32) for x in (rounding.limit, 0, float("nan")))
    is_scaled = compared("oge", largest, _LEAST_SCALED)
    factor = select(builder, is_scaled, builder.value("arith.divf", [limit, largest]), zero)
    scale = with_number(builder, "mulf", largest, 1 / rounding.limit)
    unscaled = select(builder, compared("oeq", largest, 0), zero, nan)
    spread = broadcast(builder, factor, [(rounding.block, False)])
    sums = with_number(builder, "addf", builder.value("arith.mulf", [floats, spread]), _ROUNDER)
    found = [builder.value("arith.bitcast", [sums], integers)]
    found.append(select(builder, is_scaled, scale, unscaled))
    if rounding.weight:
        rounder = builder.value("arith.bitcast", [arith.constant(builder, _ROUNDER, F32)], I32)
        total = builder.value("vector.reduction", found[:1], I32, kind="add")
        excess = with_number(builder, "muli", rounder, rounding.block)
        total = builder.value("arith.subi", [total, excess])
        found.append(with_number(builder, "muli", total, rounding.weight))
    return found
