"""Quantized layers, beside ONNX Runtime's and beside insitu's own in f32, on one thread.

python benchmarks/integer_layers.py [NAME]... [--bits 7|8] [--at-least RATIO]

Inputs and results are u8, and the weights are normal, with a scale for each channel. With 7 bits
the results are held against ONNX Runtime's. With 8 its sums may saturate on AVX2.
"""

import argparse
import sys

import numpy as np
import onnxruntime
from matmul import best_seconds
from onnx import ModelProto, helper, numpy_helper

import insitu

# The shapes of the input and of the weights, and a convolution's attributes.
LAYERS = {
    "product": ((197, 384), (384, 1536), None),
    "vector": ((1, 2048), (2048, 1000), None),
    "stem": ((1, 3, 224, 224), (64, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    "pointwise": ((1, 256, 28, 28), (512, 256, 1, 1), {}),
    "expansion": ((1, 24, 56, 56), (144, 24, 1, 1), {}),
    "3x3": ((1, 128, 28, 28), (128, 128, 3, 3), {"pads": [1] * 4}),
    "grouped": ((1, 256, 28, 28), (256, 32, 3, 3), {"pads": [1] * 4, "group": 8}),
    "depthwise": ((1, 144, 56, 56), (144, 1, 3, 3), {"pads": [1] * 4, "group": 144}),
}


def _model(name: str, x: np.ndarray, constants: list, attributes: dict | None) -> ModelProto:
    """One node. Images come and go with their channels last, as they lie inside a network."""
    tensors = [numpy_helper.from_array(np.asarray(c), f"c{i}") for i, c in enumerate(constants)]
    first, last = ("x", "y") if attributes is None else ("planes", "results")
    nodes = [
        helper.make_node(name, [first, *(t.name for t in tensors)], [last], **attributes or {})
    ]
    if attributes is not None:
        nodes.insert(0, helper.make_node("Transpose", ["x"], [first], perm=[0, 3, 1, 2]))
        nodes.append(helper.make_node("Transpose", [last], ["y"], perm=[0, 2, 3, 1]))
    type = helper.np_dtype_to_tensor_dtype(x.dtype)
    given = helper.make_tensor_value_info("x", type, x.shape)
    result = helper.make_tensor_value_info("y", type, [None] * x.ndim)
    graph = helper.make_graph(nodes, name, [given], [result], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def measure(name: str, bits: int) -> list[float]:
    """The seconds that insitu takes, that ONNX Runtime does, and that insitu does in f32."""
    (shape, weight_shape, attributes), rng = LAYERS[name], np.random.default_rng(0)
    kind, axis = ("MatMul", 1) if attributes is None else ("Conv", 0)
    shape = shape if attributes is None else (shape[0], *shape[2:], shape[1])
    x, real = rng.integers(0, 256, shape, np.uint8), rng.standard_normal(weight_shape, np.float32)
    others = tuple(other for other in range(real.ndim) if other != axis)
    scales = np.abs(real).max(others, keepdims=True) / ((1 << bits - 1) - 1)
    weights, terms = np.rint(real / scales).astype(np.int8), real.size // scales.size
    constants = [
        np.float32(1),
        np.uint8(0),
        weights,
        scales.ravel(),
        np.zeros(scales.size, np.int8),
    ]
    constants += [np.float32(4 * terms**0.5), np.uint8(128)]
    quantized = _model(f"QLinear{kind}", x, constants, attributes)

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(quantized.SerializeToString(), settings)
    ours, floats = insitu.compile(quantized, threads=1), x.astype(np.float32)
    plain = insitu.compile(_model(kind, floats, [real], attributes), threads=1)
    out, float_out = ours(x), plain(floats)
    if bits < 8 and np.abs(out[0].astype(int) - session.run(None, {"x": x})[0]).max() > 1:
        sys.exit(f"{name}: the results differ")
    return best_seconds(
        lambda: ours(x, out=out),
        lambda: session.run(None, {"x": x}),
        lambda: plain(floats, out=float_out),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(LAYERS))
    parser.add_argument("--bits", type=int, choices=(7, 8), default=7, help="of the weights")
    parser.add_argument("--at-least", type=float, default=0.0, help="fail below this ratio")
    options = parser.parse_args()
    if unknown := set(options.names) - LAYERS.keys():
        parser.error(f"no layer is named {min(unknown)!r}")
    print(f"{'layer':>10} {'us':>8} {'over ONNX Runtime':>18} {'over f32':>9}")
    ratios = []
    for name in options.names or LAYERS:
        ours, theirs, floats = measure(name, options.bits)
        ratios.append(theirs / ours)
        print(f"{name:>10} {ours * 1e6:8.0f} {ratios[-1]:18.2f} {floats / ours:9.2f}", flush=True)
    return int(min(ratios) < options.at_least)


if __name__ == "__main__":
    sys.exit(main())
