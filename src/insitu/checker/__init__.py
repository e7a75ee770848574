"""Checks the optimizer's output without trusting, or sharing, any of its analyses."""

from .arena import check_arena
from .heap import check_heap, own_frees
from .values import check_values
from .writes import check_clones

__all__ = ["check_arena", "check_clones", "check_heap", "check_values", "own_frees"]
