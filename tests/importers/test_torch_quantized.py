"""The ops of `quantized_decomposed`, against eager PyTorch."""

from importlib import import_module

import numpy as np
from support.pytorch import assert_same_calls, module_of, torch

import insitu
from insitu.simplify.quantized import contractions

import_module("torch.ao.quantization.fx._decomposed")
ops, I8, U8 = torch.ops.quantized_decomposed, (-128, 127, torch.int8), (0, 255, torch.uint8)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_conversions():
    scales, zeros = random(4).abs().double() / 50, torch.tensor([0, 5, -20, 127])
    in_groups = random(3, 2).abs() / 7, torch.tensor([[0, 1], [-8, 7], [3, 2]], dtype=torch.int8)

    def forward(x):
        ties = (x * 8).round() / 8
        q = ops.quantize_per_tensor(ties, 0.25, 3, -7, 9, torch.int8)
        wide = ops.quantize_per_tensor(x, 1e-5, 0, -(2**31), 2**31 - 1, torch.int32)
        c = ops.quantize_per_channel(x, scales, zeros, 1, *I8)
        g = ops.quantize_per_channel_group(x, *in_groups, -8, 7, torch.int8, 2)
        results = [q, wide, c, g, ops.dequantize_per_tensor(q, 0.25, 3, -7, 9, torch.int8)]
        results += [ops.dequantize_per_channel(c, scales, z, 1, *I8) for z in (zeros, None)]
        results += [ops.dequantize_per_channel_group(g, *in_groups, -8, 7, torch.int8, 2, x.dtype)]
        for choose in (ops.choose_qparams, ops.choose_qparams_symmetric):
            scale, zero = choose.tensor(x, 0, 255, 1e-7, torch.uint8)
            q = ops.quantize_per_tensor.tensor(x, scale, zero, *U8)
            results += [scale, zero, q, ops.dequantize_per_tensor.tensor(q, scale, zero, *U8)]
        for choose in (ops.choose_qparams_per_token, ops.choose_qparams_per_token_asymmetric):
            scale, zero = choose(x, torch.int8)
            q = ops.quantize_per_token(x, scale, zero, *I8)
            results += [scale.double(), zero.long(), q]
            results += [ops.dequantize_per_token(q, scale, zero, *I8, torch.float32)]
        return results

    x = random(3, 4)
    assert_same_calls(module_of(forward), (x,), (x.abs(),), (x * 0,))


def test_layers_run_on_integers(monkeypatch):
    def weights(*shape):
        codes, scales = (random(*shape) * 40).to(torch.int8), random(shape[0]).abs() / 99 + 1e-3
        return lambda: ops.dequantize_per_channel(codes, scales, None, 0, *I8)

    kernel, first, second = weights(6, 3, 3, 3), weights(8, 25), weights(7, 25)
    functional = torch.nn.functional

    def forward(x):
        x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, 0.02, 99, *U8), 0.02, 99, *U8)
        x = functional.conv2d(x, kernel(), padding=1).relu().flatten(2)
        pair = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        tokens = ops.quantize_per_token(x, *pair, *I8)
        tokens = ops.dequantize_per_token(tokens, *pair, *I8, torch.float32)
        pair = ops.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8)
        whole = ops.quantize_per_tensor.tensor(x, *pair, *U8)
        whole = ops.dequantize_per_tensor.tensor(whole, *pair, *U8)
        return functional.linear(tokens, first()), functional.linear(whole, second())

    folded, fold = [], contractions.fold_contraction
    monkeypatch.setattr(
        "insitu.simplify.quantized.fold_contraction",
        lambda *given: folded.append(fold(*given)) or folded[-1],
    )
    assert_same_calls(module_of(forward), (random(2, 3, 5, 5),), cache=False)
    assert sum(folded) == 3


def test_fake_quantization():
    scales, zeros = torch.tensor([0.1, 0.02, 0.03]), torch.tensor([0, 3, -4], dtype=torch.int32)

    def forward(x):
        return [
            ops.fake_quant_per_channel(x, scales, zeros, 0, -8, 7),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -8, 7),
            torch.fake_quantize_per_channel_affine(x, scales, zeros + 0.25, 0, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, 0.01, 30, 0, 255),
            torch.fake_quantize_per_tensor_affine(x, scales[:1], zeros[1:2], -300, 9),
        ]

    assert_same_calls(module_of(forward), (random(3, 20),))


def test_a_saved_program(tmp_path):
    module, x = module_of(lambda x: ops.quantize_per_tensor(x, 0.02, 99, *U8)), random(40)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "model.pt2")
    np.testing.assert_array_equal(insitu.compile(tmp_path / "model.pt2")(x.numpy())[0], module(x))
