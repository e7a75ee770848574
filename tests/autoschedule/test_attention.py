"""Attention in blocks, as frameworks spell it, against their own results."""

import re

import numpy as np
import pytest
from support.differential import assert_preserved
from support.tools import require_module

import insitu
from insitu import importers, simplify, targets
from insitu.autoschedule import attention
from insitu.autoschedule.steps import Steps
from insitu.syntax import parse_module, print_module

jax = require_module("jax")
jnp = jax.numpy

KEYS, DEPTH = 160, 16
LOWEST = np.finfo(np.float32).min


@pytest.fixture
def written(monkeypatch):
    """For each attention that is split, whether it skips keys."""
    found, write = [], attention.write_in_blocks
    monkeypatch.setattr(
        attention, "write_in_blocks", lambda *given: found.append(bool(given[1])) or write(*given)
    )
    return found


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def text_of(function, *specs):
    return jax.export.export(jax.jit(function))(*specs).mlir_module()


def compiled(function, *specs, **options):
    return insitu.compile(text_of(function, *specs), cache=False, **options)


def assert_close(got, wanted):
    np.testing.assert_allclose(np.asarray(got, float), np.asarray(wanted, float), atol=2e-5)


def attending(logits):
    def function(q, k, v, *rest):
        return jax.nn.softmax(logits(q @ k.mT * DEPTH**-0.5, *rest)) @ v

    return function


def band(queries, first, last):
    ahead = np.arange(KEYS) - np.arange(queries)[:, None]
    return (ahead >= first) & (ahead <= last)


MASKS = {
    "minus infinity": lambda s, kept: jnp.where(kept, s, -jnp.inf),
    "a large number": lambda s, kept: jnp.where(kept, s, -1e9),
    "added": lambda s, kept: s + (1 - kept.astype(s.dtype)) * LOWEST,
    "capped": lambda s, kept: 30 * jnp.tanh(s / 30) + jnp.where(kept, 0, -1e9),
}


@pytest.mark.parametrize(("name", "queries"), list(zip(MASKS, (1, 18, 37, 7))))
def test_keys_that_a_mask_excludes_are_not_read(name, queries, written):
    function = attending(MASKS[name])
    q, k, v = normal((4, queries, DEPTH), (4, KEYS, DEPTH), (4, KEYS, 24))
    program = compiled(function, q, k, v, band(queries, 0, 0), threads=2)
    assert written == [True]
    one_sees_none = band(queries, 3, 40) & (np.arange(queries) != queries // 2)[:, None]
    for kept in (band(queries, -KEYS, 0), band(queries, 100, KEYS), one_sees_none):
        assert_close(program(q, k, v, kept)[0], function(q, k, v, kept))
    wanted = np.array(function(q, k, v, kept := band(queries, 33, 50)))
    for array in (k, v):
        array[:, :32] = array[:, 96:] = np.nan
    assert_close(program(q, k, v, kept)[0], wanted)


def test_a_bias_that_the_scores_make_up_for_excludes_nothing():
    function = attending(lambda s, bias: s + bias)
    q, k, v, bias = normal((4, 16, DEPTH), (4, KEYS, DEPTH), (4, KEYS, DEPTH), (KEYS,))
    q[:], k[:, -1], bias[100:] = 1, 1e10, -1e10
    assert_close(compiled(function, q, k, v, bias)(q, k, v, bias)[0], function(q, k, v, bias))


def grouped(q, k, v, start):
    """The heads lie within the tokens, those of the keys are repeated, and the mask is computed."""
    k, v = (jnp.repeat(x.reshape(x.shape[0], 2, DEPTH), 3, 1).swapaxes(0, 1) for x in (k, v))
    scores = q.reshape(q.shape[0], 6, DEPTH).swapaxes(0, 1) @ (k.mT * 0.25)
    kept = jnp.arange(k.shape[1]) <= start + jnp.arange(q.shape[0])[:, None]
    found = jax.nn.softmax(jnp.where(kept, scores, -jnp.inf)) @ v
    return found.swapaxes(0, 1).reshape(q.shape)


def test_open_sizes_and_grouped_heads(written):
    queries, keys = jax.export.symbolic_shape("queries, keys")
    shapes = (queries, 6 * DEPTH), (keys, 2 * DEPTH), (keys, 2 * DEPTH)
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    sizes = {"queries": (1, 64), "keys": (1, 512)}
    program = compiled(grouped, *specs, np.int32(0), sizes=sizes, threads=1, check=True)
    assert written == [True]
    assert program.arena_bytes < 512 * 6 * DEPTH * 4 / 2  # Half of the keys, were they repeated.
    for queries, keys, start in ((1, 1, 0), (1, 300, 200), (35, 203, 190), (17, 5, -1)):
        arrays = normal((queries, 6 * DEPTH), (keys, 2 * DEPTH), (keys, 2 * DEPTH))
        assert_close(program(*arrays, np.int32(start))[0], jax.jit(grouped)(*arrays, start))


def test_the_rewrite_keeps_what_the_interpreter_gives(written):
    def split(module):
        simplify.inline(module)
        simplify.canonicalize(module)
        simplify.cse(module)
        attention.split_attention(module, Steps(targets.named("neon")._replace(l1_bytes=64), False))

    arrays = [*normal((9, 6 * DEPTH), (21, 2 * DEPTH), (21, 2 * DEPTH)), np.int32(2)]
    importers.lower_to_linalg(module := parse_module(text_of(grouped, *arrays)))
    assert_preserved(print_module(module), arrays, split, tolerance=1e-5)
    assert written == [True]


def guarded(scores):
    """As PyTorch's attention: a query that sees no key gives zeros."""
    highest = scores.max(-1, keepdims=True)
    powers = jnp.exp(scores - jnp.where(highest == -jnp.inf, 0, highest))
    total = powers.sum(-1, keepdims=True)
    return powers / jnp.where(total == 0, 1, total)


def with_a_sink(scores):
    highest = jnp.maximum(scores.max(-1, keepdims=True), 2.0)
    powers = jnp.exp(scores - highest)
    return powers / (powers.sum(-1, keepdims=True) + jnp.exp(2 - highest))


def divided_last(scores, v):
    powers = jnp.exp(scores - scores.max(-1, keepdims=True))
    return powers @ v / powers.sum(-1, keepdims=True)


SPELLINGS = {
    "guarded": lambda s, v: guarded(s) @ v,
    "sink": lambda s, v: with_a_sink(s) @ v,
    "without NaN": lambda s, v: jnp.where(jnp.isnan(p := jax.nn.softmax(s)), 0, p) @ v,
    "divided last": divided_last,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_blocks_of_keys_keep_what_is_not_finite(name):
    def function(q, k, v, bias):
        return SPELLINGS[name](q @ k.T + bias, v)

    keys = 4001
    arrays = q, _, v, bias = normal((17, 8), (keys, 8), (keys, 16), (17, keys))
    program = compiled(function, *arrays, threads=1)
    assert program.arena_bytes < 16 * keys * 4 / 4
    bias[0], bias[1, :-3], bias[2, 5:], bias[3] = -np.inf, -np.inf, -np.inf, LOWEST
    bias[4, 0], bias[5, -1], bias[6, 700], bias[7], q[8, 0] = np.nan, np.nan, np.inf, -1e4, np.nan
    bias[9], bias[10] = np.arange(keys), -np.arange(keys)
    v[:, 0], v[900, 1] = 1e30 if name == "divided last" else 2e38, np.nan
    for last in (11, 0, 4, 6):  # The last query goes alone.
        bias[-1] = bias[last]
        np.testing.assert_allclose(program(*arrays)[0], jax.jit(function)(*arrays), 2e-4, 2e-5)


def test_scratch_does_not_grow_with_an_open_number_of_keys(written):
    def function(q, k, v):
        return jax.nn.softmax(q @ k.T) @ v

    (keys,) = jax.export.symbolic_shape("keys")
    spec = jax.ShapeDtypeStruct((keys, DEPTH), np.float32)
    (q,) = normal((33, DEPTH))
    program = compiled(function, q, spec, spec, sizes={"keys": (1, 1 << 20)}, threads=1)
    assert written == [False] and program.arena_bytes < 1 << 16
    for count in (1, 9000):
        k, v = normal((count, DEPTH), (count, DEPTH))
        assert_close(program(q, k, v)[0], jax.jit(function)(q, k, v))


def test_long_values_that_lie_between_those_of_other_heads(written):
    def function(*arrays):
        return attending(lambda s: s)(*(x.swapaxes(0, 1) for x in arrays)).swapaxes(0, 1)

    arrays = normal((258, 2, DEPTH), (2100, 2, DEPTH), (2100, 2, 64))
    program = compiled(function, *arrays, threads=1)
    assert_close(program(*arrays)[0], function(*arrays))
    assert written == [False] and program.arena_bytes < 258 * 2100 * 4


def test_the_constants_of_a_mask_push_no_sums_out_of_the_registers():
    arrays = [*normal(*[(2, KEYS, 64)] * 3), band(KEYS, 0, 0)]
    code = compiled(attending(MASKS["minus infinity"]), *arrays, target="x86-64-v3", threads=1)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t[^j].*\n)+)\tj\w+\t\1$", code.assembly, re.MULTILINE)
    tiles = [body for _, body in loops if body.count("vfmadd231ps") >= 12 and "vmaxps" not in body]
    assert tiles and not any(re.search(r"%ymm\d+, -?\d*\(%rsp\)", body) for body in tiles)


def test_layers_that_share_a_mask(written):
    def function(q, k, kept):
        layer = attending(MASKS["minus infinity"])
        return layer(layer(q, k, k, kept), k, k, kept)

    arrays = [*normal((4, 16, DEPTH), (4, KEYS, DEPTH)), band(16, 20, 60)]
    assert_close(compiled(function, *arrays)(*arrays)[0], function(*arrays))
    assert written == [True, True]


def masked(scores):
    return jnp.where(jnp.arange(KEYS) < 50, scores, -jnp.inf)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (lambda s: jax.nn.softmax(s), [False]),
        (lambda s: jax.nn.softmax(masked(s)) + 0.01, [False]),
        (lambda s: jax.nn.softmax(-jnp.where(jnp.arange(KEYS) < 50, -s, -1e9)), [False]),
        (lambda s: jax.nn.softmax(masked(s)) / jnp.abs(s).sum(-1, keepdims=True), [False]),
        (lambda s: jax.nn.softmax(s, -2), []),
        (lambda s: jax.nn.softmax(s) * jax.nn.softmax(s.mT), []),
    ],
)
def test_other_weights_keep_all_keys(weights, expected, written):
    def function(q, k, v):
        return weights(q @ k.mT) @ v

    arrays = normal(*[(2, KEYS, 8)] * 3)
    assert_close(compiled(function, *arrays)(*arrays)[0], function(*arrays))
    assert written == expected


def test_a_reduction_along_other_keys_is_no_attention(written):
    def function(q, k, v, bias):
        return jnp.exp(bias - (q @ k.T).max(-1, keepdims=True)) @ v

    arrays = normal((70, 8), (200, 8), (KEYS, 8), (70, KEYS))
    assert_close(compiled(function, *arrays)(*arrays)[0], function(*arrays))
    assert not written


def test_narrow_floats_and_strict_order(written):
    def function(q, k, v):
        return jax.nn.dot_product_attention(*(x.astype(float) for x in (q, k, v)), is_causal=True)

    arrays = [x.astype(np.float16) for x in normal((2, 70, 4, 8), (2, 70, 2, 8), (2, 70, 2, 8))]
    for strict_fp in (False, True):
        program = compiled(function, *arrays, strict_fp=strict_fp)
        assert_close(program(*arrays)[0], function(*arrays))
    assert written == [True, False]
