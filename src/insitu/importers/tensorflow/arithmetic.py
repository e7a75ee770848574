"""Elementwise ops, matrix products and reductions."""

from __future__ import annotations

from ... import ir
from ...dialects.common.slices import split
from ...dialects.stablehlo.attributes import DotDimensions
from ...ir import Operation, Value
from ..arrays import Arrays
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
    def rule(arrays: Arrays, op: Operation) -> Value:
        if op.result.type.element is ir.I1:
            raise op.error("does not take booleans")
        return arrays.apply(name, *op.operands)

    return rule


def _cast(arrays: Arrays, op: Operation) -> Value:
    value, before, after = op.operands[0], op.operands[0].type.element, op.result.type.element
    if isinstance(before, ir.FloatType) and isinstance(after, ir.FloatType):
        dropped = before.format.mantissa_bits - after.format.mantissa_bits
        if op.props["Truncate"] and dropped > 0:
            value = _without_low_bits(arrays, value, dropped)
    return arrays.convert(value, after)


def _without_low_bits(arrays: Arrays, value: Value, count: int) -> Value:
    """A NaN keeps them, lest it become an infinity."""
    element = value.type.element
    bits = arrays.convert(value, ir.IntegerType(ir.bit_width(element)), "bitcast_convert")
    cut = arrays.convert(arrays.apply("and", bits, -1 << count), element, "bitcast_convert")
    flags = value.type.with_element(ir.I1)
    is_nan = arrays.value("stablehlo.compare", [value, value], flags, comparison_direction="NE")
    return arrays.make("select", [is_nan, value, cut], value.type.shape)


def _bias_add(arrays: Arrays, op: Operation) -> Value:
    value, bias = op.operands
    if value.type.rank < 2 or bias.type.rank != 1:
        raise op.error("needs a value of rank 2 or more, and a bias of rank 1")
    sizes = arrays.sizes(value)
    axis = 1 if op.props["data_format"] == "NCHW" else value.type.rank - 1
    arrays.require_equal(sizes[axis], arrays.sizes(bias)[0], "numbers of channels and of biases")
    return arrays.make("add", [value, arrays.broadcast(bias, sizes, [axis])], value.type.shape)


def _product(arrays: Arrays, op: Operation) -> Value:
    is_batched = op.name == "tf.BatchMatMulV2"
    if any(v.type.rank < 2 or (v.type.rank > 2 and not is_batched) for v in op.operands):
        raise op.error("needs operands of rank 2" + " or more" * is_batched)
    flags = ("adj_x", "adj_y") if is_batched else ("transpose_a", "transpose_b")
    left_flipped, right_flipped = (op.props[flag] for flag in flags)
    left, right = op.operands
    left_sizes, right_sizes = arrays.sizes(left), arrays.sizes(right)
    rows, inner = left_sizes[-2:][:: -1 if left_flipped else 1]
    depth, columns = right_sizes[-2:][:: -1 if right_flipped else 1]
    arrays.require_equal(inner, depth, "inner sizes")
    batch = arrays.common_sizes(left_sizes[:-2], right_sizes[:-2])
    shared: tuple[int, ...] = ()
    if right.type.rank > 2:  # One matrix for the whole batch needs no broadcast.
        left = arrays.broadcast(left, batch + left_sizes[-2:])
        right = arrays.broadcast(right, batch + right_sizes[-2:])
        shared = tuple(range(len(batch)))
    summed = (left.type.rank - 1 - left_flipped,), (right.type.rank - 2 + right_flipped,)
    shape, numbers = split([*batch, rows, columns])[0], DotDimensions(shared, shared, *summed)
    return arrays.make("dot_general", [left, right], shape, dot_dimension_numbers=numbers)


def _softmax(arrays: Arrays, op: Operation) -> Value:
    logits = arrays.widened(op.operands[0])
    sizes, last = arrays.sizes(logits), logits.type.rank - 1
    if last < 0:
        raise op.error("needs an operand of rank 1 or more")

    def with_its_row(name: str, value: Value, reduction: str) -> Value:
        total = arrays.broadcast(arrays.reduce(reduction, value, [last]), sizes, range(last))
        return arrays.make(name, [value, total], value.type.shape)

    powers = arrays.apply("exponential", with_its_row("subtract", logits, "maximum"))
    return arrays.convert(with_its_row("divide", powers, "add"), op.result.type.element)


def _reduction(arrays: Arrays, op: Operation) -> Value:
    value = op.operand("input")
    sizes, reduced = arrays.sizes(value), axes(op, "reduction_indices", value.type.rank)
    if op.name == "tf.Max":
        result = arrays.reduce("maximum", value, reduced)
    elif op.name == "tf.Sum":
        result = arrays.reduce("add", arrays.widened(value), reduced)
    else:
        result = arrays.mean(value, reduced)
    result = arrays.convert(result, value.type.element)
    if not op.props["keep_dims"]:
        return result
    return arrays.reshape(result, [1 if axis in reduced else n for axis, n in enumerate(sizes)])


RULES: dict[str, Rule] = {
    **{name: _elementwise(counterpart) for name, counterpart in _ELEMENTWISE.items()},
    "Relu": lambda arrays, op: arrays.apply("maximum", op.operands[0], 0),
    "Relu6": lambda arrays, op: arrays.apply(
        "minimum", arrays.apply("maximum", op.operands[0], 0), 6
    ),
    "Cast": _cast,
    "BiasAdd": _bias_add,
    "MatMul": _product,
    "BatchMatMulV2": _product,
    "Softmax": _softmax,
    **dict.fromkeys(("Sum", "Mean", "Max"), _reduction),
}
