"""Basic arithmetic, comparisons, activations and sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from .... import ir
from ... import arrays as xp
from ...arrays import Array, Operand
from ..promotion import common_type, widened
from ..table import Call, rule

_UNARY = {
    "neg": "negate",
    "exp": "exponential",
    "log": "log",
    "sqrt": "sqrt",
    "rsqrt": "rsqrt",
    "sin": "sine",
    "cos": "cosine",
    "tanh": "tanh",
    "sigmoid": "logistic",
    "erf": "chlo.erf",
}


@rule(*_UNARY)
def _unary(call: Call, x: Array) -> Array:
    return call.arrays.apply(_UNARY[call.name], *call.operands(x))


@rule("reciprocal")
def _reciprocal(call: Call, x: Array) -> Array:
    return 1 / call.operands(x)[0]


@rule("add", "sub")
def _add(call: Call, x: Operand, y: Operand, alpha: Operand) -> Array:
    left, right = call.operands(x, y)
    if isinstance(alpha, Array) or alpha != 1:
        right = right * call.operands(alpha)[0]
    return left + right if call.name == "add" else left - right


@rule("mul")
def _mul(call: Call, x: Operand, y: Operand) -> Array:
    left, right = call.operands(x, y)
    return left * right


@rule("div.Tensor", "div.Scalar")
def _div(call: Call, x: Operand, y: Operand) -> Array:
    left, right = call.operands(x, y)
    return left / right


@rule("pow")
def _pow(call: Call, x: Operand, y: Operand) -> Array:
    base, exponent = call.operands(x, y)
    if isinstance(y, int | float) and y in (1, 2, 3, -1, -2):
        power = math.prod([base] * (abs(int(y)) - 1), start=base)
        return power if y > 0 else 1 / power
    if isinstance(y, float) and abs(y) == 0.5:  # As in eager, where -inf and -0 tell them apart.
        return base.sqrt() if y > 0 else base.rsqrt()
    return base**exponent


@rule("eq", "ne", "lt", "le", "gt", "ge")
def _compare(call: Call, x: Operand, y: Operand) -> Array:
    common = common_type(x, y)
    found: Array = getattr(operator, call.name)(call.array(x, common), call.array(y, common))
    return found


@rule("where.self")
def _where(call: Call, condition: Array, x: Operand, y: Operand) -> Array:
    return xp.where(condition.astype(ir.I1), call.array(x), call.array(y))


@rule("maximum", "minimum")
def _extreme(call: Call, x: Operand, y: Operand) -> Array:
    return call.arrays.apply(call.name, call.array(x), call.array(y))


@rule("clamp", "hardtanh")
def _clamp(call: Call, x: Array, low: Operand | None, high: Operand | None) -> Array:
    x = call.array(x)
    x = x if low is None else xp.maximum(x, call.array(low))
    return x if high is None else xp.minimum(x, call.array(high))


@rule("relu")
def _relu(call: Call, x: Array) -> Array:
    return xp.maximum(x, 0)


@rule("leaky_relu")
def _leaky_relu(call: Call, x: Array, slope: Operand) -> Array:
    x, slope = call.operands(x, slope)
    return xp.where(x > 0, x, x * slope)


@rule("gelu")
def _gelu(call: Call, x: Array, approximate: str) -> Array:
    x = x.widened()
    if approximate == "tanh":
        inner = call.arrays.apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        inner = call.arrays.apply("chlo.erf", x * math.sqrt(0.5))
    return x * 0.5 * (inner + 1)


def reduced_axes(x: Array, axes: Sequence[int] | int | None) -> list[int]:
    """No axes stand for all, and a tensor of rank 0 takes 0 and -1."""
    return x.axes(None if axes == [] or not x.ndim else axes)


@rule("sum.default", "sum.dim_IntList", "mean.default", "mean.dim")
def _sum(call: Call, x: Array, *rest: Sequence[int] | None) -> Array:
    axes = reduced_axes(x, None if call.overload == "default" else rest[0])
    x = x.astype(call.element).astype(widened(call.element))
    return (x.sum(axes) if call.name == "sum" else x.mean(axes)).reshape(call.shape)
