"""A model in no format. A size is a number, or a name if it is open. Channels come last."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


class Node:
    """A writer that has no rule for `op` writes `expansion`, which says it in simpler ops."""

    def __init__(self, op, shape, *operands, expansion=None, **attributes):
        self.op, self.shape, self.operands = op, tuple(shape), operands
        self.expansion, self.attributes = expansion, attributes
        self.is_index = "limits" in attributes
        self.range = 0.0, 0.0  # Of the values that NumPy has seen.


class Entry(NamedTuple):
    name: str
    inputs: list
    results: list
    stores: dict  # From the node that loads a variable to its next value.


class Window(NamedTuple):
    """Along one axis, with `pad` at both ends."""

    size: int
    stride: int
    pad: int
    dilation: int = 1

    @property
    def shrinkage(self):
        return (self.size - 1) * self.dilation - 2 * self.pad

    def count(self, length):
        if isinstance(length, int):
            return (length - self.shrinkage - 1) // self.stride + 1
        return length if self.stride == 1 else f"ceil({length} / {self.stride})"


class Writer:
    """A method for each op takes the node, the values of its operands and its attributes."""

    def __init__(self, values=()):
        self.values = dict(values)

    def value(self, node):
        if node not in self.values:
            if node.expansion and not self.has_rule(node):
                self.values[node] = self.value(node.expansion)
            else:
                self.values[node] = self.apply(node, *map(self.value, node.operands))
        return self.values[node]

    def has_rule(self, node):
        return hasattr(self, node.op)

    def apply(self, node, *operands):
        return getattr(self, node.op)(node, *operands, **node.attributes)

    def within(self, parameter, value, body):
        """The value of a loop's body, which reads only its parameter and constants."""
        outer, self.values = self.values, {parameter: value}
        result, self.values = self.value(body), outer
        return result

    def loop(self, _, x, parameter, body, trips):
        for _ in range(trips):
            x = self.within(parameter, x, body)
        return x


def is_open(size):
    return isinstance(size, str)


def variables_of(entries):
    return list(dict.fromkeys(variable for entry in entries for variable in entry.stores))


def constant(data):
    return Node("constant", np.shape(data), data=np.asarray(data, np.float32))


def stored_as(element, data):
    """A constant that a file keeps in 16 bits."""
    data = np.asarray(data).astype(HALVES[element])
    return Node("halves", data.shape, expansion=constant(data), data=data, element=element)


def unary(kind, x):
    return Node("unary", x.shape, x, kind=kind)


def binary(kind, x, y):
    """`y` is broadcast to the shape of `x`."""
    y = y if isinstance(y, Node) else constant([y])
    return Node("binary", x.shape, x, y, kind=kind)


def reduce(kind, x, axes):
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return Node("reduce", shape, x, kind=kind, axes=tuple(axes))


def reshape(x, kept, tail):
    """The axes after the first `kept` are static."""
    return Node("reshape", [*x.shape[:kept], *tail], x, kept=kept)


def transpose(x, order):
    return Node("transpose", [x.shape[axis] for axis in order], x, order=tuple(order))


def sliced(x, axis, start, stop):
    shape = [stop - start if i == axis else size for i, size in enumerate(x.shape)]
    return Node("slice", shape, x, axis=axis, start=start, stop=stop)


def concatenate(x, y, axis):
    shape, sizes = list(x.shape), (x.shape[axis], y.shape[axis])
    shape[axis] = "({} + {})".format(*sizes) if any(map(is_open, sizes)) else sum(sizes)
    return Node("concatenate", shape, x, y, axis=axis)


def matmul(x, y, transposed=False):
    """`y` is a matrix, or has the leading axes of `x`."""
    return Node("matmul", [*x.shape[:-1], y.shape[-1 - transposed]], x, y, transposed=transposed)


def softmax(x):
    last = [len(x.shape) - 1]
    powers = unary("exp", binary("sub", x, reduce("max", x, last)))
    return Node("softmax", x.shape, x, expansion=binary("div", powers, reduce("sum", powers, last)))


def layer_norm(x, gain, epsilon):
    last = [len(x.shape) - 1]
    centred = binary("sub", x, reduce("mean", x, last))
    variance = reduce("mean", binary("mul", centred, centred), last)
    normed = binary("mul", centred, unary("rsqrt", binary("add", variance, epsilon)))
    expansion = binary("mul", normed, gain)
    return Node("layer_norm", x.shape, x, gain, expansion=expansion, epsilon=epsilon)


def attention(q, k, v, is_causal):
    scores = binary("mul", matmul(q, k, transposed=True), q.shape[-1] ** -0.5)
    scores = Node("causal", scores.shape, scores) if is_causal else scores
    result = matmul(softmax(scores), v)
    return Node("attention", result.shape, q, k, v, expansion=result, is_causal=is_causal)
