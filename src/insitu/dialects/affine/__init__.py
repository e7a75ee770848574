"""The affine dialect."""

from . import maps
from .building import apply, expand, maximum, minimum

__all__ = ["apply", "expand", "maps", "maximum", "minimum"]
