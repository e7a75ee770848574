"""Which of the buffers of a call may overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backend.lowered import EXCLUSIVE
from ..errors import InputError
from ..runtime.memory import Array, span_of


class Used(NamedTuple):
    name: str
    array: Array
    use: int


def refuse_overlaps(buffers: Sequence[Used]) -> None:
    spans = [(*span_of(used.array), i) for i, used in enumerate(buffers) if used.array.size]
    open_spans: list[tuple[int, int]] = []
    for start, end, position in sorted(spans):
        open_spans = [span for span in open_spans if span[0] > start]
        for _, other in open_spans:
            first, second = (buffers[i] for i in sorted((position, other)))
            may_overlap = first.use == second.use != EXCLUSIVE
            if not may_overlap and np.shares_memory(first.array, second.array):
                raise InputError(f"{second.name} overlaps {first.name}")
        open_spans.append((end, position))


def refuse_shared_elements(array: Array, name: str) -> None:
    """Results that are copied back to an array such as a broadcast would overwrite each other."""
    axes = sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape))
    reach, is_nested = array.itemsize, True
    for stride, size in axes:
        is_nested &= size == 1 or stride >= reach
        reach += stride * (size - 1)
    if is_nested or not array.size:
        return
    offsets = sum(np.ix_(*(np.arange(size) * stride for stride, size in axes)))
    if (np.diff(np.sort(offsets, axis=None)) < array.itemsize).any():
        raise InputError(f"{name} overlaps itself, but the program may write to it")
