"""The transform dialect, in which schedules are written."""

from . import core

__all__ = ["core"]
