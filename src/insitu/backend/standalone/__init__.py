"""A program as files that need no Python: an object or a library, and its C header."""

from .building import build, generate, kind_of, spare_sources
from .files import write_all
from .interface import argument_uses
from .names import symbol_name

__all__ = [
    "argument_uses",
    "build",
    "generate",
    "kind_of",
    "spare_sources",
    "symbol_name",
    "write_all",
]
