"""How much stack a call may take, on the thread that makes it."""

from __future__ import annotations

import ctypes
import resource
import sys
import threading

# With no limit on the stack, endless recursion would take all memory.
MOST_BYTES = 1 << 30

_C = ctypes.CDLL(None)
_C.pthread_self.restype = ctypes.c_void_p
_known = threading.local()


def usable(size: int) -> int:
    """A quarter is left for signal handlers, the C library, printing, and what LLVM spills."""
    return size * 3 // 4


def stack_floor() -> int:
    """The lowest address that generated code may use on this thread."""
    # The main thread's stack ends where this limit says, and a process may change it.
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    if getattr(_known, "limit", None) != limit:
        top, size = _bounds(limit)
        _known.floor, _known.limit = top - usable(size), limit
    floor: int = _known.floor
    return floor


def _bounds(limit: int) -> tuple[int, int]:
    """The highest address of this thread's stack, and its size."""
    thread = ctypes.c_void_p(_C.pthread_self())
    if sys.platform == "darwin":
        _C.pthread_get_stackaddr_np.restype = _C.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return _C.pthread_get_stackaddr_np(thread), _C.pthread_get_stacksize_np(thread)
    attributes, low, size = (ctypes.c_int64 * 16)(), ctypes.c_size_t(), ctypes.c_size_t()
    if _C.pthread_getattr_np(thread, attributes):
        # For the main thread, glibc needs /proc. Its stack ends near this address.
        top = ctypes.c_size_t.in_dll(_C, "__libc_stack_end").value
        return top, MOST_BYTES if limit == resource.RLIM_INFINITY else limit
    _C.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(size))
    _C.pthread_attr_destroy(attributes)
    return low.value + size.value, size.value
