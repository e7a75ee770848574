"""The binary operations that elementwise ops, reductions and atomic updates share."""

from __future__ import annotations

import math
from functools import partial

from ..ir import FloatType, Type, bit_width
from ..ir.attributes import to_bits
from .function import Function
from .lanes import by_segments
from .narrow import narrow, widen
from .values import Reg, element_of, from_bits, is_narrow_float

_INTRINSICS = {
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
    "minnumf": "minnum",
    "maxnumf": "maxnum",
}
_FLOAT_IDENTITIES = {
    "add": -0.0,
    "mul": 1.0,
    "minimumf": math.inf,
    "maximumf": -math.inf,
    "minnumf": math.nan,
    "maxnumf": math.nan,
}


def float_binary(fn: Function, opcode: str, left: Reg, right: Reg, type: Type) -> Reg:
    """On widened values. A narrow float is rounded after every operation, so nothing fuses."""
    may_fuse = not fn.strict_fp and not is_narrow_float(type)
    return fn.binary(f"{opcode} contract" if may_fuse else opcode, left, right)


def combine(fn: Function, kind: str, type: Type, left: Reg, right: Reg) -> Reg:
    """`kind` is a combining kind of the vector dialect, and `type` that of the elements."""
    return by_segments(fn, partial(_combine, fn, kind, type), left, right)


def _combine(fn: Function, kind: str, type: Type, left: Reg, right: Reg) -> Reg:
    left, right = widen(fn, left, type), widen(fn, right, type)
    if kind in _INTRINSICS:
        result = fn.intrinsic(_INTRINSICS[kind], left, right)
    elif kind in ("minimumf", "maximumf"):
        result = _extremum(fn, kind == "maximumf", left, right)
    elif left.is_float:
        result = float_binary(fn, f"f{kind}", left, right, type)
    else:
        result = fn.binary(kind, left, right)
    return narrow(fn, result, type)


def _extremum(fn: Function, is_maximum: bool, left: Reg, right: Reg) -> Reg:
    if not left.lanes or fn.target.arch != "x86_64":
        return fn.intrinsic("maximum" if is_maximum else "minimum", left, right)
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


def identity(kind: str, type: Type, lanes: int) -> Reg:
    if isinstance(type, FloatType):
        return from_bits(element_of(type), lanes, to_bits(_FLOAT_IDENTITIES[kind], type))
    top = 1 << (bit_width(type) - 1)
    number = {"mul": 1, "and": -1, "minui": -1, "minsi": top - 1, "maxsi": top}.get(kind, 0)
    return from_bits(element_of(type), lanes, number)
