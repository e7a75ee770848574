"""Rules for the math dialect: instructions, the inline library, or else the C library."""

from __future__ import annotations

import math
from functools import partial, reduce

from ...ir import F32, F64, FloatType, Operation
from .arithmetic import RowRule, elementwise, on_floats
from .combine import combine
from .conversions import toward_zero
from .function import Function, rule
from .lanes import build, concatenate, lane, part
from .mathlib import FUNCTIONS, inline_function
from .narrow import narrow, widen
from .predicates import lane_by_lane
from .soft_float import fma_function, round_to_even
from .values import Reg, Scalable

_LIBRARY = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh"),
    *("erf", "erfc", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "powf"),
    *("sin", "sinh", "tan", "tanh"),
)
_INTRINSICS = ("ceil", "copysign", "floor", "round", "sqrt")


def _function(name: str, fn: Function, op: Operation, *rows: Reg) -> Reg:
    first = rows[0]
    if fn.strict_fp or name not in FUNCTIONS[f"f{first.bits}"]:
        return _from_library(fn, name.replace("powf", "pow"), *rows)
    # A long row goes one register at a time, which keeps each function's constants in registers.
    step = fn.native_lanes(first)
    if first.lanes > step and not isinstance(first.lanes, Scalable):
        pieces = [
            _function(name, fn, op, *(part(fn, row, start, start + step) for row in rows))
            for start in range(0, first.lanes, step)
        ]
        return concatenate(fn, pieces)
    symbol, definition = inline_function(name, first.element, first.lanes, fn.target)
    fn.require(symbol, definition)
    return fn.call(first.element, first.lanes, symbol, *rows)


def _power(fn: Function, op: Operation, base: Reg, exponent: Reg) -> Reg:
    """Small whole and half exponents take at most three roundings, and never overflow early."""
    known = None if fn.strict_fp else exponent.number
    if known not in (-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 3):
        return _function("powf", fn, op, base, exponent)
    whole, half = divmod(abs(known), 1)
    if half:  # The powers of -0 and of -infinity are those of their sizes.
        size = fn.intrinsic("fabs", base)
        is_limit = fn.binary("or", fn.compare("oeq", base, 0), fn.compare("oeq", size, math.inf))
        base = fn.select(is_limit, size, base)
    factors = [fn.intrinsic("sqrt", base)] * bool(half) + [base] * int(whole)
    opcode = "fmul" if known > 0 else "fdiv"
    return reduce(partial(fn.binary, opcode), factors, base.like(1))


def _from_library(fn: Function, name: str, *rows: Reg) -> Reg:
    element = rows[0].element
    symbol = f"{name}f" if element == "float" else name
    # Without `nobuiltin` LLVM would fold and rewrite these calls, not always to the same value.
    parameters = ", ".join([element] * len(rows))
    attributes = "nobuiltin nounwind willreturn memory(none)"
    fn.require(symbol, f"declare {element} @{symbol}({parameters}) {attributes}")
    return _call_for_each_lane(fn, symbol, *rows)


def _call_for_each_lane(fn: Function, symbol: str, *rows: Reg) -> Reg:
    element, lanes = rows[0].element, rows[0].lanes
    if isinstance(lanes, Scalable):
        return lane_by_lane(fn, partial(fn.call, element, 0, symbol), *rows)
    results = [
        fn.call(element, 0, symbol, *(lane(fn, row, i) for row in rows)) for i in range(lanes or 1)
    ]
    return build(fn, results) if lanes else results[0]


def _intrinsic(name: str, extra: tuple[str, ...], fn: Function, op: Operation, *rows: Reg) -> Reg:
    return fn.intrinsic(name, *rows, *extra)


def _rsqrt(fn: Function, op: Operation, row: Reg) -> Reg:
    return fn.binary("fdiv", row.like(1), fn.intrinsic("sqrt", row))


def _fma(fn: Function, op: Operation, *rows: Reg) -> Reg:
    if (type := op.result.type.element) in (F32, F64):
        if fn.target.has_fma(type) or not fn.target.is_bare_metal:
            return fn.intrinsic("fma", *rows)
        fn.require(*(defined := fma_function(rows[0].element, fn.target)))
        return _call_for_each_lane(fn, defined[0], *rows)
    left, right, addend = (fn.cast("fpext", row, "double") for row in rows)
    return fn.binary("fadd", fn.binary("fmul", left, right), addend)


def _clamp(fn: Function, op: Operation, value: Reg, low: Reg, high: Reg) -> Reg:
    type = op.result.type.element
    return combine(fn, "maximumf", type, combine(fn, "minimumf", type, value, high), low)


def _classify(fn: Function, op: Operation, row: Reg) -> Reg:
    size, infinity = fn.intrinsic("fabs", row), float("inf")
    predicate = {"math.isnan": "uno", "math.isinf": "oeq"}.get(op.name, "olt")
    result = fn.compare(predicate, size, infinity)
    if op.name != "math.isnormal":
        return result
    type = op.operands[0].type.element
    assert isinstance(type, FloatType)
    return fn.both(result, fn.compare("oge", size, 2.0 ** (1 - type.format.bias)))


def _by_squaring(fn: Function, multiply: str, base: Reg, exponent: Reg) -> Reg:
    """For an unsigned exponent."""
    result = base.like(1)
    if exponent.known is not None and exponent.known >= 0:
        for bit in f"{exponent.known:b}":
            result = fn.binary(multiply, result, result)
            result = fn.binary(multiply, result, base) if bit == "1" else result
        return result
    state = [result, base, exponent]
    loop, end = fn.join([reg.kind for reg in state]), fn.join()
    fn.jump(loop, state)
    result, base, exponent = fn.enter(loop)
    is_odd = fn.cast("trunc", exponent, "i1")
    result = fn.select(is_odd, fn.binary(multiply, result, base), result)
    rest = fn.binary("lshr", exponent, 1)
    finished = fn.every_lane(fn.compare("eq", rest, 0))
    fn.branch(finished, end, loop, (), [result, fn.binary(multiply, base, base), rest])
    fn.enter(end)
    return result


def _integer_power(fn: Function, op: Operation, base: Reg, exponent: Reg) -> Reg:
    if base.bits == 1:
        return fn.binary("or", base, fn.binary("xor", exponent, 1))
    # Only 1 and -1 have a negative power that is not zero, and its parity decides it.
    negative = fn.compare("slt", exponent, 0)
    defined = fn.binary("or", fn.compare("ne", base, 0), fn.compare("sge", exponent, 0))
    fn.check(fn.every_lane(defined), "zero is raised to a negative power")
    if exponent.known is None or exponent.known < 0:
        exponent = fn.select(negative, fn.binary("and", exponent, 1), exponent)
    vanishes = fn.both(negative, fn.compare("ne", fn.intrinsic("abs", base, "i1 false"), 1))
    return fn.select(vanishes, base.like(0), _by_squaring(fn, "mul", base, exponent))


def _float_power(fn: Function, op: Operation, base: Reg, exponent: Reg) -> Reg:
    if exponent.known is not None and 0 <= exponent.known <= 4 and not fn.strict_fp:
        return _by_squaring(fn, "fmul", base, exponent)
    exponent = fn.resize(exponent, 64, signed=True)
    wide = fn.cast("fpext", base, "double")
    if base.element == "float":  # In double, the errors of the squarings stay below f32's last bit.
        is_negative = fn.compare("slt", exponent, 0)
        factor = fn.select(is_negative, fn.binary("fdiv", wide.like(1), wide), wide)
        power = _by_squaring(fn, "fmul", factor, fn.intrinsic("abs", exponent, "i1 false"))
        return fn.cast("fptrunc", power, "float")
    operands = fn.intrinsic("fabs", wide), fn.cast("sitofp", exponent, "double")
    size = _from_library(fn, "pow", *operands)
    return fn.select(fn.cast("trunc", exponent, "i1"), fn.intrinsic("copysign", size, wide), size)


@rule("math.sincos")
def _sincos(fn: Function, op: Operation) -> None:
    type = op.operands[0].type.element
    rows = [widen(fn, row, type) for row in fn.rows(op.operands[0])]
    results = (_function(name, fn, op, row) for name in ("sin", "cos") for row in rows)
    fn.bind(op.results, [narrow(fn, row, type) for row in results])


_ON_FLOATS: dict[str, RowRule] = {
    **{name: partial(_function, name) for name in _LIBRARY},
    **{name: partial(_intrinsic, name, ()) for name in _INTRINSICS},
    **dict.fromkeys(("isfinite", "isinf", "isnan", "isnormal"), _classify),
    "absf": partial(_intrinsic, "fabs", ()),
    "powf": _power,
    "rsqrt": _rsqrt,
    "trunc": lambda fn, op, row: toward_zero(fn, row),
    "roundeven": lambda fn, op, row: round_to_even(fn, row),
    "fma": _fma,
    "fpowi": _float_power,
}
_ON_BITS: dict[str, RowRule] = {
    "absi": partial(_intrinsic, "abs", ("i1 false",)),
    "ctlz": partial(_intrinsic, "ctlz", ("i1 false",)),
    "cttz": partial(_intrinsic, "cttz", ("i1 false",)),
    "ctpop": partial(_intrinsic, "ctpop", ()),
    "ipowi": _integer_power,
    "clampf": _clamp,
}

for _name, _rule in _ON_FLOATS.items():
    on_floats(f"math.{_name}", _rule)
for _name, _rule in _ON_BITS.items():
    elementwise(f"math.{_name}", _rule)
on_floats("vector.fma", _fma)
