"""Normalizations, softmax and attention."""

from __future__ import annotations

import math
import platform
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from .... import ir
from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array, Operand
from ...layers import attention, norms
from .. import import_torch
from ..symbols import expression
from ..table import Call, rule
from .elementwise import is_infinite

# Eager's kernels have vectors of one of these, by the processor. Where that decides what becomes of
# an infinite mean, the call fails.
_VECTOR_BITS = (128, 256, 512)


@rule("_softmax", "_log_softmax")
def _softmax(call: Call, x: Array, axis: int) -> Array:
    function = norms.softmax if call.name == "_softmax" else norms.log_softmax
    return function(call.array(x), axis if x.ndim else [])


@rule("_safe_softmax")
def _safe_softmax(call: Call, x: Array, axis: int) -> Array:
    x, axes = call.array(x), axis if x.ndim else None
    return xp.where(x.max(axes, keepdims=True) == -math.inf, 0, norms.softmax(x, axes))


def _by_moments(call: Call, x: Array, found: norms.Standardized, kept: int) -> norms.Standardized:
    """Eager's running mean of the axes after the first `kept` turns an infinity into NaN.

    One that ends the last whole vector may stay, and so may any if the channels lie last.
    """
    if not call.uses(1):
        return found
    count = math.prod(x.shape[kept:])
    rows = is_infinite(x).reshape([*x.shape[:kept], count])
    places, width = call.arrays.iota([count], 0), ir.bit_width(x.element)
    may_stay = reduce(or_, (places == count - count % (n // width) - 1 for n in _VECTOR_BITS))
    if call.name == "native_group_norm" and not call.node.args[0].meta["val"].is_contiguous():
        may_stay |= True
    is_infinite_mean = is_infinite(found.mean).reshape([*x.shape[:kept], 1])
    call.arrays.require(
        ~(rows & may_stay & is_infinite_mean).any(), "has no defined mean of infinity"
    )
    return found._replace(mean=xp.where(is_infinite(found.mean), math.nan, found.mean))


def _with_statistics(call: Call, values: Array, found: norms.Standardized) -> list[Array]:
    statistics = zip((found.mean, found.inverse_deviation), call.results[1:])
    return [values, *(x.reshape(result.shape) for x, result in statistics)]


@rule("native_layer_norm")
def _layer_norm(
    call: Call, x: Array, shape: Sequence[Size], scale: Array | None, bias: Array | None, eps: float
) -> list[Array]:
    found = norms.standardize(x, range(x.ndim - len(shape), x.ndim), eps)
    found = _by_moments(call, x, found, x.ndim - len(shape))
    return _with_statistics(call, norms.scale_and_shift(found.values, scale, bias), found)


@rule("native_group_norm")
def _group_norm(
    call: Call, x: Array, scale: Array | None, bias: Array | None, *rest: Any
) -> list[Array]:
    *_, groups, eps = rest
    grouped = norms.in_groups(x, groups)
    found = norms.standardize(grouped, range(2, grouped.ndim), eps)
    found = _by_moments(call, grouped, found, 2)
    values = norms.scale_and_shift_channels(found.values.reshape(x.shape), scale, bias)
    return _with_statistics(call, values, found)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call,
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    _: float,
    eps: float,
) -> list[Array]:
    unused = (call.arrays.zeros(result.shape, result.element) for result in call.results[1:3])
    return [norms.batch_norm(x, scale, bias, mean, variance, eps), *unused]


@rule("_native_batch_norm_legit.no_stats", "_native_batch_norm_legit_functional")
def _batch_norm_in_training(
    call: Call, x: Array, scale: Array | None, bias: Array | None, *rest: Any
) -> list[Array]:
    *running, is_training, momentum, eps = rest
    if not is_training:
        return [*_batch_norm(call, x, scale, bias, running[0], running[1], momentum, eps), *running]
    axes = [0, *range(2, x.ndim)]
    found = norms.standardize(x, axes, eps)
    count = call.arrays.array(math.prod(x.shape[axis] for axis in axes), found.mean.element)
    statistics = found.mean, found.variance * count / (count - 1)
    updated = (
        new.reshape(old.shape) * momentum + old.widened() * (1 - momentum)
        for old, new in zip(running, statistics)
    )
    values = norms.scale_and_shift_channels(found.values, scale, bias)
    return [*_with_statistics(call, values, found), *updated]


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    dropout: float,
    is_causal: bool,
    scale: Operand | None,
) -> Array:
    if isinstance(dropout, Array) or dropout:
        raise call.error("draws random numbers; call .eval() on the module first")
    causal = attention.band(query, key.shape[-2], 0, None, 0) if is_causal else None
    factor = None if scale is None else call.operands(scale)[0]
    query = query.broadcast_to([*call.shape[:-1], query.shape[-1]])
    # Among fewer keys than lanes, the fused kernel's maximum skips NaN. If that leaves none, it
    # takes the query for a masked one.
    keys, lanes = key.shape[-2], _eager_vector_bits() // max(ir.bit_width(query.element), 32)
    are_few: Array | bool = False
    if mask is None and not call.ranges.at_least(keys, lanes) and _is_fused(call):
        are_few = isinstance(keys, int) or call.size(keys) < lanes
    return attention.attend(query, key, value, mask, causal, scale=factor, masks_nan=are_few).values


def _eager_vector_bits() -> int:
    """On this machine."""
    capability = import_torch().backends.cpu.get_cpu_capability()
    if capability == "AVX512":
        return 512
    return 128 if capability != "SVE256" and platform.machine() in ("aarch64", "arm64") else 256


def _is_fused(call: Call) -> bool:
    """Whether eager's fused kernel takes these operands of attention."""
    given = [each.meta["val"] for each in call.node.args[:3]]
    if any(x.ndim != 4 or expression(x.stride(-1)) != 1 for x in given):
        return False
    alike = (0, 3) if call.node.kwargs.get("enable_gqa") else (0, 1, 3)
    return all(len({expression(x.shape[axis]) for x in given}) == 1 for axis in alike)
