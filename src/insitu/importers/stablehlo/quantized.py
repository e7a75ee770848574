"""Quantized types become the integers that they are stored as.

An op that computes dequantizes its operands and quantizes its results, as the specification
defines it. `simplify/quantized` finds the integer kernels in that. Other ops move the integers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from ... import ir
from ...dialects import func, tensor
from ...dialects.quant import Uniform, is_quantized, uniform
from ...dialects.stablehlo.declaring import short_name
from ...ir import Attribute, IntegerType, Operation, Type, Value
from ...ir.bodies import defined_values
from ...ir.rewrite import verifies
from ..arrays import Array, Arrays
from ..layers.convolution import per_channel
from ..layers.quantization import dequantize, saturate
from ..names import quantization_attributes
from .arithmetic import FUNCTIONS
from .types import members

_CONVERSIONS = ("uniform_quantize", "uniform_dequantize")
_COMPUTING = {
    *FUNCTIONS,
    *("dot", "dot_general", "convolution", "dynamic_conv", "cholesky", "triangular_solve"),
    *("iota", "dynamic_iota", "batch_norm_inference", "batch_norm_training", "batch_norm_grad"),
}
_OPAQUE = ("custom_call", "composite")
_ORDERING = ("maximum", "minimum", "clamp", "select")


def expand_quantized(module: Operation) -> None:
    ops, kinds = module.walk(), dict[Value, Uniform]()
    types = {value.type for op in ops for value in defined_values(op)}
    is_present = any(is_quantized(leaf.element) for type in types for leaf in members(type))
    if not is_present:
        return
    for op in ops:
        for value in defined_values(op):
            if is_quantized(value.type.element):
                kinds[value] = _kind(op, value.type)
            value.type = _stored(op, value.type)
        if op.name == "func.func":
            sides = func.typed_arguments(op), func.typed_results(op)
            func.set_signature(op, *([_port(op, *pair) for pair in side] for side in sides))
    for op in ops:
        if op.name.startswith(("stablehlo.", "mhlo.", "chlo.")):
            found = [kinds.get(value) for value in (*op.operands, *op.results)]
            if any(found):
                _expand(op, found, kinds)


def _kind(op: Operation, type: Type) -> Uniform:
    try:
        kind = uniform(type.element)
    except ValueError as error:
        raise op.error(f"is not supported on '{type.element}', which {error}") from None
    if kind.axis is not None and type.shape[kind.axis :][:1] not in ((len(kind.scales),), (None,)):
        raise op.error(f"needs a scale for each index along axis {kind.axis} of '{type}'")
    return kind


def _stored(op: Operation, type: Type) -> Type:
    """Integers of under 8 bits take a byte each."""
    if isinstance(type, ir.TupleType):
        return ir.TupleType([_stored(op, member) for member in type.types])
    if not is_quantized(type.element):
        return type
    storage = _kind(op, type).storage
    width = next(width for width in (8, 16, 32) if width >= storage.width)
    return type.with_element(IntegerType(width, storage.signedness))


def _port(
    function: Operation, type: Type, attributes: Mapping[str, Attribute]
) -> tuple[Type, dict[str, Attribute]]:
    """An argument or a result keeps its scale and its zero point, if it has one of each."""
    kind = _kind(function, type) if is_quantized(type.element) else None
    if kind and kind.axis is None:
        attributes = {**attributes, **quantization_attributes(kind.scales[0], kind.zeros[0])}
    return _stored(function, type), dict(attributes)


def _expand(op: Operation, found: list[Uniform | None], kinds: dict[Value, Uniform]) -> None:
    name, quantized = short_name(op), [kind for kind in found if kind]
    if name == "constant":
        _retype_constant(op, quantized[0])
    elif name in _ORDERING and len(set(quantized)) == 1 and _is_lossless(quantized[0]):
        return  # Scales are positive, so the integers are in the order of the numbers.
    elif name in _COMPUTING or name in _CONVERSIONS or op.name.startswith("chlo.broadcast_"):
        _on_reals(op, kinds)
    elif name == "bitcast_convert":
        is_whole = all(kind.storage.width in (8, 16, 32) for kind in quantized)
        op.require(is_whole and verifies(op), "needs whole bytes, as many before as after")
    elif name == "convert":
        raise op.error(
            "is not defined on quantized types; use uniform_quantize or uniform_dequantize"
        )
    elif len(op.results) == 1 and not op.regions and found[0] and found[-1] and name not in _OPAQUE:
        _require_same_numbers(op, quantized)


def _is_lossless(kind: Uniform) -> bool:
    """Whether quantizing gives back what was dequantized."""
    return kind.storage.width <= 16 and ir.bit_width(kind.expressed) >= 32


def _retype_constant(op: Operation, kind: Uniform) -> None:
    from ... import interpret

    value, type = op.props["value"], op.result.type
    width = getattr(value.type.element, "width", 0)
    fits = isinstance(value.type.element, IntegerType) and width == kind.storage.width
    op.require(fits, f"needs a value of '{kind.storage}'")
    if width != ir.bit_width(type.element):
        fields = interpret.from_attribute(value).astype("int64") % (1 << width)
        numbers = fields if kind.storage.signedness else fields - (fields >> width - 1 << width)
        op.props["value"] = interpret.to_attribute(numbers.astype(interpret.dtype_of(type)), type)
    elif isinstance(value, ir.DenseAttr):
        op.props["value"] = ir.DenseAttr(value.data, type)
    else:
        op.props["value"] = ir.DenseResourceAttr(value.resource, type)


def _require_same_numbers(op: Operation, quantized: list[Uniform]) -> None:
    """Of an op that moves elements: each has to keep its scale and its zero point."""
    source, result, name = quantized[0], quantized[-1], short_name(op)
    if source.axis is not None and result.axis is not None:
        before, after = op.operands[0].type.shape, op.result.type.shape
        if name == "transpose":
            keeps_axis = op.props["permutation"][result.axis] == source.axis
        elif name.endswith("broadcast_in_dim"):
            keeps_axis = op.props["broadcast_dimensions"][source.axis] == result.axis
            times = len(result.scales) if len(source.scales) == 1 else 1
            source = source._replace(scales=source.scales * times, zeros=source.zeros * times)
        else:
            outer = (before[: source.axis], after[: result.axis])
            counts = {math.prod(size or 0 for size in sizes) for sizes in outer}
            keeps_axis = name.endswith("reshape") and len(counts) == 1
        op.require(keeps_axis, "does not keep the axis along which its operand is quantized")
        quantized = [source._replace(axis=result.axis), result]
    op.require(len(set(quantized)) == 1, "needs the same scales and zero points throughout")


def _parameters(kind: Uniform, x: Array) -> tuple[Array, Array]:
    make = x.builder.constant
    given = make(kind.scales, kind.expressed), make(kind.zeros, ir.I64)
    scale, zero = (
        p.reshape([]) if kind.axis is None else per_channel(p, x, kind.axis) for p in given
    )
    return scale, zero


def _to_reals(q: Array, kind: Uniform) -> Array:
    scale, zero = _parameters(kind, q)
    if kind.storage.width == 32:  # The difference may not fit.
        return (q.astype(ir.I64) - zero).astype(kind.expressed) * scale
    return dequantize(q, scale, zero).astype(kind.expressed)


def _from_reals(x: Array, kind: Uniform, element: Type) -> Array:
    """The zero point is added before the rounding, which decides ties."""
    scale, zero = _parameters(kind, x)
    steps = x.astype(kind.expressed) / scale
    steps = steps + zero.astype(kind.expressed) if any(kind.zeros) else steps
    return saturate(steps, None, element, kind.limits)


def _on_reals(op: Operation, kinds: dict[Value, Uniform]) -> None:
    arrays = Arrays.lowering(op)
    reals = [
        _to_reals(arrays.wrap(value), kinds[value]).value if value in kinds else value
        for value in op.operands
    ]
    if short_name(op) not in _CONVERSIONS:
        copy = arrays.insert(op.clone())
        copy.set_operands(reals)
        for old, new in zip(op.results, copy.results):
            new.type = old.type.with_element(kinds[old].expressed) if old in kinds else old.type
        if copy.props.get("compare_type"):
            copy.props["compare_type"] = "FLOAT"
        elements = {value.type.element for value in (*reals, *copy.results)} - {ir.I1}
        op.require(len(elements) == 1, "needs operands and results that express the same type")
        reals = copy.results
    results = []
    for old, real in zip(op.results, reals):
        x = arrays.wrap(real)
        x = _from_reals(x, kinds[old], old.type.element) if old in kinds else x
        results.append(new := tensor.cast(arrays, x.astype(old.type.element).value, old.type))
        if old in kinds:
            kinds[new] = kinds[old]
    op.replace_with(results)
