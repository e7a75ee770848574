"""The binary operations that elementwise ops, reductions and atomic updates share."""

from __future__ import annotations

import math
from functools import partial

from ...dialects import arith
from ...dialects.vector.building import arith_name
from ...ir import FloatType, Type
from ...ir.attributes import to_bits
from .function import Function
from .lanes import by_segments, concatenate, part
from .narrow import narrow, widen
from .values import Reg, element_of, from_bits, is_narrow_float

INTEGER_EXTREMES = {"minsi": "smin", "maxsi": "smax", "minui": "umin", "maxui": "umax"}


def float_binary(fn: Function, opcode: str, left: Reg, right: Reg, type: Type) -> Reg:
    """On widened values. A narrow float is rounded after every operation, so nothing fuses."""
    may_fuse = not fn.strict_fp and not is_narrow_float(type)
    return fn.binary(f"{opcode} contract" if may_fuse else opcode, left, right)


def combine(fn: Function, kind: str, type: Type, left: Reg, right: Reg) -> Reg:
    """`kind` is a combining kind of the vector dialect, and `type` that of the elements."""
    return by_segments(fn, partial(_combine, fn, kind, type), left, right)


def _combine(fn: Function, kind: str, type: Type, left: Reg, right: Reg) -> Reg:
    left, right = widen(fn, left, type), widen(fn, right, type)
    if kind in INTEGER_EXTREMES:
        result = fn.intrinsic(INTEGER_EXTREMES[kind], left, right)
    elif kind in ("minimumf", "maximumf"):
        result = _extremum(fn, kind == "maximumf", left, right)
    elif kind in ("minnumf", "maxnumf"):
        result = _extremum_of_numbers(fn, kind == "maxnumf", left, right)
    elif left.is_float:
        result = float_binary(fn, f"f{kind}", left, right, type)
    else:
        result = fn.binary(kind, left, right)
    return narrow(fn, result, type)


def _extremum_of_numbers(fn: Function, is_maximum: bool, left: Reg, right: Reg) -> Reg:
    """Passes over any NaN. LLVM's `maxnum` and `minnum` may give NaN for a signalling one."""
    if fn.target.arch in ("aarch64", "riscv64"):
        return fn.intrinsic("maximumnum" if is_maximum else "minimumnum", left, right)
    # Elsewhere those intrinsics pay to order the zeros, which these ops need not do.
    if left.number is not None:
        left, right = right, left  # LLVM drops the test of a constant for NaN.
    chosen = fn.select(fn.compare("ogt" if is_maximum else "olt", left, right), left, right)
    return fn.select(fn.compare("uno", right, right), left, chosen)


def _extremum(fn: Function, is_maximum: bool, left: Reg, right: Reg) -> Reg:
    # For a microcontroller LLVM may call `fmaximum`, which its libm lacks.
    if not fn.target.is_bare_metal and (not left.lanes or fn.target.arch != "x86_64"):
        return fn.intrinsic("maximum" if is_maximum else "minimum", left, right)
    for bound, other in ((left, right), (right, left)):
        if bound.number is not None and not math.isnan(bound.number):
            return fn.select(beats(fn, is_maximum, bound.number, bound, other), bound, other)
    if fn.target.has("avx512dq") and fn.target.has("avx512vl") and left.lanes.bit_count() == 1:
        if left.lanes > (step := fn.native_lanes(left)):
            starts = range(0, left.lanes, step)
            pairs = ([part(fn, row, i, i + step) for row in (left, right)] for i in starts)
            return concatenate(fn, [_by_range(fn, is_maximum, *pair) for pair in pairs])
        if left.lanes * left.bits >= 128:
            return _by_range(fn, is_maximum, left, right)
    # x86's own instructions return their second operand for a NaN or a pair of zeros. Asking in
    # both orders and merging the bits is exact, and much shorter than LLVM's expansion.
    predicate = "ogt" if is_maximum else "olt"
    one, other = (
        fn.to_bits(fn.select(fn.compare(predicate, a, b), a, b))
        for a, b in ((left, right), (right, left))
    )
    if is_maximum:
        nan = fn.cast("sext", fn.compare("uno", left, right), one.element)
        one, other = fn.binary("and", one, other), nan
    return fn.cast("bitcast", fn.binary("or", one, other), left.element)


def beats(fn: Function, is_maximum: bool, number: float, bound: Reg, row: Reg) -> Reg:
    """Where `bound`, which is the constant `number`, is the maximum or the minimum of the two.

    One comparison is enough, since a NaN fails it and is kept. A tie matters only between zeros.
    """
    wins_ties = number == 0 and (math.copysign(1, number) > 0) == is_maximum
    predicate = f"o{'g' if is_maximum else 'l'}{'e' if wins_ties else 't'}"
    return fn.compare(predicate, bound, row)


def _by_range(fn: Function, is_maximum: bool, left: Reg, right: Reg) -> Reg:
    """AVX-512's `vrange` orders zeros, but passes over a NaN."""
    bits, kind = left.lanes * left.bits, "ps" if left.bits == 32 else "pd"
    # The sign is that of the operand chosen; then all lanes, and the usual rounding.
    rest = [f"i32 {4 + is_maximum}", left, f"i{max(left.lanes, 8)} -1", *["i32 4"] * (bits == 512)]
    chosen = fn.intrinsic(f"x86.avx512.mask.range.{kind}.{bits}", left, right, *rest)
    return fn.select(fn.compare("ord", left, right), chosen, left.like(math.nan))


def identity(kind: str, type: Type, lanes: int) -> Reg:
    number = arith.neutral(arith_name(kind, type), type)
    bits = to_bits(number, type) if isinstance(type, FloatType) else int(number)
    return from_bits(element_of(type), lanes, bits)
