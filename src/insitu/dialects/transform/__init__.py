"""The transform dialect, in which schedules are written."""

from . import core, loops, matchers, structured, vector

__all__ = ["core", "loops", "matchers", "structured", "vector"]
