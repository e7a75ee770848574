"""The vector dialect. A scalable dimension has `vscale` times its written size."""

from . import masks, memory, printing, reductions, shapes

__all__ = ["masks", "memory", "printing", "reductions", "shapes"]
