"""Guards x86's instruction for `bf16` pairs, which flushes subnormal inputs and sums to zero.

If no factor is nearer to zero than 2^-56, without being zero, then each product, and so each
rounded sum of them, is a multiple of 2^-126. None is subnormal, and the instruction loses nothing.

    %r = linalg.matmul ins(%a, %b)
becomes
    %r = scf.if %no_tiny_factors { <matmul that may sum pairs> } else { <matmul in f32> }
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import interpret
from ..dialects import arith, linalg, scf, tensor
from ..dialects.insitu import NO_SUBNORMALS
from ..interpret.values import Array
from ..ir import BF16, FALSE, I1, I16, TRUE, AffineMap, Builder, Operation, TypedAttr, Value
from ..schedule.nest import Nest
from ..schedule.pack import constant_behind, derived_constant
from ..schedule.shaped import erase_unused, replace
from .cost_model import volume
from .destinations import own_accumulators
from .dots import bf16_product
from .reductions import require_epilogue
from .steps import Steps, kind, require, require_vectorizable

_MAGNITUDE = 0x7FFF
_LEAST_SAFE = (127 - 56) << 7  # The bits of 2^-56.


@kind("subnormals", most_ops=2)
class SubnormalTest(NamedTuple):
    """Tests at run time whether a sum of bf16 products could meet a subnormal number. Gives the
    ops of the test, then the fill, the sum and any epilogue for each of the two cases."""

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, root = nests[0], nests[-1].op
        require_vectorizable(nest)
        require(_can_test(nest, steps), nest, "it is no sum of bf16 products that starts at zero")
        if root is not nest.op:
            require_epilogue(nest, nests[-1])
        own_accumulators(nest.op)
        fill = nest.op.operands[-1].op
        assert fill is not None
        builder, made = Builder.before(root), list[Operation]()
        is_safe = arith.constant(builder, 1, I1)
        for factor in dict.fromkeys(nest.inputs):
            is_safe = builder.value("arith.andi", [is_safe, _test(builder, factor, made)])
        branch = scf.build_if(builder, is_safe, [result.type for result in root.results])
        for region, mark in zip(branch.regions, (TRUE, FALSE)):
            inside, mapping = builder.inside(region.blocks[0]), dict[Value, Value]()
            copies = [inside.insert(op.clone(mapping)) for op in (fill, *(n.op for n in nests))]
            inside.op("scf.yield", [copies[-1].results])
            product = bf16_product(Nest(copies[1]))
            assert product is not None
            product.attrs[NO_SUBNORMALS] = mark
            made += copies
        sources = list(root.operands)
        replace(root, branch.results)
        erase_unused(sources)
        return made


def repays_a_test_for_subnormals(nest: Nest, steps: Steps) -> bool:
    costs = steps.target.costs
    if not _can_test(nest, steps) or volume(nest, nest.loops) < costs.products_worth_testing:
        return False
    unknown = [value for value in dict.fromkeys(nest.inputs) if not constant_behind(value)]
    tested = sum(value.type.element_count for value in unknown)
    return tested * costs.reuse_that_repays_a_test <= volume(nest, nest.loops)


def _can_test(nest: Nest, steps: Steps) -> bool:
    product = bf16_product(nest) if any(dot.left is BF16 for dot in steps.target.dots) else None
    if product is None or NO_SUBNORMALS in product.attrs or steps.strict_fp:
        return False
    if not nest.on_tensors or not all(value.type.is_static for value in nest.op.operands):
        return False
    fill = nest.op.operands[-1].defined_by("linalg.fill")
    start = arith.constant_attr(fill.operands[0]) if fill else None
    return start is not None and bool(interpret.from_attribute(start) == 0)


def _has_no_tiny_element(array: Array) -> TypedAttr:
    least = ((array.view(np.uint16) & _MAGNITUDE) - np.uint16(1)).min()
    return TRUE if least >= _LEAST_SAFE - 1 else FALSE


def _test(builder: Builder, factor: Value, made: list[Operation]) -> Value:
    """Whether no element is tiny: the least `magnitude - 1`, where 0 wraps around, is large."""
    if constant_behind(factor):
        return derived_constant(factor, _has_no_tiny_element)

    def body(inside: Builder, elements: list[Value]) -> list[Value]:
        value = inside.value("arith.bitcast", elements[:1], I16)
        for name, number in (("arith.andi", _MAGNITUDE), ("arith.subi", 1)):
            value = inside.value(name, [value, arith.constant(inside, number, I16)])
        return [inside.value("arith.minui", [value, elements[1]])]

    rank = factor.type.rank
    start = linalg.fill(builder, arith.constant(builder, -1, I16), tensor.empty(builder, [], I16))
    maps = [AffineMap.identity(rank), AffineMap(rank, 0, [])]
    scan = linalg.build_generic(builder, [factor], start.results, maps, ["reduction"] * rank, body)
    made += [start, scan]
    found = builder.value("tensor.extract", [scan.result, []])
    bound = arith.constant(builder, _LEAST_SAFE - 1, I16)
    return builder.value("arith.cmpi", [found, bound], predicate="uge")
