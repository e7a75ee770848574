"""Elementwise ops on tensors, named linalg ops, and the tensor ops that have no namesake on
memrefs, as `linalg.generic` and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .. import ir
from ..dialects import linalg, tensor
from ..dialects.common.control import types_of
from ..dialects.common.slices import Index, index_value
from ..dialects.scf.nests import build_nest
from ..ir import INDEX, Builder, IntegerType, Operation, TensorType, Type, Value, is_unranked
from ..ir.definition import definitions_in
from ..ir.rewrite import Rules

Body = Callable[[Builder, list[Value]], list[Value]]


def _map(
    builder: Builder, inputs: list[Value], sizes: list[Index], type: Type, body: Body
) -> Value:
    """A new tensor of elements of `type`, each of which `body` computes."""
    empty, rank = tensor.empty(builder, sizes, type), len(sizes)
    maps = [ir.AffineMap.identity(rank)] * (len(inputs) + 1)
    return linalg.build_generic(builder, inputs, [empty], maps, ["parallel"] * rank, body).result


def _reinterpret(builder: Builder, value: Value, type: Type) -> Value:
    """arith takes only signless integers."""

    def signless(scalar: Type) -> Type:
        return IntegerType(ir.bit_width(scalar)) if isinstance(scalar, IntegerType) else scalar

    steps = (
        ("builtin.unrealized_conversion_cast", signless(value.type)),
        ("arith.bitcast", signless(type)),
        ("builtin.unrealized_conversion_cast", type),
    )
    for name, step in steps:
        value = value if value.type is step else builder.value(name, [value], step)
    return value


def _bitcast(builder: Builder, op: Operation) -> list[Value]:
    source, type = op.operands[0], op.result.type
    if is_unranked(source.type):
        if is_unranked(type):
            raise op.error("cannot be compiled on unranked tensors; cast them to a rank first")
        source = tensor.cast(builder, source, source.type.with_shape(type.shape))

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        return [_reinterpret(inner, elements[0], type.element)]

    result = _map(builder, [source], tensor.sizes(builder, source), type.element, body)
    return [tensor.cast(builder, result, type)]


def _coordinates(
    builder: Builder, op: Operation, axes: Sequence[int], rank: int, position: Sequence[Value]
) -> list[Value]:
    """The indices, in the whole tensor of `rank`, of one element of the stacked slices."""
    indices = op.operand("indices")
    batch, rest = position[: indices.type.rank - 1], position[indices.type.rank - 1 :]
    others = [axis for axis in range(rank) if len(rest) == rank or axis not in axes]
    found = dict(zip(others, rest))
    for number, axis in enumerate(axes):
        entry = builder.value("tensor.extract", [indices, [*batch, index_value(builder, number)]])
        found[axis] = (
            entry if entry.type is INDEX else builder.value("arith.index_cast", [entry], INDEX)
        )
    return [found[axis] for axis in range(rank)]


def _gather(builder: Builder, op: Operation) -> list[Value]:
    source, type, axes = op.operand("source"), op.result.type, op.props["gather_dims"]
    batch, whole = tensor.sizes(builder, op.operand("indices"))[:-1], tensor.sizes(builder, source)
    keeps_units = type.rank == len(batch) + len(whole)
    rest: list[Index] = [
        1 if axis in axes else size
        for axis, size in enumerate(whole)
        if keeps_units or axis not in axes
    ]

    def body(inner: Builder, _: list[Value]) -> list[Value]:
        position = [inner.value("linalg.index", dim=axis) for axis in range(type.rank)]
        indices = _coordinates(inner, op, axes, len(whole), position)
        return [inner.value("tensor.extract", [source, indices])]

    return [_map(builder, [], [*batch, *rest], type.element, body)]


def _scatter(builder: Builder, op: Operation) -> list[Value]:
    source, dest, axes = op.operand("source"), op.operand("dest"), op.props["scatter_dims"]

    def body(inner: Builder, position: list[Value], carried: list[Value]) -> list[Value]:
        indices = _coordinates(inner, op, axes, dest.type.rank, position)
        element = inner.value("tensor.extract", [source, position])
        return [inner.value("tensor.insert", [element, *carried, indices])]

    sizes = tensor.sizes(builder, source)
    return list(build_nest(builder, [0] * len(sizes), sizes, [1] * len(sizes), [dest], body))


LOWERINGS: Rules = {
    "tensor.bitcast": _bitcast,
    "tensor.gather": _gather,
    "tensor.scatter": _scatter,
}


def _elementwise(builder: Builder, op: Operation) -> list[Value] | None:
    """The results go to new tensors. Whether they overwrite an operand is decided later."""
    first = op.operands[0]
    # A selection by a scalar picks a whole tensor, and needs no loop.
    if not isinstance(op.results[0].type, TensorType) or not isinstance(first.type, TensorType):
        return None
    if first.op is not None and linalg.is_structured(first.op):
        first = linalg.outputs(first.op)[first.index]  # A size query would keep it from fusing.
    unknown = (axis for axis, size in enumerate(op.results[0].type.shape) if size is None)
    sizes = [builder.value("tensor.dim", [first, index_value(builder, axis)]) for axis in unknown]
    outputs = [builder.value("tensor.empty", [sizes], result.type) for result in op.results]
    return linalg.build_elementwise(builder, op, op.operands, outputs).results


def _generalize(builder: Builder, op: Operation) -> list[Value]:
    maps, iterators = tuple(linalg.indexing_maps(op)), linalg.iterator_types(op)
    rest = {"regions": [op.regions[0].take()], "indexing_maps": maps, "iterator_types": iterators}
    operands = [linalg.inputs(op), linalg.outputs(op)]
    return builder.op("linalg.generic", operands, types_of(op.results), **rest).results


TO_LINALG: Rules = {
    definition.name: _elementwise
    for definition in (*definitions_in("arith"), *definitions_in("math"))
    if ir.ELEMENTWISE in definition.traits
}
TO_GENERIC: Rules = dict.fromkeys(linalg.STRUCTURED - {"linalg.generic"}, _generalize)
