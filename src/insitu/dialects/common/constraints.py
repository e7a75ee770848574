"""Constraints on the types of operands and results."""

from __future__ import annotations

from ... import ir
from ...ir import Constraint, Type
from ...ir.definition import ANY as ANY


def variadic(constraint: Constraint) -> Constraint:
    return constraint._replace(arity="variadic")


def optional(constraint: Constraint) -> Constraint:
    return constraint._replace(arity="optional")


def exactly(type: Type) -> Constraint:
    """A format need not spell such a type."""
    return Constraint(str(type), lambda other: other is type, type)


def instance_of(description: str, *classes: type[Type]) -> Constraint:
    return Constraint(description, lambda type: isinstance(type, classes))


def one_of(*choices: Constraint) -> Constraint:
    return Constraint(
        " or ".join(choice.description for choice in choices),
        lambda type: any(choice.accepts(type) for choice in choices),
    )


def containing(container: Constraint, element: Constraint) -> Constraint:
    return Constraint(
        f"{container.description} of {element.description} values",
        lambda type: container.accepts(type) and element.accepts(type.element),
    )


def of_rank(container: Constraint, *ranks: int) -> Constraint:
    return Constraint(
        f"{container.description} of rank {' or '.join(map(str, ranks))}",
        lambda type: container.accepts(type) and not ir.is_unranked(type) and type.rank in ranks,
    )


def like(element: Constraint, description: str) -> Constraint:
    """A scalar, or a vector or tensor of such scalars."""
    return Constraint(
        description,
        lambda type: not isinstance(type, ir.BaseMemRefType) and element.accepts(type.element),
    )


INDEX = exactly(ir.INDEX)
BOOL = exactly(ir.I1)
FLOAT = instance_of("floating-point", ir.FloatType)
ANY_INTEGER = instance_of("integer", ir.IntegerType)
INTEGER = Constraint(
    "signless integer", lambda type: isinstance(type, ir.IntegerType) and not type.signedness
)
INTEGER_OR_INDEX = one_of(INTEGER, INDEX)
SHAPED = instance_of("shaped", ir.ShapedType)
TENSOR = instance_of("tensor", ir.BaseTensorType)
RANKED_TENSOR = instance_of("ranked tensor", ir.TensorType)
MEMREF = instance_of("ranked or unranked memref", ir.BaseMemRefType)
RANKED_MEMREF = instance_of("memref", ir.MemRefType)
ARRAY = one_of(RANKED_TENSOR, RANKED_MEMREF)
VECTOR = instance_of("vector", ir.VectorType)
BOOL_LIKE = like(BOOL, "bool-like")
FLOAT_LIKE = like(FLOAT, "floating-point-like")
INTEGER_LIKE = like(INTEGER, "signless-fixed-width-integer-like")
INTEGER_OR_INDEX_LIKE = like(INTEGER_OR_INDEX, "signless-integer-like")
VALUES = variadic(ANY)
INDICES = variadic(INDEX)
