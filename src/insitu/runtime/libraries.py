"""Finding the C functions that the user has named."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence

from ..errors import InputError, Location


def addresses_of(names: Mapping[str, Location | None], libraries: Sequence[str]) -> dict[str, int]:
    """Each from the first library that has it, or else from this process. Libraries stay loaded."""
    opened = [*map(_open, libraries), ctypes.CDLL(None)]
    addresses = {}
    for name, location in names.items():
        address = next(filter(None, (_find(library, name) for library in opened)), None)
        if address is None:
            places = ", ".join([*(f"'{library}'" for library in libraries), "the C library"])
            message = f"cannot find the function '{name}' in {places}; name its library with --link"
            raise InputError(message, location)
        addresses[name] = address
    return addresses


def _open(library: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(library)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the library '{library}': {error}") from None


def _find(library: ctypes.CDLL, name: str) -> int | None:
    try:
        return ctypes.cast(library[name], ctypes.c_void_p).value
    except AttributeError:
        return None
