"""Attention, on arrays whose last axes are the heads, the tokens and the features."""

from __future__ import annotations

import math
from typing import NamedTuple

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array, Operand


class Attended(NamedTuple):
    """The result, and the stages before it, which are widened."""

    values: Array
    scores: Array
    capped: Array
    masked: Array
    weights: Array


def split_heads(x: Array, heads: Size) -> Array:
    """From tokens whose features are those of all heads."""
    if x.ndim != 3 or (isinstance(heads, int) and heads < 1):
        raise x.builder.source.error("needs an input of rank 3, and a positive number of heads")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).transpose([0, 2, 1, 3])


def merge_heads(x: Array) -> Array:
    batch, heads, tokens, features = x.shape
    return x.transpose([0, 2, 1, 3]).reshape([batch, tokens, heads * features])


def band(query: Array, keys: Size, offset: Operand, before: int | None, after: int | None) -> Array:
    """Which keys each query may see. Query i is at `offset + i`. None sets no limit on a side."""
    shape = [query.shape[-2], keys]
    ahead = query.builder.iota(shape, 1) - query.builder.iota(shape, 0) - offset
    allowed = query.builder.array(True, ir.I1)
    if before is not None:
        allowed = allowed & (ahead >= -min(before, (1 << 31) - 1))
    return allowed if after is None else allowed & (ahead <= min(after, (1 << 31) - 1))


def _grouped_product(left: Array, right: Array, is_transposed: bool) -> Array:
    """Neighbouring heads of `left` share one of `right`, which is then read once for them all."""
    if min(left.ndim, right.ndim) < 3 or left.shape[-3] == right.shape[-3]:
        return left.matmul(right, (False, is_transposed))
    (*batch, heads, rows, inner), shared = left.shape, right.shape[-3]
    if heads == 1:
        return left.matmul(right, (False, is_transposed))
    stacked = left.reshape([*batch, shared, heads // shared * rows, inner])
    found = stacked.matmul(right, (False, is_transposed))
    return found.reshape([*found.shape[:-3], heads, rows, found.shape[-1]])


def attend(
    query: Array,
    key: Array,
    value: Array,
    *masks: Array | None,
    scale: Operand | None = None,
    softcap: float = 0.0,
    sink: Operand | None = None,
    masks_nan: Array | bool = False,
) -> Attended:
    """A boolean mask says which keys count, and any other is added to the scores.

    A query for which no key counts gives zeros. `sink` is the score of one more key, with no value.
    Where `masks_nan` holds, no key counts for a query whose only scores are NaN.
    """
    builder, wide = query.builder, query.widened()
    if scale is None:
        scale = 1 / builder.array(query.shape[-1], wide.element).sqrt()
    scores = capped = _grouped_product(wide, key.astype(wide.element), True) * scale
    if softcap > 0:
        capped = builder.apply("tanh", scores / softcap) * softcap
    masked = capped
    for mask in sorted((m for m in masks if m is not None), key=lambda m: m.element is ir.I1):
        if mask.element is ir.I1:
            masked = xp.where(mask.broadcast_to(scores.shape), masked, -math.inf)
        else:
            masked = masked + mask.astype(wide.element).broadcast_to(scores.shape)
    highest = masked.max(-1, keepdims=True)
    if sink is not None:
        highest = xp.maximum(highest, sink)
    highest = xp.where(highest == -math.inf, 0, highest)
    powers = (masked - highest).exp()
    total = powers.sum(-1, keepdims=True)
    if sink is not None:
        total = total + (-highest + sink).exp()
    weights = powers / xp.where(total == 0, 1, total)
    if masks_nan is not False:
        best = xp.where(masked != masked, -math.inf, masked).max(-1, keepdims=True)
        weights = xp.where((best == -math.inf) & masks_nan, 0, weights)
    values = _grouped_product(weights, value.astype(wide.element), False)
    return Attended(values.astype(query.element), scores, capped, masked, weights)


def rotate(x: Array, cosines: Array, sines: Array, is_interleaved: bool) -> Array:
    """Turns pairs of the first features, one for each angle: neighbours, or one of each half."""
    builder, lead, half = x.builder, x.shape[:-1], cosines.shape[-1]
    builder.require(builder.array(2 * half, ir.I64) <= x.shape[-1], "has more angles than pairs")
    turned = x[..., : 2 * half].widened()
    cosines, sines = (
        a.astype(turned.element).broadcast_to([*lead, half]) for a in (cosines, sines)
    )
    if is_interleaved:
        pairs = turned.reshape([*lead, half, 2])
        first, second = pairs[..., 0], pairs[..., 1]
    else:
        first, second = turned[..., :half], turned[..., half:]
    parts = [first * cosines - second * sines, first * sines + second * cosines]
    found = (
        xp.stack(parts, -1).reshape(turned.shape) if is_interleaved else xp.concatenate(parts, -1)
    )
    found = found.astype(x.element)
    return found if found.shape == x.shape else xp.concatenate([found, x[..., 2 * half :]], -1)
