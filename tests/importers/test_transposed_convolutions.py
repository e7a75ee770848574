"""Convolutions of dilated inputs give JAX's values, and multiply no holes."""

import math

import numpy as np
import pytest
from support.stablehlo import check
from support.tools import require_module

import insitu
from insitu.dialects import linalg
from insitu.importers import lower_to_linalg
from insitu.syntax import parse_module

jax = require_module("jax")
lax = jax.lax


def random_case(seed, is_tame):
    """A tame case has no negative padding, nor groups of the batch, across which XLA spreads NaN."""
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 1, 2, 2, 3]))

    def each(*choices):
        return [int(n) for n in rng.choice(choices, rank)]

    is_plain = seed % 2
    strides, dilations = (each(1) if is_plain else each(1, 1, 2, 3) for _ in "ab")
    spreads = [int(rng.integers(2, 5)), *each(1, 2, 3)[1:]]
    padding = list(zip(each(0 if is_tame else -1, 0, 1, 2, 4), each(0, 1, 3)))
    feature_groups, batch_groups = [(1, 1), (1, 1), (2, 1), (1, 1 if is_tame else 2)][
        rng.integers(4)
    ]
    layouts = [tuple(map(int, rng.permutation(rank + 2))) for _ in "abc"]
    channels, features = rng.integers(1, 3, 2)
    shapes = (
        [2 * batch_groups, channels * feature_groups, *each(3, 4, 5)],
        [features * feature_groups * batch_groups, channels, *each(1, 2, 3, 4, 5)[:2], 2][
            : rank + 2
        ],
    )
    arrays = [
        rng.integers(-3, 4, shape).astype(np.float32).transpose(np.argsort(layout)).copy()
        for shape, layout in zip(shapes, layouts)
    ]
    numbers = lax.ConvDimensionNumbers(*layouts)
    options = dilations, numbers, feature_groups, batch_groups

    def function(x, kernel):
        return lax.conv_general_dilated(x, kernel, strides, padding, spreads, *options)

    def spelled_out(x, kernel):
        amounts = [(0, 0, 0)] * x.ndim
        for axis, (low, high), spread in zip(layouts[0][2:], padding, spreads):
            amounts[axis] = low, high, spread - 1
        x = lax.pad(x, np.float32(0), amounts)
        return lax.conv_general_dilated(x, kernel, strides, "VALID", None, *options)

    return function, spelled_out, arrays


@pytest.mark.parametrize("seed", range(12))
def test_any_window_and_layout(seed):
    """XLA aborts on some of these unless the padding is an op of its own."""
    function, spelled_out, arrays = random_case(seed, is_tame=False)
    text = jax.jit(function, keep_unused=True).lower(*arrays).as_text()
    check(text, arrays, [jax.jit(spelled_out)(*arrays)], 0)


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_infinities_spread_as_in_jax(seed):
    function, _, arrays = random_case(seed, is_tame=True)
    ours, theirs = insitu.jit(function), jax.jit(function)
    for array in arrays:
        array.flat[seed % array.size] = np.inf
        np.testing.assert_array_equal(ours(*arrays), theirs(*arrays))
        array.flat[seed % array.size] = 1


def upsample(x, kernel):
    return lax.conv_transpose(x, kernel, (2, 3), "SAME")


def downsample(x, kernel):
    return lax.conv_general_dilated(x, kernel, (2, 3), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


def with_gradients(function):
    def both(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, *pull_back(result)

    return both


@pytest.mark.parametrize(("function", "positions"), [(upsample, 6 * 6), (downsample, 3 * 2)])
def test_gradients_multiply_no_holes(function, positions):
    x, kernel = np.ones((2, 6, 6, 5), np.float32), np.ones((4, 3, 5, 7), np.float32)
    module = parse_module(
        insitu.errors.Source(jax.jit(with_gradients(function)).lower(x, kernel).as_text(), "f")
    )
    lower_to_linalg(module)
    products = [op for op in module.walk() if op.name == "linalg.generic" and len(op.operands) == 3]
    work = sum(math.prod(linalg.loop_ranges(op)) for op in products)
    assert 1 <= work / (3 * len(x) * positions * kernel.size) < 1.2


@pytest.mark.parametrize("function", [upsample, downsample])
def test_open_sizes(function):
    rng = np.random.default_rng(0)
    x, kernel = (rng.integers(-2, 3, s).astype(np.float32) for s in [(3, 5, 6, 2), (3, 4, 2, 3)])
    both = jax.jit(with_gradients(function))
    open_x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 5, 6, 2"), x.dtype)
    program = insitu.compile(jax.export.export(both)(open_x, kernel).mlir_module())
    for ours, theirs in zip(program(x, kernel), both(x, kernel), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_open_lengths():
    def function(x, kernel):
        return lax.conv_general_dilated(x, kernel, (1,), [(3, 2)], (3,))

    kernel = np.arange(20, dtype=np.float32).reshape(2, 2, 5)
    open_x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, 2, n"), kernel.dtype)
    program = insitu.compile(jax.export.export(jax.jit(function))(open_x, kernel).mlir_module())
    for length in (1, 2, 9):
        x = np.arange(2 * length, dtype=np.float32).reshape(1, 2, length)
        np.testing.assert_array_equal(program(x, kernel)[0], function(x, kernel))
