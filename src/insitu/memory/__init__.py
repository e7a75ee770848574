"""Puts temporaries at offsets in one arena."""

from .arena import ALIGNMENT, assign_arena

__all__ = ["ALIGNMENT", "assign_arena"]
