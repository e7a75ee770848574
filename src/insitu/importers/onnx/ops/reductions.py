"""Reductions, running totals and products of matrices. Half-precision floats are summed in f32."""

from __future__ import annotations

import math
from collections.abc import Callable

from .... import ir
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array
from ...linear_algebra.lu import determinant_factors
from ...nodes import Listed
from ..site import Site, rule

Reduction = Callable[[Array, list[int]], Array]


def _total(x: Array, axes: list[int], name: str = "add") -> Array:
    return x.reduce(name, axes) if axes else x


def _real(x: Array) -> Array:
    return x if kind_of(x.element) == "f" else x.astype(ir.F64)


def _log_sum_exp(x: Array, axes: list[int]) -> Array:
    x = _real(x)
    peak = _total(x, axes, "maximum")
    peak = xp.where(abs(peak) < math.inf, peak, 0)
    spread = peak.broadcast_to(x.shape, [axis for axis in range(x.ndim) if axis not in axes])
    return _total((x - spread).exp(), axes).log() + peak


def _reduction(reduce: Reduction) -> Callable[..., Array]:
    def apply(
        site: Site,
        x: Array,
        axes: Listed = (),
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Array:
        listed = [] if axes is None else site.ints(axes, "its axes")
        listed = [axis + x.ndim if -x.ndim <= axis < 0 else axis for axis in listed]
        listed = sorted(x.axes(list(set(listed)) if listed or noop_with_empty_axes else None))
        total = reduce(x.widened(), listed)
        kept = [1 if axis in listed else size for axis, size in enumerate(x.shape)]
        total = total.reshape(kept) if keepdims else total
        found = total.astype(x.element)
        if found is not total and kind_of(x.element) == "f":
            site.builder.unrounded[found.value] = total
        return found

    return apply


_REDUCTIONS: dict[str, Reduction] = {
    "L1": lambda x, axes: _total(abs(x), axes),
    "L2": lambda x, axes: _total(_real(x) * _real(x), axes).sqrt(),
    "LogSum": lambda x, axes: _total(_real(x), axes).log(),
    "LogSumExp": _log_sum_exp,
    "Max": lambda x, axes: _total(x, axes, "maximum"),
    "Mean": lambda x, axes: x.mean(axes) if axes else x,
    "Min": lambda x, axes: _total(x, axes, "minimum"),
    "Prod": lambda x, axes: _total(x, axes, "multiply"),
    "Sum": _total,
    "SumSquare": lambda x, axes: _total(x * x, axes),
}
for _name, _reduce in _REDUCTIONS.items():
    rule(f"Reduce{_name}")(_reduction(_reduce))


def _place_of(find: Callable[[Array, int, bool], Array]) -> Callable[..., Array]:
    def apply(
        site: Site, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Array:
        size = x.shape[x.axes(axis)[0]]
        site.at_most(1, size, "has no elements to choose from")
        found = find(x.flip(axis) if select_last_index else x, axis, bool(keepdims)).astype(ir.I64)
        return -found + (size - 1) if select_last_index else found

    return apply


rule("ArgMax")(_place_of(xp.argmax))
rule("ArgMin")(_place_of(xp.argmin))


def _running(name: str) -> Callable[..., Array]:
    def apply(site: Site, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        at = site.integer(axis, "its axis")
        return xp.cumulative(x.widened(), name, at, bool(reverse), bool(exclusive)).astype(
            x.element
        )

    return apply


rule("CumSum")(_running("add"))
rule("CumProd")(_running("multiply"))


@rule("MatMul")
def _matmul(_: Site, a: Array, b: Array) -> Array:
    return a @ b


@rule("Gemm")
def _gemm(
    site: Site,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    site.require(a.ndim and b.ndim == 2, "needs a matrix as its second operand")
    total = a.matmul(b, (bool(transA) and a.ndim > 1, bool(transB))).widened()

    def scaled(x: Array, factor: float) -> Array:
        if factor == 1:
            return x
        return (
            x * int(factor) if kind_of(x.element) != "f" and factor % 1 == 0 else _real(x) * factor
        )

    total = scaled(total, alpha)
    if c is not None and beta:
        total += scaled(c.widened(), beta).broadcast_to(total.shape)
    return total.astype(a.element)


@rule("Einsum")
def _einsum(_: Site, *operands: Array, equation: str) -> Array:
    return xp.einsum(equation, *operands)


@rule("Det")
def _determinant(site: Site, x: Array) -> Array:
    site.require(x.ndim >= 2, "needs a matrix, or a batch of them")
    return determinant_factors(x.widened()).prod(-1).astype(x.element)
