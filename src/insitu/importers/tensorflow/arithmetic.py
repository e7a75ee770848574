"""Elementwise ops, matrix products and reductions."""

from __future__ import annotations

from ... import ir
from ...ir import Operation
from ..arrays import Array, Arrays, clip, maximum, where
from ..layers.convolution import add_bias
from ..layers.norms import softmax
from .layout import Rule, axes

_ELEMENTWISE = {
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Neg": "negate",
    "Exp": "exponential",
    "Tanh": "tanh",
    "Sigmoid": "logistic",
}


def _elementwise(name: str) -> Rule:
    def rule(arrays: Arrays, op: Operation) -> Array:
        if op.result.type.element is ir.I1:
            raise op.error("does not take booleans")
        return arrays.apply(name, *arrays.operands)

    return rule


def _cast(arrays: Arrays, op: Operation) -> Array:
    x, before, after = arrays.operands[0], op.operands[0].type.element, op.result.type.element
    if isinstance(before, ir.FloatType) and isinstance(after, ir.FloatType):
        dropped = before.format.mantissa_bits - after.format.mantissa_bits
        if op.props["Truncate"] and dropped > 0:
            x = _without_low_bits(x, dropped)
    return x.astype(after)


def _without_low_bits(x: Array, count: int) -> Array:
    """A NaN keeps them, lest it become an infinity."""
    bits = x.view(ir.IntegerType(ir.bit_width(x.element)))
    return where(x != x, x, (bits & -1 << count).view(x.element))


def _bias_add(arrays: Arrays, op: Operation) -> Array:
    x, bias = arrays.operands
    if x.ndim < 2 or bias.ndim != 1:
        raise op.error("needs a value of rank 2 or more, and a bias of rank 1")
    return add_bias(x, bias, 1 if op.props["data_format"] == "NCHW" else -1)


def _product(arrays: Arrays, op: Operation) -> Array:
    is_batched = op.name == "tf.BatchMatMulV2"
    if any(v.type.rank < 2 or (v.type.rank > 2 and not is_batched) for v in op.operands):
        raise op.error("needs operands of rank 2" + " or more" * is_batched)
    first, second = ("adj_x", "adj_y") if is_batched else ("transpose_a", "transpose_b")
    left, right = arrays.operands
    return left.matmul(right, (op.props[first], op.props[second]))


def _softmax(arrays: Arrays, op: Operation) -> Array:
    (logits,) = arrays.operands
    if not logits.ndim:
        raise op.error("needs an operand of rank 1 or more")
    return softmax(logits).astype(op.result.type.element)


def _reduction(arrays: Arrays, op: Operation) -> Array:
    x = arrays.operands[0]
    reduced, keepdims = axes(op, "reduction_indices", x.ndim), op.props["keep_dims"]
    if op.name == "tf.Sum":
        return x.widened().sum(reduced, keepdims).astype(x.element)
    return x.max(reduced, keepdims) if op.name == "tf.Max" else x.mean(reduced, keepdims)


RULES: dict[str, Rule] = {
    **{name: _elementwise(counterpart) for name, counterpart in _ELEMENTWISE.items()},
    "Relu": lambda arrays, _: maximum(arrays.operands[0], 0),
    "Relu6": lambda arrays, _: clip(arrays.operands[0], 0, 6),
    "Cast": _cast,
    "BiasAdd": _bias_add,
    "MatMul": _product,
    "BatchMatMulV2": _product,
    "Softmax": _softmax,
    **dict.fromkeys(("Sum", "Mean", "Max"), _reduction),
}
