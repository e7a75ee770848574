"""From a view to what it is a view of, and casts, on tensors and memrefs alike."""

from __future__ import annotations

from collections.abc import Iterator

from .builder import Builder
from .core import Value
from .traits import VIEW
from .types import BaseMemRefType, Type


def view_source(value: Value, kind: str = VIEW) -> Value | None:
    op = value.op
    return op.operands[0] if op is not None and not value.index and op.has(kind) else None


def view_chain(value: Value) -> Iterator[Value]:
    """A value, and then each that it is a view of."""
    yield value
    while (source := view_source(value)) is not None:
        yield (value := source)


def view_root(value: Value) -> Value:
    *_, root = view_chain(value)
    return root


def dialect_of(shaped: Type) -> str:
    return "memref" if isinstance(shaped, BaseMemRefType) else "tensor"


def cast(builder: Builder, value: Value, type: Type) -> Value:
    return value if value.type is type else builder.value(f"{dialect_of(type)}.cast", [value], type)
