"""The tensor dialect."""

from . import ops as ops
from .builders import cast, empty, extract_slice, insert_slice, pad_amounts, sizes, uniform_padding

__all__ = [
    "cast",
    "empty",
    "extract_slice",
    "insert_slice",
    "pad_amounts",
    "sizes",
    "uniform_padding",
]
