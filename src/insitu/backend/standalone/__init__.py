"""A program as files that need no Python: an object or a library, and its C header."""

from ...outputs import Content, is_stream, write_all
from .building import build, kind_of, spare_sources
from .footprint import Footprint
from .names import symbol_name

__all__ = [
    "Content",
    "Footprint",
    "build",
    "is_stream",
    "kind_of",
    "spare_sources",
    "symbol_name",
    "write_all",
]
