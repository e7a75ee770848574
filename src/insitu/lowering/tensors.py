"""The tensor ops that have no namesake on memrefs, as structured ops and loops."""

from __future__ import annotations

from collections.abc import Sequence

from ..dialects import linalg, tensor
from ..dialects.common.slices import Index, index_value
from ..dialects.scf.nests import build_nest
from ..ir import (
    INDEX,
    AffineMap,
    Builder,
    IntegerType,
    Operation,
    Type,
    Value,
    bit_width,
    is_unranked,
)
from ..ir.rewrite import Rules


def _reinterpret(builder: Builder, value: Value, type: Type) -> Value:
    """arith takes only signless integers."""

    def signless(scalar: Type) -> Type:
        return IntegerType(bit_width(scalar)) if isinstance(scalar, IntegerType) else scalar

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
    rank, empty = (
        source.type.rank,
        tensor.empty(builder, tensor.sizes(builder, source), type.element),
    )
    generic = linalg.build_generic(
        builder,
        [source],
        [empty],
        [AffineMap.identity(rank)] * 2,
        ["parallel"] * rank,
        lambda inner, elements: [_reinterpret(inner, elements[0], type.element)],
    )
    return [tensor.cast(builder, generic.result, type)]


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

    empty, maps = (
        tensor.empty(builder, [*batch, *rest], type.element),
        [AffineMap.identity(type.rank)],
    )
    return linalg.build_generic(builder, [], [empty], maps, ["parallel"] * type.rank, body).results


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
