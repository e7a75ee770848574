"""The memref dialect."""

from ...ir.views import cast
from ..common.shapes import sizes
from . import ops as ops
from . import transfers as transfers
from . import views as views
from .builders import alloc, alloc_in_layout, subview
from .layouts import can_cast, collapsed_type, expanded_type, subview_type

ALLOCATIONS = ("memref.alloc", "memref.alloca")

__all__ = [
    "ALLOCATIONS",
    "alloc",
    "alloc_in_layout",
    "can_cast",
    "cast",
    "collapsed_type",
    "expanded_type",
    "sizes",
    "subview",
    "subview_type",
]
