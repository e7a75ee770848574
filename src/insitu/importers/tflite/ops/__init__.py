"""The rules for TFLite's builtin ops. Importing a file enters its rules in the table."""

from ..site import RULES
from . import (
    activations,
    arithmetic,
    control,
    indexing,
    norms,
    pooling,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
)

__all__ = [
    "RULES",
    "activations",
    "arithmetic",
    "control",
    "indexing",
    "norms",
    "pooling",
    "products",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
]
