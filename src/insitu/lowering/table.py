"""Applies a table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ..ir import Builder, Operation, Value

# Builds in front of the op, and returns what replaces its results, or None to leave it alone.
Lowering = Callable[[Builder, Operation], Sequence[Value] | None]
Lowerings = Mapping[str, Lowering]


def lower(root: Operation, table: Lowerings) -> None:
    """One sweep, inner ops first. What a lowering builds is left to later sweeps."""
    for op in _inner_first(root, table, []):
        values = table[op.name](Builder.before(op), op)
        if values is not None:
            op.replace_with(values)


def _inner_first(op: Operation, table: Lowerings, found: list[Operation]) -> list[Operation]:
    for region in op.regions:
        for block in region.blocks:
            for inner in block.ops:
                if inner.regions:
                    _inner_first(inner, table, found)
                if inner.name in table:
                    found.append(inner)
    return found
