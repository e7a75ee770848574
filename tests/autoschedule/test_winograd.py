"""3x3 convolutions by Winograd's method."""

import functools
import re

import numpy as np
import pytest
from support.arrays import text_of
from support.differential import assert_preserved, assert_same

import insitu
from insitu import targets
from insitu.autoschedule.steps import Steps
from insitu.autoschedule.winograd import Winograd
from insitu.autoschedule.winograd.blocks import best_blocks
from insitu.autoschedule.winograd.windows import windows_of
from insitu.cli.main import main
from insitu.dialects.stablehlo.attributes import ConvDimensions
from insitu.errors import CompileError
from insitu.importers.layers.convolution import convolve
from insitu.importers.layers.windows import Window
from insitu.schedule.nest import Nest
from insitu.syntax import parse_module

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def exactly(x, weights, low=0, high=0):
    """With channels last, and the weights' features too."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (low, high), (low, high), (0, 0)])
    height, width = (max(size - 2, 0) for size in padded.shape[1:3])
    with np.errstate(invalid="ignore"):
        return sum(
            np.einsum("nyxc,cf->nyxf", padded[:, y : y + height, x : x + width], weights[y, x])
            for y, x in np.ndindex(3, 3)
        )


def assert_within_the_promise(got, wanted):
    is_finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~is_finite], wanted[~is_finite])
    got, wanted = got[is_finite], wanted[is_finite]
    assert np.abs(got - wanted).max(initial=0) <= 1e-5 * np.abs(wanted).max(initial=0)


def compiled(text, monkeypatch, **options):
    applied, apply = [], Winograd.apply
    monkeypatch.setattr(Winograd, "apply", lambda *args: applied.append(1) or apply(*args))
    program = insitu.compile(text, cache=False, **options)
    assert applied
    return program


def spoiled(x):
    x = x.copy()
    x[0, 0, -1, 0], x[0, -1, x.shape[2] // 2, 1], x[-1, x.shape[1] // 2, 0, 2] = (
        np.nan,
        np.inf,
        -np.inf,
    )
    return x


def test_open_sizes(monkeypatch):
    weights = normal(3, 3, 32, 32)
    weights[:, :, 1, 0] = 0
    layout = ConvDimensions(0, 3, (1, 2), 2, 3, (0, 1), 0, 3, (1, 2))

    def layer(x):
        return convolve(x, x.builder.constant(weights), [Window(3, 1, 1, 1)] * 2, 1, layout)

    program = compiled(text_of(layer, [normal(1, 1, 1, 32)], (0, 1, 2)), monkeypatch, threads=2)
    shapes = [(1, *sides) for sides in np.ndindex(6, 6)]
    for shape in (*shapes, (0, 5, 5), (7, 7, 6), (41, 3, 2), (2, 37, 22), (1, 5, 401)):
        x = normal(*shape, 32)
        for image in (x, spoiled(x)) if x.size else (x,):
            assert_within_the_promise(program(image)[0], exactly(image, weights, 1, 1))


def test_groups_with_channels_first(monkeypatch):
    x, weights = normal(2, 13, 18, 128), normal(3, 3, 64, 96)
    weights -= weights.mean((0, 1))
    first = functools.partial(np.transpose, axes=(0, 3, 1, 2))

    def layer(x):
        filter = x.builder.constant(weights.transpose(3, 2, 0, 1))
        return convolve(x, filter, [Window(3, 1, 0, 2)] * 2, groups=2)

    program = compiled(text_of(layer, [first(x)]), monkeypatch)
    for image in (x, spoiled(x), x * 1e30, x * 1e-30, 0 * x, 0 * x + np.eye(18, 128, dtype="f")):
        groups = zip(np.split(image, 2, 3), np.split(weights, 2, 3))
        wanted = np.concatenate([exactly(*group, 0, 2) for group in groups], 3)
        assert_within_the_promise(program(first(image))[0], first(wanted))


NHWC = """
func.func @main(%x: tensor<1x23x26x32xf32>, %w: tensor<3x3x32x32xf32>, %y: tensor<1x21x24x32xf32>)
    -> tensor<1x21x24x32xf32> {
  %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<1x23x26x32xf32>, tensor<3x3x32x32xf32>)
      outs(%y : tensor<1x21x24x32xf32>) -> tensor<1x21x24x32xf32>
  return %r : tensor<1x21x24x32xf32>
}"""


@functools.cache
def with_any_weights():
    return insitu.compile(NHWC)


def test_only_products_that_cancel_are_computed_directly():
    """An edge filter on a bright image. Small integers are exact in the direct sums."""
    x = (RANDOM.integers(0, 4, (1, 23, 26, 32)) + 10_000).astype(np.float32)
    weights = np.zeros((3, 3, 32, 32), np.float32)
    weights[0] = RANDOM.integers(-2, 3, (3, 32, 32))
    weights[2] = -weights[0]
    inputs = [x, weights, np.zeros((1, 21, 24, 32), np.float32)]
    assert_same(with_any_weights()(*inputs), [exactly(x, weights).astype(np.float32)])
    x -= 10_000
    assert (with_any_weights()(*inputs)[0] != exactly(x, weights)).any()


@pytest.mark.parametrize("is_sorted", [False, True])
def test_channels_that_cancel(is_sorted):
    """They are nearly alike, and each tap's weights sum to zero."""
    zeros = np.zeros((1, 21, 24, 32), np.float32)
    for noise in (1, 0.5, 0.3, 0.2, 0.1, 0.05):
        x, weights = normal(1, 23, 26, 1) + noise * normal(1, 23, 26, 32), normal(3, 3, 32, 32)
        weights -= weights.mean(2, keepdims=True)
        weights = np.sort(weights, 2) if is_sorted else weights
        assert_within_the_promise(with_any_weights()(x, weights, zeros)[0], exactly(x, weights))


def test_subnormals_lose_no_bits():
    zeros = np.zeros((1, 21, 24, 32), np.float32)
    for pixel, tap in ((1e-42, 1e29), (1e29, 1e-42), (1e-42, 1e35)):
        x, weights = normal(1, 23, 26, 32) * pixel, normal(3, 3, 32, 32) * tap
        assert_within_the_promise(with_any_weights()(x, weights, zeros)[0], exactly(x, weights))


def test_it_adds_to_what_the_result_holds():
    steps = Steps(targets.named("neon"), False)
    text = NHWC.replace("23x26", "4x7").replace("21x24", "2x5").replace("x32", "x8")
    inputs = [normal(*value.type.shape) for value in parse_module(text).body.first.body.args]

    def transform(module):
        steps.run(Winograd(2, 8, 4), Nest(module.body.first.body.first))

    assert_preserved(text, inputs, transform, tolerance=2e-4)


def blocks_for(target, channels=64, **options):
    text = NHWC.replace("23x26", "66x66").replace("21x24", "64x64").replace("x32", f"x{channels}")
    nest = Nest(parse_module(text).body.first.body.first)
    target = targets.named(target) if isinstance(target, str) else target
    steps = Steps(target, **{"strict_fp": False} | options)
    found = best_blocks(nest, nest.sizes, windows_of(nest), steps)
    return found and found[0]


def test_where_it_is_chosen():
    assert all(map(blocks_for, ("x86-64-v3", "x86-64-v4", "neon", "apple-m1")))
    assert not any(map(blocks_for, ("cortex-m4", "cortex-m55", "rv32imc", "apple-m4")))
    assert not blocks_for("x86-64-v3", strict_fp=True)
    assert not blocks_for("x86-64-v3", arena_budget=0)
    assert not blocks_for("x86-64-v3", channels=8, saves_memory=True)


def test_blocks_follow_the_cache_and_the_goal():
    avx2 = targets.named("x86-64-v3")
    small, large = (blocks_for(avx2._replace(l2_bytes=kib << 10)) for kib in (256, 2048))
    assert blocks_for(avx2, saves_memory=True).tiles < small.tiles < large.tiles


def test_it_is_a_step_of_a_script(tmp_path):
    source, path = tmp_path / "model.mlir", tmp_path / "schedule.mlir"
    source.write_text(NHWC)
    assert main(["compile", str(source), "--emit=schedule", f"-o{path}"]) == 0
    script = path.read_text()
    assert insitu.compile(NHWC, schedule=script).llvm_ir == with_any_weights().llvm_ir
    with pytest.raises(CompileError, match="cut the channels into vectors"):
        insitu.compile(NHWC, schedule=re.sub(r"depth = \d+", "depth = 22", script))
