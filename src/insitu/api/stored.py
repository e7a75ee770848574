"""What a program's pickle holds: a record of built-in data, in the terms of `insitu.compile`.

Every later release has to read it. A new keyword needs no new version, as a record without it gets
its default. Any other change does, and a step in `program_from` that brings older records up to it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..errors import InputError, Source
from ..importers.model import MlirText
from ..ir.blobs import shared
from ..runtime.cache import cache_for
from .compiling import compile, program_for, recipe_for
from .image import Image, from_bytes, to_pieces
from .program import Program
from .recipe import Recipe

VERSION = 3  # It adds `weights`. A record that has none is still written as version 2.
# Beyond this the code stays out, or the pickle would have each weight twice.
_MOST_CODE_BYTES = 16 << 20


def record_of(
    recipe: Recipe, images: Sequence[Image], emulated_bits: int | None, selected: str | None
) -> dict[str, Any]:
    """`emulated_bits` is what `Program.emulated` was given, and `selected` a key of `entries`."""
    recipe.require_unchanged()
    model, pieces = recipe.model.portable(), to_pieces(images, recipe.sources)
    weights = {name: bytes(data) for name, data in model.weights.items()}
    code = b"".join(pieces) if pieces and sum(map(len, pieces)) <= _MOST_CODE_BYTES else None
    return {
        "version": VERSION if weights else 2,
        "release": __version__,
        "source": _fields_of(model.source),
        "weights": weights,
        "schedule": recipe.schedule and _fields_of(recipe.schedule),
        "options": {name: _built_in(value) for name, value in recipe.keywords.items()},
        "emulated_bits": _built_in(emulated_bits),
        "selected": selected,
        # Only the compiler that wrote the code ever opens it: the key covers its identity.
        "key": recipe.key(),
        "code": code,
    }


def program_from(record: dict[str, Any]) -> Program:
    """Another processor, or another version of the compiler, gets code of its own."""
    if record["version"] > VERSION:
        raise _too_new(record, f"version {record['version']} of the format")
    defaults = dict(compile.__kwdefaults__ or {})
    del defaults["schedule"]
    if unknown := record["options"].keys() - defaults.keys():
        raise _too_new(record, f"the option {min(unknown)!r}")
    schedule = record["schedule"] and Source(**record["schedule"])
    weights = {name: shared(data) for name, data in record.get("weights", {}).items()}
    model = MlirText(Source(**record["source"]), weights)
    recipe = recipe_for(model, schedule, **defaults | record["options"])
    if record["code"] is not None and record["key"] is not None and record["key"] == recipe.key():
        program = Program(from_bytes(record["code"], recipe.sources), recipe.options, recipe)
    else:
        program = program_for(recipe, cache_for(recipe.keywords["cache"]))
    bits = record["emulated_bits"]
    program = program if bits is None else program.emulated(bits)
    return program if (name := record.get("selected")) is None else program.entries[name]


def _too_new(record: dict[str, Any], what: str) -> InputError:
    return InputError(
        f"this program was pickled by insitu {record['release']} with {what}, which insitu "
        f"{__version__} does not know; upgrade insitu, or compile the program again"
    )


def _fields_of(source: Source) -> dict[str, Any]:
    return {"text": source.text, "name": source.name, "first_line": source.first_line}


def _built_in(value: Any) -> Any:
    """An option may have come as a NumPy scalar or an enum, whose class a pickle would name."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dict):
        return {_built_in(key): _built_in(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_built_in, value))
    return operator.index(value) if hasattr(value, "__index__") else bool(value)
