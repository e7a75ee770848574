"""`insitu.jit` against JAX."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from support.tools import require_module

import insitu

jax = require_module("jax")
jnp = jax.numpy
jax_lowering = require_module("insitu.importers.jax.lowering")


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
        return jnp.linalg.eigvals(x + 1)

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


def weights_inside_a_jit(weight):
    return jax.jit(lambda x: x @ weight)


def weights_inside_a_branch(weight):
    return lambda x: jax.lax.cond(x[0, 0] > 0, weights_inside_a_jit(weight), lambda x: -x, x)


def weights_beside_lapack(weight):
    return lambda x: jnp.linalg.solve(x @ x.T + jnp.eye(2), weights_inside_a_jit(weight)(x))


@pytest.mark.parametrize(
    "model",
    [
        lambda weight: lambda x: x @ weight,
        lambda weight: lambda x: x @ jnp.asarray(weight) @ weight[::-1],
        weights_inside_a_jit,
        weights_inside_a_branch,
        weights_beside_lapack,
    ],
)
def test_weights_are_constants(model):
    function, x = model(normal(40, 40)), abs(normal(2, 40))
    fast = insitu.jit(function)
    assert_matches(fast(x), jax.jit(function)(x))
    assert len(fast.programs[0].signature.inputs) == 1


def test_closed_over_keys():
    keys = jax.random.split(jax.random.key(0), 300)

    def draw(i):
        return jax.random.normal(keys[i], (5,))

    assert_matches(insitu.jit(draw)(7), jax.jit(draw)(7))


def test_powers_of_two_are_as_exact_as_jax_has_them():
    table = np.arange(400, dtype=np.float32) % 20

    def power(x):
        return jnp.exp2(x + table)

    ours, theirs = insitu.jit(power)(1.0), jax.jit(power)(1.0)
    assert abs(ours / 2 ** (table + 1) - 1).max() <= 2 * abs(theirs / 2 ** (table + 1) - 1).max()


def test_ops_newer_than_insitu_are_expanded(monkeypatch):
    monkeypatch.setattr("insitu.importers.jax.lowering.VERSION", "1.0.0")  # Before `stablehlo.tan`.
    x, fast = normal(5), insitu.jit(jnp.tan)
    assert_matches(fast(x), jnp.tan(x))
    assert "stablehlo.tan" not in jax_lowering.lower(jnp.tan, [x], (), ["x"]).text


def test_cleared_caches_are_followed():
    scale, x = [1], normal(3)
    fast = insitu.jit(lambda x: x * scale[0])
    for clear in (jax.clear_caches, fast.clear_cache):
        fast(x)
        scale[0] += 1
        clear()
        assert_matches(fast(x), x * scale[0])
        gc.collect()
        assert len(fast.programs) == 1


def test_any_setting_that_jax_traces_by_is_followed_on_its_own_thread():
    scale, x = jax.make_user_context(1), normal(3)
    fast = insitu.jit(lambda x: x * scale.value + x[None])
    with ThreadPoolExecutor(1) as pool, scale(2):
        assert_matches([fast(x), pool.submit(fast, x).result()], [3 * x[None], 2 * x[None]])
    assert_matches(fast(x), 2 * x[None])
    assert len(fast.programs) == 2
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        fast(x)


@pytest.mark.parametrize("donated", [(), 0])
@pytest.mark.parametrize(("mode", "bad"), [(jax.debug_nans, -1), (jax.debug_infs, 0)])
def test_nans_and_infinities_raise_when_asked(mode, bad, donated):
    fast = insitu.jit(lambda x: jax.lax.log(x.at[0].set(1)), donate_argnums=donated)
    assert not np.isfinite(fast(np.float32([1, bad]))[1])
    with mode(True):
        assert_matches(fast(np.float32([1, 1])), np.float32([0, 0]))
        with pytest.raises(FloatingPointError, match="in log" if donated == () else "in <lambda>"):
            fast(np.float32([1, bad]))


def test_a_nan_that_reaches_no_result_is_no_error():
    with jax.debug_nans(True):
        assert insitu.jit(lambda x: jnp.where(x > 0, jnp.log(x), 0))(-1.0) == 0


def test_disable_jit_runs_the_python():
    fast = insitu.jit(lambda x: x if x > 0 else -x)
    with jax.disable_jit():
        assert fast(-2.0) == 2.0
    assert not fast.programs


def counted(jit):
    count, table = jax.new_ref(0), jax.new_ref(jnp.arange(400.0))

    @jit
    def step(x):
        count[...] += 1
        return x * table[count[...]]

    first = step(2.0)
    table[2] = 7.0
    return first, step(2.0), count[...]


def passed(jit):
    @jit
    def push(state, x):
        state["rows"][state["next"][...]] = x
        state["next"][...] += 1

    states = [{"rows": jax.new_ref(jnp.zeros((3, 2))), "next": jax.new_ref(0)} for _ in "ab"]
    for i in (0, 1, 0):
        push(states[i], normal(2))
    return jax.tree.map(lambda ref: ref[...], states)


def made_inside(jit):
    def running_total(xs):
        total = jax.new_ref(jnp.zeros(2))

        def add(_, x):
            total[...] += x
            return None, total[...]

        return jax.lax.scan(add, None, xs)[1], jax.freeze(total)

    return jit(running_total)(normal(4, 2))


def holding_a_key(jit):
    state = jax.new_ref(jax.random.key(0))

    @jit
    def draw():
        state[...], key = jax.random.split(state[...])
        return jax.random.uniform(key)

    return draw(), draw()


def under_jax(jit):
    total = jax.new_ref(1.0)
    double = jit(lambda: jax.ref.swap(total, (), 2 * total[...]))
    twice = jax.jit(lambda: double() + double())
    fresh = jax.jit(lambda: jit(lambda: jax.ref.swap(total, (), total[...] + 1))())
    return double(), twice(), twice(), fresh(), fresh(), total[...]


def inside_an_inner_jit(jit):
    total = jax.new_ref(jnp.ones(3))
    add = jax.jit(lambda x: jax.ref.addupdate(total, ..., x))
    jit(lambda x: jax.lax.cond(x[0] > 0, add, lambda _: None, x))(np.ones(3, np.float32))
    return total[...]


def beside_a_donation(jit):
    last, x = jax.new_ref(jnp.zeros(3)), normal(3)
    jit(lambda x: jax.ref.set(last, ..., x + 1), donate_argnums=0)(x)
    x[:] = 0
    return last[...]


def as_a_ref_and_as_an_array(jit):
    first, x = jit(lambda x: x[0]), jnp.arange(3.0) + 1
    return first(x), first(jax.new_ref(x + 1)), first(x)


@pytest.mark.parametrize(
    "case",
    [
        *(counted, passed, made_inside, holding_a_key, under_jax, inside_an_inner_jit),
        *(beside_a_donation, as_a_ref_and_as_an_array),
    ],
)
def test_refs(case):
    assert_matches(case(insitu.jit), case(lambda function, **_: jax.jit(function)))


def test_a_ref_that_is_only_read_is_no_result():
    table = jax.new_ref(jnp.arange(5.0))
    fast = insitu.jit(lambda i: table[i])
    assert fast(3) == 3
    assert len(fast.programs[0].signature.results) == 1


def test_refs_have_names_in_the_program():
    total = jax.new_ref(1.0)
    fast = insitu.jit(lambda last: jax.ref.swap(total, (), jax.ref.swap(last, (), 0.0)))
    fast(jax.new_ref(2.0))
    names = fast.programs[0].names
    assert (names.inputs, names.outputs) == (("last", "ref0"), ("result", "new_last", "new_ref0"))


def test_refs_that_alias_are_refused():
    a, b, c = (jax.new_ref(x) for x in (1.0, 2.0, 3.0))
    fast = insitu.jit(lambda x, y: x[...] + y[...] + c[...])
    assert fast(a, b) == 6
    for pair in ((a, a), (a, c)):
        with pytest.raises(insitu.InputError, match="passed twice"):
            fast(*pair)


def test_programs_have_the_functions_own_names():
    def step(params, mode, *rest, scale):
        return {"loss": params["w"] * scale, "rest": rest}

    fast, x = insitu.jit(step, static_argnums=1, donate_argnums=0), normal(2)
    fast({"w": x.copy()}, "train", x, scale=x)
    (program,) = fast.programs
    assert [port.name for port in program.inputs] == ["params['w']", "rest[0]", "scale"]
    assert [port.name for port in program.outputs] == ["result['loss']", "result['rest'][0]"]
