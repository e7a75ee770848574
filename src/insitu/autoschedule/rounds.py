"""Elementwise fusion throughout a module, and the rewrites that open the way for more of it."""

from __future__ import annotations

from ..dialects import func
from ..ir import Operation
from ..schedule.fuse_elementwise import fuse_elementwise_ops
from .fusion import fuse_again, is_worth_fusing
from .siblings import merge_siblings
from .stencils import split_at_boundaries
from .views import move_views_past

# Fusion after a sweep may bring other views next to an op.
_MOST_SWEEPS = 3


def fuse_throughout(module: Operation) -> None:
    fuse_elementwise_ops(module, is_worth_fusing)
    for op in reversed(module.walk()):
        if op.parent:
            fuse_again(op)
    _move_views(module)
    if split_at_boundaries(module.walk()):
        fuse_elementwise_ops(module, is_worth_fusing)
        _move_views(module)
    for function in func.functions(module):
        merge_siblings(function)


def _move_views(module: Operation) -> None:
    """Going backwards, a view passes a whole chain of producers in one sweep."""
    for _ in range(_MOST_SWEEPS):
        if not [op for op in reversed(module.walk()) if op.parent and move_views_past(op)]:
            return
        fuse_elementwise_ops(module, is_worth_fusing)
