"""TOSA to StableHLO. Importing a family of ops enters its rules in the table."""

from . import control, elementwise, layout, rescaling, resizing, shapes, windows
from .conversion import lower_to_stablehlo

__all__ = [
    "control",
    "elementwise",
    "layout",
    "lower_to_stablehlo",
    "rescaling",
    "resizing",
    "shapes",
    "windows",
]
