"""Programs that `jax.export` leaves symbolic, against JAX."""

import dataclasses
from functools import partial

import numpy as np
import pytest

import insitu
from insitu.importers.model import read_model

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

NHWC = ("NHWC", "HWIO", "NHWC")
KERNEL = np.arange(54, dtype=np.float32).reshape(3, 3, 2, 3) % 5 - 2


def exported(function, *specs):
    scope = jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(spec, scope=scope) for spec in specs]
    types = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.export.export(jax.jit(function, keep_unused=True))(*types).mlir_module()


def conv(x, kernel=KERNEL, stride=2, **options):
    strides = (stride, stride)
    return lax.conv_general_dilated(x, kernel, strides, "SAME", dimension_numbers=NHWC, **options)


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3), (1, 2), "SAME")


def random_bits(algorithm):
    key = np.arange(4, dtype=np.uint32)
    return lambda x: lax.rng_bit_generator(key, x.shape, algorithm=algorithm)


def gradients(function):
    return lambda *xs: jax.grad(lambda xs: (function(*xs) ** 2).sum())(xs)


CASES = {
    "cumsum": (lambda x: (x.cumsum(1), lax.cummax(x, 0, reverse=True)), "a, b"),
    "cumsum of a product of sizes": (lambda x: x.reshape(-1).cumsum(), "a, b"),
    "same pooling": (pool, "a, b"),
    "pooling's gradient": (gradients(pool), "a, b"),
    "symbolic window": (
        lambda x, y: lax.reduce_window(x, 0.0, lax.add, y.shape, y.shape, "SAME"),
        *("a", "b"),
    ),
    "window that is no running sum": (
        lambda x, y: lax.reduce_window(x, 0.0, lax.add, y.shape, (1,), [(len_(y) - 1, 0)]),
        *("a", "b"),
    ),
    "strided same convolution": (conv, "1, a, b, 2"),
    "convolution's gradients": (gradients(partial(conv, stride=1)), "a, b, 4, 2", "3, 3, 2, 3"),
    "symbolic groups": (
        lambda x, k: conv(x, k, 1, feature_group_count=2),
        *("1, 3, 3, 2*a", "2, 1, a, 2*b"),
    ),
    "pad": (lambda x, y: lax.pad(x, 7.0, [(1 - len_(y), len_(y), len_(y) - 1)]), "a", "b"),
    "crop": (lambda x: lax.pad(x, 7.0, [(-1, 2, 0), (2, -1, 1)]), "a, b"),
    "slices": (lambda x: (x[::-2, 1:], x[:, -1], jnp.roll(x, 1, 1), jnp.tril(x)), "a, b"),
    "dynamic slice": (lambda x, y: lax.dynamic_slice(x, [2], y.shape), "b + 1", "b"),
    "take": (lambda x, y: (x[y.astype(int)], x.at[y.astype(int)].add(1)), "a, 2", "b"),
    "sort": (lambda x: (jnp.sort(x, 0), jnp.argsort(x), x.argmax(1)), "a, b"),
    "top_k": (lambda x: (lax.top_k(x, x.shape[0]), lax.top_k(x, 2)), "a, a + 1"),
    "approximate top_k": (
        lambda x: (lax.approx_max_k(x, x.shape[0])[0], lax.approx_min_k(x, 2)[0]),
        "a, a + 1",
    ),
    "philox": (random_bits(lax.RandomAlgorithm.RNG_PHILOX), "a, b"),
    "threefry": (random_bits(lax.RandomAlgorithm.RNG_THREE_FRY), "a, b, 3"),
    "uniform": (lambda x: jax.random.uniform(jax.random.key(1), x.shape), "a, b"),
    "scan": (lambda x: lax.scan(lambda c, r: (c + r, c * r), x[0], x), "a, b"),
    "reshapes": (lambda x: jnp.tile(x.reshape(-1, 2).T, (2, 1)).mean(1), "a, 2*b"),
}


def len_(array):
    return array.shape[0]


@pytest.mark.parametrize("name", CASES)
def test_against_jax(name):
    function, *specs = CASES[name]
    program = insitu.compile(exported(function, *specs), threads=1, heap=False)
    generator = np.random.default_rng(0)
    for sizes in ({"a": 1, "b": 1}, {"a": 5, "b": 4}):
        shapes = [eval(f"({spec},)", {}, sizes) for spec in specs]
        arguments = [generator.integers(-4, 5, shape).astype(np.float32) for shape in shapes]
        expected = jax.tree.leaves(jax.jit(function)(*arguments))
        for got, wanted in zip(program(*arguments), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)


def test_a_running_sum_is_one_pass():
    program = insitu.compile(exported(jnp.cumsum, "n"), threads=1)
    assert program.arena_bytes == 0  # The windows would need a padded copy.
    assert program(np.ones(1 << 20, np.float32))[0][-1] == 1 << 20


def test_names_and_derived_sizes():
    text = exported(lambda x, y: {"sum": x.sum(1) + y}, "batch, 2*half + 1", "batch")
    program = insitu.compile(text, sizes={"half": 3, "batch": (1, 9)})
    ports = [(port.name, port.shape) for port in (*program.inputs, *program.outputs)]
    assert ports == [("x", (None, 7)), ("y", (None,)), ("result['sum']", (None,))]
    assert program.arena_bytes is not None


def test_a_variable_settles_every_size_that_is_a_formula_of_it():
    specs = "past", "n", "2*n + 1", "past + n", "n*past"
    text = exported(lambda *xs: sum(x.sum() for x in xs), *specs)
    program = insitu.compile(text, sizes={"n": 2, "past": (1, 4)})
    assert [port.shape for port in program.inputs] == [(None,), (2,), (5,), (None,), (None,)]
    assert [size.bounds for size in program.names.sizes.values()] == [(1, 4), (3, 6), (2, 8)]
    assert program(*(np.ones(n, np.float32) for n in (3, 2, 5, 5, 6)))[0] == 21
    with pytest.raises(insitu.ExecutionError, match=r"args\[3\].shape\[0\] and the") as raised:
        program(*(np.ones(n, np.float32) for n in (3, 2, 5, 6, 6)))
    assert "{" not in raised.value.message


def test_a_division_of_sizes_is_known_by_what_it_computes():
    text, x = exported(lambda x: x.shape[0] // 3, "3*a"), np.ones(12, np.float32)
    assert insitu.compile(text)(x)[0] == 4
    changed = text.replace("divide %arg0, %arg1", "divide %arg0, %arg0")
    assert changed != text
    assert insitu.compile(changed)(x)[0] == 1


def test_matrices_of_an_open_size():
    def solve(a, b):
        return lax.linalg.triangular_solve(a, b, left_side=True, lower=True, transpose_a=True)

    matrices = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, n, n"), np.float32)
    both = jax.jit(lambda a: solve(lax.linalg.cholesky(a), a))
    # For a CPU, JAX would call LAPACK.
    program = insitu.compile(jax.export.export(both, platforms=["tpu"])(matrices).mlir_module())
    x = np.random.default_rng(0).random((2, 5, 5), np.float32)
    a = x @ x.swapaxes(1, 2) + np.eye(5, dtype=np.float32)
    np.testing.assert_allclose(program(a)[0], both(a), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_weights_of_a_file_never_become_text(dtype, tmp_path):
    weights = np.random.default_rng(0).normal(size=(256, 256)).astype(jnp.dtype(dtype))
    export = jax.export.export(jax.jit(lambda i: jnp.asarray(weights)[i]))(np.int32(0))
    (path := tmp_path / "rows.jax").write_bytes(export.serialize())
    model = read_model(path)
    assert len(model.texts[0].text) < weights.nbytes / 4
    assert np.array_equal(insitu.compile(model)(np.int32(77))[0], weights[77])


def test_an_export_has_to_state_the_types_of_its_module():
    """JAX would convert arguments and results to the stated ones."""
    x = np.float32([1.5, 2.5])
    export = jax.export.export(jax.jit(lambda a, unused, b: a - b))(x, x, x)
    whole = jax.core.ShapedArray((2,), np.int32)
    for side, avals in (("in_avals", (whole,) * 3), ("out_avals", (whole,)), ("out_avals", ())):
        with pytest.raises(insitu.InputError, match="are not those of its module"):
            insitu.compile(dataclasses.replace(export, **{side: avals}))
    shuffled = dataclasses.replace(export, module_kept_var_idx=(2, 0))
    assert np.array_equal(insitu.compile(shuffled)(x, x, 2 * x)[0], shuffled.call(x, x, 2 * x))


def test_an_export_with_keys_and_gradients_of_integers():
    def function(key, unused_key, n, narrow):
        return jax.random.split(key), jax.grad(lambda n: n * 2.0, allow_int=True)(n)

    key = jax.random.key(3)
    others = np.int32(1), np.zeros(2, jnp.float8_e4m3fn)
    program = insitu.compile(jax.export.export(jax.jit(function))(key, key, *others))
    words = np.asarray(jax.random.key_data(key))
    found, _ = program(words, words, *others)
    assert np.array_equal(found, jax.random.key_data(jax.random.split(key)))
