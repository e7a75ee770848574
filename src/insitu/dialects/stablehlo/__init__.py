"""The StableHLO dialect. Its ops are declared here once, and `mhlo` repeats them."""

from . import contractions, control, elementwise, indexing, reductions, shapes

__all__ = ["contractions", "control", "elementwise", "indexing", "reductions", "shapes"]
