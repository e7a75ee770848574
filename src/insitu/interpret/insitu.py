"""Our own ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dialects.insitu import FFT, IN_BOUNDS, PREFETCH, WITNESS
from ..ir import Operation
from .lanes import elementwise
from .rules import Fault, computes, does_nothing

does_nothing(WITNESS, PREFETCH, lanewise=True)  # A claim for the checker, and a cache hint.


def _in_bounds(op: Operation, index: Any, last: Any) -> Any:
    if np.any((index < 0) | (index > last)):
        raise Fault(f"failed: {op.props['msg']}")
    return index


elementwise(IN_BOUNDS, _in_bounds)


@computes(FFT)
def _fft(op: Operation, *planes: Any) -> list[Any]:
    signal = planes[0].astype(np.float64 if len(planes) == 1 else np.complex128)
    if len(planes) == 2:
        signal.imag = planes[1]
    name = "i" * op.props["inverse"] + "r" * (len(planes) != len(op.results)) + "fft"
    found = getattr(np.fft, name)(signal, op.props["length"], op.props["axis"])
    return [part.astype(planes[0].dtype) for part in (found.real, found.imag)[: len(op.results)]]
