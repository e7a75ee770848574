"""The affine dialect."""

from . import loops, maps, memory
from .building import add, apply, count_trips, expand, maximum, minimum, multiply, subtract

__all__ = [
    "add",
    "apply",
    "count_trips",
    "expand",
    "loops",
    "maps",
    "maximum",
    "memory",
    "minimum",
    "multiply",
    "subtract",
]
