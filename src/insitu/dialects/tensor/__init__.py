"""The tensor dialect."""

from ...ir.views import cast
from ..common.shapes import sizes
from . import ops as ops
from .builders import (
    collapse,
    empty,
    expand,
    extract_slice,
    insert_slice,
    pad,
    pad_amounts,
    uniform_padding,
)

SLICE_INSERTIONS = ("tensor.insert_slice", "tensor.parallel_insert_slice")
REASSOCIATIONS = ("tensor.expand_shape", "tensor.collapse_shape")

__all__ = [
    "REASSOCIATIONS",
    "SLICE_INSERTIONS",
    "cast",
    "collapse",
    "empty",
    "expand",
    "extract_slice",
    "insert_slice",
    "pad",
    "pad_amounts",
    "sizes",
    "uniform_padding",
]
