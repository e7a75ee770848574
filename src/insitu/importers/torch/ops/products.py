"""Products of matrices. Those of half-precision floats are summed in f32."""

from __future__ import annotations

from ...arrays import Array, Operand
from ..table import Call, rule


@rule("mm", "bmm", "matmul", "mv", "dot")
def _matmul(call: Call, x: Array, y: Array) -> Array:
    return x.widened() @ y.widened()


@rule("linear")
def _linear(call: Call, x: Array, weight: Array, bias: Array | None) -> Array:
    product = x.widened().matmul(weight.widened(), (False, weight.ndim > 1))
    return product if bias is None else product + bias.widened()


@rule("addmm", "baddbmm", "addmv")
def _addmm(call: Call, bias: Array, x: Array, y: Array, beta: Operand, alpha: Operand) -> Array:
    """With a `beta` of 0, a NaN in `bias` does not count."""

    def scaled(term: Array, factor: Operand) -> Array:
        is_one = not isinstance(factor, Array) and factor == 1
        return term if is_one else term * call.operands(factor)[0]

    product = scaled(x.widened() @ y.widened(), alpha)
    is_zero = not isinstance(beta, Array) and beta == 0
    return product if is_zero else product + scaled(bias.widened(), beta)
