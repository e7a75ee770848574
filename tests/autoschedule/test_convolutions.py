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
from insitu.importers.layers.convolution import add_bias, convolve, convolve_transposed
from insitu.importers.layers.pooling import max_pool
from insitu.importers.layers.windows import Window
from insitu.schedule.nest import Nest
from insitu.simplify.precompute import precompute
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
    precompute(module)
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


def kernels_of(function, x):
    module = parse_module(text_of(function, [x]))
    simplified(module, Steps(AVX2, False))
    nests = (Nest(op) for op in module.walk() if op.name == "linalg.generic")
    return module, [nest for nest in nests if nest.reductions]


def vocoder(x):
    def dilated(x, dilation):
        weights = x.builder.constant(normal(32, 32, 5) / 12)
        return x + convolve(
            xp.maximum(x, 0), weights, [Window(5, 1, 2 * dilation, 2 * dilation, dilation)]
        )

    weights = x.builder.constant(normal(32, 32, 8) / 8)
    return dilated(dilated(convolve_transposed(dilated(x, 1), weights, [Window(8, 4, 2, 2)]), 2), 6)


def test_long_signals_keep_their_channels_last_through_a_transposed_convolution():
    module, kernels = kernels_of(vocoder, normal(1, 32, 2000))
    moves = [op.result.type.shape for op in module.walk() if op.name == "linalg.transpose"]
    assert moves == [(1, 2000, 32), (1, 32, 8000)]
    assert len(kernels) == 5  # None tests the weights, or reads a second copy of them.
    x = normal(1, 32, 2000)
    importers.lower_to_linalg(module := parse_module(text_of(vocoder, [x], dynamic=[2])))
    text = print_module(module)
    assert_same(
        insitu.compile(text)(x[..., :9].copy()), reference(text, [x[..., :9]]), tolerance=1e-5
    )


@pytest.mark.parametrize(("groups", "shape"), [(8, (1, 32, 32, 8, 16)), (32, (1, 32, 4, 32, 32))])
def test_groups_have_their_channels_last_if_they_fill_vectors(groups, shape):
    def block(x):
        x = layer(layer(layer(x, 128, 3), 128, 3), 128, 3, groups=groups)
        return layer(x, 128, 3)

    _, (_, dense, grouped, _) = kernels_of(block, normal(1, 3, 32, 32))
    assert dense.op.result.type.shape == (1, 32, 32, 128)
    assert grouped.op.result.type.shape == shape
    assert groups == 32 or grouped.sizes[-1] == 16  # The innermost sum reads adjacent channels.
