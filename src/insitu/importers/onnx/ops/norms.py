"""Softmax and the normalizations. The losses are the `onnx` package's functions of these."""

from __future__ import annotations

import math

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ...layers import norms
from ...layers.resizing import repeat
from ..site import Site, rule


def softmax_axes(x: Array, axis: int | None, version: int) -> list[int]:
    """Before opset 13, all axes from `axis` on are taken as one."""
    if version >= 13:
        return x.axes(-1 if axis is None else axis)
    return _from(x, min(1, x.ndim - 1) if axis is None else axis)


def _from(x: Array, axis: int) -> list[int]:
    return list(range(x.axes(axis)[0], x.ndim))


@rule("Softmax")
def _softmax(site: Site, x: Array, *, axis: int | None = None) -> Array:
    axes = softmax_axes(x, axis, site.version)
    if x.element is not ir.F16:
        return norms.softmax(x, axes)
    # ONNX defines it by steps that each round. Only a sum that f16 cannot hold stays wide.
    powers = (x - x.max(axes, keepdims=True)).exp().widened()
    total = powers.sum(axes, keepdims=True)
    rounded = total.astype(ir.F16)
    return (powers / xp.where(rounded == math.inf, total, rounded)).astype(ir.F16)


@rule("LogSoftmax")
def _log_softmax(site: Site, x: Array, *, axis: int | None = None) -> Array:
    return norms.log_softmax(x, softmax_axes(x, axis, site.version))


@rule("Hardmax")
def _hardmax(site: Site, x: Array, *, axis: int | None = None) -> Array:
    axes = softmax_axes(x, axis, site.version)
    first, end = axes[0], axes[-1] + 1
    flat = x.reshape([*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:]])
    is_first = site.builder.iota(flat.shape, first) == xp.argmax(flat, first, keepdims=True)
    return is_first.astype(x.element).reshape(x.shape)


@rule("BatchNormalization")
def _batch_norm(
    site: Site,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Array, ...]:
    shape = x.shape
    if not spatial or x.ndim == 1:  # Each element of an example is a channel.
        x = x.reshape([shape[0], math.prod(shape[1:])])
        scale, bias, mean, variance = (a.reshape([-1]) for a in (scale, bias, mean, variance))
    if not (training_mode or (site.version < 14 and any(site.outputs[1:]))):
        return (norms.batch_norm(x, scale, bias, mean, variance, epsilon).reshape(shape),)
    found = norms.standardize(x, [0, *range(2, x.ndim)], epsilon)
    own = [each.reshape([x.shape[1]]) for each in (found.mean, found.variance)]
    running = (
        (old.widened() * momentum + new * (1 - momentum)).astype(old.element)
        for old, new in zip((mean, variance), own)
    )
    return norms.batch_norm(x, scale, bias, own[0], own[1], epsilon).reshape(shape), *running


@rule("InstanceNormalization")
def _instance_norm(_: Site, x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return norms.group_norm(x, None, scale, bias, epsilon)


def _stashed(site: Site, x: Array, stash_type: int) -> Array:
    """In the type that the node asks for, if that is more precise."""
    return x.astype(ir.F64) if site.element(stash_type) is ir.F64 else x


@rule("GroupNormalization")
def _group_norm(
    site: Site,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    if site.version < 21:  # They are for each group.
        scale, bias = (repeat(each, 0, x.shape[1] // num_groups) for each in (scale, bias))
    wide = _stashed(site, x, stash_type)
    return norms.group_norm(wide, num_groups, scale, bias, epsilon).astype(x.element)


@rule("LayerNormalization")
def layer_norm(
    site: Site,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    found = norms.standardize(_stashed(site, x, stash_type), _from(x, axis), epsilon)
    statistics = (a.astype(site.element(stash_type)) for a in (found.mean, found.inverse_deviation))
    return norms.scale_and_shift(found.values, scale, bias).astype(x.element), *statistics


@rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    site: Site,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array]:
    found = norms.standardize(_stashed(site, x, stash_type), _from(x, axis), epsilon, False)
    scaled = norms.scale_and_shift(found.values, scale, None).astype(scale.element)
    return scaled, found.inverse_deviation.astype(site.element(stash_type))


@rule("LpNormalization")
def _lp_norm(site: Site, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    site.one_of(p, "order", 1, 2)
    return norms.unit_length(x, axis, p)


@rule("LRN")
def _local_response_norm(
    _: Site, x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    return norms.local_response_norm(x, size, alpha, beta, bias)
