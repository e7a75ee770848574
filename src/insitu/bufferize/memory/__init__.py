"""Puts temporaries at offsets in one arena."""

from .arena import Arena, assign_arena
from .frames import ALIGNMENT
from .heap import refuse_heap
from .results import place_results

__all__ = ["ALIGNMENT", "Arena", "assign_arena", "place_results", "refuse_heap"]
