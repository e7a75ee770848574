"""What stays in a compiled program, why, and what would remove it; and where its time goes.

See `docs/devices/explain.md` and `docs/models/profile.md`.
"""

from ..backend.standalone import Footprint
from .profile import Bandwidth, Kernel, Profile
from .records import Buffer, Copy, Frame, Note, Remedy, Report, Site, Trial, Variable, Weight
from .remedies import explain

__all__ = [
    "Bandwidth",
    "Buffer",
    "Copy",
    "Footprint",
    "Frame",
    "Kernel",
    "Note",
    "Profile",
    "Remedy",
    "Report",
    "Site",
    "Trial",
    "Variable",
    "Weight",
    "explain",
]
