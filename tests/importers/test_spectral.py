"""QR, eigenvalues and singular values, by their residuals and orthogonality, and against LAPACK."""

import numpy as np
import pytest
from support.matrices import adjoint, assert_as_jax, build, conditioned, normal

import insitu
from insitu.importers.linear_algebra.eigh import eigh
from insitu.importers.linear_algebra.qr import householder_product, qr
from insitu.importers.linear_algebra.svd import svd


def hard_matrices(shape, dtype):
    """Ill-conditioned, rank-deficient, with repeated values, graded, huge and tiny."""
    info, (m, n), a = np.finfo(dtype), shape[-2:], normal(shape, dtype)
    grades = np.geomspace(1, info.eps**2, m)[:, None] * np.geomspace(1, info.eps, n)
    band = np.eye(m, n) + np.eye(m, n, 1)
    gaps = np.arange(m)[:, None] % 3 != 1
    found = [a, 0 * a, np.ones(shape), np.eye(m, n), np.eye(m, n, 1), np.eye(m, n)[::-1], band]
    found += [conditioned(shape, dtype, c) for c in (1, 1 + 20 * info.eps, 1 / info.eps, 1e30)]
    found += [a * grades, a * grades[::-1, ::-1], a * band * grades[::-1, ::-1], a * gaps]
    found += [a * (np.eye(m, n) * gaps + np.eye(m, n, 1)), a[..., :1] * a[..., :1, :]]
    found += [np.eye(m, n) + 3 * info.eps * a, a * (info.max / 1e3), a * (info.tiny * 1e8)]
    return [np.broadcast_to(x, shape).astype(dtype, order="C") for x in found]


def assert_near(found, expected, a):
    """Relative to the largest entry of each expected matrix."""
    bound = 10 * max(a.shape[-2:]) * np.finfo(a.dtype).eps
    assert found.shape == expected.shape
    largest = abs(expected).max((-2, -1), initial=0, keepdims=True)
    assert (abs(found - expected) <= bound * largest).all()


def assert_orthonormal(q):
    product = adjoint(q) @ q
    assert_near(product, np.broadcast_to(np.eye(q.shape[-1]), product.shape), q)


def resized(a, dynamic):
    """Other sizes along the open axes."""
    cuts = [a[(slice(None),) * axis + (slice(n),)] for axis in dynamic for n in (0, 1, 5)]
    return list(map(np.ascontiguousarray, cuts))


def factors_and_q(a):
    factors, taus = qr(a)
    return factors, taus, householder_product(factors[..., : taus.shape[-1]], taus)


@pytest.mark.parametrize(
    ("shape", "dtype", "dynamic"),
    [
        ((101, 98), np.float32, ()),
        ((2, 9, 21), np.complex128, ()),
        ((19, 7), np.float64, (0, 1)),
        ((2, 0, 3), np.float32, ()),
    ],
)
def test_qr(shape, dtype, dynamic):
    inputs = hard_matrices(shape, dtype)
    program = build(factors_and_q, inputs[:1], dynamic)
    for a in inputs + resized(inputs[0], dynamic):
        factors, _, q = program(a)
        assert_orthonormal(q)
        assert_near(q @ np.triu(factors[..., : q.shape[-1], :]), a, a)
    for a in inputs[0], np.triu(inputs[0]):
        (factors, taus, _), (expected, expected_taus) = program(a), np.linalg.qr(a, "raw")
        np.testing.assert_allclose(factors, expected.mT, atol=1e-4)
        np.testing.assert_allclose(taus, expected_taus, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "dtype", "dynamic", "lower"),
    [
        ((98, 98), np.float32, (), True),
        ((2, 18, 18), np.complex128, (), False),
        ((19, 6, 6), np.float32, (0,), True),
        ((1, 1), np.float32, (), True),
        ((2, 0, 0), np.float32, (), True),
    ],
)
def test_eigh(shape, dtype, dynamic, lower):
    inputs = [a + adjoint(a) for a in hard_matrices(shape, dtype)]
    inputs += [conditioned(shape, dtype, c, is_definite=True) for c in (1, 1e6, 1e20)]
    program = build(lambda a: eigh(a, lower), inputs[:1], dynamic)
    for a in inputs + resized(inputs[0], dynamic):
        is_read = np.tri(a.shape[-1], dtype=bool)
        v, w, failures = program(np.where(is_read if lower else is_read.T, a, np.nan))
        assert not failures.any() and (np.diff(w) >= 0).all()
        assert_orthonormal(v)
        assert_near(a @ v, v * w[..., None, :], a)


@pytest.mark.parametrize(
    ("shape", "dtype", "dynamic", "full"),
    [
        ((2, 7, 18), np.complex128, (), True),
        ((17, 12), np.float64, (0, 1), False),
        ((40, 3, 3), np.float32, (), True),
        ((2, 0, 3), np.float32, (), True),
    ],
)
def test_svd(shape, dtype, dynamic, full):
    inputs = hard_matrices(shape, dtype)
    program = build(lambda a: svd(a, full), inputs[:1], dynamic)
    for a in inputs + resized(inputs[0], dynamic):
        s, failures, u, vh = program(a)
        count = min(a.shape[-2:])
        assert not failures.any() and (np.diff(s) <= 0).all() and not np.signbit(s).any()
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))
        assert_near(u[..., :count] * s[..., None, :] @ vh[..., :count, :], a, a)


@pytest.mark.parametrize(
    "values", [lambda a: eigh(a, with_vectors=False)[1:], lambda a: svd(a, with_vectors=False)]
)
def test_a_matrix_does_not_depend_on_its_neighbours(values):
    a = normal((8, 5, 5))
    program, spoiled = build(values, [a]), a.copy()
    spoiled[1, 3, 2], spoiled[2, 0, 0], spoiled[3] = np.nan, np.inf, 0
    (expected, _), (found, failures) = program(a), program(spoiled)
    assert failures.tolist() == [0, 1, 1, 0, 0, 0, 0, 0]
    assert (found[4:] == expected[4:]).all()


def test_small_values_of_a_separate_block_are_accurate():
    a = np.float32([[1e10, 0, 0], [0, 2, 1], [0, 1, 2]])
    w, s = build(lambda a: [eigh(a)[1], svd(a, with_vectors=False)[0]], [a])(a)
    np.testing.assert_allclose([w, s[::-1]], [[1, 3, 1e10]] * 2, rtol=1e-6)


@pytest.fixture(scope="module")
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize(("shape", "dtype"), [((7, 9), np.complex64), ((5, 6, 5), np.float32)])
def test_pivoting(jax, shape, dtype):
    def f(a):
        return jax.lax.linalg.qr(a, pivoting=True)

    assert_as_jax(jax, f, normal(shape, dtype))


def test_leading_columns_go_first(jax):
    from jax._src.lax.linalg import geqp3

    assert_as_jax(jax, geqp3, normal((6, 5)), np.int32([0, 0, 1, 0, 7]))


def test_products_with_q(jax):
    def f(a, taus, c):
        ormqr, both = jax.lax.linalg.ormqr, (True, False)
        sides = ((c, True), (c.T, False))
        return [ormqr(a, taus, x, left=left, transpose=t) for x, left in sides for t in both]

    assert_as_jax(jax, f, *(normal(shape, np.complex64) for shape in ((7, 6), (6,), (7, 5))))


def test_least_squares_of_low_rank(jax):
    def f(a, b):
        x, _, rank, s = jax.numpy.linalg.lstsq(a, b, rcond=1e-5)
        return x, rank, s, jax.numpy.linalg.norm(a, 2)

    assert_as_jax(jax, f, normal((9, 3)) @ normal((3, 6)), normal((9, 2)))


def test_gradients(jax):
    linalg = jax.numpy.linalg

    def loss(a):
        (w, v), (q, r), s = linalg.eigh(a.T @ a), linalg.qr(a), linalg.svdvals(a)
        return (v * w**0.5 @ v.T).sum() + q.sum() + r.sum() + s[0]

    assert_as_jax(jax, jax.grad(loss), conditioned((7, 5), np.float32, 4))


def test_an_open_batch_size_with_a_failure(jax):
    def f(a):
        return jax.numpy.linalg.pinv(a), jax.numpy.linalg.eigvalsh(a)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 5, 5"), np.float32)
    program = insitu.compile(jax.export.export(jax.jit(f))(shape).mlir_module(), heap=False)
    a = conditioned((21, 5, 5), np.float32, 3)
    a[2] = np.nan
    assert_as_jax(jax, f, a, program=program)
