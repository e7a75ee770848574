"""Writing several files so that a failure changes none of them."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...errors import InputError

Content = bytes | Iterable[bytes | memoryview]  # In pieces, so that weights are not copied.


def write_all(files: Mapping[str, Content]) -> None:
    """Each is written beside its place, and they are renamed when all are there."""
    staged: dict[str, tuple[Path, Path]] = {}
    name = ""
    try:
        for name, content in files.items():
            if os.path.isdir(name) or not os.path.basename(name):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if not is_stream(name):
                place = Path(os.path.realpath(name))  # A link stays a link.
                draft = place.with_name(f".insitu-{os.urandom(8).hex()}")
                staged[name] = draft, place
                write(draft, content)
                if place.exists():
                    shutil.copymode(place, draft)
        for name, content in files.items():
            if name in staged:
                os.replace(*staged[name])
            elif name == "-":
                sys.stdout.flush()
                sys.stdout.buffer.writelines(_pieces(content))
            else:
                write(Path(name), content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write '{name}': {error.strerror}") from None
    finally:
        for draft, _ in staged.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _pieces(content: Content) -> Iterable[bytes | memoryview]:
    return [content] if isinstance(content, bytes) else content


def write(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        file.writelines(_pieces(content))


def is_stream(name: str) -> bool:
    """Standard output, a pipe or a device, which must not be replaced by a file."""
    if name == "-" or os.path.abspath(name).startswith(("/dev/stdout", "/dev/fd/")):
        return True
    return os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)
