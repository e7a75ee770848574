"""The quick way through the checks of a call, for dense NumPy arrays of known shapes.

It only ever accepts. Whatever it does not, right or wrong, goes through the full checks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Type
from ..runtime.memory import address_of
from .parameters import Parameter
from .sizing import Sizes

# NumPy's flags.
_DENSE_AND_ALIGNED = 0x0001 | 0x0100
_WRITEABLE = 0x0400


class Expected(NamedTuple):
    parameter: Parameter
    shape: tuple[int, ...]
    passed: Type | None  # As the entry function takes it. None for a number that it returns.
    is_written: bool


class PlainArrays:
    """For one shape of each argument."""

    def __init__(self, arrays: Sequence[Expected], sizes: Sizes) -> None:
        self.sizes = sizes
        self._expected = [
            (each.parameter.dtype, each.shape, _DENSE_AND_ALIGNED | _WRITEABLE * each.is_written)
            for each in arrays
        ]
        self._sizes = [math.prod(each.shape) * each.parameter.dtype.itemsize for each in arrays]
        self._written = [each.is_written for each in arrays]
        self._passed = sum(each.passed is not None for each in arrays)
        # Where the dynamic sizes go among the addresses, the last first.
        self._dynamic = [
            (position + 1, [size for size, n in zip(each.shape, each.passed.shape) if n is None])
            for position, each in reversed(list(enumerate(arrays)))
            if each.passed is not None and not each.passed.is_static
        ]

    def words(self, values: Sequence[Any]) -> list[int] | None:
        """If each value is just the array expected, and none that is written overlaps another."""
        addresses = []
        for value, (dtype, shape, flags) in zip(values, self._expected):
            if (
                type(value) is not np.ndarray
                or (value.dtype is not dtype and value.dtype != dtype)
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
        del addresses[self._passed :]
        for position, sizes in self._dynamic:
            addresses[position:position] = sizes
        return addresses
