"""Reads a serialized export in a worker: JAX's readers trust it, and may crash or hang.

The worker runs this file as a script, so its imports are absolute.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
from collections.abc import Iterator
from pathlib import Path
from pickle import PickleBuffer

from insitu import limits
from insitu.importers.jax.lowering import jax, text_of_artifact

_BYTES_OF_A_THREAD = 16 << 20  # MLIR may start one for each core.


def try_flatbuffer(data: bytes) -> None:
    with _within_limits(len(data)):
        jax.export.deserialize(data)


def read_module(artifact: bytes) -> tuple[str, dict[str, PickleBuffer]]:
    """The weights go down the pipe from where they lie, and arrive as bytes."""
    with _within_limits(len(artifact)):
        text, weights = text_of_artifact(artifact)
    return text, {name: PickleBuffer(memoryview(x).toreadonly()) for name, x in weights.items()}


@contextlib.contextmanager
def _within_limits(size: int) -> Iterator[None]:
    """The process ends if it takes more time or memory than a file of that size should."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    before = _, most = resource.getrlimit(resource.RLIMIT_DATA)
    if (sizes := Path("/proc/self/statm")).exists():
        memory = 2 * limits.REPEATED_BYTES + 2 * limits.UNPACKED_RATIO * size
        memory += int(sizes.read_text().split()[5]) * resource.getpagesize()
        memory += (os.cpu_count() or 1) * _BYTES_OF_A_THREAD
        least = memory if most == resource.RLIM_INFINITY else min(memory, most)
        resource.setrlimit(resource.RLIMIT_DATA, (least, most))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, limits.BYTECODE_SECONDS * (1 + size / (1 << 20)))
    try:
        yield
    except Exception as error:  # Whatever a wrong offset leads to.
        raise RuntimeError(str(error) or type(error).__name__) from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, before)  # The next file may be larger.
