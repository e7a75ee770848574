"""`torch.nn.functional.interpolate`. Places are computed as eager's kernels round them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .... import ir
from ....analysis.indices import Size, folded, maximum
from ... import arrays as xp
from ...arrays import Array
from ...layers import resizing
from ..table import Call, rule

# Eager's kernel for images of up to this height plus width rounds otherwise than its general one.
_SMALL_IMAGE = 128


class _Axis(NamedTuple):
    axis: int
    size: Size
    length: Size
    factor: float | None

    def step(self, call: Call, element: ir.Type, aligns_corners: bool = False) -> Array:
        """How far apart the places are."""
        if self.factor and not aligns_corners:
            return call.arrays.array(1 / self.factor, element)
        size, count = (call.arrays.array(n - aligns_corners, element) for n in self[1:3])
        return xp.where(count > 0, size / count, 0)


def _axes(call: Call, x: Array, sizes: Any, factors: Sequence[Any]) -> list[_Axis]:
    if call.overload == "vec":
        factors = factors[0] or [None] * (x.ndim - 2)
    if any(isinstance(factor, Array) for factor in factors):
        raise call.error("needs scale factors that are fixed")

    def each() -> Iterator[_Axis]:
        for axis, factor in enumerate(factors, 2):
            size, count = x.shape[axis], sizes[axis - 2] if sizes else call.shape[axis]
            if not sizes and float(factor).is_integer():
                count = size * int(factor)
            elif count is None:
                count = (call.arrays.array(size, ir.F64) * factor).as_size()
            yield _Axis(axis, size, folded(count), factor)

    return list(each())


@rule(
    *(f"{name}{n}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3))
)
def _nearest(call: Call, x: Array, sizes: Any, *factors: Any) -> Array:
    axes, is_exact = _axes(call, x, sizes, factors), "exact" in call.name
    has_shortcuts = call.arrays.array(x.ndim > 3 and _has_channels_last(call, x), ir.I1)
    if x.ndim == 4:
        has_shortcuts = has_shortcuts | (call.size(axes[0].length + axes[1].length) <= _SMALL_IMAGE)
    for each in axes:
        times = next((n for n in (1, 2, 4, 8) if each.length == each.size * n), None)
        if times and each.factor in (None, times):
            x = resizing.repeat(x, each.axis, times)
            continue
        i, real = call.arrays.iota([each.length]), ir.F64 if x.element is ir.F64 else ir.F32
        step = each.step(call, ir.F32)
        at = ((i.astype(ir.F32) + 0.5 * is_exact) * step).astype(ir.I32)
        general = ((i.astype(real) + 0.5 * is_exact) * each.step(call, real)).astype(ir.F32)
        if not is_exact:
            count = call.size(each.length)
            at = xp.where(count == each.size, i, xp.where(count == each.size * 2, i >> 1, at))
        x = xp.take(x, xp.where(has_shortcuts, at, general.astype(ir.I32)), each.axis)
    return x


def _has_channels_last(call: Call, x: Array) -> bool:
    stride, channels = call.node.args[0].meta["val"].stride(1), x.shape[1]
    return isinstance(stride, int) and stride == 1 and isinstance(channels, int) and channels > 3


def _floats(call: Call, x: Array) -> Array:
    if not isinstance(x.element, ir.FloatType):
        raise call.error("is not supported on integers; convert them to floats first")
    return x.widened()


@rule("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d")
def _interpolate(call: Call, x: Array, sizes: Any, aligns_corners: bool, *factors: Any) -> Array:
    x = _floats(call, x)
    for each in reversed(_axes(call, x, sizes, factors)):
        i, step = (
            call.arrays.iota([each.length], 0, x.element),
            each.step(call, x.element, aligns_corners),
        )
        places = i * step if aligns_corners else (i + 0.5) * step - 0.5
        if "cubic" in call.name:
            x = resizing.interpolate(x, each.axis, places, resizing.cubic(-0.75))
        elif each.length == each.size:
            x = x + x * 0  # Eager blends each element with itself, and so an infinity gives NaN.
        else:
            places = xp.where(call.size(each.length) == each.size, i, xp.maximum(places, 0))
            x = resizing.interpolate(x, each.axis, places, resizing.LINEAR)
    return x


@rule("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
def _antialias(call: Call, x: Array, sizes: Any, aligns_corners: bool, *factors: Any) -> Array:
    x, filter = _floats(call, x), resizing.cubic(-0.5) if "cubic" in call.name else resizing.LINEAR
    for each in reversed(_axes(call, x, sizes, factors)):
        if each.length == each.size:
            continue
        is_same = call.size(each.length) == each.size
        step = xp.where(is_same, 1, each.step(call, x.element, aligns_corners))
        places = (call.arrays.iota([each.length], 0, x.element) + 0.5) * step - 0.5
        radius = folded(filter.radius * (each.size // maximum(each.length - aligns_corners, 1) + 1))
        x = resizing.antialias(x, each.axis, places, filter, 1 / xp.maximum(step, 1), radius, True)
    return x
