"""A model as TFLite, in floats or in int8 with the ranges that NumPy has seen."""

from typing import NamedTuple

import numpy as np

from ..tflite_models import BOOL, F32, I32, RESOURCE, SAME, VALID, Graph, Like
from .graphs import Writer, is_open, variables_of

INPUT = Like("int8", 1 / 100, -3)
_NAMES = {"sigmoid": "LOGISTIC", "max": "MAXIMUM"}
_OUTPUTS = {"sigmoid": Like("int8", 1 / 256, -128), "tanh": Like("int8", 1 / 128, 0)}


class _Tensor(NamedTuple):
    index: int
    like: Like


class _Tflite(Writer):
    """A constant stays an array until its reader, which decides its layout and its type."""

    def __init__(self, graph, is_int8, sizes):
        super().__init__()
        self.graph, self.is_int8, self.sizes = graph, is_int8, sizes

    def shape(self, sizes):
        """An open size is stored as one that agrees with the others."""
        return [-self.sizes(n) if is_open(n) else n for n in sizes]

    def spanning(self, low, high):
        scale = max(high - min(low, 0), -low, 0.01) / 255
        return Like("int8", scale, round(-128 - min(low, 0) / scale)) if self.is_int8 else F32

    def input(self, node, like=None):
        like = like or (I32 if node.is_index else INPUT if self.is_int8 else F32)
        return _Tensor(self.graph.input(self.shape(node.shape), like), like)

    def stored(self, x, like=None):
        if isinstance(x, _Tensor):
            return x
        like = like or self.spanning(x.min(), max(x.max(), 0))
        if like.scale is not None:
            axes = [i for i in range(x.ndim) if i != like.axis and np.ndim(like.scale)]
            ends = np.iinfo(like.dtype)
            x = np.clip(
                np.rint(x / np.expand_dims(like.scale, axes)) + like.zero, ends.min, ends.max
            )
        return _Tensor(self.graph.constant(x, like), like)

    def op(self, name, node, operands, like=None, **options):
        operands = [self.stored(x) if isinstance(x, np.ndarray) else x for x in operands]
        indices = [x.index if isinstance(x, _Tensor) else x for x in operands]
        like = like if like and (self.is_int8 or like.scale is None) else self.spanning(*node.range)
        return _Tensor(
            self.graph.op(name, indices, (self.shape(node.shape), like), **options), like
        )

    def rescaled(self, node, x, like):
        x = self.stored(x, like)
        return x if x.like == like else self.op("QUANTIZE", node, [x], like)

    def handle(self, name):
        options = {"options": "VarHandle", "shared_name": name, "container": ""}
        return self.graph.op("VAR_HANDLE", [], ([], RESOURCE), **options)

    def variable(self, node, name, initial):
        return self.op("READ_VARIABLE", node, [self.handle(name)], self.spanning(-3, 3))

    def store(self, node, x):
        x = self.rescaled(node, x, self.spanning(-3, 3))
        self.graph.op("ASSIGN_VARIABLE", [self.handle(node.attributes["name"]), x.index])

    def constant(self, _, data):
        return data

    def unary(self, node, x, kind):
        return self.op(_NAMES.get(kind, kind.upper()), node, [x], _OUTPUTS.get(kind))

    def binary(self, node, x, y, kind):
        if kind == "max":
            return self.op("MAXIMUM", node, [x, self.rescaled(node.operands[1], y, x.like)], x.like)
        return self.op(kind.upper(), node, [x, y], options=kind.title())

    def reduce(self, node, x, kind, axes):
        name, like = ("REDUCE_MAX", x.like) if kind == "max" else (kind.upper(), None)
        return self.op(name, node, [x, axes], like, options="Reducer", keep_dims=True)

    def softmax(self, node, x):
        return self.op("SOFTMAX", node, [x], _OUTPUTS["sigmoid"], options="Softmax", beta=1.0)

    def reshape(self, node, x, kept):
        shape = [-1 if is_open(size) else size for size in node.shape]
        if shape.count(-1) > 1:
            graph, rank = self.graph, len(node.operands[0].shape)
            sizes = graph.op("SHAPE", [x.index], ([rank], I32), options="Shape", out_type=2)
            parts = [graph.op("SLICE", [sizes, [0], [kept]], ([kept], I32)), shape[kept:]]
            shape = graph.op("CONCATENATION", parts, ([len(shape)], I32), options="Concatenation")
        return self.op("RESHAPE", node, [x, shape], x.like)

    def transpose(self, node, x, order):
        return self.op("TRANSPOSE", node, [x, order], x.like)

    def slice(self, node, x, axis, start, stop):
        box = [(start, stop - start) if i == axis else (0, -1) for i in range(len(node.shape))]
        return self.op("SLICE", node, [x, *zip(*box)], x.like)

    def concatenate(self, node, *parts, axis):
        parts = [self.rescaled(each, x, parts[0].like) for each, x in zip(node.operands, parts)]
        return self.op(
            "CONCATENATION", node, parts, parts[0].like, options="Concatenation", axis=axis
        )

    def take(self, node, x, indices, axis):
        x = self.stored(x)
        return self.op("GATHER", node, [x, indices], x.like, options="Gather", axis=axis)

    def update(self, node, x, row, at):
        row = self.rescaled(node.operands[1], row, x.like)
        return self.op("DYNAMIC_UPDATE_SLICE", node, [x, row, at], x.like)

    def weighted(self, name, node, x, weight, axis, **options):
        like = biased = F32
        if self.is_int8:
            others = tuple(i for i in range(weight.ndim) if i != axis or name == "FULLY_CONNECTED")
            scales = np.maximum(np.abs(weight).max(others), 1e-3) / 127
            like, biased = Like("int8", scales, 0, axis), Like("int32", scales * x.like.scale)
        # It is too small to matter beside NumPy's values, but not in integers.
        bias = np.arange(node.shape[-1]) % 5 * 0.02 * self.is_int8
        operands = [x, self.stored(weight, like), self.stored(bias, biased)]
        return self.op(name, node, operands, **options)

    def matmul(self, node, x, y, transposed):
        if isinstance(y, _Tensor):
            return self.op("BATCH_MATMUL", node, [x, y], options="BatchMatMul", adj_y=transposed)
        options = {"options": "FullyConnected", "keep_num_dims": True}
        return self.weighted("FULLY_CONNECTED", node, x, y if transposed else y.T, 0, **options)

    def padded(self, node, x, windows):
        """The image, and the options for these windows."""
        a, b = windows
        is_same = all(w.stride == 1 and w.shrinkage == 0 for w in windows)
        if not is_same and (a.pad or b.pad):
            pads = [0, a.pad, b.pad, 0]
            sizes = zip(self.shape(node.operands[0].shape), pads)
            shape = [n + 2 * pad * (1 if n > 0 else -1) for n, pad in sizes]
            x = _Tensor(
                self.graph.op("PAD", [x.index, [[n, n] for n in pads]], (shape, x.like)), x.like
            )
        return x, {
            "padding": SAME if is_same else VALID,
            "stride_h": a.stride,
            "stride_w": b.stride,
        }

    def convolved(self, name, node, x, weight, axis, windows, **options):
        x, steps = self.padded(node, x, windows)
        steps |= {f"dilation_{at}_factor": w.dilation for at, w in zip("hw", windows)}
        return self.weighted(name, node, x, weight, axis, **steps, **options)

    def convolution(self, node, x, weight, windows):
        weight = weight.transpose(3, 0, 1, 2)
        return self.convolved("CONV_2D", node, x, weight, 0, windows, options="Conv2D")

    def depthwise(self, node, x, weight, windows):
        weight, options = weight.transpose(2, 0, 1, 3), {"options": "DepthwiseConv2D"}
        return self.convolved(
            "DEPTHWISE_CONV_2D", node, x, weight, 3, windows, **options, depth_multiplier=1
        )

    def pool(self, node, x, kind, windows):
        x, steps = self.padded(node, x, windows)
        steps |= {"filter_height": windows[0].size, "filter_width": windows[1].size}
        name = "MAX_POOL_2D" if kind == "max" else "AVERAGE_POOL_2D"
        return self.op(name, node, [x], x.like, options="Pool2D", **steps)

    def loop(self, node, x, parameter, body, trips):
        test, step = (_Tflite(self.graph.subgraph(), self.is_int8, self.sizes) for _ in range(2))
        (count, _), (counter, carried) = (
            (w.graph.input([], I32), w.input(node, x.like)) for w in (test, step)
        )
        test.graph.show("LESS", [count, test.graph.constant(trips)], ([], BOOL))
        step.graph.show("ADD", [counter, step.graph.constant(1)], ([], I32), options="Add")
        step.graph.give(step.rescaled(node, step.within(parameter, carried, body), x.like).index)
        _, result = self.graph.op(
            "WHILE",
            [self.graph.constant(0), x.index],
            ([], I32),
            (self.shape(node.shape), x.like),
            options="While",
            cond_subgraph_index=test.graph.number,
            body_subgraph_index=step.graph.number,
        )
        return _Tensor(result, x.like)


def write(case, folder):
    def size(formula):
        return eval(formula, {"ceil": lambda x: int(np.ceil(x))}, case.most)

    first, is_int8 = Graph(), case.source == "tflite-int8"
    graphs = [first, *(first.subgraph() for _ in case.entries[1:])]
    if variables := variables_of(case.entries):
        start = _Tflite(first.subgraph(), is_int8, size)
        for variable in variables:
            start.store(variable, variable.attributes["initial"])
    for graph, entry in zip(graphs, case.entries):
        writer = _Tflite(graph, is_int8, size)
        if variables:
            graph.op("CALL_ONCE", [], options="CallOnce", init_subgraph_index=start.graph.number)
        writer.values = {x: writer.input(x) for x in entry.inputs}
        graph.give(*(writer.value(x).index for x in entry.results))
        for variable, new in entry.stores.items():
            writer.store(variable, writer.value(new))
        names = ([f"{stem}{i}" for i in range(len(x))] for stem, x in zip("xy", entry[1:3]))
        graph.sign(entry.name, *names)
    return first.saved(folder)
