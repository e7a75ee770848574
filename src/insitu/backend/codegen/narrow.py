"""Floats of 16 bits and fewer. They are held as their bits, and computed on as f32."""

from __future__ import annotations

from ...ir import BF16, F16, Type
from ...ir.floats import FloatFormat, encode
from .function import Function
from .values import Reg, constant, is_narrow_float

_F32_INFINITY = 0x7F800000


def _converts_f16(fn: Function) -> bool:
    return fn.target.has("f16c") or fn.target.has("zvfh") or fn.target.arch == "aarch64"


def widen(fn: Function, reg: Reg, type: Type) -> Reg:
    """The value as a float that LLVM computes on. Other types stay as they are."""
    if not is_narrow_float(type):
        return reg
    if type is F16 and _converts_f16(fn):
        return fn.cast("fpext", fn.cast("bitcast", reg, "half"), "float")
    bits = fn.cast("zext", reg, "i32")
    bits = fn.binary("shl", bits, 16) if type is BF16 else _decode(fn, bits, type.format)
    return fn.cast("bitcast", bits, "float")


def narrow(fn: Function, reg: Reg, type: Type) -> Reg:
    """The inverse of `widen`, rounding to nearest even. It takes doubles too."""
    if not is_narrow_float(type):
        return reg
    if reg.element == "double":
        reg = _round_to_odd(fn, reg)
    if type is F16 and _converts_f16(fn):
        return fn.cast("bitcast", fn.cast("fptrunc", reg, "half"), "i16")
    if type is BF16:
        rounded = _shift_rounding(fn, fn.to_bits(reg), 16)
        bits = fn.select(fn.compare("uno", reg, reg), rounded.like(0x7FC0), rounded)
    else:
        bits = _encode(fn, reg, type.format)
    return fn.cast("trunc", bits, f"i{type.width}")


def _round_to_odd(fn: Function, double: Reg) -> Reg:
    """To f32, in such a way that rounding once more gives what rounding directly would."""
    nearest = fn.cast("fptrunc", double, "float")
    back = fn.cast("fpext", nearest, "double")
    away = fn.compare("ogt", fn.intrinsic("fabs", back), fn.intrinsic("fabs", double))
    toward_zero = fn.binary("add", fn.to_bits(nearest), fn.cast("sext", away, "i32"))
    inexact = fn.cast("zext", fn.compare("one", back, double), "i32")
    return fn.cast("bitcast", fn.binary("or", toward_zero, inexact), "float")


def _shift_rounding(fn: Function, bits: Reg, places: int) -> Reg:
    odd = fn.binary("and", fn.binary("lshr", bits, places), 1)
    biased = fn.binary("add", fn.binary("add", bits, (1 << (places - 1)) - 1), odd)
    return fn.binary("lshr", biased, places)


def _decode(fn: Function, bits: Reg, form: FloatFormat) -> Reg:
    if not form.signed:  # Just an exponent, of which the least is subnormal in f32.
        power = fn.select(fn.compare("eq", bits, 0), bits.like(1 << 22), fn.binary("shl", bits, 23))
        return fn.select(fn.compare("eq", bits, 0xFF), bits.like(0x7FC00000), power)
    sign_bit, point = 1 << (form.width - 1), form.mantissa_bits
    magnitude = fn.binary("and", bits, sign_bit - 1)
    aligned = fn.binary("shl", magnitude, 23 - point)
    unscaled = fn.cast("bitcast", aligned, "float")
    result = fn.to_bits(fn.binary("fmul", unscaled, unscaled.like(2.0 ** (127 - form.bias))))
    if form.nan == "ieee":
        special = fn.compare("uge", magnitude, sign_bit - (1 << point))
        result = fn.select(special, fn.binary("or", aligned, _F32_INFINITY), result)
    elif form.nan != "none":
        tested, nan = (magnitude, sign_bit - 1) if form.nan == "all_ones" else (bits, sign_bit)
        result = fn.select(fn.compare("eq", tested, nan), result.like(0x7FC00000), result)
    sign = fn.binary("shl", fn.binary("and", bits, sign_bit), 32 - form.width)
    return fn.binary("or", result, sign)


def _encode(fn: Function, value: Reg, form: FloatFormat) -> Reg:
    if not form.signed:
        bits = fn.to_bits(value)
        is_subnormal = fn.compare("ult", bits, 1 << 23)
        half = fn.select(is_subnormal, bits.like((1 << 22) - 1), bits.like(1 << 22))
        exponent = fn.binary("lshr", fn.binary("add", bits, half), 23)
        return fn.select(fn.compare("ogt", value, 0), exponent, bits.like(0xFF))
    point, size = form.mantissa_bits, fn.intrinsic("fabs", value)
    rebased = fn.binary("sub", fn.to_bits(size), (127 - form.bias) << 23)
    normal = _shift_rounding(fn, rebased, 23 - point)
    # Adding a number whose last bit is worth the smallest subnormal does the rounding.
    anchor = constant("float", value.lanes, 2.0 ** (24 - form.bias - point))
    subnormal = fn.binary("sub", fn.to_bits(fn.binary("fadd", size, anchor)), fn.to_bits(anchor))
    magnitude = fn.select(fn.compare("olt", size, 2.0 ** (1 - form.bias)), subnormal, normal)
    magnitude = fn.intrinsic("umin", magnitude, magnitude.like(encode(float("inf"), form)))
    nan = magnitude.like(encode(float("nan"), form))
    magnitude = fn.select(fn.compare("uno", value, value), nan, magnitude)
    sign = fn.binary("shl", fn.binary("lshr", fn.to_bits(value), 31), form.width - 1)
    if form.nan == "negative_zero":
        sign = fn.select(fn.compare("eq", magnitude, 0), magnitude, sign)
    return fn.binary("or", magnitude, sign)
