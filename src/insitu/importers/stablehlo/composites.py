"""Batch normalization and CHLO's broadcasting ops, as simpler StableHLO ops."""

from __future__ import annotations

from ...dialects import chlo, tensor
from ...dialects.common.control import types_of
from ...dialects.common.slices import Index
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.declaring import short_name
from ...ir import Builder, Operation, Value
from ...ir.rewrite import RuleSet
from ..arrays import Arrays
from .types import check_supported

RULES = RuleSet()
_BATCH_NORMS = ("stablehlo.batch_norm", "mhlo.batch_norm")


def _builder(op: Operation, dynamic: bool) -> Arrays:
    for value in (*op.operands, *op.results):
        check_supported(op, value.type, dynamic)
    return Arrays.lowering(op)


@RULES.on(*(f"chlo.broadcast_{name}" for name in chlo.BROADCASTING))
def _broadcasting(_: Builder, op: Operation) -> Value:
    arrays, type = _builder(op, dynamic=True), op.result.type
    pairs, sizes = list(zip(op.operands, chlo.broadcast_axes(op))), list[Index]()
    for value, axes in pairs:
        own = dict(zip(axes, arrays.sizes(value)))
        sizes = arrays.common_sizes(sizes, [own.get(axis, 1) for axis in range(type.rank)])
    sizes = [size if fixed is None else fixed for fixed, size in zip(type.shape, sizes)]
    name = short_name(op).removeprefix("broadcast_")
    dialect = "chlo" if name in chlo.DECLARATIONS else "stablehlo"
    props = {key: value for key, value in op.props.items() if key != "broadcast_dimensions"}
    operands = [arrays.broadcast(value, sizes, axes) for value, axes in pairs]
    return arrays.value(f"{dialect}.{name}", operands, type, **props)


class _BatchNorm:
    """Works in f32 or f64, on whole tensors and on vectors with an entry for each feature."""

    def __init__(self, op: Operation) -> None:
        self.arrays, self._op = _builder(op, dynamic=False), op
        self.operands = list(map(self.arrays.widened, op.operands))
        self._axis, self._sizes = op.props["feature_index"], op.operands[0].type.static_shape
        self.others = without(range(len(self._sizes)), [self._axis])

    def by_feature(self, name: str, whole: Value, vector: Value) -> Value:
        spread = self.arrays.broadcast(vector, self._sizes, [self._axis])
        return self.arrays.apply(name, whole, spread)

    def inverse_deviation(self, variance: Value) -> Value:
        epsilon = self._op.props["epsilon"].value
        return self.arrays.apply("rsqrt", self.arrays.apply("add", variance, epsilon))

    def narrowed(self, *values: Value) -> list[Value]:
        """As many as the op has results, in their types."""
        arrays, pairs = self.arrays, zip(values, types_of(self._op.results))
        return [tensor.cast(arrays, arrays.convert(v, type.element), type) for v, type in pairs]


@RULES.on(*(f"{norm}_{kind}" for norm in _BATCH_NORMS for kind in ("inference", "training")))
def _normalize(_: Builder, op: Operation) -> list[Value]:
    norm = _BatchNorm(op)
    arrays, (x, scale, offset, *given) = norm.arrays, norm.operands
    mean = given[0] if given else arrays.mean(x, norm.others)
    centred = norm.by_feature("subtract", x, mean)
    if given:
        variance = given[1]
    else:
        variance = arrays.mean(arrays.apply("multiply", centred, centred), norm.others)
    factor = arrays.apply("multiply", scale, norm.inverse_deviation(variance))
    output = norm.by_feature("add", norm.by_feature("multiply", centred, factor), offset)
    return norm.narrowed(output, mean, variance)


@RULES.on(*(f"{norm}_grad" for norm in _BATCH_NORMS))
def _gradient(_: Builder, op: Operation) -> list[Value]:
    """`scale * inverse * (g - (sum(g) + normal * sum(g * normal)) / count)`."""
    norm = _BatchNorm(op)
    arrays, (x, scale, mean, variance, gradient) = norm.arrays, norm.operands
    inverse = norm.inverse_deviation(variance)
    normal = norm.by_feature("multiply", norm.by_feature("subtract", x, mean), inverse)
    of_offset = arrays.reduce("add", gradient, norm.others)
    of_scale = arrays.reduce("add", arrays.apply("multiply", gradient, normal), norm.others)
    shift = norm.by_feature("add", norm.by_feature("multiply", normal, of_scale), of_offset)
    count = x.type.element_count // max(scale.type.element_count, 1)
    rest = arrays.apply("subtract", gradient, arrays.apply("divide", shift, count))
    of_operand = norm.by_feature("multiply", rest, arrays.apply("multiply", scale, inverse))
    return norm.narrowed(of_operand, of_scale, of_offset)
