"""A program as files that need no Python: an object or a library, and its C header."""

from .building import build, kind_of, spare_sources
from .files import write_all
from .names import symbol_name

__all__ = ["build", "kind_of", "spare_sources", "symbol_name", "write_all"]
