"""Attention between quantized tensors, against ONNX's reference."""

import numpy as np
from support.tools import require_module

import insitu

onnx = require_module("onnx")
reference = require_module("onnx.reference")

# The scales are powers of two, so that only the softmax rounds.
MODEL = """
<ir_version: 10, opset_import: ["": 21]>
attention (uint8[320, 2, 16] q, uint8[320, 2, 16] k, uint8[320, 2, 16] v) => (uint8[320, 2, 16] y)
<float s = {0.03125}, float ss = {0.125}, float ps = {0.00390625},
 uint8 z = {99}, uint8 pz = {0}> {
    qf = DequantizeLinear(q, s, z)
    kf = DequantizeLinear(k, s, z)
    vf = DequantizeLinear(v, s, z)
    qt = Transpose<perm = [1, 0, 2]>(qf)
    kt = Transpose<perm = [1, 2, 0]>(kf)
    vt = Transpose<perm = [1, 0, 2]>(vf)
    scores = MatMul(qt, kt)
    scores_q = QuantizeLinear(scores, ss, z)
    scores_f = DequantizeLinear(scores_q, ss, z)
    weights = Softmax(scores_f)
    weights_q = QuantizeLinear(weights, ps, pz)
    weights_f = DequantizeLinear(weights_q, ps, pz)
    mixed = MatMul(weights_f, vt)
    mixed_q = QuantizeLinear(mixed, s, z)
    y = Transpose<perm = [1, 0, 2]>(mixed_q)
}
"""


def test_quantized_scores_never_exist_whole():
    limits, tokens, dtype = np.iinfo(np.uint8), 320, np.uint8
    model = onnx.parser.parse_model(MODEL)
    program = insitu.compile(model, threads=1, cache=False)
    assert program.arena_bytes < 2 * tokens * tokens

    random = np.random.default_rng(0)
    q, k, v = random.normal(99, 30, (3, tokens, 2, 16)).clip(limits.min, limits.max).astype(dtype)
    q[0], q[1], k[0], v[0] = limits.max, limits.min, limits.max, limits.min
    (wanted,) = reference.ReferenceEvaluator(model).run(None, {"q": q, "k": k, "v": v})
    off = abs(program(q, k, v)[0].astype(int) - wanted)
    assert off.max() <= 1 and off.mean() < 1e-3
