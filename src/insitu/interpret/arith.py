"""The arith dialect. Where MLIR says poison, as for a shift past the width, any value will do."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import I1, FloatType, Operation, Type
from ..ir.types import bit_width
from .lanes import elementwise
from .machine import Frame
from .memory import Buffer
from .rounding import round_directed, round_to
from .rules import Fault, Unsupported, computes, rule
from .values import (
    check_same_shape,
    dtype_of,
    from_attribute,
    from_bits,
    signed,
    to_bits,
    unsigned,
    wrap,
)

Binary = Callable[[Any, Any, Type], Any]
Reading = Callable[[Any, Type], Any]

_POWER_OF_TWO = FloatType("f8E8M0FNU")


def _integer(read: Reading, function: Callable[[Any, Any], Any]) -> Binary:
    return lambda a, b, type: wrap(function(read(a, type), read(b, type)), type)


def _modular(function: Callable[[Any, Any], Any]) -> Binary:
    """An operation whose low bits depend only on the low bits of its operands."""
    general = _integer(signed, function)

    def apply(a: Any, b: Any, type: Type) -> Any:
        fills_dtype = bit_width(type.element) == 8 * a.itemsize
        return function(a, b) if fills_dtype else general(a, b, type)

    return apply


def _division(
    read: Reading, function: Callable[[Any, Any], Any], overflows: bool = False
) -> Binary:
    def apply(a: Any, b: Any, type: Type) -> Any:
        a, b = read(a, type), read(b, type)
        if (b == 0).any():
            raise Fault("divides by zero")
        if overflows and ((b == -1) & (a == -(1 << bit_width(type.element) - 1))).any():
            raise Fault("overflows: it divides the least integer by -1")
        return wrap(function(a, b), type)

    return apply


def _ceiling_quotient(a: Any, b: Any) -> Any:
    return a // b + (a % b != 0)


def _float(function: Callable[[Any, Any], Any]) -> Binary:
    def apply(a: Any, b: Any, type: Type) -> Any:
        if a.itemsize >= 4:
            return function(a, b)
        # float32 is more than twice as precise, so the second rounding changes nothing.
        return function(a.astype(np.float32), b.astype(np.float32)).astype(a.dtype)

    return apply


def _extremum(function: Callable[[Any, Any], Any], negative_zero_wins: bool) -> Binary:
    def ordering_zeros(a: Any, b: Any) -> Any:
        tied = np.where(np.signbit(a) == negative_zero_wins, a, b)
        return np.where(a == b, tied, function(a, b))

    return _float(ordering_zeros)


def _skipping_nan(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """NumPy's `fmax` and `fmin` pass over a signalling NaN only in some of their loops."""
    return lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, function(a, b)))


BINARY: dict[str, Binary] = {
    "arith.addi": _modular(operator.add),
    "arith.subi": _modular(operator.sub),
    "arith.muli": _modular(operator.mul),
    "arith.andi": _modular(operator.and_),
    "arith.ori": _modular(operator.or_),
    "arith.xori": _modular(operator.xor),
    "arith.shli": _integer(unsigned, np.left_shift),
    "arith.shrui": _integer(unsigned, np.right_shift),
    "arith.shrsi": _integer(signed, np.right_shift),
    "arith.maxsi": _integer(signed, np.maximum),
    "arith.minsi": _integer(signed, np.minimum),
    "arith.maxui": _integer(unsigned, np.maximum),
    "arith.minui": _integer(unsigned, np.minimum),
    "arith.divsi": _division(signed, lambda a, b: (a - np.fmod(a, b)) // b, overflows=True),
    "arith.ceildivsi": _division(signed, _ceiling_quotient, overflows=True),
    "arith.floordivsi": _division(signed, np.floor_divide, overflows=True),
    "arith.remsi": _division(signed, np.fmod),
    "arith.divui": _division(unsigned, np.floor_divide),
    "arith.ceildivui": _division(unsigned, _ceiling_quotient),
    "arith.remui": _division(unsigned, np.fmod),
    "arith.addf": _float(operator.add),
    "arith.subf": _float(operator.sub),
    "arith.mulf": _float(operator.mul),
    "arith.divf": _float(operator.truediv),
    "arith.remf": _float(np.fmod),
    "arith.maximumf": _extremum(np.maximum, negative_zero_wins=False),
    "arith.minimumf": _extremum(np.minimum, negative_zero_wins=True),
    "arith.maxnumf": _extremum(_skipping_nan(np.maximum), negative_zero_wins=False),
    "arith.minnumf": _extremum(_skipping_nan(np.minimum), negative_zero_wins=True),
}

_KINDS = {"maxs": "maxsi", "mins": "minsi", "maxu": "maxui", "minu": "minui"}


def _combining_op(kind: str, type: Type) -> str:
    if kind in ("add", "mul", "and", "or", "xor"):
        kind += "f" if isinstance(type.element, FloatType) else "i"
    return _KINDS.get(kind, kind)


def combine(kind: str, a: Any, b: Any, type: Type) -> Any:
    """Apply the combining kind of a vector reduction, or the kind of an atomic update."""
    return b if kind == "assign" else BINARY[f"arith.{_combining_op(kind, type)}"](a, b, type)


def identity(kind: str, type: Type) -> Any:
    """What a reduction of this kind starts from."""
    name = _combining_op(kind, type)
    if isinstance(type, FloatType):
        floats = {"addf": 0, "mulf": 1, "maximumf": -np.inf, "minimumf": np.inf}
        return np.array(floats.get(name, np.nan)).astype(dtype_of(type))[()]
    least = -(1 << bit_width(type) - 1)
    integers = {"muli": 1, "andi": -1, "minui": -1, "minsi": ~least, "maxsi": least}
    return wrap(np.int64(integers.get(name, 0)), type)


def binary_rule(name: str, function: Binary) -> None:
    elementwise(name, lambda op, a, b: function(a, b, op.results[0].type))


for _name, _function in BINARY.items():
    binary_rule(_name, _function)


@rule("arith.constant")
def _constant(op: Operation, frame: Frame) -> list[Any]:
    return [from_attribute(op.props["value"], frame.machine.vscale)[()]]


_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def compare_integers(predicate: str, a: Any, b: Any, type: Type) -> Any:
    read = unsigned if predicate[0] == "u" else signed
    return _RELATIONS[predicate[-2:]](read(a, type), read(b, type))


def _compare_floats(op: Operation, a: Any, b: Any) -> Any:
    predicate = op.props["predicate"]
    if a.itemsize < 4:
        a, b = a.astype(np.float32), b.astype(np.float32)
    unordered = np.isnan(a) | np.isnan(b)
    if predicate in ("true", "false"):
        return np.full_like(unordered, predicate == "true")
    if predicate in ("ord", "uno"):
        return unordered == (predicate == "uno")
    holds = _RELATIONS[predicate[1:]](a, b)
    return holds | unordered if predicate[0] == "u" else holds & ~unordered


@computes("arith.select", lanewise=True)
def _select(op: Operation, condition: Any, a: Any, b: Any) -> Any:
    if not condition.ndim:
        return a if condition else b
    if op.operands[0].type is not I1:
        check_same_shape(condition.shape, a.shape, b.shape)
    return np.where(condition, a, b)


def _add_with_carry(op: Operation, a: Any, b: Any) -> tuple[Any, Any]:
    type = op.operands[0].type
    total = BINARY["arith.addi"](a, b, type)
    return total, unsigned(total, type) < unsigned(a, type)


def _full_product(read: Reading) -> Callable[..., tuple[Any, Any]]:
    def multiply(op: Operation, a: Any, b: Any) -> tuple[Any, Any]:
        type = op.operands[0].type
        width = bit_width(type.element)
        upper = np.frompyfunc(lambda x, y: (int(x) * int(y) >> width) % 2**64, 2, 1)
        high = np.asarray(upper(read(a, type), read(b, type)), np.uint64)
        return BINARY["arith.muli"](a, b, type), wrap(high, type)

    return multiply


def _exponent_field(value: Any) -> Any:
    return (value.astype(np.float32).view(np.uint32) >> 23).astype(np.uint8)


def _truncate_float(op: Operation, value: Any) -> Any:
    dtype, mode = dtype_of(op.result.type), op.props.get("roundingmode")
    if op.result.type.element is _POWER_OF_TWO and not mode:
        # MLIR drops the sign and the mantissa.
        return _exponent_field(value).view(dtype)
    return round_directed(value, dtype, mode) if mode else round_to(value, dtype)


def _power(scale: Any, dtype: np.dtype[Any]) -> Any:
    """The factor that a scale stands for: of a float with a mantissa, its exponent alone."""
    if scale.dtype != dtype_of(_POWER_OF_TWO):
        field = _exponent_field(scale).astype(np.uint32)
        scale = np.where(field == 0xFF, np.float32("nan"), (field << 23).view(np.float32))
    return round_to(scale, dtype)


def _scale_up(op: Operation, value: Any, scale: Any) -> Any:
    type, dtype = op.result.type, dtype_of(op.result.type)
    return BINARY["arith.mulf"](round_to(value, dtype), _power(scale, dtype), type)


def _scale_down(op: Operation, value: Any, scale: Any) -> Any:
    quotient = BINARY["arith.divf"](value, _power(scale, value.dtype), op.operands[0].type)
    return _truncate_float(op, quotient)


CASTS: dict[str, Callable[[Any, Type, Type], Any]] = {
    "extsi": lambda x, source, target: wrap(signed(x, source), target),
    "extui": lambda x, source, target: wrap(unsigned(x, source), target),
    "trunci": lambda x, source, target: wrap(x, target),
    "extf": lambda x, source, target: round_to(x, dtype_of(target)),
    "sitofp": lambda x, source, target: round_to(signed(x, source), dtype_of(target)),
    "uitofp": lambda x, source, target: round_to(unsigned(x, source), dtype_of(target)),
    "fptosi": lambda x, source, target: wrap(x.astype(np.float64).astype(np.int64), target),
    "fptoui": lambda x, source, target: wrap(x.astype(np.float64).astype(np.uint64), target),
    "bitcast": lambda x, source, target: from_bits(to_bits(x, source), target),
}
CASTS.update(index_cast=CASTS["extsi"], index_castui=CASTS["extui"])


def cast_rule(name: str, function: Callable[[Any, Type, Type], Any]) -> None:
    def apply(op: Operation, value: Any) -> Any:
        if isinstance(value, Buffer):
            raise Unsupported("cannot be interpreted on memrefs")
        return function(value, op.operands[0].type, op.result.type)

    elementwise(name, apply)


for _name, _cast in CASTS.items():
    cast_rule(f"arith.{_name}", _cast)

elementwise("arith.negf", lambda op, value: np.negative(value))
elementwise("arith.truncf", _truncate_float)
elementwise("arith.scaling_extf", _scale_up)
elementwise("arith.scaling_truncf", _scale_down)
elementwise("arith.cmpf", _compare_floats)
elementwise(
    "arith.cmpi",
    lambda op, a, b: compare_integers(op.props["predicate"], a, b, op.operands[0].type),
)
elementwise("arith.addui_extended", _add_with_carry)
elementwise("arith.mulsi_extended", _full_product(signed))
elementwise("arith.mului_extended", _full_product(unsigned))
