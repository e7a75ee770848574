"""The transform dialect's interpreter. Its ops are thin entries to the primitives of `schedule`."""

from .scripts import Script, erase_schedule, has_schedule

__all__ = ["Script", "erase_schedule", "has_schedule"]
