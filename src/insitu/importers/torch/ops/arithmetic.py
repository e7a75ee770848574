"""Basic arithmetic, comparisons and activations."""

from __future__ import annotations

import math
import operator

from .... import ir
from ... import arrays as xp
from ...arrays import Array, Operand
from ...layers.activations import gelu, leaky_relu
from ..promotion import common_type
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
    return leaky_relu(x, slope, bends_zero=True)


@rule("gelu")
def _gelu(call: Call, x: Array, approximate: str) -> Array:
    return gelu(x.widened(), approximate == "tanh")
