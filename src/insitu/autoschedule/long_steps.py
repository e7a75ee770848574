"""Saves a quarter of the multiplications of `vpmaddubsw` kernels, wherever the weights allow it.

That instruction leaves sums of pairs in 16 bits, and it takes a second multiplication to widen
them. Two steps can share that if their sums cannot overflow. This depends on four weights in each
lane, which are seldom all large, so a table made at compile time tells for each two steps:

    %s = scf.if %fits[%k] { <8 terms at once> } else { scf.for { <4 terms> } }
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from .. import interpret
from ..analysis.indices import known_divisor
from ..dialects import affine, arith, scf
from ..dialects.common.slices import Index, Slice, index_value
from ..interpret.values import Array
from ..ir import I8, Builder, Operation, TensorType, TypedAttr, Value, VectorType
from ..ir.affine import dim
from ..schedule.contract import factors_of
from ..schedule.nest import Nest, plain_axes
from ..schedule.pack import constant_arrays, constant_behind, derived_constant
from ..schedule.shaped import erase_unused, keeps_rank
from ..targets.instructions import Sums
from .panels import is_packed_ahead

STEPS = 2  # In a long one.
_LEAST_TERMS = 64  # With fewer, the epilogue takes most of the time.
_SHARE_THAT_REPAYS = 0.7  # So many of the long steps have to fit, to repay the branches.
_SAMPLE, _TYPICAL_STEP = 1 << 14, 128  # Weights.
_MOST_IN_16_BITS = (1 << 15) - 1


class LongSteps(NamedTuple):
    position: int  # Of the weights, whose last axes are the steps, the lanes and the ways.
    fits: Value  # For each of their long steps, 1 or 0.

    def choose(self, nest: Nest) -> Value:
        """Whether the op, which takes one long step, can do so at once."""
        builder, (_, starts) = Builder.before(nest.op), _origin(nest.inputs[self.position])
        point = [affine.add(builder, *terms) for terms in starts[:-2]]
        point[-1] = affine.apply(builder, dim(0) // STEPS, point[-1:])
        flag = builder.value(
            "tensor.extract", [self.fits, [index_value(builder, i) for i in point]]
        )
        return builder.value("arith.cmpi", [flag, arith.constant(builder, 0, I8)], predicate="ne")


def _weights_of(nest: Nest, sums: Sums) -> tuple[int, int] | None:
    """Which input is signed bytes as they are stored, and the most that a sum of them may be."""
    for factor, other in zip(factors_of(nest), (sums.right, sums.left)):
        is_plain = [op.name for op in factor.ops] == ["arith.extsi"]
        is_bytes = nest.inputs[factor.position].type.element is I8
        if is_plain and is_bytes and isinstance(other, range) and other.start >= 0:
            return factor.position, _MOST_IN_16_BITS // max(other[-1], 1)
    return None


def repays_long_steps(nest: Nest, along: int, loop: int, sums: Sums) -> bool:
    """From a sample of the weights."""
    position, most = _weights_of(nest, sums) or (None, 0)
    if position is None or (nest.sizes[loop] or 0) < _LEAST_TERMS:
        return False
    if along not in nest.maps[position].dims() or not is_packed_ahead(nest, position):
        return False
    arrays = constant_arrays(_origin(nest.inputs[position])[0])
    sample = np.concatenate([array.flat[:_SAMPLE] for array in arrays])
    sample = sample[: len(sample) // _TYPICAL_STEP * _TYPICAL_STEP]
    fits = _fits(sample.reshape(-1, STEPS, _TYPICAL_STEP // STEPS // 4, 4), most)
    return bool(fits.size and fits.mean() >= _SHARE_THAT_REPAYS)


def long_steps(nest: Nest, loop: int, sums: Sums, known: dict[Value, Value]) -> LongSteps | None:
    """If the op reads a packed constant. `known` keeps the tables."""
    position, most = _weights_of(nest, sums) or (None, 0)
    if position is None or plain_axes(nest.maps[position]).keys() & {loop, *nest.parallels}:
        return None  # It is not packed, or the rows of the tile read different panels.
    weights, starts = _origin(nest.inputs[position])
    if not constant_behind(weights) or any(known_divisor(at) % STEPS for at in starts[-3]):
        return None
    if weights not in known:
        known[weights] = derived_constant(weights, functools.partial(_table, most=most))
    return LongSteps(position, known[weights])


def _table(panels: Array, most: int) -> TypedAttr:
    fits = _fits(panels, most).astype(np.int8)
    return interpret.to_attribute(fits, TensorType(fits.shape, I8))


def _fits(panels: Array, most: int) -> Array:
    """A long step fits if neither the positive nor the negative weights of a sum exceed `most`."""
    *outer, steps, lanes, _ = panels.shape
    pairs = panels[..., : steps - steps % STEPS, :, :]
    pairs = pairs.reshape(*outer, steps // STEPS, STEPS, 2 * lanes, 2)
    fits = np.ones(pairs.shape[:-3], bool)
    for sign in (1, -1):
        parts = (pairs[..., step, :, way] for step in range(STEPS) for way in range(2))
        sizes = (np.maximum(sign * part.astype(np.int16), 0) for part in parts)
        fits &= functools.reduce(np.add, sizes).max(axis=-1) <= most
    return fits


def _origin(value: Value) -> tuple[Value, list[list[Index]]]:
    """What a tile was cut from, and for each axis the offsets on the way."""
    starts: list[list[Index]] = [[] for _ in range(value.type.rank)]
    while (view := value.defined_by("tensor.extract_slice")) and keeps_rank(view):
        for terms, offset in zip(starts, Slice.of(view).offsets):
            terms.append(offset)
        value = view.operands[0]
    return value, starts


def either(fits: Value, contraction: Operation, loop: Operation) -> None:
    """Of a loop and then a contraction that add the same terms to a tile, run only one.

    %v = for (read %t); %u = write %v, %t; %w = contract (read %u); write %w, %u
    =>  %s = read %t; %w = if %fits { contract %s } else { for %s }; write %w, %t
    """
    (between,), (last,) = loop.result.users(), contraction.result.users()
    start, reread = loop.operands[-1], contraction.operands[2]
    branch = scf.build_if(Builder.before(last), fits, [start.type])
    quick, slow = (Builder(region.blocks[0], None, loop.loc) for region in branch.regions)
    contraction.set_operand(2, start)
    last.set_operand(0, branch.result)
    last.set_operand(1, between.operands[1])
    erase_unused([reread])
    for builder, op in ((quick, contraction), (slow, loop)):
        op.move_before(builder.op("scf.yield", [op.results]))
    for factor in contraction.operands[:2]:  # Loaded ahead, they would all need registers.
        user = contraction
        while (maker := factor.op) and isinstance(factor.type, VectorType) and maker.operands:
            if len(factor.uses) > 1:
                break
            maker.move_before(user)
            user, factor = maker, maker.operands[0]
