"""A loop that adds slices to what it carries costs the slices, and keeps the signs of zeros."""

import numpy as np
import pytest
from support.tools import require_module

import insitu
from insitu import ir
from insitu.dialects import linalg
from insitu.pipeline import stages

jax = require_module("jax")
jnp, lax = jax.numpy, jax.lax

ROWS = 40


def row(c, i):
    return lax.dynamic_slice(c, (i, 0), (1, 3))


STEPS = {
    "dynamic slices": lambda c, i: lax.dynamic_update_slice(c, 2 * row(c, i - 1), (i, 0)),
    "several reads": lambda c, i: c.at[i].set(c[i - 1] - c[i + 1] + c[i]),
    "static slices": lambda c, i: c.at[:2].add(c[3:5]).at[i].set(-c[7]),
    "elements": lambda c, i: c.at[i, 1].set(3 * c[i - 1, 2]),
    "gathers": lambda c, i: c.at[i].set(c[jnp.array([0, 3, 3, 9]) + i].sum(0)),
    "inner loops": lambda c, i: lax.fori_loop(0, 12, lambda j, c: c.at[i + j].set(-c[j]), c),
    "branches": lambda c, i: c.at[i].set(lax.cond(i % 3 == 0, lambda: c[i + 2], lambda: -c[1])),
}


@pytest.fixture
def whole_passes(monkeypatch):
    """The ops over all of a carried tensor that each trip of a loop runs."""
    found, read_early = [], stages.read_before_updates

    def spy(module):
        for op in module.walk():
            if linalg.is_structured(op) and op.parent_op.name == "scf.for":
                found.extend([op.name] * (op.result.type.shape == (ROWS, 3)))
            elif op.name == "scf.for" and op.parent_op.name == "scf.for":  # A flag that starts set.
                found.extend(op.name for x in op.operands if x.type is ir.I1 and x.op)
        read_early(module)

    monkeypatch.setattr(stages, "read_before_updates", spy)
    return found


def assert_same_bits(ours, theirs):
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


@pytest.mark.parametrize("name", STEPS)
def test_the_gradient_of_a_scan(name, whole_passes, monkeypatch):
    def pull_back(x, cotangent):
        def run(x):
            return lax.scan(lambda c, i: (STEPS[name](c, i), None), x, jnp.arange(1, 20))[0]

        return jax.vjp(run, x)[1](cotangent)[0]

    x = np.random.default_rng(0).choice(np.float32([-0.0, 0.0, 1, -2]), (ROWS, 3))
    ours = insitu.jit(pull_back, cache=False)(x, x)
    assert not whole_passes
    np.testing.assert_array_equal(ours, jax.jit(pull_back)(x, x))
    # XLA drops some additions of zero, so the signs are those of the program as it is written.
    monkeypatch.setattr(stages, "add_in_slices", lambda *_: False)
    assert_same_bits(ours, insitu.jit(pull_back, cache=False)(x, x))
    assert whole_passes


@pytest.mark.parametrize("strict_fp", [False, True])
def test_a_negative_zero_lasts_while_only_such_are_added(strict_fp, whole_passes):
    def run(x, places, count):
        def step(i, c):
            return c + lax.dynamic_update_slice(jnp.zeros_like(c), x[:2], (places[i], 0))

        return lax.fori_loop(0, count, step, x)

    x, places = np.full((ROWS, 3), -0.0, np.float32), np.int32([4, 4, 5, 9, 5])
    ours, expected = insitu.jit(run, strict_fp=strict_fp, cache=False), x
    for count, place in enumerate(places):
        assert_same_bits(ours(x, places, count), expected)
        expected = expected + np.pad(x[:2], [(place, ROWS - 2 - place), (0, 0)])
    assert not whole_passes


def test_a_loop_that_stores_negative_zeros_adds_everything():
    def run(x):
        def step(i, c):
            return (c + jnp.pad(x[:1], [(0, ROWS - 1), (0, 0)])).at[i].set(x[0])

        return lax.fori_loop(0, 20, step, x)

    x = np.full((ROWS, 3), -0.0, np.float32)
    assert np.flatnonzero(np.signbit(insitu.jit(run)(x)[:, 0])).tolist() == [0, 19]
