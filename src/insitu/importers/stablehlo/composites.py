"""Batch normalization, `rng`, `torch_index_select` and CHLO's broadcasting, as simpler ops."""

from __future__ import annotations

import math

from ...analysis.indices import Size
from ...dialects import chlo, tensor
from ...dialects.common.control import types_of
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.declaring import short_name
from ...dialects.stablehlo.indexing import selected_axes
from ...ir import Builder, ComplexType, Operation, Value
from ...ir.rewrite import RuleSet
from ...ir.symbols import nearest_table
from ..arrays import Array, Arrays, take
from ..layers.norms import batch_norm, scale_and_shift_channels, standardize
from ..layers.random import Generator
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
    pairs = list(zip(arrays.operands, chlo.broadcast_axes(op)))
    common: tuple[Size, ...] = ()
    for x, axes in pairs:
        own = dict(zip(axes, x.shape))
        common = arrays.common_shape(common, [own.get(axis, 1) for axis in range(type.rank)])
    sizes = [size if fixed is None else fixed for fixed, size in zip(type.shape, common)]
    name = short_name(op).removeprefix("broadcast_")
    dialect = "chlo" if name in chlo.DECLARATIONS else "stablehlo"
    props = {key: value for key, value in op.props.items() if key != "broadcast_dimensions"}
    operands = [x.broadcast_to(sizes, axes).value for x, axes in pairs]
    return arrays.value(f"{dialect}.{name}", operands, type, **props)


@RULES.on("stablehlo.torch_index_select", "mhlo.torch_index_select")
def _index_select(_: Builder, op: Operation) -> Value:
    arrays = _builder(op, dynamic=True)
    operand, index = arrays.operands
    return tensor.cast(arrays, take(operand, index, *selected_axes(op)).value, op.result.type)


@RULES.on("stablehlo.rng", "mhlo.rng")
def _rng(_: Builder, op: Operation) -> Value:
    """Each op has a generator of its own in the program's state."""
    arrays, type, module = _builder(op, dynamic=True), op.result.type, nearest_table(op)
    assert module is not None
    op.require(not isinstance(type.element, ComplexType), "cannot draw complex numbers")
    a, b, sizes = arrays.operands
    shape: list[Size] = []
    for axis, stated in enumerate(type.shape):
        if stated is None:
            arrays.require(sizes[axis] >= 0, "has a negative size")
        shape.append(sizes[axis].as_size() if stated is None else stated)
    generator = Generator(arrays, module, None)
    if op.props["rng_distribution"] == "NORMAL":
        found = generator.normal(shape, type.element) * b + a
    else:
        found = generator.between(shape, a, b)
    return tensor.cast(arrays, found.astype(type.element).value, type)


def _batch_norm_operands(op: Operation) -> tuple[list[Array], int, list[int], float]:
    """They are widened. Also gives the axis of the features, the other axes, and epsilon."""
    operands = [x.widened() for x in _builder(op, dynamic=False).operands]
    axis = op.props["feature_index"]
    return operands, axis, without(range(operands[0].ndim), [axis]), op.props["epsilon"].value


def _narrowed(op: Operation, *arrays: Array) -> list[Value]:
    """As many as the op has results, in their types."""
    pairs = zip(arrays, types_of(op.results))
    return [tensor.cast(x.builder, x.astype(type.element).value, type) for x, type in pairs]


@RULES.on(*(f"{norm}_{kind}" for norm in _BATCH_NORMS for kind in ("inference", "training")))
def _normalize(_: Builder, op: Operation) -> list[Value]:
    (x, scale, offset, *given), axis, others, epsilon = _batch_norm_operands(op)
    mean, variance = given or (a.reshape(scale.shape) for a in standardize(x, others, epsilon)[1:3])
    found = batch_norm(x, scale, offset, mean, variance, epsilon, axis)
    return _narrowed(op, found, mean, variance)


@RULES.on(*(f"{norm}_grad" for norm in _BATCH_NORMS))
def _gradient(_: Builder, op: Operation) -> list[Value]:
    (x, scale, mean, variance, gradient), axis, others, epsilon = _batch_norm_operands(op)
    normal = batch_norm(x, None, None, mean, variance, epsilon, axis)
    of_offset, of_scale = gradient.sum(others), (gradient * normal).sum(others)
    shift = scale_and_shift_channels(normal, of_scale, of_offset, axis)
    rest = gradient - shift / math.prod(x.shape[other] for other in others)
    found = scale_and_shift_channels(rest, scale * (variance + epsilon).rsqrt(), None, axis)
    return _narrowed(op, found, of_scale, of_offset)
