"""Reads the JSON and the raw tensors of a `.pt2` file.

`torch.export.load` would unpickle parts of the file, and evaluate its sizes as Python.
"""

from __future__ import annotations

import json
import math
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from ... import limits
from ...errors import InputError, InsituError, printable
from ...ir import blobs
from . import import_torch

torch = import_torch()
serialize = import_module("torch._export.serde.serialize")

_SCHEMA = 8
_FAULTS = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OSError),
)


class Archive(NamedTuple):
    name: str
    program: dict[str, Any]  # As `torch._export.serde.schema.ExportedProgram` lays it out.
    tensors: dict[str, Any]  # Parameters, buffers and constants, by their paths.


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except InsituError:
        raise
    except _FAULTS as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"cannot read '{name}': {error.strerror}") from None
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        reason = printable(reason.partition("\n")[0][:200])
        raise InputError(f"'{name}' is not a whole file of torch.export.save: {reason}") from error


def dtype_of(number: int) -> Any:
    return serialize._SERIALIZE_TO_TORCH_DTYPE[number]


def read_archive(path: str | os.PathLike[str]) -> Archive:
    name = os.fspath(path)
    with reading(name), zipfile.ZipFile(name) as archive:
        _require_modest(name, archive.infolist())
        # All lies in one folder, which has the name that the file was saved under.
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}

        def read(member: str) -> bytes:
            return bytes(_contents(archive, members[member]))

        models = [each for each in members if re.fullmatch(r"models/[^/]+\.json", each)]
        if len(models) != 1:
            raise ValueError(f"it holds {len(models)} exported programs, and not one")
        program = json.loads(read(models[0]))
        if (version := program["schema_version"]["major"]) != _SCHEMA:
            raise InputError(f"'{name}' has version {version!r} of the schema, and not {_SCHEMA}")
        if "byteorder" in members and read("byteorder") != sys.byteorder.encode():
            raise InputError(f"'{name}' was saved on a machine of another byte order")
        model, tensors = models[0].removeprefix("models/").removesuffix(".json"), {}
        for kind in ("weights", "constants"):
            if f"data/{kind}/{model}.pt" in members:
                raise _pickled(name, f"its {kind}", "save it again with a newer PyTorch")
            listed = json.loads(read(f"data/{kind}/{model}_{kind}_config.json"))
            stored: dict[str, memoryview] = {}
            for key, entry in listed["config"].items():
                if entry["use_pickle"]:
                    raise _pickled(name, repr(key), "export a module that has only plain tensors")
                if (member := entry["path_name"]) not in stored:
                    stored[member] = _contents(archive, members[f"data/{kind}/{member}"])
                tensors[key] = _tensor(key, stored[member], entry["tensor_meta"])
    return Archive(name, program, tensors)


def _require_modest(name: str, members: list[zipfile.ZipInfo]) -> None:
    """PyTorch packs nothing, but a file may have been zipped anew."""
    # Other methods unpack all that they are given, whatever size is stated.
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise ValueError("it is packed by another method than deflate")
    size = sum(member.file_size for member in members)
    if size > max(limits.REPEATED_BYTES, limits.UNPACKED_RATIO * os.path.getsize(name)):
        raise InputError(f"'{name}' would unpack to {size:,} bytes; save it without compression")


def _pickled(name: str, what: str, remedy: str) -> InputError:
    return InputError(f"'{name}' holds {what} as a pickle, which could run code; {remedy}")


def _contents(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> memoryview:
    data = blobs.allocate(member.file_size)
    with archive.open(member) as file:
        for chunk in blobs.chunks(data):
            chunk[:] = file.read(len(chunk))
    return data


def _tensor(name: str, data: memoryview, meta: dict[str, Any]) -> Any:
    sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
    dtype = dtype_of(meta["dtype"])
    if 0 in sizes:
        return torch.empty(sizes, dtype=dtype)
    if not data:
        raise ValueError(f"it has no data for {name!r}")
    if dtype is torch.bool and torch.frombuffer(data, dtype=torch.uint8).max() > 1:
        raise ValueError(f"{name!r} has truth values other than 0 and 1")
    offset = meta["storage_offset"]["as_int"]
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if min(offset, *sizes, *strides, 0) < 0 or (last + 1) * dtype.itemsize > len(data):
        raise ValueError(f"it has too little data for {name!r}")
    copied = math.prod(size for size, stride in zip(sizes, strides) if stride) * dtype.itemsize
    if copied > max(len(data), limits.REPEATED_BYTES):
        raise ValueError(f"the elements of {name!r} overlap, and would take {copied:,} bytes")
    return torch.frombuffer(data, dtype=dtype).as_strided(sizes, strides, offset)
