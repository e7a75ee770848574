"""Rules for the ops that convert to and from floats, or only change signedness."""

from __future__ import annotations

import math
from functools import partial

from ...dialects import builtin
from ...ir import F32, FloatType, IntegerType, Operation, Type, bit_width
from .arithmetic import WIDEST_IN_HARDWARE, elementwise
from .function import Function, rule
from .narrow import narrow, widen
from .values import Held, Reg, Unsupported, element_of, is_narrow_float

_POWER_OF_TWO = FloatType("f8E8M0FNU")


def to_nearest(fn: Function, row: Reg, type: Type) -> Reg:
    """From a `float` or a `double` to any float type."""
    if is_narrow_float(type):
        return narrow(fn, row, type)
    return fn.cast("fpext" if row.element == "float" else "fptrunc", row, element_of(type))


def _exponent_field(fn: Function, row: Reg) -> Reg:
    return fn.binary("and", fn.binary("lshr", fn.to_bits(to_nearest(fn, row, F32)), 23), 0xFF)


def _rounded(fn: Function, row: Reg, type: Type, mode: str | None) -> Reg:
    if type is _POWER_OF_TWO and mode is None:  # MLIR drops the sign and the mantissa.
        return fn.cast("trunc", _exponent_field(fn, row), "i8")
    nearest = to_nearest(fn, row, type)
    if mode in (None, "to_nearest_even"):
        return nearest

    def size(reg: Reg) -> Reg:
        return fn.intrinsic("fabs", fn.cast("fpext", reg, "double"))

    def size_of_bits(bits: Reg) -> Reg:
        return size(widen(fn, fn.cast("bitcast", bits, nearest.element), type))

    # The neighbours of a float are one step away in its bits.
    bits, exact = fn.to_bits(nearest), size(row)
    found = size_of_bits(bits)
    inward = fn.select(fn.compare("ogt", found, exact), fn.binary("sub", bits, 1), bits)
    outward = fn.select(fn.compare("olt", found, exact), fn.binary("add", bits, 1), bits)
    if mode == "to_nearest_away":
        below = fn.binary("fsub", exact, size_of_bits(inward))
        above = fn.binary("fsub", size_of_bits(outward), exact)
        bits = fn.select(fn.compare("oeq", below, above), outward, bits)
    elif mode == "toward_zero":
        bits = inward
    else:
        bits = fn.select(fn.compare("ogt" if mode == "upward" else "olt", row, 0), outward, inward)
    return fn.cast("bitcast", bits, nearest.element)


def _convert(fn: Function, op: Operation, row: Reg) -> Reg:
    wide = widen(fn, row, op.operands[0].type.element)
    return _rounded(fn, wide, op.result.type.element, op.props.get("roundingmode"))


def _in_type(fn: Function, row: Reg, type: Type) -> Reg:
    """Rounded to `type`, and ready to compute on."""
    return widen(fn, to_nearest(fn, row, type), type)


def _power(fn: Function, op: Operation, row: Reg, type: Type) -> Reg:
    """The factor that a scale stands for: of a float with a mantissa, its exponent alone."""
    source = op.operand("scale").type.element
    scale = widen(fn, row, source)
    if source is not _POWER_OF_TWO:
        field = _exponent_field(fn, scale)
        scale = fn.cast("bitcast", fn.binary("shl", field, 23), "float")
        scale = fn.select(fn.compare("eq", field, 0xFF), scale.like(math.nan), scale)
    return _in_type(fn, scale, type)


def _scale_up(fn: Function, op: Operation, row: Reg, scale: Reg) -> Reg:
    type = op.result.type.element
    value = _in_type(fn, widen(fn, row, op.operands[0].type.element), type)
    return narrow(fn, fn.binary("fmul", value, _power(fn, op, scale, type)), type)


def _scale_down(fn: Function, op: Operation, row: Reg, scale: Reg) -> Reg:
    type = op.operands[0].type.element
    quotient = fn.binary("fdiv", widen(fn, row, type), _power(fn, op, scale, type))
    return _convert(fn, op, narrow(fn, quotient, type))


def _from_integer(opcode: str, fn: Function, op: Operation, row: Reg) -> Reg:
    type = op.result.type.element
    if row.bits > WIDEST_IN_HARDWARE:
        raise Unsupported(f"converting integers of more than {WIDEST_IN_HARDWARE} bits")
    if not is_narrow_float(type):
        return fn.cast(opcode, row, element_of(type))
    if row.bits > 53:  # One sticky bit stands for the low ones, which a double would round.
        size = fn.intrinsic("abs", row, "i1 false") if opcode == "sitofp" else row
        sticky = fn.binary("and", fn.binary("add", fn.binary("and", row, 0x7FF), 0x7FF), 0x800)
        shortened = fn.binary("or", fn.binary("and", row, ~0x7FF), sticky)
        row = fn.select(fn.compare("ult", size, 1 << 53), row, shortened)
    return narrow(fn, fn.cast(opcode, row, "float" if row.bits <= 24 else "double"), type)


def _to_integer(opcode: str, fn: Function, op: Operation, row: Reg) -> Reg:
    if bit_width(op.result.type.element) > WIDEST_IN_HARDWARE:
        raise Unsupported(f"converting to integers of more than {WIDEST_IN_HARDWARE} bits")
    wide = widen(fn, row, op.operands[0].type.element)
    if wide.lanes and fn.target.has("v"):
        return fn.freeze(_chopped(fn, wide, bit_width(op.result.type.element), opcode == "fptosi"))
    return fn.freeze(fn.cast(opcode, wide, element_of(op.result.type)))


def toward_zero(fn: Function, row: Reg) -> Reg:
    """QEMU 7.2 crashes on RISC-V's vector instructions that round toward zero, so none is used."""
    if row.lanes and fn.target.has("v"):
        return fn.intrinsic("copysign", fn.intrinsic("floor", fn.intrinsic("fabs", row)), row)
    return fn.intrinsic("trunc", row)


def _chopped(fn: Function, row: Reg, bits: int, signed: bool) -> Reg:
    whole, element = toward_zero(fn, row), "i32" if bits + (not signed) <= 32 else "i64"
    if signed or bits < 64:
        return fn.resize(fn.call(element, row.lanes, "llvm.lrint", whole), bits, signed)
    is_large = fn.compare("oge", whole, 2.0**63)
    lowered = fn.select(is_large, fn.binary("fsub", whole, whole.like(2.0**64)), whole)
    return fn.call(element, row.lanes, "llvm.lrint", lowered)


@rule("builtin.unrealized_conversion_cast")
def _unrealized_cast(fn: Function, op: Operation) -> Held:
    if builtin.exposes_bytes(op):
        return fn.dense(fn.buffer(op.operands[0]).base, [op.result.type.element_count])
    if len(op.operands) == len(op.results) == 1:
        source, target = op.operands[0].type, op.result.type
        before, after = source.element, target.element
        are_integers = isinstance(before, IntegerType) and isinstance(after, IntegerType)
        is_same_width = are_integers and bit_width(before) == bit_width(after)
        if is_same_width and source.with_element(after) is target:
            return fn.rows(op.operands[0])
    raise Unsupported("a cast that changes more than the signedness of integers")


elementwise("arith.extf", _convert)
elementwise("arith.truncf", _convert)
elementwise("arith.scaling_extf", _scale_up)
elementwise("arith.scaling_truncf", _scale_down)
for _opcode in ("sitofp", "uitofp"):
    elementwise(f"arith.{_opcode}", partial(_from_integer, _opcode))
for _opcode in ("fptosi", "fptoui"):
    elementwise(f"arith.{_opcode}", partial(_to_integer, _opcode))
