"""Uses what the constant weights of an integer product hold, to reach quicker dot instructions.

Small weights cannot saturate `vpmaddubsw`, so their bounds are noted. And where the instruction
wants bytes of the other signedness, the other factor is shifted by 128, and the sum shifted back:

    sum(extsi(x) * w)    =>    sum(extui(x ^ 0x80) * w) - 128 * sum(w)
"""

from __future__ import annotations

import numpy as np

from .. import interpret
from ..dialects import arith, linalg
from ..dialects.insitu import BOUNDS
from ..interpret.values import Array
from ..ir import I8, I16, I32, I64, AffineMap, Builder, DenseArrayAttr, Operation, TensorType, Value
from ..schedule.contract import Factor, factors_of, with_factor
from ..schedule.expand import separate_loops
from ..schedule.nest import Nest, axes
from ..schedule.pack import constant_array, constant_behind
from ..schedule.shaped import empty_like, replace
from ..targets.instructions import U8, Sums, best_match, values_of
from .dots import sums_of
from .outer_products import may_take_tiles
from .steps import Steps

_OPPOSITE = {"arith.extsi": "arith.extui", "arith.extui": "arith.extsi"}
_HALF = 128
_TERMS = 8  # Every instruction's ways divide it.


def use_weight_values(module: Operation, steps: Steps) -> None:
    target = steps.target
    for op in filter(linalg.is_structured, module.walk() if target.dots else ()):
        nest = Nest(op)
        if not op.results or 0 in nest.sizes or not sums_of(nest, target):
            continue
        nest = _with_groups_apart(nest)
        for side, factor in enumerate(factors_of(nest)):
            source = nest.inputs[factor.position]
            if _is_only_widened(factor) and source.type.rank and constant_behind(source):
                weights = constant_array(source)
                if factor.ops[0].name == "arith.extui":
                    weights = weights.view(f"u{weights.itemsize}")
                factor.ops[0].attrs[BOUNDS] = DenseArrayAttr(I64, _rounded_bounds(weights))
                if _repays_a_shift(nest, 1 - side, steps):
                    _shift(nest, 1 - side, weights)
                    break


def _with_groups_apart(nest: Nest) -> Nest:
    """A grouped convolution's channels need axes of their own, to be packed and summed in steps."""
    left, right = (nest.maps[factor.position].dims() for factor in factors_of(nest))
    groups = (left & right).intersection(nest.parallels)
    if groups and all(
        (own - other).intersection(nest.parallels) for own, other in ((left, right), (right, left))
    ):
        for position in range(nest.input_count):
            nest = Nest(separate_loops(nest.op, position, groups))
    return nest


def _is_only_widened(factor: Factor) -> bool:
    ops = factor.ops
    return len(ops) == 1 and ops[0].name in _OPPOSITE and ops[0].operands[0].type in (I8, I16)


def _rounded_bounds(weights: Array) -> tuple[int, int]:
    """To powers of two, so that layers which are alike get the same code."""
    least, most = int(weights.min()), int(weights.max())
    if least >= 0:
        return 0, (1 << most.bit_length()) - 1
    size = 1 << (max(-least, most) - 1).bit_length()
    return -size, min(size, np.iinfo(weights.dtype).max)


def _repays_a_shift(nest: Nest, side: int, steps: Steps) -> bool:
    """SME's outer products take the bytes as they are."""
    shifted, weights = factors_of(nest)[:: 1 - 2 * side]
    own, other = nest.maps[shifted.position], nest.maps[weights.position]
    if not _is_only_widened(shifted) or nest.inputs[shifted.position].type.element is not I8:
        return False
    if not nest.covers(-1) or axes(other) is None:
        return False
    columns = other.dims().intersection(nest.parallels) - own.dims()
    if not columns or not other.dims().issuperset(nest.reductions):
        return False
    sums = sums_of(nest, steps.target)
    if sums is None or sums.total is not I32:
        return False
    values = values_of(U8 if shifted.ops[0].name == "arith.extsi" else I8)
    after = sums._replace(right=values) if side else sums._replace(left=values)

    def cost(each: Sums) -> float:
        match = best_match(each._replace(terms=_TERMS), steps.target.dots)
        return match.instructions if match else np.inf

    return cost(after) < cost(sums) and not may_take_tiles(nest, steps)


def _shift(nest: Nest, side: int, weights: Array) -> None:
    shifted, constant = factors_of(nest)[:: 1 - 2 * side]
    extension = _OPPOSITE[shifted.ops[0].name]

    def flipped(inside: Builder, element: Value) -> Value:
        byte = inside.value("arith.xori", [element, arith.constant(inside, -_HALF, I8)])
        return inside.value(extension, [byte], I32)

    position, builder = shifted.position, Builder.before(nest.op)
    sums = with_factor(nest, side, nest.inputs[position], nest.maps[position], flipped).result
    found, written = axes(nest.maps[constant.position]) or {}, axes(nest.maps[-1]) or {}
    weights = weights[tuple(slice(None) if i in found.values() else 0 for i in range(weights.ndim))]
    kept = [loop for loop in found if loop in nest.parallels]
    summed = tuple(axis for axis, loop in enumerate(found) if loop not in kept)
    offsets = weights.sum(summed, np.int64) * (-_HALF if extension == "arith.extui" else _HALF)
    table = interpret.to_attribute(offsets.astype(np.int32), TensorType(offsets.shape, I32))
    rank = sums.type.rank
    whole = AffineMap.identity(rank)
    maps = [whole, AffineMap.projection(rank, [written[loop] for loop in kept]), whole]
    corrected = linalg.build_generic(
        builder,
        [sums, arith.constant(builder, table)],
        [empty_like(builder, sums)],
        maps,
        ["parallel"] * rank,
        lambda inside, elements: [inside.value("arith.addi", elements[:2])],
    )
    replace(nest.op, corrected.results)
