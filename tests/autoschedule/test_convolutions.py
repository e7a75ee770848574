"""Float convolutions: one layout for a network, and Winograd's method."""

import re

import numpy as np
import pytest
from support.arrays import text_of
from support.differential import assert_preserved, assert_same, reference
from support.tools import require_module

import insitu
from insitu import importers, simplify, targets
from insitu.autoschedule import DefaultSchedule
from insitu.autoschedule.channels_last import put_channels_last
from insitu.autoschedule.steps import Steps
from insitu.autoschedule.winograd import Winograd
from insitu.cli.main import main
from insitu.errors import CompileError
from insitu.importers import arrays as xp
from insitu.importers.layers.convolution import add_bias, convolve
from insitu.importers.layers.pooling import max_pool
from insitu.importers.layers.windows import Window
from insitu.schedule.nest import Nest
from insitu.syntax import parse_module, print_module

RANDOM = np.random.default_rng(0)
AVX2 = targets.named("x86-64-v3")


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def conv(x, weights, stride=1, groups=1):
    size = weights.shape[-1]
    window = Window(size, stride, size // 2, size // 2)
    return convolve(x, x.builder.constant(weights), [window] * 2, groups)


def layer(x, features, size, stride=1, groups=1):
    weights = normal(features, x.shape[1] // groups, size, size) / (size * x.shape[1] ** 0.5)
    y = conv(x, weights.astype(np.float32), stride, groups)
    return xp.maximum(add_bias(y, x.builder.constant(normal(features))), 0)


def network(x):
    x = max_pool(layer(x, 16, 3, 2), [Window(2, 2)] * 2)
    return x + layer(layer(layer(x, 32, 1), 32, 5, groups=32), 16, 1)


def simplified(module, steps):
    importers.lower_to_linalg(module)
    simplify.canonicalize(module)
    put_channels_last(module, steps)
    simplify.canonicalize(module)


def plans(text, **options):
    module, steps = parse_module(text), Steps(AVX2, **{"strict_fp": False} | options)
    simplified(module, steps)
    steps.journal = []
    DefaultSchedule(module, steps).finish()
    return [type(step.plan) for step in steps.journal]


@pytest.mark.parametrize("strict_fp", [False, True])
def test_a_network_is_transposed_only_at_its_end(strict_fp):
    x = normal(2, 3, 28, 28)
    importers.lower_to_linalg(module := parse_module(text_of(network, [x])))
    text, steps = print_module(module), Steps(AVX2, strict_fp)
    tolerance = 0 if strict_fp else 1e-5
    module = assert_preserved(text, [x], lambda m: simplified(m, steps), tolerance=tolerance)
    moves = [op.result.type.shape for op in module.walk() if op.name == "linalg.transpose"]
    assert moves == [(2, 16, 7, 7)]
    assert_same(insitu.compile(text, strict_fp=strict_fp)(x), reference(text, [x]), tolerance=1e-5)


def test_a_pytorch_network_keeps_one_layout_through_norms_resizes_and_groups():
    torch = require_module("torch")
    nn = torch.nn
    module = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.GroupNorm(2, 16)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(16, 32, 3, padding=1, groups=2)),
        *(nn.AvgPool2d(2), nn.ConvTranspose2d(32, 16, 2, 2), nn.AdaptiveAvgPool2d(1)),
    )
    module.eval().requires_grad_(False)[1].running_mean.uniform_()
    x = torch.from_numpy(normal(2, 3, 14, 14))
    program = insitu.from_torch(module, x).program
    assert_same(program(x.numpy()), [module(x).numpy()], tolerance=1e-5)
    assert not [buffer for buffer in program.report.buffers if buffer.kind == "packing"]


def test_a_layout_stays_if_its_kernels_are_as_quick():
    module = parse_module(text_of(lambda x: layer(x, 3, 3), [normal(1, 3, 64, 64)]))
    simplified(module, Steps(AVX2, False))
    assert all(op.name != "linalg.transpose" for op in module.walk())


def exactly(x, weights):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("ncyxij,kcij->nkyx", windows, weights.astype(np.float64))


def assert_within_the_promise(got, wanted):
    is_finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~is_finite], wanted[~is_finite])
    assert np.abs(got[is_finite] - wanted[is_finite]).max() < 1e-5 * np.abs(wanted[is_finite]).max()


@pytest.mark.parametrize(
    ("shape", "features", "dynamic", "options"),
    [
        ((1, 128, 14, 14), 32, (), {}),
        ((2, 32, 29, 22), 48, (0,), {"threads": 2}),
        ((1, 32, 8, 100), 40, (), {"optimize": "memory"}),
    ],
)
def test_winograd_keeps_the_values(shape, features, dynamic, options):
    x, weights = normal(*shape), normal(features, shape[1], 3, 3)
    weights -= weights.mean((2, 3), keepdims=True)
    weights[0, 1] = 0
    text = text_of(lambda x: conv(x, weights), [x], dynamic)
    assert Winograd in plans(text, saves_memory="optimize" in options)
    program = insitu.compile(text, **options)
    spoiled = x.copy()
    spoiled[0, 0, 5, 5], spoiled[0, 1, -1, -1], spoiled[-1, 2, 0, 9] = np.nan, np.inf, -np.inf
    for image in (x, spoiled, x * 1e30, x * 1e-30, 0 * x + (np.arange(shape[3]) == 6)):
        image = image.astype(np.float32)
        assert_within_the_promise(program(image)[0], exactly(image, weights))


NHWC = """
func.func @main(%x: tensor<1x23x26x32xf32>, %w: tensor<3x3x32x32xf32>, %y: tensor<1x21x24x32xf32>)
    -> tensor<1x21x24x32xf32> {
  %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<1x23x26x32xf32>, tensor<3x3x32x32xf32>)
      outs(%y : tensor<1x21x24x32xf32>) -> tensor<1x21x24x32xf32>
  return %r : tensor<1x21x24x32xf32>
}"""


@pytest.mark.parametrize("target", ["x86-64-v4", "neon"])
def test_winograd_adds_to_what_the_result_holds(target):
    steps = Steps(targets.named(target), False)
    lanes = steps.target.vector_bits // 32
    text = NHWC.replace("23x26", "6x7").replace("21x24", "4x5").replace("x32", f"x{2 * lanes}")
    inputs = [normal(*value.type.shape) for value in parse_module(text).body.first.body.args]

    def transform(module):
        steps.run(Winograd(4, 5, lanes, lanes), Nest(module.body.first.body.first))

    assert_preserved(text, inputs, transform, tolerance=2e-4)


def test_products_that_cancel_are_computed_directly():
    """An edge filter on a bright image. Small integers are exact in the direct sums."""
    x = (RANDOM.integers(0, 4, (1, 23, 26, 32)) + 10_000).astype(np.float32)
    weights = np.zeros((3, 3, 32, 32), np.float32)
    weights[0] = RANDOM.integers(-2, 3, (3, 32, 32))
    weights[2] = -weights[0]
    inputs = [x, weights, np.zeros((1, 21, 24, 32), np.float32)]
    assert_same(insitu.compile(NHWC, donate=2)(*map(np.copy, inputs)), reference(NHWC, inputs))


def test_winograd_loses_no_bits_of_subnormals():
    program, zeros = insitu.compile(NHWC), np.zeros((1, 21, 24, 32), np.float32)
    for pixel, tap in ((1e-42, 1e29), (1e29, 1e-42), (1e-42, 1e35)):
        x, weights = normal(1, 23, 26, 32) * pixel, normal(3, 3, 32, 32) * tap
        wanted = exactly(x.transpose(0, 3, 1, 2), weights.transpose(3, 2, 0, 1))[..., 1:-1, 1:-1]
        assert_within_the_promise(program(x, weights, zeros)[0], wanted.transpose(0, 2, 3, 1))


def test_strict_floats_keep_the_direct_sums():
    assert Winograd in plans(NHWC) and Winograd not in plans(NHWC, strict_fp=True)


def test_winograd_in_a_script(tmp_path):
    source, path = tmp_path / "model.mlir", tmp_path / "schedule.mlir"
    source.write_text(NHWC)
    assert main(["compile", str(source), "--emit=schedule", "--target=x86-64-v3", f"-o{path}"]) == 0
    script, options = path.read_text(), {"target": "x86-64-v3"}
    same = insitu.compile(NHWC, schedule=script, **options)
    assert same.llvm_ir == insitu.compile(NHWC, **options).llvm_ir
    with pytest.raises(CompileError, match="fewer than 4 rows or columns"):
        insitu.compile(NHWC, schedule=re.sub(r"columns = \d+", "columns = 22", script), **options)
