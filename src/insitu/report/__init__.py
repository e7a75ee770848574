"""What stays in a compiled program, why, and what would remove it. See `docs/explain.md`."""

from .records import Buffer, Copy, Frame, Note, Remedy, Report, Site, Trial
from .remedies import explain

__all__ = ["Buffer", "Copy", "Frame", "Note", "Remedy", "Report", "Site", "Trial", "explain"]
