"""What JAX exports gives the values that JAX computes."""

import numpy as np
import pytest
from support.stablehlo import check

import insitu
from insitu.errors import CompileError

jax = pytest.importorskip("jax")
jnp, lax, special = jax.numpy, jax.lax, pytest.importorskip("jax.scipy.special")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def agrees(function, *arguments, tolerance=2e-5):
    with jax.enable_x64(any(argument.itemsize == 8 for argument in arguments)):
        traced = jax.jit(function, keep_unused=True).lower(*arguments)
        expected = jax.tree.leaves(traced.compile()(*arguments))
    check(traced.as_text(), arguments, expected, tolerance)


def convolve(layouts, strides=(1, 1), padding="SAME", **options):
    return lambda x, k: lax.conv_general_dilated(
        x, k, strides, padding, dimension_numbers=layouts, **options
    )


def with_gradient(function):
    def both(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(result)

    return both


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 2), (1, 2, 1), "SAME")


def collatz(n):
    step = lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)  # noqa: E731
    return lax.while_loop(lambda s: s[0] != 1, step, (n, 0))


def random_numbers(seed):
    first, second = jax.random.split(jax.random.wrap_key_data(seed))
    return (
        jax.random.normal(first, (3, 5)),
        jax.random.randint(second, (7,), -3, 90),
        jax.random.key_data(second),
    )


def annotated(x):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("a",))
    x = lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("a")))
    return lax.composite(lambda y: y * y + 1, "my.square")(lax.optimization_barrier(x))


NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
PROGRAMS = {
    "einsum": (lambda a, b: jnp.einsum("ibk,kjb->bji", a, b), normal(3, 2, 5), normal(5, 4, 2)),
    "widening dot": (
        lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.int32),
        integers(-128, 128, 3, 40, dtype=np.int8),
        integers(-128, 128, 40, 5, dtype=np.int8),
    ),
    "dot algorithm": (lambda a: jnp.dot(a, a, precision="F32_F32_F32"), normal(3, 3)),
    "strided convolution": (
        with_gradient(convolve(NHWC, (2, 1))),
        normal(2, 7, 5, 3),
        normal(3, 2, 3, 4),
    ),
    "grouped convolution": (
        with_gradient(convolve(NCHW, feature_group_count=2, rhs_dilation=(1, 2))),
        normal(2, 4, 5, 6),
        normal(6, 2, 2, 2),
    ),
    "depthwise convolution": (
        convolve(NHWC, feature_group_count=5),
        normal(1, 4, 4, 5),
        normal(3, 3, 1, 5),
    ),
    "odd convolution": (
        convolve(("WCNH", "OWHI", "CHWN"), (1, 2), ((-1, 2), (1, -2)), lhs_dilation=(2, 3)),
        normal(4, 3, 2, 5),
        normal(2, 2, 3, 3),
    ),
    "pooling": (with_gradient(pool), normal(2, 6, 5)),
    "dilated pooling": (
        lambda x: lax.reduce_window(
            x, 0.0, lax.add, (2, 2), (1, 2), ((1, 0), (0, 2)), (2, 1), (1, 2)
        ),
        normal(4, 7),
    ),
    "running totals": (
        lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 2, reverse=True), lax.cumlogsumexp(x, 0)),
        normal(3, 6, 4),
    ),
    "reductions": (
        lambda x: (x.argmax(1), x.argmin(), x.var((0, 2)), (x > 0).all(0), x.prod(2)),
        normal(3, 6, 4),
    ),
    "gathers": (
        lambda x, i: (x[i], x[:, i], x[i, i], jnp.take_along_axis(x, i, 1), x[i[0, 0], 1:]),
        normal(4, 9),
        integers(-12, 12, 4, 3),
    ),
    "batched slices": (
        jax.vmap(
            lambda x, i: (lax.dynamic_slice(x, [i], [3]), lax.dynamic_update_slice(x, x[:2], [i]))
        ),
        normal(5, 7),
        integers(-9, 9, 5),
    ),
    "scatters": (
        lambda x, i: (
            x.at[i].add(x[:1]),
            x.at[:, i].max(0.5),
            x.at[i, i].mul(2.0),
            x.at[1:-1, 2:].set(7.0),
            x.at[::2].add(1.0),
        ),
        normal(5, 9),
        integers(-7, 11, 8),
    ),
    "sorts": (
        lambda x: (
            jnp.sort(x, 0),
            jnp.argsort(x.round(), descending=True),
            lax.top_k(x.round(), 4),
        ),
        normal(3, 21),
    ),
    "top k": (
        lambda x: (
            lax.top_k(x.round(), 70),
            lax.top_k(x.astype(np.uint8), 1),
            lax.approx_min_k(x, 5),
        ),
        abs(normal(2, 90)) * 9,
    ),
    "ties of an approximate top k": (
        lambda x: (
            lax.approx_max_k(x, 5),
            lax.approx_max_k(x, 1),
            # XLA sorts these unstably, and its releases differ in which of equal entries comes first.
            *(
                (values, indices if jax.__version_info__ < (0, 11) else x[indices])
                for values, indices in (
                    lax.approx_max_k(x.astype("f2"), 5),
                    lax.approx_min_k(x, 20),
                )
            ),
        ),
        integers(0, 4, 60, dtype=np.float32),
    ),
    "sort by two keys": (
        lambda a, b: lax.sort((a, b), num_keys=2),
        integers(0, 3, 33, dtype=np.uint8),
        normal(33),
    ),
    "movement": (
        lambda x: (
            lax.pad(x, 9.0, ((-1, 2, 1), (3, -4, 2), (0, 0, 0))),
            jnp.concatenate([x[::-1, :, ::2], x[..., :0], x], 2),
            x.transpose(2, 0, 1).reshape(2, 1, 6, 5),
            jnp.tril(jnp.tile(x[0], (2, 1))),
        ),
        normal(3, 4, 5),
    ),
    "empty": (
        lambda x: (x.sum(0), x.T @ x, x + 1, jnp.pad(x, 1), jnp.sort(x), x.max(0, initial=2.0)),
        normal(0, 3),
    ),
    "bit casts": (
        lambda x, y: (
            [lax.bitcast_convert_type(x, t) for t in (jnp.uint8, jnp.int32, jnp.uint64)]
            + [lax.bitcast_convert_type(y, jnp.int16)]
        ),
        normal(3, 2),
        np.float64(0.1),
    ),
    "scan": (
        with_gradient(lambda h, xs: lax.scan(lambda h, x: (jnp.tanh(h + x),) * 2, h, xs)),
        normal(4),
        normal(6, 4),
    ),
    "loops": (
        lambda n, x: (
            collatz(n),
            lax.fori_loop(2, n, lambda i, y: y + i, x),
            lax.fori_loop(n, 3, lambda i, y: -y, x),
        ),
        np.int32(27),
        normal(3),
    ),
    "branches": (
        lambda i, x: (
            lax.switch(i, [jnp.sin, jnp.cos, jnp.abs], x),
            lax.cond(i > 0, jnp.exp, jnp.negative, x),
        ),
        np.int32(1),
        normal(3),
    ),
    "random numbers": (random_numbers, np.array([7, 4000000000], np.uint32)),
    "random bits": (
        lambda key: [
            lax.rng_bit_generator(key, (3, 3), t) for t in (np.uint8, np.uint32, np.uint64)
        ],
        np.array([5, 2**64 - 2], np.uint64),
    ),
    "annotations": (annotated, normal(4)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    agrees(*PROGRAMS[name])


EDGES = [0, 1, -1, 2, -2, 7, 8, 31, 64, -128, 127]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_integer_edges(dtype):
    values = np.append(np.array(EDGES).astype(dtype), np.array(np.iinfo(dtype).min, dtype))
    binary = (lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    binary += (lax.max, lax.lt, lax.mulhi)
    unary = (lax.clz, lax.population_count, lax.sign, lax.neg, jnp.float32)
    agrees(
        lambda x, y: [f(x, y) for f in binary] + [f(x) for f in unary],
        *(grid.ravel() for grid in np.meshgrid(values, values)),
    )


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
def test_float_edges(dtype):
    values = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 300, -300, 6e4, np.inf, -np.inf, np.nan], dtype)
    unary = (
        lax.sign,
        lax.round,
        jnp.rint,
        lax.is_finite,
        jnp.int8,
        jnp.uint8,
        jnp.int32,
        jnp.bool_,
    )
    agrees(
        lambda x, y: (
            [f(x, y) for f in (lax.max, lax.min, lax.rem, lax.ne, lax.le, lax.nextafter)]
            + [f(x) for f in unary]
            + [lax.reduce_precision(x, 4, 1), jnp.sort(x)]
        ),
        *(grid.ravel() for grid in np.meshgrid(values, values)),
        tolerance=0,
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-11)])
def test_special_functions(dtype, tolerance):
    x = np.array([-30.3, -2, -0.7, 0, 1e-3, 0.4, 1, 2, 5.5, 19.9, 21, 1e4], dtype)
    p = np.array([-1, -0.99999, -0.9, -1e-9, 0, 0.3, 0.6, 0.995, 1 - 1e-14, 1, 2, np.nan], dtype)
    agrees(
        lambda x, p: (
            [f(x) for f in (lax.lgamma, lax.digamma, lax.bessel_i1e, lax.erfc, lax.asinh)],
            [f(p) for f in (lax.erf_inv, lax.acos, lax.atanh)],
            special.zeta(2 + p * p, abs(x) + 0.5),
            special.polygamma(jnp.arange(12) % 4, abs(x) + 0.5),
        ),
        x,
        p,
        tolerance=tolerance,
    )


def with_symbolic_batch(x, w):
    ramp = jnp.arange(x.shape[0])
    image = convolve(NHWC, feature_group_count=2)(x.reshape(-1, 2, 1, 2), w.reshape(3, 1, 1, 4))
    return (
        jax.nn.softmax(x @ w + ramp[:, None]).reshape(-1)[1:],
        (x.mean(0), jnp.sort(x, 0), lax.top_k(x, 2), jnp.cumsum(x, 1), jnp.pad(x[::-1], 1)),
        (x.at[ramp, ramp % 4].add(1.0), with_gradient(pool)(x.reshape(-1, 2, 2)), image),
    )


def test_symbolic_sizes():
    model = jax.jit(with_symbolic_batch)
    shapes = jax.export.symbolic_args_specs((normal(2, 4), normal(4, 3)), ("n, 4", None))
    arguments = normal(5, 4), normal(4, 3)
    text = jax.export.export(model)(*shapes).mlir_module()
    program = check(text, arguments, jax.tree.leaves(model(*arguments)), 1e-5)
    assert program(normal(1, 4), normal(4, 3))[0].shape == (2,)


@pytest.mark.parametrize("mode", ["drop", "clip", "promise_in_bounds"])
def test_windows_that_lie_partly_outside(mode):
    starts = np.stack(np.meshgrid(np.arange(-3, 7), np.arange(-3, 7)), -1).reshape(-1, 2)
    boxes = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    rows = lax.ScatterDimensionNumbers((1,), (0,), (1, 0))
    batched = lax.ScatterDimensionNumbers((1,), (), (1,), (0,), (0,))
    taken = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
    read = "fill" if mode == "drop" else mode
    agrees(
        lambda x, i, u: (
            [f(x, i, u, boxes, mode=mode) for f in (lax.scatter_add, lax.scatter_max)],
            lax.scatter_add(x, i, u[:, :1], boxes, mode=mode),
            lax.scatter_add(x, i, u[:, 0], rows, mode=mode),
            lax.scatter(x, i[44:49, :1], u[:5, 0], batched, mode=mode),
            [lax.scatter(x, i[k : k + 1], u[:1], boxes, mode=mode) for k in (32, 44, 47)],
            lax.scatter(x, np.int32([[4, 1]]), u[:1], boxes, mode=mode),
            jax.vjp(lambda x: lax.gather(x, i, taken, (2, 3), mode=read), x)[1](u),
        ),
        normal(5, 6),
        starts.astype(np.int32),
        normal(100, 2, 3),
    )


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_of_matrices_that_are_not_positive_definite(upper):
    root = normal(3, 3)
    diagonals = [1, 1, 0], [0, 1, 1], [1, -1, 1], [1, 1, np.inf]
    given = [root @ root.T + np.eye(3), np.ones((3, 3)), root + root.T, *map(np.diag, diagonals)]
    factor, given = jax.jit(lambda a: jnp.linalg.cholesky(a, upper=upper)), np.float32(given)
    text = factor.trace(given).lower(lowering_platforms=("tpu",)).as_text()
    check(text, [given], [factor(given)], 1e-5)


@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_PHILOX", "RNG_DEFAULT"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_random_bits_and_the_next_state(algorithm, dtype):
    shapes = [(), (1,), (7,), (2, 3), (3, 4, 2), (3, 5, 5), (1, 3, 1), (3, 0)]
    chosen = getattr(lax.RandomAlgorithm, algorithm)
    agrees(
        lambda key: [
            lax.rng_bit_generator(key, shape, dtype, chosen)
            for shape in (shapes if dtype is np.uint32 else shapes[::5])
        ],
        np.array([0x123456789ABCDEF, 2**64 - 3], np.uint64),  # The counter wraps around.
    )


@pytest.mark.parametrize(
    "name", ["F16_F16_F16", "BF16_BF16_F32", "BF16_BF16_F32_X3", "F64_F64_F64"]
)
def test_dot_algorithms(name):
    agrees(lambda a, b: jnp.dot(a, b, precision=name), normal(4, 8), normal(8, 3))


def test_lapack_is_named():
    text = jax.jit(jnp.linalg.eigvals).lower(normal(3, 3)).as_text()
    with pytest.raises(CompileError, match=r"@lapack_sgeev\w*, and foreign custom calls"):
        insitu.compile(text)
