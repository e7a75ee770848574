"""Which systems insitu runs on, and keeping the caller's float mode out of what it compiles."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .errors import InsituError

_FLOAT_ENVIRONMENT_WORDS = 16  # More than any `fenv_t`.


def require_supported_system() -> None:
    if sys.platform not in ("linux", "darwin") or sys.maxsize < 1 << 32:
        found = sys.platform if sys.maxsize >= 1 << 32 else f"a 32-bit Python on {sys.platform}"
        advice = "; on Windows, use it under WSL 2" if sys.platform == "win32" else ""
        raise InsituError(f"insitu runs on 64-bit Linux and macOS, but this is {found}{advice}")


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest, keep subnormal numbers and trap on nothing, on this thread.

    Python, NumPy and LLVM all compute in the thread's mode, which `torch.set_flush_denormal` or a
    library built with `-ffast-math` changes. This is around each way into the compiler.
    """
    import ctypes

    library, default = _float_environments()
    callers = (ctypes.c_int64 * _FLOAT_ENVIRONMENT_WORDS)()
    library.fegetenv(callers)
    try:
        library.fesetenv(default)
        yield
    finally:
        library.fesetenv(callers)


@functools.cache
def _float_environments() -> tuple[Any, Any]:
    """The C library that has <fenv.h>, and its `FE_DFL_ENV`. Python itself links with it."""
    import ctypes

    library = ctypes.CDLL(None)
    if sys.platform == "darwin":
        return library, ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV"))
    return library, ctypes.c_void_p(-1)
