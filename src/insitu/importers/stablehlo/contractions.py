"""Dots. Each is one linalg.generic, with the layouts in its indexing maps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from ... import ir
from ...dialects import tensor
from ...dialects.common.slices import Index
from ...dialects.complex import part_of
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.contractions import dot_dimensions
from ...ir import Builder, FloatType, Type, Value
from .conversion import Site, rule
from .emitting import (
    Read,
    accumulate,
    cast_elements,
    dims,
    zeros,
)
from .scalars import Scalar, typed


def sum_type(site: Site) -> Type:
    """That of the result; but floats are summed in f32 at least, and in f64 if any is one.

    The types of an `algorithm` count too, as the least precision to use. XLA on a CPU does not
    round operands down to them either, and whole operands hold all that their components would.
    """
    elements = [value.type.element for value in (*site.op.operands, site.op.result)]
    is_complex = any(isinstance(element, ir.ComplexType) for element in elements)
    elements = list(map(part_of, elements))
    if not any(isinstance(element, FloatType) for element in elements):
        return site.type.element
    if algorithm := site.props.get("algorithm"):
        asked = [type for type in algorithm if isinstance(type, FloatType)]
        if (widest := max(asked, key=ir.bit_width)).width > 64:
            raise site.op.error(f"is not supported with an algorithm in '{widest}'")
        elements += asked
    part = ir.F64 if ir.F64 in elements else ir.F32
    return ir.ComplexType(part) if is_complex else part


def sum_of_products(
    site: Site, loop_count: int, reads: Sequence[Read], sizes: Sequence[Index]
) -> Value:
    """The first loops are those of the result, which has these `sizes`."""
    builder, type = site.builder, sum_type(site)

    def add_product(inner: Builder, elements: list[Value]) -> list[Value]:
        left, right = (factor.to(type) for factor in typed(inner, elements, site.op.operands[:2]))
        return [(Scalar(inner, elements[2], type) + left * right).value]

    start = zeros(builder, sizes, type)
    (total,) = accumulate(builder, loop_count, reads, [start], range(len(sizes)), add_product)
    return cast_elements(builder, total, type, site.type.element)


@rule("dot", "dot_general", dynamic=True)
def _dot(site: Site) -> Value:
    numbers, rank = dot_dimensions(site.op), site.type.rank
    free_loops = count(len(numbers.lhs_batching_dimensions))
    reads, sizes = [], {}
    for value, batching, contracting in zip(site.operands, numbers[:2], numbers[2:]):
        loops = dict(zip(batching, count())) | dict(zip(contracting, count(rank)))
        loops |= dict(zip(without(range(value.type.rank), list(loops)), free_loops))
        reads.append((value, dims(loops[axis] for axis in sorted(loops))))
        given = tensor.sizes(site.builder, value)
        sizes.update({loop: given[axis] for axis, loop in loops.items()})
    result_sizes = [sizes[loop] for loop in range(rank)]
    if 0 in sizes.values():
        return zeros(site.builder, result_sizes, site.type.element)
    return sum_of_products(site, len(sizes), reads, result_sizes)
