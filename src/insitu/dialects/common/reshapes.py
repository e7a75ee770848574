"""The rules of `expand_shape`, `collapse_shape` and `reshape`, on tensors and memrefs alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ... import ir
from ...ir import Constraint, Operation, Type, define
from . import props
from .constraints import INDICES
from .shapes import verify_mixed_list, verify_same_element
from .slices import mixed_list

Reassociation = Sequence[Sequence[int]]

_REASSOCIATION = props.array_of(props.array_of(props.I64))


def collapsed_shape(shape: ir.Shape, reassociation: Reassociation) -> ir.Shape:
    def product(group: Sequence[int]) -> int | None:
        known = [size for axis in group if (size := shape[axis]) is not None]
        return math.prod(known) if len(known) == len(group) else None

    return tuple(map(product, reassociation))


def grouping(coarse: Sequence[int], fine: Sequence[int]) -> Reassociation | None:
    """The groups of `fine` dimensions that make up the `coarse` ones, if there are such."""
    groups, axis = [], 0
    for position, size in enumerate(coarse):
        start, product = axis, 1
        is_last = position == len(coarse) - 1
        while axis < len(fine) and (axis == start or product < size or is_last):
            product, axis = product * fine[axis], axis + 1
        if product != size or axis == start:
            return None
        groups.append(tuple(range(start, axis)))
    return tuple(groups)


def define_reassociations(
    dialect: str, shaped: Constraint, verify_more: Callable[[Operation], None] | None = None
) -> None:
    """Declare a dialect's `expand_shape` and `collapse_shape`."""

    def verify(op: Operation) -> None:
        source, result = op.operands[0].type, op.result.type
        if op.name.endswith("expand_shape"):
            _verify_groups(op, result, source)
            _verify_output_shape(op)
        else:
            _verify_groups(op, source, result)
        if verify_more:
            verify_more(op)

    types = "attrs : type($src) into type($result)"
    define(
        f"{dialect}.expand_shape",
        operands={"src": shaped, "output_shape": INDICES},
        results={"result": shaped},
        props={"reassociation": _REASSOCIATION, "static_output_shape": props.STATIC_SIZES},
        traits=[ir.SAFE_IF_STATIC, ir.RESHAPE],
        format=[
            "$src $reassociation output_shape",
            mixed_list("output_shape", "static_output_shape"),
            types,
        ],
        verify=verify,
        result_name="expanded" if dialect == "tensor" else "expand_shape",
    )
    define(
        f"{dialect}.collapse_shape",
        operands={"src": shaped},
        results={"result": shaped},
        props={"reassociation": _REASSOCIATION},
        traits=[ir.SPECULATABLE, ir.RESHAPE],
        format=f"$src $reassociation {types}",
        verify=verify,
        result_name="collapsed" if dialect == "tensor" else "collapse_shape",
    )


def _verify_groups(op: Operation, expanded: Type, collapsed: Type) -> None:
    groups = op.props["reassociation"]
    verify_same_element(op, expanded, collapsed)
    if expanded.rank < collapsed.rank:
        raise op.error(f"expected '{expanded}' to have at least the rank of '{collapsed}'")
    if len(groups) != collapsed.rank:
        raise op.error(f"expected {collapsed.rank} reassociation groups, but got {len(groups)}")
    if not groups:
        if any(size not in (1, None) for size in expanded.shape):
            raise op.error(f"can pair rank 0 only with unit dimensions, but got '{expanded}'")
    elif not all(groups) or [axis for group in groups for axis in group] != [*range(expanded.rank)]:
        raise op.error(f"expected the groups to list dimensions 0 to {expanded.rank - 1} in order")
    if collapsed.shape != (shape := collapsed_shape(expanded.shape, groups)):
        raise op.error(f"expected '{collapsed}' to be '{collapsed.with_shape(shape)}'")


def _verify_output_shape(op: Operation) -> None:
    type = op.result.type
    verify_mixed_list(op, "output_shape", "static_output_shape", type.rank)
    for axis, (size, given) in enumerate(zip(type.shape, op.props["static_output_shape"])):
        # A tensor's static size may also be given as a value.
        if size not in (None, given) and (given is not None or op.name.startswith("memref.")):
            raise op.error(f"output_shape disagrees with '{type}' in dimension {axis}")


def verify_reshape(op: Operation) -> None:
    """For an op whose second operand holds the sizes of the result."""
    source, shape, result = op.operands[0].type, op.operands[1].type, op.result.type
    verify_same_element(op, source, result)
    if not ir.is_unranked(result) and shape.shape != (result.rank,):
        raise op.error(f"needs a shape operand of static length {result.rank}, but got '{shape}'")
