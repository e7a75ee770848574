"""Constraints on vector types, and their dimensions as (size, scalable) pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ...ir import Constraint, Operation, Type, VectorType
from ..common.constraints import BOOL, VECTOR, containing

Dimension = tuple[int, bool]


def dimensions(type: Type) -> list[Dimension]:
    """A scalar has none."""
    return list(zip(type.shape, type.scalable)) if isinstance(type, VectorType) else []


def vector_of(dims: Iterable[Dimension], element: Type) -> VectorType:
    pairs = list(dims)
    return VectorType([size for size, _ in pairs], element, [flag for _, flag in pairs])


def vector_or_scalar(dims: list[Dimension], element: Type) -> Type:
    return vector_of(dims, element) if dims else element


def is_scalable(type: Type) -> bool:
    return isinstance(type, VectorType) and any(type.scalable)


def scalar_of(type: Type) -> Type:
    """The element of a vector. Anything else stands for itself."""
    return type.element if isinstance(type, VectorType) else type


def check_same_element(op: Operation, *types: Type) -> None:
    if len({scalar_of(type) for type in types}) > 1:
        raise op.error(f"requires the same element type in {', '.join(map(str, types))}")


def vectors(description: str, accepts: Callable[[VectorType], bool]) -> Constraint:
    return Constraint(description, lambda type: isinstance(type, VectorType) and accepts(type))


RANKED = vectors("vector of rank 1 or more", lambda type: type.rank > 0)
FIXED = vectors("fixed-length vector", lambda type: not any(type.scalable))
ANY_MASK = containing(VECTOR, BOOL)
MASK = containing(RANKED, BOOL)
