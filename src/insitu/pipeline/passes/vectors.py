"""The passes on scalable vectors."""

from __future__ import annotations

from ...ir import Operation
from .definition import Pass, UsageError, integer


def _fix_vscale(op: Operation, value: int | None) -> None:
    from ...dialects.vector.lengths import MOST_VSCALE
    from ...lowering.vectors.fixing import fix_vscale

    if value is None or not 0 < value <= MOST_VSCALE:
        raise UsageError(f"--fix-vscale needs value=N, from 1 to {MOST_VSCALE}")
    fix_vscale([op], value)


PASSES = [
    Pass(
        "fix-vscale",
        "Make vscale a constant and scalable vectors fixed, and propagate the bounds",
        _fix_vscale,
        [integer("value", "The value of vscale")],
        local=True,
    ),
    Pass(
        "propagate-bounds",
        "Remove the minimums, loops, masks and bounds checks that bounds and divisibility decide",
        "insitu.lowering.vectors.propagation:propagate_bounds",
        local=True,
    ),
    Pass(
        "lower-vector-length",
        "Turn vector.get_vl into arithmetic and vector.set_vl into masks",
        "insitu.lowering.vectors.active_length:lower_vector_length",
        local=True,
    ),
]
