"""The Python interface."""

from .compiling import compile
from .program import Program

__all__ = ["Program", "compile"]
