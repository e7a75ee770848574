"""Arrays that touch a forbidden page, so that a step past them ends the process."""

import contextlib
import ctypes
import math
import mmap
from unittest import mock

import numpy as np

from insitu.api import caller as calling
from insitu.runtime.memory import address_of

_GUARD = 16 * mmap.PAGESIZE
_POISON = 0x7B  # A large number in every type.
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]


def _guarded_bytes(size, at_end, alignment=1, content=_POISON, writable=True):
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
    start = _GUARD + ((room - size) // alignment * alignment if at_end else 0)
    block[start : start + size] = content
    access = mmap.PROT_READ | mmap.PROT_WRITE * writable
    assert _protect(address_of(block), block.size, 0) == 0
    assert _protect(address_of(block) + _GUARD, room, access) == 0
    return block[start : start + size]


def guarded(array, at_end, writable=True):
    """A copy whose last byte, or else whose first, is next to a guard page."""
    array = np.asarray(array)
    content = np.frombuffer(array.tobytes(), np.uint8)
    copy = _guarded_bytes(array.nbytes, at_end, 1, content, writable)
    return copy.view(array.dtype).reshape(array.shape)


@contextlib.contextmanager
def guarding_allocations(at_end):
    """A call's arena and results are guarded, and start as poison. The arena stays aligned."""

    def arena(size):
        return _guarded_bytes(size, at_end, alignment=64)

    def result(shape, dtype):
        return _guarded_bytes(math.prod(shape) * dtype.itemsize, at_end).view(dtype).reshape(shape)

    with mock.patch.multiple(calling, aligned_bytes=arena, _empty=result):
        yield
