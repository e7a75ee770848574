"""Puts temporaries at offsets in one arena."""

from .arena import Arena, assign_arena
from .frames import ALIGNMENT
from .heap import refuse_heap
from .ports import close_ports, open_ports, refuse_called_entries
from .results import place_results

__all__ = [
    "ALIGNMENT",
    "Arena",
    "assign_arena",
    "close_ports",
    "open_ports",
    "place_results",
    "refuse_called_entries",
    "refuse_heap",
]
