"""A model's files. They are mapped, and their weights are used where they lie.

Protobuf would copy each weight, and reads no more than 2 GB. So the bytes of the graph's
initializers are cut out first, and it parses the rest.
"""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ...errors import InputError
from ...ir import blobs

_PATH_TO_WEIGHTS = (7, 5, 9)  # ModelProto.graph, GraphProto.initializer, TensorProto.raw_data.
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

Weights = list[memoryview | None]  # The `raw_data` of each of the graph's initializers.


class Files:
    """Those of the model at `path`. One that is in memory has none."""

    def __init__(self, path: str | None) -> None:
        self._path = path and Path(path).absolute()
        self._opened: dict[Path, memoryview] = {}

    @property
    def paths(self) -> list[Path]:
        return list(self._opened)

    def read(self, path: Path) -> memoryview:
        if path not in self._opened:
            # Opening a pipe would otherwise wait for its writer.
            with open(
                path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)
            ) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise ValueError("it is not a regular file")
                is_small = status.st_size < blobs.LARGE
                data = file.read() if is_small else mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            self._opened[path] = memoryview(data)
        return self._opened[path]

    def require_whole(self) -> None:
        """Reading what has been cut off a mapped file would end the process."""
        for path, data in self._opened.items():
            if isinstance(data.obj, mmap.mmap) and data.obj.size() < len(data):
                raise InputError(f"'{path}' has changed since it was compiled; compile it again")

    def external(self, tensor: onnx.TensorProto, size: int) -> memoryview:
        """Its `size` bytes. Raises a `ValueError` that says what is wrong."""
        # Protobuf gives bytes for a string that is no UTF-8.
        entries = {entry.key: os.fsdecode(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            data = self.read(self._inside(location))
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ValueError(f"has data in {location!r}, which cannot be read: {reason}") from None
        offset, length = entries.get("offset", "0"), entries.get("length", str(size))
        if not (offset.isdecimal() and length.isdecimal()):
            raise ValueError(f"has the offset {offset!r} and the length {length!r}")
        if int(length) != size:
            raise ValueError(f"has {length} bytes of data, but its shape needs {size}")
        if (end := int(offset) + size) > len(data):
            raise ValueError(f"ends at byte {end} of {location!r}, which has only {len(data)}")
        return data[int(offset) : end]

    def _inside(self, location: str) -> Path:
        if not self._path:
            raise ValueError("a ModelProto has no folder; pass the model's path, or load its data")
        folder = self._path.parent.resolve()
        path = (folder / location).resolve()
        # A download cache holds links to files that lie side by side.
        is_inside = path.is_relative_to(folder) or path.parent == self._path.resolve().parent
        if os.path.isabs(location) or ".." in Path(location).parts or not is_inside:
            raise ValueError("it is outside the model's folder")
        return path


def read_proto(name: str, files: Files) -> tuple[onnx.ModelProto, Weights]:
    try:
        data = files.read(Path(name))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read '{name}': {reason}") from None
    if bytes(data[:64]).startswith(b"version https://git-lfs"):
        raise InputError(f"'{name}' is a pointer of Git LFS; fetch the model with `git lfs pull`")
    weights = Weights()
    try:
        return onnx.ModelProto.FromString(_without(data, _PATH_TO_WEIGHTS, weights)), weights
    except DecodeError as error:
        raise InputError(f"'{name}' is truncated, or is no ONNX model: {error}") from None


def split_proto(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Weights]:
    """A copy, which later edits of the model leave alone. The model may be over 2 GB."""

    def fields(message: object, but: str) -> dict[str, object]:
        return {f.name: value for f, value in message.ListFields() if f.name != but}  # type: ignore[attr-defined]

    copy, weights = onnx.ModelProto(**fields(model, "graph")), Weights()
    if model.HasField("graph"):
        copy.graph.CopyFrom(onnx.GraphProto(**fields(model.graph, "initializer")))
    for tensor in model.graph.initializer:
        copy.graph.initializer.add(**fields(tensor, "raw_data"))
        weights.append(memoryview(tensor.raw_data) if tensor.HasField("raw_data") else None)
    return copy, weights


def _without(message: memoryview, path: Sequence[int], cut: Weights) -> bytes:
    """Without the fields at the end of `path`. `cut` gets an entry for each of their messages."""
    if len(path) == 1:
        cut.append(None)
    kept: list[blobs.Bytes] = []
    for key, whole, content in _fields(message):
        if key != path[0] << 3 | _DELIMITED:
            kept.append(whole)
        elif len(path) == 1:
            cut[-1] = content
        else:
            inner = _without(content, path[1:], cut)
            kept += [_encoded(key), _encoded(len(inner)), inner]
    return b"".join(kept)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """The key of each, all of its bytes, and its content."""
    end = 0
    while (start := end) < len(message):
        key, at = _varint(message, start)
        if key < 8 or key & 7 not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
            raise DecodeError("a field is of no known kind")
        if key & 7 == _DELIMITED:
            length, at = _varint(message, at)
        else:
            length = _FIXED_BYTES.get(key & 7) or _varint(message, at)[1] - at
        if (end := at + length) > len(message):
            raise DecodeError(f"a field lacks its last {end - len(message)} bytes")
        yield key, message[start:end], message[at:end]


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for place, byte in enumerate(message[start : start + 10]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, start + place + 1
    raise DecodeError("a number does not end")


def _encoded(number: int) -> bytes:
    shifts = range(0, number.bit_length() or 1, 7)
    return bytes(number >> shift & 127 | 128 * (shift != shifts[-1]) for shift in shifts)
