"""`cholesky`, `triangular_solve` and calls of LAPACK, as simpler ops."""

from __future__ import annotations

import math

from ...dialects import tensor
from ...ir import Builder, Operation, Value
from ...ir.rewrite import RuleSet
from .. import arrays as xp
from .types import check_supported

RULES = RuleSet()


def _operands(op: Operation) -> list[xp.Array]:
    for value in op.operands:
        check_supported(op, value.type)
    return [x.widened() for x in xp.Arrays.lowering(op).operands]


def _result(op: Operation, x: xp.Array) -> Value:
    return tensor.cast(x.builder, x.astype(op.result.type.element).value, op.result.type)


@RULES.on("stablehlo.cholesky", "mhlo.cholesky")
def _cholesky(_: Builder, op: Operation) -> Value:
    """The other triangle is zero. A pivot that is not positive gives NaN throughout, as in JAX."""
    from ..linear_algebra.cholesky import cholesky

    factor, failures = cholesky(_operands(op)[0], op.props["lower"])
    triangle = xp.tril(factor) if op.props["lower"] else xp.triu(factor)
    return _result(op, xp.where(failures[..., None, None] == 0, triangle, math.nan))


@RULES.on("stablehlo.triangular_solve", "mhlo.triangular_solve")
def _triangular_solve(_: Builder, op: Operation) -> Value:
    from ..linear_algebra.triangular import triangular_solve

    flags = {name: op.props[name] for name in ("lower", "left_side", "unit_diagonal")}
    flags["transpose"] = op.props["transpose_a"] != "NO_TRANSPOSE"
    flags["conjugate"] = op.props["transpose_a"] == "ADJOINT"
    return _result(op, triangular_solve(*_operands(op), **flags))


@RULES.on("stablehlo.custom_call", "mhlo.custom_call")
def _lapack(_: Builder, op: Operation) -> list[Value] | None:
    if not op.props["call_target_name"].startswith(("lapack_", "tridiagonal_solve_")):
        return None
    from ..linear_algebra.lapack import lower_call

    return lower_call(op)
