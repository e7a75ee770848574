"""Turning generated LLVM IR into machine code in this process, and running it."""

from .jit import Executable

__all__ = ["Executable"]
