"""The Python interface."""

from ..system import default_float_mode, require_supported_system

require_supported_system()
with default_float_mode():  # Modules compute their constants as they load.
    from ..runtime.state import State
    from . import loading as loading  # Lets old pickles find the names that they hold.
    from .compiling import compile
    from .jax_function import jit
    from .program import Program
    from .saving import save
    from .torch_module import from_torch

__all__ = ["Program", "State", "compile", "from_torch", "jit", "save"]
