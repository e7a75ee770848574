"""Finding the C functions that the user has named."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError, Location

_versions: dict[str, tuple[int, ...]] = {}  # Of the files that have been loaded.


def addresses_of(names: Mapping[str, Location | None], libraries: Sequence[str]) -> dict[str, int]:
    """Each from the first library that has it, or else from this process. Libraries stay loaded."""
    opened = [*map(_open, libraries), ctypes.CDLL(None)]
    addresses = {}
    for name, location in names.items():
        for library in opened:
            with contextlib.suppress(AttributeError):
                addresses[name] = function_address(library[name])
                break
        if not addresses.get(name):
            places = ", ".join([*(f"'{library}'" for library in libraries), "the C library"])
            message = f"cannot find the function '{name}' in {places}; name its library with --link"
            raise InputError(message, location)
    return addresses


def function_address(function: Any) -> int:
    """Of a function of ctypes, or 0 for None."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _open(library: str) -> ctypes.CDLL:
    try:
        opened = ctypes.CDLL(library)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the library '{library}': {error}") from None
    # The system answers a path that it has loaded before with the code of that time.
    if os.sep in library and os.path.isfile(library):
        status = os.stat(library)
        version = status.st_ino, status.st_size, status.st_mtime_ns
        if _versions.setdefault(library, version) != version:
            raise InputError(
                f"the library '{library}' has changed since this process loaded it; "
                "give the new one another name, or start Python again"
            )
    return opened
