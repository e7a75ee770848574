"""The way from a parsed module to code generation. Start with `lower`, in `stages`."""

from .entry import find_entry
from .lowered import Lowered
from .options import Options
from .stages import default_schedule_text, lower

__all__ = ["Lowered", "Options", "default_schedule_text", "find_entry", "lower"]
