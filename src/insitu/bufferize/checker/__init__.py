"""Checks the optimizer's output. It shares none of its analyses of liveness or aliasing."""

from .arena import check_arena
from .heap import check_heap, own_frees
from .trips import check_trips
from .values import check_values
from .writes import check_clones

__all__ = ["check_arena", "check_clones", "check_heap", "check_trips", "check_values", "own_frees"]
