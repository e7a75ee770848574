"""The Python interface."""

from .compiling import compile
from .jax_function import jit
from .program import Program
from .torch_module import from_torch

__all__ = ["Program", "compile", "from_torch", "jit"]
