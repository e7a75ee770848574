"""Finds the loops of buffer code that are worth running on several threads, and outlines them.

It runs before the arena is planned, so a loop's temporaries are the frame of its function, and
each thread gets a frame. Nothing is taken on trust from the schedule: see `independence`.
"""

from .stage import Threading, spread_over_threads

__all__ = ["Threading", "spread_over_threads"]
