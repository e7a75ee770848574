"""The ops of `quantized_decomposed`, which PyTorch's export-based quantization leaves, and the
fake quantization of its training."""

from __future__ import annotations

from .... import ir
from ... import arrays as xp
from ...arrays import Array, Operand
from ...layers.convolution import per_channel
from ...layers.quantization import dequantize, saturate, span_with_zero
from ..table import Call, rule

_Faked = tuple[Array, None]  # The second is a mask for the gradient.


def _named(*names: str) -> list[str]:
    return [f"quantized_decomposed::{name}" for name in names]


def _one(given: Operand) -> Operand:
    """A number, or a tensor that holds one."""
    return given.reshape([]) if isinstance(given, Array) else given


def _require_integers(call: Call, element: ir.Type) -> None:
    if not isinstance(element, ir.IntegerType):
        raise call.error(f"is supported only on integers, not on '{element}'")


def _to_reals(call: Call, q: Array, scale: Array, zero: Array | None) -> Array:
    _require_integers(call, q.element)
    scale = scale.astype(ir.F64 if call.element is ir.F64 else ir.F32)
    if zero is None:
        return dequantize(q, scale, None)
    common = call.arrays.promote(q, zero)[0].element
    if isinstance(common, ir.FloatType):
        return (q.astype(scale.element) - zero.astype(scale.element)) * scale
    if ir.bit_width(q.element) <= 16 < ir.bit_width(common):
        return dequantize(q, scale, zero)
    return (q - zero).astype(scale.element) * scale  # In a narrow type, this wraps around.


@rule(*_named("quantize_per_tensor"))
def _quantize(
    call: Call, x: Array, scale: Operand, zero: Operand, low: Operand, high: Operand
) -> Array:
    _require_integers(call, call.element)
    x, make = x.widened(), call.arrays.array
    inverse = (1 / make(_one(scale), ir.F64)).astype(x.element)
    return saturate(x * inverse, make(_one(zero), ir.I32), call.element, (_one(low), _one(high)))


@rule(*_named("dequantize_per_tensor"))
def _dequantize(call: Call, q: Array, scale: Operand, zero: Operand) -> Array:
    make = call.arrays.array
    return _to_reals(call, q, make(_one(scale), ir.F64), make(_one(zero), ir.I64))


@rule(*_named("quantize_per_channel"))
def _quantize_channels(
    call: Call, x: Array, scales: Array, zeros: Array, axis: int, low: int, high: int
) -> Array:
    _require_integers(call, call.element)
    steps = x.widened() * per_channel(1 / scales, x, axis)
    return saturate(steps, per_channel(zeros, x, axis), call.element, (low, high))


@rule(*_named("dequantize_per_channel"))
def _dequantize_channels(
    call: Call, q: Array, scales: Array, zeros: Array | None, axis: int
) -> Array:
    zero = None if zeros is None else per_channel(zeros, q, axis)
    return _to_reals(call, q, per_channel(scales, q, axis), zero)


@rule(*_named("quantize_per_token"))
def _quantize_tokens(
    call: Call, x: Array, scales: Array, zeros: Array, low: int, high: int
) -> Array:
    """Here the zero point is added before the rounding."""
    _require_integers(call, call.element)
    return saturate(x * (1 / scales) + zeros, None, call.element, (low, high))


@rule(*_named("dequantize_per_token"))
def _dequantize_tokens(call: Call, q: Array, scales: Array, zeros: Array) -> Array:
    return _to_reals(call, q, scales, zeros)


def _in_groups(x: Array, size: int, *parameters: Array) -> list[Array]:
    """The groups run along the last axis. One may be all of a row."""
    count = parameters[0].shape[-1]
    is_whole = count == 1 and isinstance(x.shape[-1], int) and size > x.shape[-1]
    shape = [*x.shape[:-1], 1 if is_whole else x.shape[-1] // size]
    return [x.reshape([*shape, -1]), *(each.reshape([*shape, 1]) for each in parameters)]


@rule(*_named("quantize_per_channel_group"))
def _quantize_groups(
    call: Call, x: Array, scales: Array, zeros: Array, low: int, high: int, _: ir.Type, size: int
) -> Array:
    groups, scales, zeros = _in_groups(x, size, scales, zeros)
    return _quantize_tokens(call, groups, scales, zeros, low, high).reshape(x.shape)


@rule(*_named("dequantize_per_channel_group"))
def _dequantize_groups(
    call: Call, q: Array, scales: Array, zeros: Array | None, *rest: int
) -> Array:
    groups, scales, *given = _in_groups(q, rest[3], scales, *([] if zeros is None else [zeros]))
    return _to_reals(call, groups, scales, given[0] if given else None).reshape(q.shape)


@rule(*_named("choose_qparams"))
def _choose(call: Call, x: Array, low: int, high: int, eps: float, element: ir.Type) -> list[Array]:
    _require_integers(call, element)
    least, most = span_with_zero(x)
    scale = xp.maximum(((most - least) / (high - low)).widened(), eps)
    # By way of the narrow type, which shows that integer sums cannot overflow.
    zero = saturate(-least / scale, call.arrays.array(low, ir.I32), element, (low, high))
    return [scale.reshape([1]), zero.reshape([1])]


@rule(*_named("choose_qparams_symmetric"))
def _choose_symmetric(
    call: Call, x: Array, low: int, high: int, eps: float, element: ir.Type
) -> list[Array]:
    scale = xp.maximum((abs(x).max() / ((high - low) / 2)).widened(), eps)
    zero = 128 if element is ir.IntegerType(8, "u") else 0
    return [scale.reshape([1]), call.arrays.full([1], zero, ir.I64)]


@rule(*_named("choose_qparams_per_token"))
def _choose_for_tokens(call: Call, x: Array, element: ir.Type) -> list[Array]:
    if element is not ir.I8:
        raise call.error("is defined only for int8")
    peaks = abs(x).max(-1, keepdims=True)
    scales = xp.maximum(peaks.widened() if x.element is ir.F16 else peaks, 1e-5) / 127
    return [scales, call.arrays.zeros(scales.shape, scales.element)]


@rule(*_named("choose_qparams_per_token_asymmetric", "_choose_qparams_per_token_asymmetric_impl"))
def _choose_for_tokens_asymmetric(call: Call, x: Array) -> list[Array]:
    least, most = span_with_zero(x, -1)
    scales = xp.maximum((most - least) / 255, 2.0**-23)
    below, above = least / scales, most / scales
    zeros = xp.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above)
    return [scales[..., None], saturate(zeros, None, ir.I8)[..., None]]


@rule(*_named("convert_element_type"))
def _convert(call: Call, x: Array) -> Array:
    return x


def _faked(x: Array, scale: Array, zero: Array, low: int, high: int) -> Array:
    """By way of the narrowest codes, so that products of such numbers can run on integers."""
    types = (ir.IntegerType(bits, sign) for bits in (8, 16, 32) for sign in ("", "u"))
    ranges = ((type, xp.value_range(type)) for type in types)
    element = next((type for type, (a, b) in ranges if a <= low and high <= b), ir.I64)
    steps = x.widened() * (1 / scale)
    if isinstance(zero.element, ir.FloatType):
        return (saturate(steps + zero, None, element, (low, high)) - zero.widened()) * scale
    return dequantize(saturate(steps, zero, element, (low, high)), scale, zero)


@rule("fake_quantize_per_tensor_affine_cachemask")
def _fake(call: Call, x: Array, scale: Operand, zero: Operand, low: int, high: int) -> _Faked:
    make = call.arrays.array
    return _faked(x, make(_one(scale), ir.F32), make(_one(zero), ir.I32), low, high), None


@rule("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def _fake_if_enabled(
    call: Call, x: Array, scale: Array, zero: Array, is_on: Array, low: int, high: int
) -> _Faked:
    return xp.where(is_on.reshape([]) != 0, _fake(call, x, scale, zero, low, high)[0], x), None


@rule("fake_quantize_per_channel_affine_cachemask")
def _fake_channels(
    call: Call, x: Array, scales: Array, zeros: Array, axis: int, low: int, high: int
) -> _Faked:
    scales = per_channel(scales.astype(ir.F32), x, axis)
    return _faked(x, scales, per_channel(zeros, x, axis), low, high), None
