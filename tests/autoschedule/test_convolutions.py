"""Float convolutions: one layout for a network."""

import numpy as np
import pytest
from support.arrays import text_of
from support.differential import assert_preserved, assert_same, reference
from support.tools import require_module

import insitu
from insitu import importers, simplify, targets
from insitu.autoschedule.channels_last import put_channels_last
from insitu.autoschedule.steps import Steps
from insitu.importers import arrays as xp
from insitu.importers.layers.convolution import add_bias, convolve
from insitu.importers.layers.pooling import max_pool
from insitu.importers.layers.windows import Window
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
