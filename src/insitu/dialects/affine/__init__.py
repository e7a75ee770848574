"""The affine dialect."""

from . import loops, maps, memory
from .building import apply, expand, maximum, minimum

__all__ = ["apply", "expand", "loops", "maps", "maximum", "memory", "minimum"]
