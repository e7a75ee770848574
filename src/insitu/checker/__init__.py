"""Checks the optimizer's output without trusting, or sharing, any of its analyses."""

from .arena import check_arena
from .heap import check_heap, own_frees
from .values import check_values

__all__ = ["check_arena", "check_heap", "check_values", "own_frees"]
