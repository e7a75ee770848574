"""Keeps a run of vector code apart, in a private function that is never inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects.vector.lengths import VSCALE
from ...ir import Operation, Value
from ...simplify.outlining import outline_ops


def escaping(ops: Sequence[Operation]) -> list[Value]:
    inside = {inner for op in ops for inner in op.walk()}
    return [r for op in ops for r in op.results if any(u not in inside for u in r.users())]


def outline(
    function: Operation, ops: Sequence[Operation], suffix: str, repeats: Callable[[Value], object]
) -> Operation:
    """Values from outside are passed, unless `repeats` says that their ops are to be copied."""
    stem = f"{function.props['sym_name']}_{suffix}"
    part, _ = outline_ops(ops, escaping(ops), function, stem, repeats)
    part.props.update(sym_visibility="private", no_inline=True)
    if VSCALE in function.attrs:
        part.attrs[VSCALE] = function.attrs[VSCALE]
    return part
