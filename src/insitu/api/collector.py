"""Pausing Python's cycle collector during a compilation."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: set[int] = set()  # The threads that are to turn it on again.


@contextmanager
def collector_paused() -> Iterator[None]:
    """The cycle collector would scan the growing IR over and over."""
    if not gc.isenabled():
        yield
        return
    _pausing.add(thread := threading.get_ident())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _pausing.discard(thread)


def _resume_in_child() -> None:
    """Only the thread that forks goes on in the child."""
    if _pausing and threading.get_ident() not in _pausing:
        gc.enable()
        _pausing.clear()


os.register_at_fork(after_in_child=_resume_in_child)
