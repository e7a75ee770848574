"""The quick way through the checks of a call, for dense NumPy arrays of static shapes.

It only ever accepts. Whatever it does not, right or wrong, goes through the full checks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..runtime.memory import address_of
from .parameters import Parameter

# NumPy's flags.
_DENSE_AND_ALIGNED = 0x0001 | 0x0100
_WRITEABLE = 0x0400


class PlainArrays:
    def __init__(self, parameters: Sequence[Parameter], written: Sequence[bool]) -> None:
        self._expected = [
            (parameter.dtype, parameter.shape, _DENSE_AND_ALIGNED | _WRITEABLE * is_written)
            for parameter, is_written in zip(parameters, written, strict=True)
        ]
        self._sizes = [math.prod(p.type.static_shape) * p.dtype.itemsize for p in parameters]
        self._written = written

    def addresses(self, values: Sequence[Any]) -> list[int] | None:
        """If each value is just the array expected, and none that is written overlaps another."""
        addresses = []
        for value, (dtype, shape, flags) in zip(values, self._expected):
            if (
                type(value) is not np.ndarray
                or value.dtype is not dtype
                or value.shape != shape
                or value.flags.num & flags != flags
            ):
                return None
            addresses.append(address_of(value))
        reach = written_reach = 0
        for start, size, is_written in sorted(zip(addresses, self._sizes, self._written)):
            if start < (reach if is_written else written_reach):
                return None
            if start + size > reach:
                reach = start + size
            if is_written:
                written_reach = reach
        return addresses
