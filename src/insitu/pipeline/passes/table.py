"""Every pass, by name."""

from __future__ import annotations

import importlib
import importlib.util
from functools import cache

from .definition import Pass

_GROUPS = {
    "general": "General passes",
    "bufferization": "Bufferization passes",
    "memrefs": "Partial bufferization, and passes on buffers",
    "transform": "Schedules",
    "vectors": "Passes on scalable vectors",
    "importers": "Frontend passes",
    "conversion": "Conversion passes",
}


@cache
def groups() -> dict[str, list[Pass]]:
    """The passes under each heading of the help."""
    modules = {title: f"{__package__}.{name}" for name, title in _GROUPS.items()}
    return {
        title: importlib.import_module(module).PASSES
        for title, module in modules.items()
        if importlib.util.find_spec(module)
    }


@cache
def by_name() -> dict[str, Pass]:
    entries = [entry for group in groups().values() for entry in group]
    return {name: entry for entry in entries for name in (entry.name, *entry.aliases)}
