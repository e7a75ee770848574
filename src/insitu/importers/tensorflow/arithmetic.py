"""Elementwise ops, matrix products and reductions."""

from __future__ import annotations

from ... import ir
from ...dialects.common.slices import index_value
from ...dialects.stablehlo.attributes import DotDimensions
from ...ir import Operation, TensorType, Value
from .building import Hlo, Rule, axes, static_sizes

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
    def rule(hlo: Hlo, op: Operation) -> Value:
        if op.result.type.element is ir.I1:
            raise op.error("does not take booleans")
        return hlo.apply(name, *op.operands)

    return rule


def _cast(hlo: Hlo, op: Operation) -> Value:
    value, before, after = op.operands[0], op.operands[0].type.element, op.result.type.element
    if (
        op.props["Truncate"]
        and isinstance(before, ir.FloatType)
        and isinstance(after, ir.FloatType)
    ):
        value = _without_low_bits(
            hlo, value, before.format.mantissa_bits - after.format.mantissa_bits
        )
    return hlo.convert(value, after)


def _without_low_bits(hlo: Hlo, value: Value, count: int) -> Value:
    """A NaN keeps them, lest it become an infinity."""
    if count <= 0:
        return value
    element = value.type.element
    bits = hlo.convert(value, ir.IntegerType(ir.bit_width(element)), "bitcast_convert")
    cut = hlo.convert(hlo.apply("and", bits, -1 << count), element, "bitcast_convert")
    flags = value.type.with_element(ir.I1)
    is_nan = hlo.value("stablehlo.compare", [value, value], flags, comparison_direction="NE")
    return hlo.make("select", [is_nan, value, cut], value.type.shape)


def _bias_add(hlo: Hlo, op: Operation) -> Value:
    value, bias = op.operands
    if value.type.rank < 2 or bias.type.rank != 1:
        raise op.error("needs a value of rank 2 or more, and a bias of rank 1")
    sizes, axis = hlo.sizes(value), 1 if op.props["data_format"] == "NCHW" else value.type.rank - 1
    hlo.require_equal(sizes[axis], hlo.sizes(bias)[0], "numbers of channels and of biases")
    return hlo.make("add", [value, hlo.broadcast(bias, sizes, [axis])], value.type.shape)


def _product(hlo: Hlo, op: Operation, left_flipped: bool, right_flipped: bool) -> Value:
    left, right = op.operands
    left_sizes, right_sizes = hlo.sizes(left), hlo.sizes(right)
    rows, inner = left_sizes[-2:][:: -1 if left_flipped else 1]
    depth, columns = right_sizes[-2:][:: -1 if right_flipped else 1]
    hlo.require_equal(inner, depth, "inner sizes")
    batch = hlo.common_sizes(left_sizes[:-2], right_sizes[:-2])
    shared: tuple[int, ...] = ()
    if right.type.rank > 2:  # One matrix for the whole batch needs no broadcast.
        left = hlo.broadcast(left, batch + left_sizes[-2:])
        right = hlo.broadcast(right, batch + right_sizes[-2:])
        shared = tuple(range(len(batch)))
    summed = (left.type.rank - 1 - left_flipped,), (right.type.rank - 2 + right_flipped,)
    shape, numbers = static_sizes([*batch, rows, columns]), DotDimensions(shared, shared, *summed)
    return hlo.make("dot_general", [left, right], shape, dot_dimension_numbers=numbers)


def _matmul(hlo: Hlo, op: Operation) -> Value:
    if any(value.type.rank != 2 for value in op.operands):
        raise op.error("needs operands of rank 2")
    return _product(hlo, op, op.props["transpose_a"], op.props["transpose_b"])


def _batch_matmul(hlo: Hlo, op: Operation) -> Value:
    if any(value.type.rank < 2 for value in op.operands):
        raise op.error("needs operands of rank 2 or more")
    return _product(hlo, op, op.props["adj_x"], op.props["adj_y"])


def _softmax(hlo: Hlo, op: Operation) -> Value:
    logits = hlo.widened(op.operands[0])
    sizes, last = hlo.sizes(logits), logits.type.rank - 1
    if last < 0:
        raise op.error("needs an operand of rank 1 or more")

    def with_its_row(name: str, value: Value, reduction: str) -> Value:
        total = hlo.broadcast(hlo.reduce(reduction, value, [last]), sizes, range(last))
        return hlo.make(name, [value, total], value.type.shape)

    powers = hlo.apply("exponential", with_its_row("subtract", logits, "maximum"))
    return hlo.convert(with_its_row("divide", powers, "add"), op.result.type.element)


def _reduction(hlo: Hlo, op: Operation) -> Value:
    value = op.operand("input")
    sizes, reduced = hlo.sizes(value), axes(op, "reduction_indices", value.type.rank)
    if op.name == "tf.Max":
        result = hlo.reduce("maximum", value, reduced)
    elif op.name == "tf.Sum":
        result = hlo.reduce("add", hlo.widened(value), reduced)
    else:
        result = _mean(hlo, value, reduced)
    result = hlo.convert(result, value.type.element)
    if not op.props["keep_dims"]:
        return result
    return hlo.reshape(result, [1 if axis in reduced else n for axis, n in enumerate(sizes)])


def _mean(hlo: Hlo, value: Value, reduced: list[int]) -> Value:
    """Integers are summed in 64 bits, and their mean is rounded towards zero."""
    if isinstance(element := value.type.element, ir.IntegerType):
        value = hlo.convert(value, ir.IntegerType(64, element.signedness))
    sizes, total = hlo.sizes(value), hlo.reduce("add", hlo.widened(value), reduced)
    count = hlo.product(sizes[axis] for axis in reduced)
    if isinstance(count, int):
        return hlo.apply("divide", total, count)
    number = hlo.value("arith.index_cast", [index_value(hlo, count)], ir.I64)
    divisor = hlo.value("tensor.from_elements", [number], TensorType((), ir.I64))
    return hlo.apply("divide", total, hlo.convert(divisor, total.type.element))


RULES: dict[str, Rule] = {
    **{name: _elementwise(counterpart) for name, counterpart in _ELEMENTWISE.items()},
    "Relu": lambda hlo, op: hlo.apply("maximum", op.operands[0], 0),
    "Relu6": lambda hlo, op: hlo.apply("minimum", hlo.apply("maximum", op.operands[0], 0), 6),
    "Cast": _cast,
    "BiasAdd": _bias_add,
    "MatMul": _matmul,
    "BatchMatMulV2": _batch_matmul,
    "Softmax": _softmax,
    **dict.fromkeys(("Sum", "Mean", "Max"), _reduction),
}
