"""Fourier transforms and mel filters. The windows are the `onnx` package's functions."""

from __future__ import annotations

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ...layers import signals
from ...nodes import Listed
from ..site import Site, rule


def _joined(site: Site, x: Array) -> Array:
    """The last axis has the real part, and perhaps the imaginary one."""
    (parts,), x = site.static(x.shape[-1:], "the size of its last axis"), x.widened()
    site.one_of(parts, "last axis of size", 1, 2)
    return x[..., 0] if parts == 1 else site.builder.apply("complex", x[..., 0], x[..., 1])


def _parted(z: Array, element: ir.Type) -> Array:
    return (xp.stack([z.real, z.imag], -1) if z.is_complex else z[..., None]).astype(element)


def _forward(site: Site, z: Array, length: int, onesided: int) -> Array:
    site.require(not (onesided and z.is_complex), "needs a real signal for a one-sided transform")
    return signals.rfft(z, length) if onesided else signals.fft(z, length)


@rule("DFT")
def _dft(
    site: Site,
    x: Array,
    length: Array | None = None,
    axis: Listed | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    default = 1 if site.version < 20 else -2
    (along,) = x.axes(default if axis is None else site.integer(axis, "its axis"))
    site.require(along < x.ndim - 1, "cannot run along the axis of real and imaginary parts")
    z = _joined(site, x).moveaxis(along, -1)
    if length is None:
        (count,) = site.static(z.shape[-1:], "its length")
        count = 2 * (count - 1) if inverse and onesided else count
    else:
        count = site.integer(length, "its length")
    if inverse:
        z = (signals.irfft if onesided else signals.ifft)(z, count)
    else:
        z = _forward(site, z, count, onesided)
    return _parted(z.moveaxis(-1, along), x.element)


@rule("STFT")
def _stft(
    site: Site,
    x: Array,
    step: Array,
    window: Array | None = None,
    length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    site.require(x.ndim in (2, 3), "needs a batch of signals")
    z, hop = _joined(site, x) if x.ndim == 3 else x.widened(), site.size(step, "its step")
    site.at_most(1, hop, "needs a positive step")
    if length is None:
        (count,) = site.static([z.shape[1] if window is None else window.size], "its frame length")
    else:
        count = site.integer(length, "its frame length")
    site.require(count > 0, "needs a positive frame length")
    frames = signals.frames(z, count, hop)
    if window is not None:
        frames = frames * window.with_shape([count], "lengths of its window and its frames")
    return _parted(_forward(site, frames, count, onesided), x.element)


@rule("MelWeightMatrix")
def _mel_weights(
    site: Site,
    filters: Array,
    length: Array,
    rate: Array,
    lowest: Array,
    highest: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    (count,), (points,) = (
        site.shape(filters, "its number of bins"),
        site.shape(length, "its length"),
    )
    builder, shape = site.builder, [points // 2 + 1, count]
    # The mel scale is a multiple of this one, and equal steps stay equal.
    low, high = ((1 + edge.astype(ir.F64).reshape([]) / 700).log() for edge in (lowest, highest))
    mels = low + builder.iota([count + 2], 0, ir.F64) * ((high - low) / (count + 2))
    edges = builder.apply("floor", 700 * (mels.exp() - 1) * (points + 1) / rate.reshape([]))
    left, peak, right = (edges[i : count + i] for i in range(3))
    bins = builder.iota(shape, 0, ir.F64)
    slopes = xp.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = xp.where(bins == peak, 1, xp.where((bins > left) & (bins < right), slopes, 0))
    return weights.astype(site.element(output_datatype))
