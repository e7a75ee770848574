"""Loads the pickles of version 1, which name internal classes and hold their fields by position.

They call `insitu.api.loading.unpickled`, so this module keeps its name. It gives `pickle` a
stand-in for each of their other names that is gone. A name that is still in use is left alone, and
what `pickle` makes with it is read only as it was written: a tuple by position, and a source by its
slots. So a class that can no longer be made in that way has to move, or take another name.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

import insitu

_OPTIONS = (
    "target", "entry", "donate", "strict_fp", "check", "fold", "schedule", "vscale",
    "saves_memory", "heap", "threads", "check_indices", "externs", "libraries",
)  # fmt: skip
_TARGET_NAME, _TARGET_VSCALE = 0, 9
_BITS_PER_VSCALE = 128


class _Tuple(tuple[Any, ...]):
    def __new__(cls, *fields: Any) -> _Tuple:
        return super().__new__(cls, fields)


class _Source:
    __slots__ = ("_line_starts", "first_line", "name", "text")


def _jit(function: Any, **options: Any) -> Any:
    return insitu.jit(function, **options)


def unpickled(recipe: Any, key: str | None, code: bytes | None, bits: int | None) -> Any:
    """Rewrites it as a record of version 2. Its machine code is of an older compiler."""
    source, schedule, fields, has_default_threads = recipe[:4]
    old = dict(zip(_OPTIONS, fields))
    target, vscale = old["target"], old["vscale"]
    options = {
        "entry": old["entry"],
        "target": target[_TARGET_NAME],  # As the user spelled it, with its features.
        "vector_bits": vscale and vscale * _BITS_PER_VSCALE,
        "specialize": vscale is None or target[_TARGET_VSCALE] is not None,
        "threads": None if has_default_threads else old["threads"],
        "donate": old["donate"],
        "optimize": "memory" if old["saves_memory"] else "speed",
        "strict_fp": old["strict_fp"],
        "check": old["check"],
        "fold": old["fold"],
        "heap": old["heap"],
        "extern": old["externs"],
        "link": old["libraries"],
    }
    record = {
        "version": 2,
        "release": "0.1.0",
        "source": _fields_of(source),
        "schedule": schedule and _fields_of(schedule),
        "options": options,
        "emulated_bits": bits,
        "key": None,
        "code": None,
    }
    return insitu._unpickle(record)


def _fields_of(source: Any) -> dict[str, Any]:
    return {"text": source.text, "name": source.name, "first_line": source.first_line}


def _provide(path: str, name: str, stand_in: object) -> None:
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):  # It is there, but what it needs is not.
            raise
        module = sys.modules[path] = ModuleType(path)
    vars(module).setdefault(name, stand_in)


_provide("insitu.api.recipe", "Recipe", _Tuple)
_provide("insitu.pipeline.options", "Options", _Tuple)
_provide("insitu.targets", "Target", _Tuple)
_provide("insitu.errors", "Source", _Source)
_provide("insitu.api.jax_function", "JitFunction", _jit)
