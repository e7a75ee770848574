"""Finds the tables of a program: costly functions of nothing but constants and indices.

    sin(position[i] * frequency[j])

Reading one is several times quicker than computing it, so it may be larger than its sources.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import linalg
from ...ir import Operation, Value, byte_size
from ...ir.bodies import outer_values

MOST_TABLE_BYTES = 1 << 20
_MOST_BYTES_IN_A_PROGRAM = 8 << 20
_COSTLY = frozenset(
    f"math.{name}"
    for name in """
    acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p
    log2 powf sin sinh tan tanh
    """.split()  # noqa: SIM905
)


def table_makers(ops: Sequence[Operation]) -> set[Operation]:
    """The ops that apply such a function, and all that they depend on. Definitions come first."""
    fixed: set[Value] = set()
    pending, room = [], _MOST_BYTES_IN_A_PROGRAM
    for op in ops:
        if not op.name.startswith(("arith.", "tensor.", "linalg.")):
            continue
        if not op.results or not fixed.issuperset(outer_values(op)):
            continue
        fixed.update(op.results)
        if 0 < (size := _table_bytes(op)) <= min(room, MOST_TABLE_BYTES):
            pending.append(op)
            room -= size
    makers = set(pending)
    while pending:
        found = {value.op for value in outer_values(pending.pop()) if value.op} - makers
        makers |= found
        pending += found
    return makers


def _table_bytes(op: Operation) -> int:
    """0 if the op makes no table."""
    if not linalg.is_structured(op) or not any(inner.name in _COSTLY for inner in op.body.ops):
        return 0
    if not all(result.type.is_static for result in op.results):
        return 0
    return sum(v.type.element_count * byte_size(v.type.element) for v in op.results)
