"""A model as ONNX, whose images have their channels first."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .graphs import Writer

_FIRST, _LAST = [0, 3, 1, 2], [0, 2, 3, 1]
_HALVES = {"f16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}


def _info(name, node):
    element = TensorProto.INT32 if node.is_index else TensorProto.FLOAT
    shape = [n if isinstance(n, int) or n.isidentifier() else None for n in node.shape]
    return helper.make_tensor_value_info(name, element, shape)


class _Onnx(Writer):
    def __init__(self):
        super().__init__()
        self.nodes, self.weights, self.names = [], [], (f"t{i}" for i in itertools.count())

    def op(self, name, *operands, **attributes):
        operands = [x if isinstance(x, str) else self.constant(None, x) for x in operands]
        self.nodes.append(helper.make_node(name, operands, [next(self.names)], **attributes))
        return self.nodes[-1].output[0]

    def has_rule(self, node):
        return super().has_rule(node) and (node.op != "attention" or len(node.shape) == 4)

    def constant(self, _, data):
        self.weights.append(numpy_helper.from_array(np.asarray(data), next(self.names)))
        return self.weights[-1].name

    def halves(self, _, data, element):
        return self.op("Cast", data, to=TensorProto.FLOAT)

    def half(self, _, x, element, squares):
        x = self.op("Cast", x, to=_HALVES[element])
        return self.op("Cast", self.op("Mul", x, x) if squares else x, to=TensorProto.FLOAT)

    def codes(self, _, codes, scales, axis):
        return self.op(
            "DequantizeLinear", codes, scales.ravel() if scales.ndim else scales, axis=axis
        )

    def round(self, _, x, scale, zero):
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, scale, zero), scale, zero)

    def unary(self, _, x, kind):
        return self.op(kind.title(), x)

    def binary(self, _, x, y, kind):
        return self.op(kind.title(), x, y)

    def reduce(self, _, x, kind, axes):
        return self.op(f"Reduce{kind.title()}", x, axes)

    def softmax(self, _, x):
        return self.op("Softmax", x)

    def layer_norm(self, _, x, gain, epsilon):
        return self.op("LayerNormalization", x, gain, epsilon=epsilon)

    def attention(self, _, q, k, v, is_causal):
        return self.op("Attention", q, k, v, is_causal=int(is_causal))

    def causal(self, _, x):
        lowest = numpy_helper.from_array(np.float32([-np.inf]))
        full = self.op("ConstantOfShape", self.op("Shape", x, start=-2), value=lowest)
        return self.op("Add", x, self.op("Trilu", full, 1))

    def reshape(self, node, x, kept):
        return self.op("Reshape", x, [*[0] * kept, *node.shape[kept:]])

    def transpose(self, _, x, order):
        return self.op("Transpose", x, perm=order)

    def slice(self, _, x, axis, start, stop):
        return self.op("Slice", x, [start], [stop], [axis])

    def concatenate(self, _, x, y, axis):
        return self.op("Concat", x, y, axis=axis)

    def take(self, _, x, indices, axis):
        return self.op("Gather", x, indices, axis=axis)

    def matmul(self, node, x, y, transposed):
        rank = len(node.operands[1].shape)
        if len(node.shape) == 2:
            return self.op("Gemm", x, y, transB=int(transposed))
        y = self.transpose(None, y, [*range(rank - 2), rank - 1, rank - 2]) if transposed else y
        return self.op("MatMul", x, y)

    def slide(self, name, x, windows, *weights, **more):
        sizes, strides, pads, dilations = zip(*windows)
        more |= {
            "kernel_shape": sizes,
            "strides": strides,
            "pads": pads * 2,
            "dilations": dilations,
        }
        x = self.op(name, self.transpose(None, x, _FIRST), *weights, **more)
        return self.transpose(None, x, _LAST)

    def convolution(self, _, x, weight, windows, groups=1):
        return self.slide(
            "Conv", x, windows, self.transpose(None, weight, [3, 2, 0, 1]), group=groups
        )

    def depthwise(self, node, x, weight, windows):
        return self.convolution(node, x, weight, windows, node.shape[-1])

    def pool(self, _, x, kind, windows):
        return self.slide("MaxPool" if kind == "max" else "AveragePool", x, windows)

    def loop(self, node, x, parameter, body, trips):
        outer, self.nodes = self.nodes, []
        counter, going, carried = itertools.islice(self.names, 3)
        result, still = self.within(parameter, carried, body), self.op("Identity", going)
        scalars = zip((counter, going, still), (TensorProto.INT64, *[TensorProto.BOOL] * 2))
        *inputs, output = (helper.make_tensor_value_info(*each, []) for each in scalars)
        ends = [*inputs, _info(carried, node)], [output, _info(result, node)]
        graph, self.nodes = helper.make_graph(self.nodes, "body", *ends), outer
        return self.op("Loop", trips, True, x, body=graph)


def write(case, _):
    (entry,), writer = case.entries, _Onnx()
    writer.values = {x: next(writer.names) for x in entry.inputs}
    inputs = [_info(writer.value(x), x) for x in entry.inputs]
    outputs = [_info(writer.value(x), x) for x in entry.results]
    graph = helper.make_graph(writer.nodes, "model", inputs, outputs, writer.weights)
    return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 23)])
