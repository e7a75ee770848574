"""The StableHLO dialect. Its ops are declared here once, and `mhlo` repeats them."""

from . import contractions, control, elementwise, fourier, indexing, reductions, shapes

__all__ = ["contractions", "control", "elementwise", "fourier", "indexing", "reductions", "shapes"]

# The release whose op set is declared here. `insitu.jit` has newer ops rewritten as these.
VERSION = "1.27.4"
