"""insitu compiles tensor programs in MLIR into native code that computes in place."""

from __future__ import annotations

from . import started as started
from .errors import CompileError, ExecutionError, InputError, InsituError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import Program, State, compile, from_torch, jit, save

__all__ = [
    "CompileError",
    "ExecutionError",
    "InputError",
    "InsituError",
    "Program",
    "State",
    "compile",
    "from_torch",
    "jit",
    "save",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # The API brings in NumPy and LLVM, which `insitu-opt` must not wait for.
    if name in ("Program", "State", "compile", "from_torch", "jit", "save"):
        from . import api

        return getattr(api, name)
    if name == "onnx_backend":
        from importlib import import_module

        return import_module(".onnx_backend", __name__)
    raise AttributeError(f"module 'insitu' has no attribute '{name}'")


def _unpickle(record: dict[str, object]) -> Program:
    """The only name in a program's pickle, so it stays as it is in every release."""
    from .api.stored import program_from

    return program_from(record)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
