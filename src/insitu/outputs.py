"""Writing the files of one build, so that a failure changes none, and a kill mixes no builds."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from .errors import InputError

Content = bytes | Iterable[bytes | memoryview]  # In pieces, so that weights are not copied.


def write_all(files: Mapping[str, Content]) -> None:
    """Each is written beside its place, and they are renamed when all are there."""
    # A link stays a link.
    names = {os.path.realpath(name): name for name in files if not is_stream(name)}
    with ExitStack() as claims:
        for place, name in sorted(names.items()):  # In one order, so that no two builds deadlock.
            with writing(name):
                if os.path.isdir(name) or not os.path.basename(name):
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
                claims.enter_context(_claimed(_draft_of(place)))
        for place, name in names.items():
            with writing(name):
                write(_draft_of(place), files[name])
                with suppress(FileNotFoundError):
                    os.chmod(_draft_of(place), stat.S_IMODE(os.stat(place).st_mode))
        for name in filter(is_stream, files):
            with writing(name):
                _send(name, files[name])
        _put_in_place(names)


@contextmanager
def writing(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write '{name}': {error.strerror}") from None


def _draft_of(place: str) -> str:
    """The same in each run, so that the next one clears what a killed one has left."""
    folder, name = os.path.split(place)
    return os.path.join(folder, f".insitu-{os.geteuid()}-{zlib.crc32(os.fsencode(name)):08x}")


@contextmanager
def _claimed(draft: str) -> Iterator[None]:
    """Makes it anew, once no other build is writing it."""
    while True:
        with ExitStack() as stack:
            try:
                handle, is_new = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
            except FileExistsError:
                try:
                    handle, is_new = os.open(draft, os.O_NOFOLLOW | os.O_NONBLOCK), False
                except FileNotFoundError:
                    continue
            stack.callback(os.close, handle)
            stack.callback(_discard, handle, draft)
            _lock(handle, fcntl.LOCK_EX)
            if is_new and _is_at(handle, draft):
                yield
                return
            if _is_at(handle, draft):
                os.unlink(draft)


def _lock(handle: int, how: int) -> bool:
    """Says whether no other has it."""
    try:
        fcntl.flock(handle, how)
    except OSError as error:  # Some file systems have no locks.
        return not isinstance(error, BlockingIOError)
    return True


def _discard(handle: int, draft: str) -> None:
    if _lock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB) and _is_at(handle, draft):
        with suppress(OSError):
            os.unlink(draft)
    _lock(handle, fcntl.LOCK_UN)  # The child of a fork may have it open too.


def _is_at(handle: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(handle), os.lstat(path))
    except FileNotFoundError:
        return False


def _put_in_place(names: Mapping[str, str]) -> None:
    """The old files all go before a new one comes. The last, a header, goes first and comes last.

    So at each moment those that are there are of one build, and with a header they are complete.
    """
    asides = {place: f"{_draft_of(place)}.old" for place in names} if len(names) > 1 else {}
    moves = [(p, aside, p) for p, aside in reversed(asides.items()) if os.path.exists(p)]
    moves += [(_draft_of(place), place, place) for place in names]
    with ExitStack() as undoing:
        for source, target, place in moves:
            with writing(names[place]):
                os.replace(source, target)
            if asides:
                undoing.callback(_move_back, source, target)
        undoing.pop_all()
    for aside in asides.values():
        with suppress(OSError):
            os.unlink(aside)


def _move_back(source: str, target: str) -> None:
    with suppress(OSError):
        os.replace(target, source)


def _pieces(content: Content) -> Iterable[bytes | memoryview]:
    return [content] if isinstance(content, bytes) else content


def write(path: str | os.PathLike[str], content: Content) -> None:
    with open(path, "wb") as file:
        file.writelines(_pieces(content))


def _send(stream: str, content: Content) -> None:
    if stream == "-":
        sys.stdout.flush()
        sys.stdout.buffer.writelines(_pieces(content))
        sys.stdout.buffer.flush()
    else:
        write(stream, content)


def settle_stdout() -> None:
    """After an error. What cannot be written is dropped, or Python would try again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def is_stream(name: str) -> bool:
    """Standard output, a pipe or a device, which must not be replaced by a file."""
    if name == "-" or os.path.abspath(name).startswith(("/dev/stdout", "/dev/fd/")):
        return True
    return os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)
