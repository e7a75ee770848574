"""A bounded folder of entries by key. Whatever goes wrong with it is only a miss.

An entry is written under another name and then renamed, and starts with a checksum of its key and
content, so readers need no lock, and never take a torn, damaged or misplaced entry. A large
one is mapped, so processes share its pages. No entry is ever changed in place.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import stat
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ..errors import InputError
from ..ir import blobs

FOLDER_VARIABLE, SIZE_VARIABLE = "INSITU_CACHE", "INSITU_CACHE_BYTES"

_DEFAULT_BYTES = 1 << 30
_LEAST_BYTES_OF_AN_ENTRY = 64 << 10  # So that the entries stay few enough to list quickly.
_SECONDS_TO_WRITE = 3600  # An unfinished entry that is older has been abandoned.
_HEADER_BYTES = 64  # The checksum, and zeros that keep the content aligned.
_LEAST_MAPPED_BYTES = 4 << 20  # Each mapping keeps a file open.
# Nothing else in the folder is ever removed.
_OURS = re.compile(r"[0-9a-f]{64}\.insitu(\.\w+\.part)?")


class Cache(NamedTuple):
    folder: Path
    most_bytes: int

    def read(self, key: str) -> memoryview | None:
        path = self._path(key)
        try:
            with open(path, "rb", opener=_open_at_once) as file:
                if not _is_trusted(status := os.fstat(file.fileno())):
                    return None
                if status.st_size >= _LEAST_MAPPED_BYTES:
                    entry = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                else:
                    file.readinto(entry := blobs.allocate(status.st_size))
        except OSError:
            return None
        if entry[:_HEADER_BYTES] != _header(key, content := entry[_HEADER_BYTES:]):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # Entries go in the order of their last use.
        return content

    def write(self, key: str, *pieces: blobs.Bytes) -> None:
        if sum(map(len, pieces)) + _HEADER_BYTES > self.most_bytes:
            return
        path = self._path(key)
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            handle, partial = tempfile.mkstemp(".part", f"{path.name}.", self.folder)
            try:
                with open(handle, "wb") as file:
                    file.writelines([_header(key, *pieces), *pieces])
                os.replace(partial, path)
            except BaseException:
                os.unlink(partial)
                raise
            self._trim(path.name)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.insitu"

    def _trim(self, newest: str) -> None:
        entries, abandoned = [], time.time() - _SECONDS_TO_WRITE
        for name in filter(_OURS.fullmatch, os.listdir(self.folder)):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = os.stat(self.folder / name)
                if not name.endswith(".part"):
                    entries.append((name == newest, status.st_mtime, status.st_size, name))
                elif status.st_mtime < abandoned:
                    os.unlink(self.folder / name)
        room, least = self.most_bytes, _LEAST_BYTES_OF_AN_ENTRY * self.most_bytes // _DEFAULT_BYTES
        for _, _, size, name in sorted(entries, reverse=True):
            room -= max(size, least)
            if room < 0:
                with contextlib.suppress(OSError):
                    os.unlink(self.folder / name)


def cache_for(choice: object) -> Cache | None:
    """`choice` is a folder, False for no cache, or True for what the environment says."""
    if choice is True:
        named = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("insitu")
        choice = False if named.lower() in ("off", "0") else named
    if choice is False:
        return None
    if not isinstance(choice, str | os.PathLike) or not choice or "\0" in os.fsdecode(choice):
        raise InputError(f"cache must be True, False or a folder, but is {choice!r}")
    size = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_BYTES)
    if not size.isdecimal():
        raise InputError(f"{SIZE_VARIABLE} must be a number of bytes, but is {size!r}")
    return Cache(Path(os.path.expanduser(os.fsdecode(choice))), int(size))


def _header(key: str, *pieces: blobs.Bytes) -> bytes:
    """Against accidents only, for which a CRC serves: whoever can write an entry is trusted."""
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    summary = f"{key} {sum(map(len, pieces))} {checksum}".encode()
    return blobs.digest([summary]).ljust(_HEADER_BYTES, b"\0")


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _is_trusted(status: os.stat_result) -> bool:
    """An entry is code, so it counts only if no other user can have written it."""
    is_private = status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022
    return stat.S_ISREG(status.st_mode) and is_private
