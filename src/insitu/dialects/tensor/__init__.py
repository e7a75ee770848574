"""The tensor dialect."""

from . import ops as ops
from .builders import cast, empty, extract_slice, insert_slice, pad_amounts, sizes, uniform_padding

SLICE_INSERTIONS = ("tensor.insert_slice", "tensor.parallel_insert_slice")
REASSOCIATIONS = ("tensor.expand_shape", "tensor.collapse_shape")

__all__ = [
    "REASSOCIATIONS",
    "SLICE_INSERTIONS",
    "cast",
    "empty",
    "extract_slice",
    "insert_slice",
    "pad_amounts",
    "sizes",
    "uniform_padding",
]
