"""Binary floating-point formats: rounding to them, decoding them, and spelling their values."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple


class FloatFormat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    # Where NaN is encoded. Only "ieee" formats have infinities.
    nan: Literal["ieee", "all_ones", "negative_zero", "none"] = "ieee"
    signed: bool = True
    explicit_one: bool = False

    @property
    def width(self) -> int:
        return self.signed + self.exponent_bits + self.explicit_one + self.mantissa_bits


FORMATS = {
    "f16": FloatFormat(5, 10, 15),
    "bf16": FloatFormat(8, 7, 127),
    "tf32": FloatFormat(8, 10, 127),
    "f32": FloatFormat(8, 23, 127),
    "f64": FloatFormat(11, 52, 1023),
    "f80": FloatFormat(15, 63, 16383, explicit_one=True),
    "f128": FloatFormat(15, 112, 16383),
    "f8E5M2": FloatFormat(5, 2, 15),
    "f8E4M3": FloatFormat(4, 3, 7),
    "f8E3M4": FloatFormat(3, 4, 3),
    "f8E4M3FN": FloatFormat(4, 3, 7, "all_ones"),
    "f8E5M2FNUZ": FloatFormat(5, 2, 16, "negative_zero"),
    "f8E4M3FNUZ": FloatFormat(4, 3, 8, "negative_zero"),
    "f8E4M3B11FNUZ": FloatFormat(4, 3, 11, "negative_zero"),
    "f8E8M0FNU": FloatFormat(8, 0, 127, "all_ones", signed=False),
    "f6E2M3FN": FloatFormat(2, 3, 1, "none"),
    "f6E3M2FN": FloatFormat(3, 2, 3, "none"),
    "f4E2M1FN": FloatFormat(2, 1, 1, "none"),
}


def encode(value: float, form: FloatFormat) -> int:
    """The bits of `value`, rounded to nearest, ties to even."""
    point = form.mantissa_bits
    sign_bit = 1 << (form.exponent_bits + point)
    infinity = sign_bit - (1 << point)
    sign = sign_bit if form.signed and math.copysign(1, value) < 0 else 0
    overflow = {"ieee": infinity, "negative_zero": sign_bit}.get(form.nan, sign_bit - 1)
    if math.isnan(value):
        magnitude = infinity | 1 << (point - 1) if form.nan == "ieee" else overflow
    elif math.isinf(value):
        magnitude = overflow
    elif value == 0:
        magnitude = 0
    else:
        exponent = max(math.frexp(value)[1] - 1, (1 if point else 0) - form.bias)
        significand = round(math.ldexp(abs(value), point - exponent))
        magnitude = max(0, min(((exponent + form.bias - 1) << point) + significand, overflow))
    if magnitude == 0 and form.nan == "negative_zero":
        return 0
    bits = sign | magnitude
    if form.explicit_one:
        one = bool(magnitude >> point)
        return ((bits >> point) << 1 | one) << point | bits & ((1 << point) - 1)
    return bits


def decode(bits: int, form: FloatFormat) -> float:
    """The nearest Python float, which is exact for formats of up to 64 bits."""
    point, top = form.mantissa_bits, (1 << form.exponent_bits) - 1
    mantissa = bits & ((1 << point) - 1)
    exponent = bits >> (point + form.explicit_one) & top
    negative = form.signed and bits >> (form.width - 1) & 1
    if form.nan == "ieee" and exponent == top:
        magnitude = math.nan if mantissa else math.inf
    elif (form.nan == "all_ones" and exponent == top and mantissa == (1 << point) - 1) or (
        form.nan == "negative_zero" and negative and not exponent and not mantissa
    ):
        return math.nan
    elif exponent - form.bias > 1023:
        magnitude = math.inf
    elif exponent or not point:
        magnitude = math.ldexp(mantissa | 1 << point, exponent - form.bias - point)
    else:
        magnitude = math.ldexp(mantissa, 1 - form.bias - point)
    return -magnitude if negative else magnitude


def spell(bits: int, form: FloatFormat) -> str:
    """As MLIR prints it: six digits if they suffice, else every digit, else the bits in hex."""
    value = decode(bits, form)
    if math.isfinite(value) and encode(value, form) == bits:
        sign = "-" if math.copysign(1, value) < 0 else ""
        digits, leading = _decimal(abs(value), 6)
        short = f"{sign}{digits[0]}.{digits[1:]:0<6}e{leading:+03d}"
        # A format finer than Python's floats holds these digits only if there are no others.
        is_complete = form.mantissa_bits <= 52 or _decimal(abs(value), 40) == (digits, leading)
        if is_complete and encode(float(short), form) == bits:
            return short
        full = _all_digits(abs(value), 2 + (form.mantissa_bits + 1) * 59 // 196)
        if "." in full:
            return sign + full
    return f"0x{bits:X}"


def _decimal(value: float, precision: int) -> tuple[str, int]:
    """Digits, and the power of ten of the first. LLVM cuts them short before it rounds."""
    if value == 0:
        return "0", 0
    numerator, denominator = value.as_integer_ratio()
    places = denominator.bit_length() - 1
    number = numerator * 5**places
    cut = max(number.bit_length() - (precision * 196 + 58) // 59, 0) * 59 // 196
    number //= 10**cut
    excess = max(len(str(number)) - precision, 0)
    digits = str((number + 10**excess // 2) // 10**excess)
    return digits.rstrip("0"), len(digits) - 1 + excess + cut - places


def _all_digits(value: float, precision: int) -> str:
    digits, leading = _decimal(value, precision)
    padding = leading + 1 - len(digits)
    if leading < -3 or padding > 3 or (padding >= 0 and leading >= precision):
        return f"{digits[0]}.{digits[1:] or '0'}E{leading:+d}"
    if padding >= 0:
        return digits + "0" * padding
    if leading >= 0:
        return f"{digits[: leading + 1]}.{digits[leading + 1 :]}"
    return f"0.{'0' * (-leading - 1)}{digits}"
