"""Checks and queries that ops on tensors and ops on memrefs have in common."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import Builder, Constraint, Derived, Operation, Type, Value, define
from ...ir.views import dialect_of
from . import constraints, props
from .slices import Index, Slice, index_value, kept_dimensions, mixed_list


def element_of(group: str) -> Derived:
    return Derived((group,), lambda type: type.element)


def define_shape_queries(dialect: str, shaped: Constraint) -> None:
    """Declare a dialect's `dim` and `rank`."""
    define(
        f"{dialect}.dim",
        operands={"source": shaped, "index": constraints.INDEX},
        results={"result": constraints.INDEX},
        traits=[ir.PURE, ir.SHAPE_QUERY],
        format="attrs $source , $index : type($source)",
        verify=_verify_has_dimensions,
        result_name="dim",
    )
    define(
        f"{dialect}.rank",
        operands={dialect: shaped},
        results={"result": constraints.INDEX},
        traits=[ir.SPECULATABLE, ir.SHAPE_QUERY],
        format=f"${dialect} attrs : type(${dialect})",
        result_name="rank" if dialect == "tensor" else None,
    )


def size(builder: Builder, value: Value, axis: int) -> Index:
    """Of a ranked tensor or memref: a number, or else a `dim` op."""
    if (static := value.type.shape[axis]) is not None:
        return static
    operands = [value, index_value(builder, axis)]
    return builder.value(f"{dialect_of(value.type)}.dim", operands, ir.INDEX)


def sizes(builder: Builder, value: Value) -> list[Index]:
    return [size(builder, value, axis) for axis in range(len(value.type.shape))]


def is_permutation(positions: Sequence[int]) -> bool:
    return sorted(positions) == list(range(len(positions)))


def verify_indices(op: Operation, shaped: str, indices: str = "indices") -> None:
    count, type = len(op.span(indices)), op.operand(shaped).type
    if count != type.rank:
        raise op.error(f"has {count} indices, but '{type}' has rank {type.rank}")


def verify_dynamic_sizes(op: Operation, group: str) -> None:
    count, type = len(op.span(group)), op.result.type
    if count != (expected := type.shape.count(None)):
        raise op.error(f"has {count} dynamic sizes, but '{type}' needs {expected}")


def _verify_has_dimensions(op: Operation) -> None:
    type = op.operands[0].type
    if not ir.is_unranked(type) and not type.rank:
        raise op.error(f"needs a source with at least one dimension, but got '{type}'")


def verify_same_element(op: Operation, left: Type, right: Type) -> None:
    if left.element is not right.element:
        raise op.error(f"requires the same element type in '{left}' and '{right}'")


def verify_compatible(op: Operation, left: Type, right: Type) -> None:
    """The two have the same element type, and may have the same shape."""
    verify_same_element(op, left, right)
    if not ir.compatible_shapes(left, right):
        raise op.error(f"requires the same shape in '{left}' and '{right}'")


def verify_mixed_list(op: Operation, operands: str, static: str, length: int) -> None:
    """A list of `length` entries, held as a property with an operand for each None."""
    entries, count = op.props[static], len(op.span(operands))
    if len(entries) != length:
        raise op.error(f"expected {length} {operands} values, but got {len(entries)}")
    if entries.count(None) != count:
        raise op.error(f"expected {entries.count(None)} dynamic {operands} values, but got {count}")


def refines(precise: ir.Shape, vague: ir.Shape) -> bool:
    """Whether every static size of `vague` is one of `precise` too."""
    return len(precise) == len(vague) and all(b in (None, a) for a, b in zip(precise, vague))


# Ops that take a slice.

SLICE_OPERANDS = dict.fromkeys(Slice._fields, constraints.INDICES)
SLICE_PROPS = {f"static_{name}": props.STATIC_SIZES for name in Slice._fields}
SLICE_LISTS = tuple(mixed_list(name, f"static_{name}") for name in Slice._fields)


def verify_lists(op: Operation, rank: int, offset_count: int) -> None:
    for name, length in zip(Slice._fields, (offset_count, rank, rank)):
        verify_mixed_list(op, name, f"static_{name}", length)
    for name in ("offsets", "sizes"):
        for entry in op.props[f"static_{name}"]:
            if entry is not None and entry < 0:
                raise op.error(f"expected {name} to be non-negative, but got {entry}")


def verify_slice(op: Operation, whole: Type, part: Type) -> None:
    """`part` has the sizes of the slice, less some unit ones, and the slice lies in `whole`."""
    verify_lists(op, whole.rank, whole.rank)
    verify_same_element(op, whole, part)
    offsets, sizes, strides = (op.props[name] for name in SLICE_PROPS)
    if kept_dimensions(sizes, part.shape) is None:
        spelled = ", ".join("?" if size is None else str(size) for size in sizes)
        raise op.error(f"expected '{part}' to have the sizes [{spelled}], less any unit ones")
    for axis, (extent, offset, size, stride) in enumerate(
        zip(whole.shape, offsets, sizes, strides)
    ):
        if extent is None or offset is None:
            continue
        if offset >= extent:
            raise op.error(f"offset {axis} is out of bounds: {offset} >= {extent}")
        if size is not None and stride is not None:
            last = offset + (size - 1) * stride
            if last >= extent:
                raise op.error(f"slice runs out of bounds in dimension {axis}: {last} >= {extent}")
