"""Tensors to buffers, in place wherever that is safe. See `docs/internals/bufferization.md`.

`teach`, `Effects`, `Read`, `Update`, `View` and `Site` are public, for ops of your own.
"""

from .effects import Effects, Read, Update, View, teach
from .options import Options
from .site import Site
from .stages import bufferize

__all__ = ["Effects", "Options", "Read", "Site", "Update", "View", "bufferize", "teach"]
