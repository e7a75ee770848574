"""StableHLO, MHLO and CHLO to linalg. Importing a family of ops enters its rules in the table."""

import importlib

from .conversion import convert

__all__ = ["convert"]

_FAMILIES = (
    *("contractions", "control", "convolutions", "custom_calls", "elementwise"),
    *("fourier", "indexing", "random", "reductions", "shapes"),
    "sorting",
)
for _family in _FAMILIES:
    importlib.import_module(f"{__name__}.{_family}")
