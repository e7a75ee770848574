"""The transform dialect's interpreter. Its ops are thin entries to the primitives of `schedule`."""

from .scripts import apply_schedule, erase_schedule, has_schedule

__all__ = ["apply_schedule", "erase_schedule", "has_schedule"]
