"""Reading .npy and .npz files, headers first."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..errors import InputError
from ..runtime.memory import Array
from ..syntax.files import read_bytes

_PICKLES = "pickled arrays are refused, as loading one could run code"


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"'{name}' does not fit in memory: {error}") from None
    except Exception as error:  # NumPy, zipfile and each decompressor have kinds of their own.
        reason = str(error).partition("\n")[0][:200] or "it ends too soon"
        raise InputError(
            f"'{name}' is not a .npy or .npz file that can be read: {reason}"
        ) from None


class Stored:
    """One array of a file. Its `outline` has its shape and dtype, and takes no memory."""

    def __init__(self, name: str, opener: Callable[[], IO[bytes]]) -> None:
        self._name, self._open = name, opener
        with opener() as file:
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(f"'{name}' holds Python objects; {_PICKLES}")
        self.outline: Array = np.broadcast_to(np.empty((), dtype), shape)

    def read(self) -> Array:
        with _reporting_damage(self._name), self._open() as file:
            return npy.read_array(file, allow_pickle=False)


def stored_arrays(path: str) -> list[Stored]:
    name, data = read_bytes(path)
    with _reporting_damage(name):
        if data.startswith(npy.MAGIC_PREFIX):
            return [Stored(name, partial(io.BytesIO, data))]
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            if any(member.endswith(".pkl") for member in archive.namelist()):
                raise InputError(f"'{name}' is a PyTorch checkpoint; {_PICKLES}")
            return [Stored(name, partial(archive.open, member)) for member in archive.infolist()]
    advice = _PICKLES if data.startswith(b"\x80") else "write one with numpy.save or numpy.savez"
    raise InputError(f"'{name}' is not a .npy or .npz file; {advice}")
