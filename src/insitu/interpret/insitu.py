"""Our own ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dialects.insitu import IN_BOUNDS, PREFETCH, WITNESS
from ..ir import Operation
from .lanes import elementwise
from .rules import Fault, does_nothing

does_nothing(WITNESS, PREFETCH, lanewise=True)  # A claim for the checker, and a cache hint.


def _in_bounds(op: Operation, index: Any, last: Any) -> Any:
    if np.any((index < 0) | (index > last)):
        raise Fault(f"failed: {op.props['msg']}")
    return index


elementwise(IN_BOUNDS, _in_bounds)
