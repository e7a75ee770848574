"""Ops on scaled integers: ONNX's, and those that ONNX Runtime's quantizer writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ...layers import norms
from ...layers.convolution import per_channel
from ...layers.quantization import (
    LEAST_BLOCK,
    centered,
    dequantize,
    packed_weight,
    saturate,
    span_with_zero,
)
from ...layers.resizing import repeat
from ..elements import ELEMENTS, NARROW
from ..site import RULES, Site, rule
from .norms import softmax_axes
from .windows import average_pool, convolve, global_average_pool

_BYTE = ir.IntegerType(8, "u")


def _usable(x: Array) -> Array:
    """A constant of a narrow type, in one that ops take."""
    if x.element not in NARROW.values():
        return x
    return x.astype(ir.F32 if isinstance(x.element, ir.FloatType) else ir.IntegerType(8))


def _spread(given: Array, x: Array, axis: int, block: int = 0) -> Array:
    """Scales or zeros for all of `x`, for each index along `axis`, or for each block there."""
    given = _usable(given)
    if given.size == 1 and not (block and given.ndim):
        return given.reshape([])
    (axis,) = x.axes(axis)
    if not block:
        return per_channel(given, x, axis)
    size = x.shape[axis]
    blocks = given.with_shape([*x.shape[:axis], (size + block - 1) // block, *x.shape[axis + 1 :]])
    return repeat(blocks, axis, block)[xp.along(x, axis, slice(0, size))].with_shape(x.shape)


def _zero(given: Array | None, x: Array, axis: int, block: int = 0) -> Array | None:
    return None if given is None else _spread(given, x, axis, block)


@rule("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(
    site: Site,
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    **only_for_floats: int,
) -> Array:
    element = site.element(output_dtype or 2) if zero is None else zero.element
    site.require(element in ELEMENTS.values(), f"is not supported with results of '{element}'")
    scale = _spread(scale, x, axis, block_size)
    real = site.element(precision) if precision else scale.element
    real = real if isinstance(real, ir.FloatType) else ir.F64
    return saturate(x.astype(real) / scale.astype(real), _zero(zero, x, axis, block_size), element)


@rule("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(
    site: Site,
    q: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    found = dequantize_along(site, q, scale, zero, axis, block_size)
    return found.astype(site.element(output_dtype) if output_dtype else scale.element)


def dequantize_along(
    site: Site,
    q: Array,
    scale: Array,
    zero: Array | None,
    axis: int,
    block: int,
    rounds_operands: bool = False,
) -> Array:
    """Blocks of constant codes take the form in which products and lookups keep them packed."""
    q, scale, zero = _usable(q), _usable(scale).widened(), zero if zero is None else _usable(zero)
    is_byte = isinstance(q.element, ir.IntegerType) and q.element.width == 8
    if is_byte and block > 0 and block % LEAST_BLOCK == 0 and scale.ndim == q.ndim > 1:
        (axis,) = q.axes(axis)
        shape = [*q.shape[:axis], (q.shape[axis] + block - 1) // block, *q.shape[axis + 1 :]]
        zeros = site.builder.zeros(shape, q.element) if zero is None else zero.with_shape(shape)
        known = [x for x in map(site.known, (q, scale.with_shape(shape), zeros)) if x is not None]
        if len(known) == 3 and known[0].size and scale.element is ir.F32:
            return packed_weight(site.builder, known, axis, block, rounds_operands)
    scale, zero = _spread(scale, q, axis, block), _zero(zero, q, axis, block)
    if any(x is not None and isinstance(x.element, ir.FloatType) for x in (q, zero)):
        return (q if zero is None else q - zero) * scale
    return dequantize(q, scale, zero)


@rule("DynamicQuantizeLinear")
def _quantize_dynamically(_: Site, x: Array) -> tuple[Array, Array, Array]:
    low, high = span_with_zero(x)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero = saturate(-low / scale, None, _BYTE)
    return saturate(x / scale, zero, _BYTE), scale, zero


def _for_rows(given: Array) -> Array:
    """A left operand's parameters, of which a vector has one for each row."""
    return given.reshape([]) if given.size == 1 else given[:, None] if given.ndim == 1 else given


def _for_columns(given: Array) -> Array:
    return given.reshape([]) if given.size == 1 else given


@rule("MatMulInteger")
def _integer_product(
    _: Site, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    left = centered(a, None if a_zero is None else _for_rows(a_zero))
    return left @ centered(b, None if b_zero is None else _for_columns(b_zero))


def _requantized(sums: Array, scale: Array, y_scale: Array, y_zero: Array) -> Array:
    return saturate(sums * (scale / _for_rows(y_scale)), _for_rows(y_zero), y_zero.element)


@rule("QLinearMatMul")
def _quantized_product(
    site: Site,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    site.require(not isinstance(a.element, ir.FloatType), "is supported only on integers")
    scale = _for_rows(a_scale).widened() * _for_columns(b_scale)
    return _requantized(_integer_product(site, a, b, a_zero, b_zero), scale, y_scale, y_zero)


@rule("ConvInteger")
def _integer_convolution(
    site: Site,
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    **attributes: Any,
) -> Array:
    x, w = centered(x, _zero(x_zero, x, 1)), centered(w, _zero(w_zero, w, 0))
    return convolve(site, x, w, **attributes)


@rule("QLinearConv")
def _quantized_convolution(
    site: Site,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    sums = _integer_convolution(site, x, w, x_zero, w_zero, bias=bias, **attributes)
    scale = (x_scale.reshape([]) * w_scale).reshape([w_scale.size, *[1] * (x.ndim - 2)])
    return _requantized(sums, scale, y_scale, y_zero)


@rule("com.microsoft.MatMulIntegerToFloat")
def scaled_product(
    site: Site,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    scale = _for_rows(a_scale).widened() * _for_columns(b_scale)
    found = _integer_product(site, a, b, a_zero, b_zero) * scale
    return (found if bias is None else found + bias).astype(a_scale.element)


@rule("com.microsoft.DynamicQuantizeMatMul")
def dynamic_product(
    site: Site,
    a: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    q, scale, zero = _quantize_dynamically(site, a)
    return scaled_product(site, q, b, scale, b_scale, zero, b_zero, bias)


@rule("com.microsoft.QGemm")
def _quantized_gemm(
    site: Site,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    sums = _integer_product(site, a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    sums, scale = sums if c is None else sums + c, alpha * _for_rows(a_scale) * b_scale
    if y_scale is None or y_zero is None:
        site.require(y_scale is y_zero, "needs both a scale and a zero point for its result")
        return sums * scale
    return _requantized(sums, scale, y_scale, y_zero)


def _from_reals(x: Array, scale: Array, zero: Array | None, like: Array) -> Array:
    return saturate(x / scale.reshape([]), _zero(zero, x, 0), like.element)


def to_reals(q: Array, scale: Array, zero: Array | None) -> Array:
    return dequantize(q, scale.reshape([]), _zero(zero, q, 0))


def _on_reals(name: str, function: Callable[..., Array]) -> None:
    """An op of one operand, between a dequantization and a quantization."""

    @rule(f"com.microsoft.QLinear{name}")
    def quantized(
        site: Site,
        q: Array,
        scale: Array,
        zero: Array | None,
        y_scale: Array,
        y_zero: Array | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Array:
        x = to_reals(q, scale, zero)
        found = function(site, x.moveaxis(-1, 1) if channels_last else x, **attributes)
        return _from_reals(found.moveaxis(1, -1) if channels_last else found, y_scale, y_zero, q)


_on_reals("AveragePool", average_pool)
_on_reals("GlobalAveragePool", global_average_pool)
_on_reals("LeakyRelu", lambda site, x, alpha=0.01: RULES["LeakyRelu"](site, x, alpha=alpha))
_on_reals("Sigmoid", lambda site, x: site.builder.apply("logistic", x))
_on_reals("Softmax", lambda _, x, opset, axis=-1: norms.softmax(x, softmax_axes(x, axis, opset)))


def _on_pairs(name: str, op: str) -> None:
    @rule(f"com.microsoft.QLinear{name}")
    def quantized(
        site: Site,
        a: Array,
        a_scale: Array,
        a_zero: Array | None,
        b: Array,
        b_scale: Array,
        b_zero: Array | None,
        y_scale: Array,
        y_zero: Array | None = None,
    ) -> Array:
        found = site.builder.apply(op, to_reals(a, a_scale, a_zero), to_reals(b, b_scale, b_zero))
        return _from_reals(found, y_scale, y_zero, a)


_on_pairs("Add", "add")
_on_pairs("Mul", "multiply")


@rule("com.microsoft.QLinearConcat")
def _quantized_concat(_: Site, scale: Array, zero: Array, *triples: Array, axis: int) -> Array:
    parts = [to_reals(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return xp.concatenate([_from_reals(part, scale, zero, zero) for part in parts], axis)


@rule("com.microsoft.QLinearWhere")
def _quantized_where(
    _: Site,
    condition: Array,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    y: Array,
    y_scale: Array,
    y_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    reals = to_reals(x, x_scale, x_zero), to_reals(y, y_scale, y_zero)
    return xp.where(condition, *(_from_reals(real, scale, zero, x) for real in reals))
