"""Factorizations and solvers, from `importers.linear_algebra`. Pivots count from 1."""

from __future__ import annotations

import math
from typing import Any

from .... import ir
from ....analysis.indices import Linear
from ... import arrays as xp
from ...arrays import Array, Operand
from ...linear_algebra import lu, qr
from ...linear_algebra.batches import least
from ...linear_algebra.cholesky import cholesky
from ...linear_algebra.eigh import eigh
from ...linear_algebra.scaling import float_info
from ...linear_algebra.svd import svd
from ...linear_algebra.triangular import triangular_solve
from ..table import Call, rule
from .reductions import wanted


def _batched(*matrices: Array) -> list[Array]:
    first, second = matrices
    batch = first.builder.common_shape(first.shape[:-2], second.shape[:-2])
    return [x.broadcast_to([*batch, *x.shape[-2:]]) for x in matrices]


def _identity(like: Array) -> Array:
    return like.builder.eye(like.shape[-2], like.shape[-1], like.element).broadcast_to(like.shape)


def _finite(a: Array) -> Array:
    """LAPACK leaves it open which parts of a factor a NaN or an infinity reaches."""
    is_finite = a.builder.apply("is_finite", abs(a)).all()
    a.builder.require(is_finite, "needs a matrix without NaN or infinities")
    return a


@rule("_linalg_check_errors")
def _check(call: Call, info: Array) -> None:
    message = "fails: a matrix is singular, is not positive definite, or does not converge"
    call.arrays.require((info == 0).all(), message)


@rule("higher_order::with_effects")
def _with_effects(call: Call, _: Any, op: Any, *given: Any) -> list[Array]:
    """PyTorch orders such ops by an empty tensor that it passes along."""
    if op.name() != "aten::_linalg_check_errors":
        raise call.error(f"is not supported for {op.name()}")
    _check(call, given[0])
    return [call.arrays.zeros([0], ir.F32)]


def _checked(call: Call, info: Array, is_wanted: bool) -> Array:
    if is_wanted:
        _check(call, info)
    return info


@rule("linalg_cholesky_ex")
def _cholesky_ex(call: Call, a: Array, upper: bool, checks: bool) -> list[Array]:
    triangle = xp.triu if upper else xp.tril
    _finite(triangle(a))
    factor, info = cholesky(a, not upper)
    return [triangle(factor), _checked(call, info, checks)]


@rule("cholesky")
def _cholesky(call: Call, a: Array, upper: bool) -> Array:
    return _cholesky_ex(call, a, upper, True)[0]


@rule("cholesky_solve")
def _cholesky_solve(call: Call, b: Array, factor: Array, upper: bool) -> Array:
    factor, b = _batched(factor, b)
    for adjoint in (upper, not upper):
        b = triangular_solve(factor, b, lower=not upper, transpose=adjoint, conjugate=adjoint)
    return b


@rule("cholesky_inverse")
def _cholesky_inverse(call: Call, factor: Array, upper: bool) -> Array:
    _check(call, lu.diagonal(_finite(xp.triu(factor) if upper else xp.tril(factor))) == 0)
    return _cholesky_solve(call, _identity(factor), factor, upper)


@rule("linalg_solve_triangular")
def _solve_triangular(call: Call, a: Array, b: Array, upper: bool, left: bool, unit: bool) -> Array:
    return triangular_solve(*_batched(a, b), lower=not upper, left_side=left, unit_diagonal=unit)


@rule("triangular_solve")
def _triangular_solve(
    call: Call, b: Array, a: Array, upper: bool, transpose: bool, unit: bool
) -> list[Array]:
    a, b = _batched(a, b)
    return [triangular_solve(a, b, lower=not upper, transpose=transpose, unit_diagonal=unit), a]


def _lu_factor(call: Call, a: Array, pivots: bool = True, checks: bool = False) -> list[Array]:
    if not pivots:
        raise call.error("without pivoting is not supported")
    if 0 in a.shape:
        shapes = [*a.shape[:-2], least(*a.shape[-2:])], a.shape[:-2]
        return [a, *(call.arrays.zeros(shape, ir.I32) for shape in shapes)]
    factors, swaps = lu.lu(a)
    return [factors, swaps + 1, _checked(call, lu.first_zero(lu.diagonal(factors)), checks)]


@rule("linalg_lu_factor_ex")
def _lu_factor_ex(call: Call, a: Array, pivots: bool, checks: bool) -> list[Array]:
    return _lu_factor(call, _finite(a), pivots, checks)


def _row_order(pivots: Array, rows: Any) -> Array:
    """Which row of the matrix each row of the factors stands for."""
    places = pivots.builder.iota([*pivots.shape[:-1], rows], -1)

    def swap(i: Linear, order: Array) -> Array:
        other = pivots[..., i, None] - 1
        ours, theirs = order[..., i, None], xp.take_along_axis(order, other, -1)
        return xp.where(places == i, theirs, xp.where(places == other, ours, order))

    pivots.builder.require_within(pivots, 1, rows + 1)
    return places if 0 in places.shape else xp.fori(0, pivots.shape[-1], swap, places)


@rule("lu_unpack")
def _lu_unpack(call: Call, factors: Array, pivots: Array) -> list[Array]:
    rows, count = factors.shape[-2], least(*factors.shape[-2:])
    order, left = _row_order(pivots, rows), factors[..., :count]
    permutation = order[..., None, :] == call.arrays.iota([rows, 1])
    found = permutation, xp.tril(left, -1) + _identity(left), xp.triu(factors[..., :count, :])
    return wanted(call, found)


@rule("linalg_lu")
def _lu(call: Call, a: Array, pivots: bool) -> list[Array]:
    return _lu_unpack(call, *_lu_factor(call, _finite(a), pivots)[:2])


@rule("linalg_lu_solve")
def _lu_solve(
    call: Call, factors: Array, pivots: Array, b: Array, left: bool = True, adjoint: bool = False
) -> Array:
    if not left:
        return _lu_solve(call, factors, pivots, b.mH, True, not adjoint).mH
    order, (factors, b) = _row_order(pivots, factors.shape[-1]), _batched(factors, b)
    if 0 in b.shape:
        return b
    order = order.broadcast_to(b.shape[:-1])
    b = b if adjoint else xp.take_along_axis(b, order[..., None], -2)
    for lower in (not adjoint, adjoint):
        b = triangular_solve(
            factors, b, lower=lower, unit_diagonal=lower, transpose=adjoint, conjugate=adjoint
        )
    return xp.take_along_axis(b, xp.argsort(order, -1)[..., None], -2) if adjoint else b


@rule("_linalg_solve_ex")
def _solve(call: Call, a: Array, b: Array, left: bool, checks: bool) -> list[Array | None]:
    factors, pivots, info = _lu_factor(call, a, True, checks)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    found = _lu_solve(call, factors, pivots, b[..., None] if is_vector else b, left)
    return [found.reshape(call.shape), None, None, info]


@rule("linalg_inv_ex")
def _inverse(call: Call, a: Array, checks: bool) -> list[Array]:
    factors, pivots, info = _lu_factor(call, a, True, checks)
    return [_lu_solve(call, factors, pivots, _identity(a)), info]


@rule("_linalg_det", "_linalg_slogdet")
def _determinant(call: Call, a: Array) -> list[Array]:
    entries = lu.determinant_factors(_finite(a))
    if call.name == "_linalg_det":
        return [entries.prod(-1)]
    signs = entries.sign() if a.is_complex else call.array(entries > 0) - call.array(entries < 0)
    return [signs.prod(-1), abs(entries).log().sum(-1)]


@rule("geqrf")
def _geqrf(call: Call, a: Array) -> list[Array]:
    return qr.qr(_finite(a))


@rule("linalg_qr")
def _qr(call: Call, a: Array, mode: str) -> list[Array]:
    (factors, taus), (rows, columns) = qr.qr(_finite(a)), a.shape[-2:]
    count = rows if mode == "complete" else least(rows, columns)
    widened = xp.pad(factors, [*[(0, 0)] * (a.ndim - 1), (0, count - columns)])
    return wanted(call, [qr.householder_product(widened, taus), xp.triu(factors[..., :count, :])])


@rule("linalg_householder_product")
def _householder_product(call: Call, a: Array, taus: Array) -> Array:
    return qr.householder_product(_finite(a), taus)


@rule("ormqr")
def _ormqr(call: Call, a: Array, taus: Array, c: Array, left: bool, adjoint: bool) -> Array:
    return qr.multiply_by_q(_finite(a), taus, c, left, adjoint)


@rule("_linalg_eigh")
def _eigh(call: Call, a: Array, triangle: str, with_vectors: bool) -> list[Array]:
    vectors, values, info = eigh(a, triangle.upper() == "L", with_vectors)
    _check(call, info)
    return wanted(call, [values, vectors])


def _singular(call: Call, a: Array, is_full: bool, with_vectors: bool) -> list[Array]:
    values, info, *vectors = svd(_finite(a), is_full, with_vectors)
    _check(call, info)
    left, right = vectors or (values, values)
    return [left, values, right]


@rule("_linalg_svd")
def _svd(call: Call, a: Array, is_full: bool, with_vectors: bool) -> list[Array]:
    return wanted(call, _singular(call, a, is_full, with_vectors))


@rule("linalg_pinv.atol_rtol_tensor")
def _pinv(call: Call, a: Array, atol: Array | None, rtol: Array | None, hermitian: bool) -> Array:
    if 0 in a.shape:
        return a.mT
    if hermitian:
        values, left = _eigh(call._replace(results=[call.results[0]] * 2), a, "L", True)
        right = left.mH
    else:
        left, values, right = _singular(call, a, False, True)
    zero = call.arrays.array(0, values.element)
    absolute = zero if atol is None else atol.astype(values.element)
    usual = xp.maximum(zero + a.shape[-2], a.shape[-1]) * float(float_info(values).eps)
    relative = xp.where(absolute > 0, 0, usual) if rtol is None else rtol.astype(values.element)
    floor = xp.maximum(absolute, relative * abs(values).max(-1))[..., None]
    return (right.mH * xp.where(abs(values) > floor, 1 / values, 0)[..., None, :]) @ left.mH


@rule("linalg_matrix_exp")
def _matrix_exp(call: Call, a: Array) -> Array:
    """Taylor's series of a matrix that is halved until its norm is 1, and as many squarings."""
    if 0 in a.shape or a.shape[-1] == 1:
        return a.exp()
    a = a.widened()
    size = abs(a).sum(-2, keepdims=True).max(-1, keepdims=True)
    is_finite = call.arrays.apply("is_finite", size)
    halvings = call.arrays.apply("ceil", call.arrays.apply("log2", size))
    halvings = xp.where(is_finite, xp.maximum(halvings, 0), 0)
    small, one = a * call.arrays.apply("exp2", -halvings), _identity(a)
    degree = 18 if size.element is ir.F64 else 10
    found = xp.fori(0, degree, lambda k, total: one + small @ total / (degree - k), one)
    count = halvings.max().as_size()
    found = xp.fori(0, count, lambda k, x: xp.where(halvings > k, x @ x, x), found)
    return xp.where(is_finite, found, math.nan)


@rule("addbmm")
def _addbmm(call: Call, bias: Array, x: Array, y: Array, beta: Operand, alpha: Operand) -> Array:
    """With a `beta` of 0, a NaN in `bias` does not count."""
    bias, x, y, kept, factor = call.operands(bias, x, y, beta, alpha)
    return (x @ y).sum(0) * factor + xp.where(kept == 0, 0, bias * kept)


@rule("_trilinear")
def _trilinear(call: Call, *given: Any) -> Array:
    """Each factor gets axes of size 1, and their product is summed."""
    factors = []
    for x, added in zip(given[:3], given[3:6]):
        rank = x.ndim + len(added)
        key = (None if i in added or i - rank in added else slice(None) for i in range(rank))
        factors.append(x.widened()[tuple(key)])
    first, second, third = factors
    early = [axis for axis in given[6] if axis in given[5]]
    half = (first * second).sum(early, keepdims=True)
    total: Array = (half * third).sum(given[6])
    return total.reshape(call.shape)
