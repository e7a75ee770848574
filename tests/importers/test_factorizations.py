"""LU, Cholesky and the solvers, by their residuals and against JAX."""

import numpy as np
import pytest
from support.matrices import adjoint, assert_as_jax, build, conditioned, normal

import insitu
from insitu.importers.linear_algebra.cholesky import cholesky
from insitu.importers.linear_algebra.lu import determinant_factors, lu
from insitu.importers.linear_algebra.triangular import triangular_solve


def assert_product(left, right, expected):
    """Within the bound on the backward error of a stable algorithm."""
    bound = 4 * left.shape[-1] * np.finfo(left.dtype).eps * (abs(left) @ abs(right))
    assert (abs(left @ right - expected) <= bound + 1e-30).all()


def assert_factors(a, factors, pivots):
    a, count = a.copy(), pivots.shape[-1]
    for *batch, i in np.ndindex(pivots.shape):
        matrix, j = a[tuple(batch)], pivots[(*batch, i)]
        matrix[[i, j]] = matrix[[j, i]]
    lower = np.tril(factors[..., :count], -1) + np.eye(a.shape[-2], count, dtype=a.dtype)
    assert (abs(lower) <= 1.5).all()
    assert_product(lower, np.triu(factors[..., :count, :]), a)


@pytest.mark.parametrize(
    ("shape", "dtype", "dynamic"),
    [
        ((37, 37), np.float32, ()),
        ((2, 16, 35), np.complex64, ()),
        ((35, 20), np.float64, (0, 1)),
        ((19, 6, 7), np.float32, (0,)),
        ((2, 3, 3, 2), np.complex128, ()),
        ((2, 0, 3), np.float32, ()),
        ((0, 3, 3), np.float32, ()),
    ],
)
def test_lu(shape, dtype, dynamic):
    regular = normal(shape, dtype)
    program, singular = build(lu, [regular], dynamic), regular.copy()
    singular[..., 1] = 0
    singular[..., -1:, :] = singular[..., :1, :]
    inputs = [regular, conditioned(shape, dtype, 1e7), singular, 0 * regular]
    for a in inputs + [regular[:1], regular[:0]] * bool(dynamic):
        assert_factors(a, *program(a))


@pytest.mark.parametrize(
    ("shape", "dtype", "dynamic", "lower"),
    [
        ((37, 37), np.float32, (), True),
        ((2, 20, 20), np.float64, (0, 1, 2), False),
        ((19, 6, 6), np.complex64, (0,), True),
        ((0, 0), np.float32, (), True),
    ],
)
def test_cholesky(shape, dtype, dynamic, lower):
    ours, other = (np.tril, np.triu) if lower else (np.triu, np.tril)
    a = conditioned(shape, dtype, 1e5, is_definite=True)
    given = np.where(ours(np.ones(shape)), a, np.nan).astype(dtype)
    program = build(lambda a: cholesky(a, lower), [a], dynamic)
    found, failures = program(given)
    factor = ours(found) if lower else adjoint(ours(found))
    assert_product(factor, adjoint(factor), a)
    assert not failures.any()
    assert (np.isnan(found) == np.isnan(other(given))).all()
    if a.size:
        given[..., -2, -2] = -1
        assert (program(given)[1] == shape[-1] - 1).all()


@pytest.mark.parametrize(
    ("batch", "size", "count", "dtype", "dynamic", "flags"),
    [
        ((), 37, 1, np.float32, (), "lower left_side"),
        ((), 37, 9, np.float32, (0, 1), "left_side unit_diagonal"),
        ((2,), 20, 3, np.complex64, (), "lower left_side transpose conjugate"),
        ((), 20, 3, np.float64, (), "lower"),
        ((19,), 6, 2, np.float32, (0,), "transpose"),
        ((2,), 3, 0, np.float32, (), "left_side"),
    ],
)
def test_triangular_solve(batch, size, count, dtype, dynamic, flags):
    names = ("lower", "left_side", "transpose", "conjugate", "unit_diagonal")
    options = {name: name in flags.split() for name in names}
    a, b = normal((*batch, size, size), dtype), normal((*batch, size, count), dtype)
    b = b if options["left_side"] else b.mT.copy()
    mask = (np.tril if options["lower"] else np.triu)(np.ones((size, size), bool))
    program = build(lambda a, b: triangular_solve(a, b, **options), [a, b], dynamic)
    (x,), a = program(np.where(mask, a, np.nan), b), a * mask
    a = np.where(np.eye(size), 1, a) if options["unit_diagonal"] else a
    a = adjoint(a) if options["transpose"] else a
    assert_product(*((a, x) if options["left_side"] else (x, a)), b)


def test_determinant():
    a = normal((2, 5, 5), np.float64)
    (determinant,) = build(lambda a: determinant_factors(a).prod(-1), [a])(a)
    np.testing.assert_allclose(determinant, np.linalg.det(a), rtol=1e-9)


@pytest.mark.parametrize("function", [lu, cholesky])
def test_a_donated_matrix_is_factored_in_place(function):
    a = conditioned((128, 128), np.float32, 10, is_definite=True)
    program = build(function, [a], donate=0, target="x86-64-v3", threads=1)
    assert program.arena_bytes < a.nbytes / 2


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def test_gradients(jax):
    linalg = jax.numpy.linalg

    def loss(a, b):
        return linalg.solve(a, b).sum() + linalg.cholesky(a @ a.T).sum() + linalg.slogdet(a)[1]

    assert_as_jax(jax, jax.grad(loss, (0, 1)), conditioned((6, 6), np.float32, 3), normal((6,)))


def test_expm(jax):
    assert_as_jax(jax, jax.scipy.linalg.expm, normal((5, 5)))


def test_failures_are_those_of_jax(jax):
    linalg, a = jax.numpy.linalg, conditioned((5, 4, 4), np.float32, 3, is_definite=True)
    a[1], a[2, 3, 3] = 0, -1
    assert_as_jax(jax, lambda a: (linalg.cholesky(a), linalg.det(a)), a)
    finite = np.isfinite(insitu.jit(linalg.inv)(a)).all((1, 2))
    assert list(finite) == [True, False, True, True, True]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((9, 1), np.complex64), ((5, 9, 2), np.float32), ((2, 1, 20), np.float32)]
)
def test_tridiagonal_solve(jax, shape, dtype):
    below, middle, above = normal((3, *shape[:-1]), dtype)
    middle[0] = 0  # It needs a swap, or makes the first matrix of a batch singular.
    solve = jax.lax.linalg.tridiagonal_solve
    assert_as_jax(jax, solve, below, middle, above, normal(shape, dtype))


@pytest.mark.parametrize(("size", "dtype"), [(1, np.float32), (5, np.complex64)])
def test_a_singular_tridiagonal_matrix_is_perturbed(jax, size, dtype):
    def f(*operands):
        x = jax.lax.linalg.tridiagonal_solve(*operands, perturb_singular=True)
        return list(x)  # Each has a scale of its own.

    below, middle, above = normal((3, 4, size), dtype)
    below[1], middle[1, size // 2] = 0, 0
    below[2], middle[2], above[2] = 1, 0, 1
    middle[3] *= 100
    assert_as_jax(jax, f, below, middle, above, normal((4, size, 2), dtype))


def test_an_open_batch_size(jax):
    def f(a):
        return jax.numpy.linalg.inv(a), jax.numpy.linalg.cholesky(a)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3, 3"), np.float32)
    program = insitu.compile(jax.export.export(jax.jit(f))(shape).mlir_module(), heap=False)
    assert_as_jax(jax, f, conditioned((21, 3, 3), np.float32, 3, is_definite=True), program=program)


@pytest.mark.parametrize(
    ("operand", "result", "options", "message"),
    [
        ("3x3xf64", "3x3xf64", "uplo = 76", "tensors of 'f32'"),
        ("3xf32", "3xf32", "uplo = 76", "operands of ranks"),
        ("3x4xf32", "3x4xf32", "uplo = 76", "rows and columns that differ"),
        ("3x3xf32", "4x4xf32", "uplo = 76", "needs results of the types"),
        ("3x3xf32", "3x3xf32", "uplo = 1", "option 'uplo'"),
    ],
)
def test_a_wrong_call_is_refused(operand, result, options, message):
    text = f"""func.func @main(%a: tensor<{operand}>) -> tensor<{result}> {{
      %r:2 = stablehlo.custom_call @lapack_spotrf_ffi(%a) {{mhlo.backend_config = {{{options}}}}}
          : (tensor<{operand}>) -> (tensor<{result}>, tensor<i32>)
      return %r#0 : tensor<{result}>
    }}"""
    with pytest.raises(insitu.CompileError, match=message):
        insitu.compile(text)


def test_solving_holds_one_matrix(jax):
    a, b = normal((96, 96)), normal((96,))
    text = jax.jit(jax.numpy.linalg.solve).lower(a, b).as_text()
    assert insitu.compile(text, target="x86-64-v3", threads=1).arena_bytes < 1.75 * a.nbytes
