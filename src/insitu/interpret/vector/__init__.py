"""The vector dialect. A scalable dimension has `vscale` times its written size."""

from . import masks, memory, reductions, shapes

__all__ = ["masks", "memory", "reductions", "shapes"]
