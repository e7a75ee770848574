"""Reads a serialized export in a worker: MLIR's reader trusts bytecode, and may crash or hang."""

from __future__ import annotations

import os
import resource
import signal
from importlib import import_module
from pathlib import Path

jax = import_module("jax")

_BYTES_OF_A_THREAD = 16 << 20  # MLIR may start one for each core.


def module_text(data: bytes, seconds: float, memory: int) -> str:
    """The process ends if it takes more `seconds` of a processor, or asks for more `memory`."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if (sizes := Path("/proc/self/statm")).exists():
        memory += int(sizes.read_text().split()[5]) * resource.getpagesize()
        memory += (os.cpu_count() or 1) * _BYTES_OF_A_THREAD
        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        least = memory if most == resource.RLIM_INFINITY else min(memory, most)
        resource.setrlimit(resource.RLIMIT_DATA, (least, most))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return str(jax.export.deserialize(bytearray(data)).mlir_module())
    except Exception as error:  # Whatever a wrong offset leads to.
        raise RuntimeError(str(error) or type(error).__name__) from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
