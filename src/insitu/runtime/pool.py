"""The one pool of threads that all programs in this process share. It is never unloaded."""

from __future__ import annotations

import ctypes
import functools
import os

from .. import targets
from ..backend.codegen.pool import FORGET_WORKERS, PARALLEL, pool_text
from ..backend.objects.optimize import load, object_of_text

_loaded: list[int] = []


@functools.cache
def pool_object() -> bytes:
    host = targets.host()
    return object_of_text(pool_text(host, is_embedded=False), host, 1)


def parallel_address(code: bytes) -> int:
    """`code` is a `pool_object`. If two threads load one at once, both use the first."""
    if not _loaded:
        pool, engine = load(targets.host(), [code], {}, [PARALLEL, FORGET_WORKERS])
        address, forget = pool[PARALLEL], ctypes.CFUNCTYPE(None)(pool[FORGET_WORKERS])
        os.register_at_fork(after_in_child=forget)
        # Workers may be running it while the interpreter shuts down.
        pool.detach()
        engine.detach()
        _loaded.append(address)
    return _loaded[0]
