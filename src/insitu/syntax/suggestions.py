"""Messages for names that are not known, with the nearest one that is."""

from __future__ import annotations

import difflib
import pkgutil
from pathlib import Path

from ..ir.definition import definitions_in, load_dialect


def unknown_op(noun: str, name: str, default_dialect: str) -> str:
    message = f"{noun} '{name}' is unknown"
    dialect, dot, _ = name.partition(".")
    dialects = [dialect]
    if not dot or not load_dialect(dialect):
        folder = str(Path(__file__).parent.parent / "dialects")
        dialects = [module.name for module in pkgutil.iter_modules([folder])]
    if dot and not load_dialect(dialect):
        dialects = difflib.get_close_matches(dialect, dialects, 1, 0.7)
        if not dialects:
            return f"{message}: the dialect '{dialect}' is not supported"
    names = {
        op.name if dot else op.name.partition(".")[2]: op.name
        for other in sorted(dialects, key=lambda other: other == default_dialect)
        for op in definitions_in(other)
    }
    nearest = difflib.get_close_matches(name, names, 1, 0.75)
    return f"{message}; did you mean '{names[nearest[0]]}'?" if nearest else message
