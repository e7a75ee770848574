"""`insitu.jit` against JAX."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from support.tools import require_module

import insitu

jax = require_module("jax")
jnp = jax.numpy


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_matches(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=1e-4, atol=1e-5)


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


def test_a_training_step_over_pytrees():
    def loss(layers, batch):
        x = batch["x"]
        for layer in layers:
            x = jnp.tanh(x @ layer.weight + layer.bias)
        return ((x - batch["y"]) ** 2).mean()

    def step(layers, *, batch, unused=None):
        value, grads = jax.value_and_grad(loss)(layers, batch)
        return {"loss": value, "new": jax.tree.map(lambda p, g: p - g, layers, grads), "no": None}

    layers = [Layer(normal(5, 7), normal(7)), Layer(jnp.asarray(normal(7, 3)), normal(3))]
    keywords = {"unused": normal(2), "batch": {"y": normal(4, 3), "x": normal(5, 4).T}}
    assert_matches(
        insitu.jit(step, check=True)(layers, **keywords), jax.jit(step)(layers, **keywords)
    )


def test_a_scan_that_closes_over_weights():
    weight = normal(20, 20)

    def run(xs):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h @ weight.T + x), h.sum()), xs[0], xs)

    assert_matches(insitu.jit(run)(normal(3, 20)), jax.jit(run)(normal(3, 20)))


def test_one_compilation_for_each_signature():
    traces = []
    fast = insitu.jit(lambda x, y: traces.append(x) or x * y)
    x = normal(3)
    for same in (x, x + 1, jnp.asarray(x), x.astype(np.float64)):
        for number in (2.0, 3.0):
            assert_matches(fast(same, number), np.float32(same) * number)
    assert len(traces) == len(fast.programs) == 1
    fast(normal(4), 2.0), fast(x, 2), fast(x, np.float32(2))
    assert len(traces) == 4


def test_python_numbers_are_weakly_typed():
    fast, x = insitu.jit(jnp.multiply), jnp.asarray(normal(3), jnp.bfloat16)
    assert_matches(fast(x, 2.0), x * 2.0)
    assert_matches(fast(x, np.float32(2)), x * np.float32(2))


def test_x64_is_followed():
    fast, x = insitu.jit(lambda x: x / 3), np.arange(3.0)
    assert fast(x).dtype == np.float32
    with jax.enable_x64(True):
        assert fast(x).dtype == np.float64


@pytest.mark.parametrize("option", [{"static_argnums": 1}, {"static_argnames": "fill"}])
def test_static_arguments_by_position_or_name(option):
    @insitu.jit(**option)
    def shifted(x, fill=0):
        """Documented."""
        return x + (len(fill) if isinstance(fill, str) else fill)

    x = np.arange(3, dtype=np.int32)
    assert (shifted.__name__, shifted.__doc__) == ("shifted", "Documented.")
    assert_matches([shifted(x), shifted(x, "ab"), shifted(x, fill="abc")], [x, x + 2, x + 3])
    assert (shifted(x, 1).dtype, shifted(x, 1.0).dtype) == (np.int32, np.float32)
    with pytest.raises(insitu.InputError, match="list, which is not hashable"):
        shifted(x, [])


def test_a_donated_array_is_updated_in_place():
    @insitu.jit(donate_argnames="cache")
    def store(row, cache, position):
        return {"keys": cache["keys"].at[position].set(row)}

    keys, row = np.zeros((100, 4), np.float32), normal(4)
    assert store(row, {"keys": keys}, 3)["keys"] is keys
    assert store(position=4, cache={"keys": keys}, row=row)["keys"] is keys
    assert_matches(keys, jnp.zeros((100, 4)).at[3:5].set(row))
    frozen = jnp.zeros((100, 4))
    assert store(row, {"keys": frozen}, 0)["keys"].any() and not frozen.any()


def test_random_keys():
    def draw(key):
        key, other = jax.random.split(key)
        return key, jax.random.uniform(other, (5,))

    (key, values), expected = insitu.jit(draw)(jax.random.key(1)), draw(jax.random.key(1))
    assert key == expected[0]
    assert_matches(values, expected[1])


def test_under_jax_transformations_and_as_a_method():
    class Model:
        @insitu.jit(static_argnums=0)
        def square(self, x):
            return x * x

    model, x = Model(), normal(3)
    assert_matches(jax.vmap(jax.grad(model.square))(x), 2 * x)
    assert_matches(insitu.jit(lambda x: model.square(x) + 1)(x), x * x + 1)
    with ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(model.square, [x] * 4)), [x * x] * 4)
    assert len(Model.square.programs) == 1


def test_no_arguments_and_no_results():
    assert_matches(insitu.jit(lambda: jnp.eye(2))(), jnp.eye(2))
    assert insitu.jit(lambda x: None)(1) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: insitu.jit(3), "expected a function"),
        (lambda: insitu.jit(lambda x: x, static_argnums=1), "static_argnums has 1"),
        (lambda: insitu.jit(lambda x: x, donate_argnames="y"), "'y', which is no parameter"),
        (lambda: insitu.jit(lambda x: x, static_argnums=0, donate_argnames="x"), "both static"),
        (lambda: insitu.jit(lambda x: x, static_argnums="x"), "must be one int or several"),
        (lambda: insitu.jit(lambda x: x)("text"), "name that argument in static_argnums"),
        (lambda: insitu.jit(lambda x: jnp.fft.fft(x))(normal(4)), "FFT|complex"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(insitu.InsituError, match=message):
        call()


def test_linear_algebra_needs_no_lapack():
    def solve(a, b):
        return jnp.linalg.solve(a, b), jnp.linalg.cholesky(a @ a.T)

    a, b = normal(4, 4) + 4 * np.eye(4, dtype=np.float32)[::-1], normal(4)
    assert_matches(insitu.jit(solve)(a, b), solve(a, b))


def test_an_error_names_the_line_of_python():
    def spectrum(x):
        return jnp.linalg.eigvalsh(x + 1)

    line = spectrum.__code__.co_firstlineno + 1
    with pytest.raises(insitu.CompileError, match=rf"(?s)lapack.*test_jit.py:{line}:\d+: note"):
        insitu.jit(spectrum)(normal(3, 3))


def test_a_closure_over_a_traced_value():
    x = normal(3)
    assert_matches(jax.grad(lambda w: insitu.jit(lambda a: a @ w)(x))(x), jnp.asarray(x))


def test_settings_that_change_values_are_part_of_the_signature():
    def draw(key):
        return jax.random.bits(key, (3,))

    fast, key = insitu.jit(draw), jax.random.key(0)
    for setting in (True, False):
        with jax.threefry_partitionable(setting):
            assert_matches(fast(key), draw(key))


def repeated(x, times):
    return jnp.tile(x, times)


@insitu.jit
def doubled(x):
    return x + x


def test_a_function_pickles_with_its_options_or_by_its_name():
    function, x = insitu.jit(repeated, static_argnames="times", threads=3), normal(3)
    function(x, 2)
    received = pickle.loads(pickle.dumps(function))
    assert_matches(received(x, 3), np.tile(x, 3))
    assert [program.threads for program in received.programs] == [3]
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def masked_exponentials(y):
    kept = jnp.arange(y.shape[1]) % 3 > 0
    return jnp.where(kept, jnp.exp(y - jnp.where(kept, y, -jnp.inf).max(1, keepdims=True)), 0)


def rescaled(y):
    return (most := jnp.maximum(y, 1.0)), jnp.exp(y - most)


@pytest.mark.parametrize("use", [lambda y: jax.nn.softmax(y.T), masked_exponentials, rescaled])
def test_a_product_less_its_maximum_is_zero(use):
    x, scale = normal(37, 219), np.float32(1.7e10)
    assert_matches(insitu.jit(lambda x: use(x * scale))(x), use(x * scale))
