"""`jax.debug.print` and other callbacks under `insitu.jit`."""

import gc

import numpy as np
import pytest
from support.tools import require_module

import insitu
from insitu.errors import CompileError, ExecutionError

jax = require_module("jax")
jnp, lax = jax.numpy, jax.lax

X = np.float32([[1, 2.5], [-3, 4]])


def assert_prints_as_jax(capsys, function, *arguments):
    with jax.disable_jit():
        function(*map(jnp.asarray, arguments))
    expected = capsys.readouterr().out
    insitu.jit(function)(*arguments)
    assert capsys.readouterr().out == expected != ""


@pytest.mark.parametrize("ordered", [False, True])
def test_in_order_inside_loops_and_branches(capsys, ordered):
    def say(text, *values):
        jax.debug.print(text, *values, ordered=ordered)

    @jax.jit
    def step(c, i):
        lax.cond(i % 2 == 0, lambda: say("even {} {}", i, c), lambda: say("odd"))
        return c.at[0].add(1), None

    def function(x):
        say("first {}", x.T)
        x, _ = lax.scan(step, x, jnp.arange(3))
        lax.while_loop(
            lambda n: n < x[0, 0], lambda n: (say("{:.2f}", n), n + 1)[1], jnp.float32(2)
        )
        say("last {}", x[:, 1])
        return x

    assert_prints_as_jax(capsys, function, X)


def test_values_of_every_kind(capsys):
    def function(x):
        values = x > 0, (x * 50).astype(jnp.int8).astype(jnp.uint8), x.astype(jnp.bfloat16), x[:0]
        jax.debug.print("{} {} {} {} {z} {tree}", *values, z=x + 2j, tree={"a": x[0, 0], "b": "c"})
        jax.debug.print("{} {k.shape} {k[1]}", jax.random.key(3), k=x)

    assert_prints_as_jax(capsys, function, X)


def test_under_transformations(capsys):
    @jax.custom_jvp
    def double(x):
        jax.debug.print("double {}", x)
        return 2 * x

    double.defjvp(lambda xs, ts: (double(*xs), 2 * ts[0]))

    def function(x):
        y = jax.vmap(jax.grad(lambda row: jax.checkpoint(double)(row).sum()))(x)
        return jnp.linalg.solve(double(x), y)

    assert_prints_as_jax(capsys, function, X)


def test_a_callback_keeps_its_arrays():
    seen = []

    def step(_, x):
        jax.debug.callback(seen.append, x)
        return x + 1

    insitu.jit(lambda x: lax.fori_loop(0, 3, step, x))(X)
    np.testing.assert_array_equal(seen, [X, X + 1, X + 2])


def test_what_lacks_python_refuses(tmp_path):
    fast = insitu.jit(lambda x: jax.debug.print("{}", x))
    fast(X)
    (program,) = fast.programs
    with pytest.raises(CompileError, match="prints through the runner"):
        program.save(tmp_path / "model.o")
    del fast
    gc.collect()
    with pytest.raises(ExecutionError, match="gone or in another process"):
        program(X)


@pytest.mark.parametrize("ordered", [None, False, True])
def test_callbacks_with_results_are_refused(ordered):
    def function(x):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        if ordered is None:
            return jax.pure_callback(np.sin, shape, x)
        return require_module("jax.experimental").io_callback(np.sin, shape, x, ordered=ordered)

    with pytest.raises(CompileError, match="calls back into Python"):
        insitu.jit(function)(X)
