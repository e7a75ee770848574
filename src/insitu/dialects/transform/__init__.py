"""The transform dialect, in which schedules are written."""

from . import core, default, loops, matchers, structured, vector

__all__ = ["core", "default", "loops", "matchers", "structured", "vector"]
