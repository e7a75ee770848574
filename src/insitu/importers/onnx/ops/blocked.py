"""ONNX Runtime's ops on weights of few bits, which have a scale for each block."""

from __future__ import annotations

import numpy as np

from .... import ir
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array
from ...layers.quantization import unpack
from ..elements import NARROW
from ..site import Site, rule
from .quantized import dequantize_along

_BYTE = ir.IntegerType(8, "u")
_INT8_ACCURACY = 4


def _fields(site: Site, packed: Array, bits: int, count: int | None = None) -> Array:
    """The first `count` along the last axis. Those of a constant are a constant."""
    if (known := site.known(packed)) is None:
        return unpack(packed, bits)[..., :count]
    fields = np.empty((*known.shape[:-1], known.shape[-1] * 8 // bits), np.uint8)
    for place in range(8 // bits):
        fields[..., place :: 8 // bits] = known >> place * bits & (1 << bits) - 1
    return site.builder.constant(fields[..., :count], _BYTE)


@rule("com.microsoft.MatMulNBits")
def _low_bit_product(
    site: Site,
    a: Array,
    packed: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    site.one_of(bits, "number of bits", 2, 4, 8)
    site.one_of(accuracy_level, "accuracy level", *range(_INT8_ACCURACY + 1))
    site.require(packed.element is _BYTE and not weight_prepacked, "needs plainly packed bytes")
    site.require(min(K, N, block_size) > 0 and a.ndim, "needs positive sizes")
    site.require(block_size * bits % 8 == 0, "needs blocks of whole bytes")
    a = a.with_shape([*a.shape[:-1], K], "inner sizes")
    if 0 in packed.shape:  # The projection is left out.
        found = site.builder.zeros([*a.shape[:-1], N], a.element)
        return found if bias is None else found + bias
    count = -(-K // block_size)
    codes = _fields(site, packed.reshape([N, count * block_size * bits // 8]), bits, K)
    scales = scales.reshape([N, count]).widened()
    if zeros is None:
        zeros = site.builder.full([N, count], 1 << bits - 1, _BYTE)
    elif zeros.element is _BYTE:
        zeros = _fields(site, zeros.reshape([N, -(-count * bits // 8)]), bits, count)
    zeros = zeros.reshape([N, count]).astype(scales.element)
    if groups is None:
        rounds = accuracy_level == _INT8_ACCURACY
        weights = dequantize_along(site, codes, scales, zeros, 1, block_size, rounds)
    else:
        site.builder.require_within(groups := groups[:K], 0, count)
        weights = (codes - xp.take(zeros, groups, 1)) * xp.take(scales, groups, 1)
    found = a.widened().matmul(weights, (False, True))
    return (found if bias is None else found + bias).astype(a.element)


@rule("com.microsoft.GatherBlockQuantized")
def _low_bit_gather(
    site: Site,
    data: Array,
    indices: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """An index that is out of bounds gives zeros."""
    (gathered,), (axis,) = data.axes(gather_axis), data.axes(quantize_axis)
    site.require(data.element is _BYTE or data.element in NARROW.values(), "needs packed data")
    site.require(kind_of(indices.element) in "su", "needs integers as its indices")
    site.require(block_size >= 0 and scales.ndim == data.ndim, "has scales that do not fit")
    site.require(0 not in data.shape, "has no data")
    if data.element is _BYTE:
        site.one_of(bits, "number of bits", 2, 4, 8)
        site.require(bits == 8 or axis == data.ndim - 1, "needs its blocks along the last axis")
        data, (count,) = _fields(site, data, bits), site.static(scales.shape[-1:], "its shapes")
        usual = site.builder.full(scales.shape, 1 << bits - 1, _BYTE)
        zeros = usual if zeros is None else _fields(site, zeros, bits, count)
    (length,) = site.static([data.shape[axis]], "its shapes")
    block, shape = block_size or length, list(data.shape)
    shape[axis] = -(-length // block)
    table = dequantize_along(site, data, scales.broadcast_to(shape), zeros, axis, block)
    size, at = data.shape[gathered], indices.astype(ir.I64)
    at = xp.where(at < 0, at + size, at)
    is_inside = ((at >= 0) & (at < size))[(..., *[None] * (data.ndim - 1 - gathered))]
    return xp.where(is_inside, xp.take(table, at, gathered), 0).astype(scales.element)
