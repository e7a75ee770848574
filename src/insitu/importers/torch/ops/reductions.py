"""Reductions and running totals. A NaN is the largest and the least."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .... import ir
from ....analysis.indices import Linear, Size, folded
from ... import arrays as xp
from ...arrays import Array, Operand
from ...linear_algebra.scaling import squared
from ..promotion import widened
from ..table import Call, rule
from .elementwise import is_infinite, truth

Axes = Sequence[int] | int | None


def with_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """None stands for all elements in a row, and a tensor of rank 0 is a row of one."""
    return (x.reshape([x.size]), 0) if axis is None or not x.ndim else (x, x.axes(axis)[0])


def shaped(call: Call, *found: Array) -> list[Array]:
    return [x.reshape(result.shape) for x, result in zip(found, call.results)]


def wanted(call: Call, found: Sequence[Array]) -> list[Array]:
    """A result that was not asked for is empty."""
    return [
        call.arrays.zeros(like.shape, like.element) if 0 in like.shape else x
        for x, like in zip(found, call.results)
    ]


def require_elements(call: Call, x: Array, axes: Sequence[int]) -> None:
    for axis in axes:
        if not call.ranges.at_least(x.shape[axis], 1):
            call.arrays.require(call.size(x.shape[axis]) > 0, "needs at least one element")


def _count(x: Array, axes: Sequence[int]) -> Size:
    return folded(math.prod(x.shape[axis] for axis in axes))


def reduced_axes(x: Array, axes: Sequence[int] | int | None) -> list[int]:
    """No axes stand for all, and a tensor of rank 0 takes 0 and -1."""
    return x.axes(None if axes == [] or not x.ndim else axes)


@rule("sum.default", "sum.dim_IntList", "mean.default", "mean.dim")
def _sum(call: Call, x: Array, *rest: Sequence[int] | None) -> Array:
    axes = reduced_axes(x, None if call.overload == "default" else rest[0])
    x = x.astype(call.element).astype(widened(call.element))
    return (x.sum(axes) if call.name == "sum" else x.mean(axes)).reshape(call.shape)


def _extreme(call: Call) -> str:
    return "maximum" if "max" in call.name else "minimum"


@rule("amax", "amin", "max.default", "min.default")
def _amax(call: Call, x: Array, axes: Axes = None) -> Array:
    require_elements(call, x, axes := reduced_axes(x, axes))
    return x.reduce(_extreme(call), axes).reshape(call.shape)


@rule("argmax", "argmin")
def _argmax(call: Call, x: Array, axis: int | None) -> Array:
    x, axis = with_axis(x, axis)
    require_elements(call, x, [axis])
    return (xp.argmax if "max" in call.name else xp.argmin)(x, axis).reshape(call.shape)


@rule("max.dim", "min.dim")
def _max(call: Call, x: Array, axis: int) -> list[Array]:
    return [_amax(call, x, axis), _argmax(call, x, axis)]


@rule("any", "all")
def _any(call: Call, x: Array, axes: Axes = None) -> Array:
    """Here an empty list means no axes."""
    name = "or" if call.name == "any" else "and"
    return truth(x).reduce(name, axes if x.ndim else None).reshape(call.shape)


@rule("prod.default", "prod.dim_int")
def _prod(call: Call, x: Array, axis: Any) -> Array:
    axes = reduced_axes(x, None if call.overload == "default" else axis)
    return call.operands(x)[0].prod(axes).reshape(call.shape)


@rule("var.correction", "std.correction", "var_mean.correction", "std_mean.correction")
def _variance(call: Call, x: Array, axes: Axes, correction: Operand | None) -> Any:
    x, axes = x.widened(), reduced_axes(x, axes)
    mean = x.mean(axes, keepdims=True)
    total = squared(x - mean).sum(axes)
    count, lost = call.operands(_count(x, axes), 1 if correction is None else correction)
    spread = total / xp.maximum(count - lost, 0)
    spread = spread.sqrt() if call.name.startswith("std") else spread
    if not call.name.endswith("mean"):
        return spread.reshape(call.shape)
    return shaped(call, spread, running_mean(x, mean, axes))


def running_mean(x: Array, mean: Array, axes: Sequence[int]) -> Array:
    """Eager updates its mean element by element, so an infinity turns into NaN at the next."""
    is_followed = x.builder.zeros(x.shape, ir.I1)
    for axis in axes:
        is_followed |= x.builder.iota(x.shape, axis) < x.shape[axis] - 1
    return xp.where((is_infinite(x) & is_followed).any(axes, keepdims=True), math.nan, mean)


def norm(x: Array, order: float, axes: Axes) -> Array:
    if order == 2:
        return squared(x).sum(axes).sqrt()
    size = abs(x)
    if math.isinf(order):
        return xp.maximum(size.reduce("maximum" if order > 0 else "minimum", axes), 0)
    if order in (0, 1):
        return (size if order else (size != 0).astype(size.element)).reduce("add", axes)
    return (size ** float(order)).reduce("add", axes) ** (1 / order)


@rule("linalg_vector_norm")
def _vector_norm(call: Call, x: Array, order: float, axes: Axes, _: bool, element: Any) -> Array:
    x = x.astype(element or x.element).widened()
    return norm(x, order, reduced_axes(x, axes)).reshape(call.shape)


@rule("dist")
def _dist(call: Call, x: Array, y: Array, order: float) -> Array:
    return norm(x.widened() - y.widened(), order, None)


@rule("_cdist_forward")
def _cdist(call: Call, x: Array, y: Array, order: float) -> Array:
    return _distances(x[..., :, None, :] - y[..., None, :, :], order)


def _distances(gaps: Array, order: float) -> Array:
    """These kernels skip NaN in a maximum, and keep it in a count."""
    if order == 0:
        return xp.minimum(gaps.builder.apply("ceil", abs(gaps)), 1).reduce("add", -1)
    return norm(xp.where(gaps != gaps, 0, gaps) if order == math.inf else gaps, order, -1)


@rule("_pdist_forward")
def _pdist(call: Call, x: Array, order: float) -> Array:
    rows, columns = triangle(call, x.shape[0], x.shape[0], 1, call.shape[0], is_upper=True)
    return _distances(xp.take(x, rows) - xp.take(x, columns), order)


def triangle(
    call: Call, rows: Size, columns: Size, offset: Size, count: Size, is_upper: bool
) -> list[Array]:
    """The rows and the columns of its `count` elements."""
    if count == 0:
        return [call.arrays.zeros([0], ir.I64)] * 2
    ones = call.arrays.full([rows, columns], True, ir.I1)
    mask = (xp.triu if is_upper else xp.tril)(ones, offset).reshape([-1])
    places = xp.put_true_places(mask, call.arrays.zeros([count], ir.I64))
    return xp.unravel_index(places, [rows, columns])


@rule("tril_indices", "triu_indices")
def _triangle_indices(call: Call, rows: Size, columns: Size, offset: Size) -> Array:
    is_upper = call.name == "triu_indices"
    return xp.stack(triangle(call, rows, columns, offset, call.shape[1], is_upper))


@rule("cumsum", "cumprod")
def _running(call: Call, x: Array, axis: int) -> Array:
    x, axis = with_axis(call.operands(x)[0], axis)
    return xp.cumulative(x, "add" if call.name == "cumsum" else "multiply", axis).reshape(
        call.shape
    )


@rule("cummax", "cummin")
def _running_extreme(call: Call, x: Array, axis: int) -> list[Array]:
    """Of equal elements, the last counts."""
    x, axis = with_axis(x, axis)
    best = xp.cumulative(x, _extreme(call), axis)
    places = xp.where((x == best) | (x != x), call.arrays.iota(x.shape, axis), 0)
    return shaped(call, best, xp.cumulative(places, "maximum", axis))


@rule("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(call: Call, x: Array, axis: int) -> Array:
    if x.is_complex:
        raise call.error("of complex numbers is not supported")

    def step(i: Linear, rows: Array) -> Array:
        low, high = xp.minimum(rows[i - 1], rows[i]), xp.maximum(rows[i - 1], rows[i])
        total = high + call.arrays.apply("log_plus_one", (low - high).exp())
        return rows.updated(i, xp.where(is_infinite(high), high, total))

    x, axis = with_axis(x.widened(), axis)
    return (
        xp.fori(1, x.shape[axis], step, x.moveaxis(axis, 0)).moveaxis(0, axis).reshape(call.shape)
    )
