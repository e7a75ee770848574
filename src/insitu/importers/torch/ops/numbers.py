"""Python's numbers, where they follow from open sizes or from data."""

from __future__ import annotations

import operator
from typing import Any

from .... import ir
from ....analysis.indices import Linear, Size, maximum, minimum
from ... import arrays as xp
from ...arrays import Array, Arrays, Operand
from ..table import Call, rule

_OPERATORS = (
    *("add", "sub", "mul", "neg", "floordiv", "mod", "pow", "abs", "lshift", "rshift"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_"),
)
_ON_SIZES: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "pos": lambda size: size,
    "sym_max": maximum,
    "sym_min": minimum,
}
_ON_ARRAYS = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    "pos": lambda x: x,
    "truediv": lambda x, y: x.astype(ir.F64) / y.astype(ir.F64),
    "sym_max": xp.maximum,
    "sym_min": xp.minimum,
    "sym_not": operator.invert,
    "sym_ite": lambda condition, x, y: xp.where(condition.astype(ir.I1), x, y),
    "sym_float": lambda x: x.astype(ir.F64),
    "_sym_sqrt": lambda x: x.astype(ir.F64).sqrt(),
    **dict.fromkeys(("sym_int", "trunc"), lambda x: x.astype(ir.I64)),
}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "round": "round_nearest_even"}


def _as_array(arrays: Arrays, number: Operand) -> Array:
    kinds: dict[type, ir.Type] = {bool: ir.I1, float: ir.F64}
    element = number.element if isinstance(number, Array) else kinds.get(type(number), ir.I64)
    return arrays.array(number, element)


def applied(arrays: Arrays, name: str, *numbers: Any) -> Any:
    """One of Python's operators or functions."""
    if name in _ON_SIZES and all(isinstance(n, int | Linear) for n in numbers):
        return _ON_SIZES[name](*numbers)
    x, *rest = (_as_array(arrays, n) for n in numbers)
    if name not in _ROUNDINGS:
        return _ON_ARRAYS[name](x, *rest)
    if rest:
        raise arrays.source.error("to a number of digits is not supported")
    return (arrays.apply(_ROUNDINGS[name], x) if x.element is ir.F64 else x).astype(ir.I64)


@rule(*(f"python::{name}" for name in (*_ON_ARRAYS, *_ROUNDINGS)))
def _operator(call: Call, *numbers: Any) -> Any:
    return applied(call.arrays, call.name.removeprefix("python::"), *numbers)


@rule("python::sym_sum")
def _sum(call: Call, *given: Any) -> Size:
    total: Size = sum(given[0] if isinstance(given[0], list) else given)
    return total


@rule("sym_size.int")
def _size(call: Call, x: Array, axis: int) -> Size:
    return x.shape[axis]


@rule("sym_numel")
def _numel(call: Call, x: Array) -> Size:
    return x.size


@rule("_local_scalar_dense", "item")
def _item(call: Call, x: Array) -> Array:
    return x.reshape([])


@rule("_assert_scalar", "_assert_async")
def _assert(call: Call, condition: Operand, message: str = "") -> None:
    call.arrays.require(call.array(condition, ir.I1).reshape([]), f"fails: {message}")


@rule("sym_constrain_range", "sym_constrain_range_for_size")
def _constrain(call: Call, size: Size, low: int | None, high: int | None) -> None:
    low = low or 0 if call.name.endswith("size") else low
    if low is not None:
        call.arrays.require(call.size(size) >= low, f"needs a number of at least {low}")
    if high is not None:
        call.arrays.require(call.size(size) <= high, f"needs a number of at most {high}")


@rule("_assert_tensor_metadata")
def _checked_by_export(call: Call) -> None:
    pass
