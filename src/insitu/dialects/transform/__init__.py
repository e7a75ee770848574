"""The transform dialect, in which schedules are written."""

from . import core, loops, structured, vector

__all__ = ["core", "loops", "structured", "vector"]
