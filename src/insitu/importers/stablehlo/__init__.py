"""StableHLO, MHLO and CHLO to linalg. Importing a family of ops enters its rules in the table."""

from . import (
    contractions,
    control,
    custom_calls,
    elementwise,
    indexing,
    matrices,
    normalization,
    random,
    reductions,
    shapes,
    slices,
    sorting,
)
from .conversion import convert

__all__ = [
    "contractions",
    "control",
    "convert",
    "custom_calls",
    "elementwise",
    "indexing",
    "matrices",
    "normalization",
    "random",
    "reductions",
    "shapes",
    "slices",
    "sorting",
]
