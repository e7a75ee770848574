"""Scheduling primitives, one verb to a file, and the default schedule that is built of them."""

from .default import apply_default_schedule
from .nest import Refusal

__all__ = ["Refusal", "apply_default_schedule"]
