"""The bytes of large constants. The process holds each content once, aligned to a page.

A blob is written once, and goes back to the system when its last view does. Any other memory, such
as a model's own, may change under us: what has to outlast a compilation goes through `shared`.
"""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

Bytes = bytes | memoryview

LARGE = 1 << 16  # The size from which a constant is a blob.
_CHUNK = 1 << 20
_SAMPLES, _SAMPLE_BYTES = 64, 16


class Blob(mmap.mmap):
    """Equal contents are one blob, so `is` compares them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return blob_of, (bytes(self),)


class Content:
    """Bytes as a key that is cheap to hash. Only a likely match is read in full."""

    def __init__(self, data: Bytes | Blob) -> None:
        # The table of blobs must not keep them alive.
        self._data = weakref.ref(data) if isinstance(data, Blob) else lambda: data
        starts = range(0, len(data), len(data) // _SAMPLES + 1)
        self._hash = hash((len(data), *(bytes(data[at : at + _SAMPLE_BYTES]) for at in starts)))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _checksum(self) -> int:
        """Sparse tables may all have the same samples. This tells them apart in one pass each."""
        return zlib.crc32(self._data() or b"")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Content):
            return False
        left, right = self._data(), other._data()
        if left is None or right is None or len(left) != len(right):
            return False
        pairs = zip(chunks(memoryview(left)), chunks(memoryview(right)))
        return self._checksum == other._checksum and all(bytes(a) == bytes(b) for a, b in pairs)


_blobs: weakref.WeakValueDictionary[Content, Blob] = weakref.WeakValueDictionary()


def chunks(data: Bytes) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[start : start + _CHUNK] for start in range(0, len(view), _CHUNK))


def allocate(size: int) -> memoryview:
    """Zeros at the start of a page, in memory that is no blob."""
    return memoryview(_mapped(mmap.mmap, size))[:size]


def _mapped(kind: Callable[..., mmap.mmap], size: int) -> Any:
    memory = kind(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):  # Only some kernels have huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def written(size: int, write: Callable[[memoryview], object]) -> memoryview:
    """What `write` leaves in so many zeros, of which there is at least one."""
    blob: Blob = _mapped(Blob, size)
    write(memoryview(blob))
    return memoryview(_blobs.setdefault(Content(blob), blob)).toreadonly()


def is_blob(data: Bytes) -> bool:
    return isinstance(data, memoryview) and type(data.obj) is Blob and len(data) == len(data.obj)


def shared(data: Bytes) -> Bytes:
    """The same bytes, where nothing can change them. A blob is not copied."""
    if len(data) < LARGE:
        return bytes(data)

    def copy(target: memoryview) -> None:
        target[:] = data

    return data if is_blob(data) else written(len(data), copy)


def blob_of(data: Bytes) -> Blob:
    view = shared(data)
    assert isinstance(view, memoryview) and isinstance(view.obj, Blob)
    return view.obj


def is_repeated(data: Bytes, size: int) -> bool:
    """Whether it is one element of `size` bytes, over and over."""
    first = bytes(data[:size])
    if first != data[-size:] or len(data) % size:  # This spares a pass over nearly every weight.
        return False
    run = first * (min(len(data), _CHUNK) // size or 1)
    return all(run.startswith(data[at : at + len(run)]) for at in range(0, len(data), len(run)))


def digest(pieces: Iterable[Bytes]) -> bytes:
    """SHA-256 of the lengths of the pieces and the hashes of their chunks, made on all cores."""
    total = hashlib.sha256()
    for piece in pieces:
        view = memoryview(piece).cast("B") if len(piece) else memoryview(b"")
        total.update(len(view).to_bytes(8, "little"))
        total.update(b"".join(_hashes(list(chunks(view)))))
    return total.digest()


def _hashes(parts: list[memoryview]) -> list[bytes]:
    found, pending = [b""] * len(parts), iter(range(len(parts)))

    def work() -> None:
        for index in pending:
            found[index] = hashlib.sha256(parts[index]).digest()

    count = min(len(parts) // 2, os.cpu_count() or 1)
    helpers = [threading.Thread(target=work) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    assert all(found)
    return found
