"""What a pass is, and how its options are read.

    Pass(
        "one-shot-bufferize",
        "Turn tensors into buffers",
        "insitu.bufferize:one_shot",
        [flag("bufferize-function-boundaries", "Change signatures too")],
    )

calls `one_shot(module, bufferize_function_boundaries=False)`: every option is always passed, as
a keyword with underscores.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...ir import Operation

_CLOSERS = {"{": "}", "(": ")", "[": "]", '"': '"', "'": "'"}
_TRUTHS = {"true": True, "1": True, "": True, "false": False, "0": False}


class UsageError(Exception):
    """A command line that cannot be understood."""


class Option(NamedTuple):
    name: str
    summary: str
    form: str  # What a value looks like, for help and errors.
    convert: Callable[[str], Any]  # Raises ValueError or KeyError.
    default: Any


def flag(name: str, summary: str, default: bool = False) -> Option:
    return Option(name, summary, "true|false", lambda text: _TRUTHS[text.lower()], default)


def integer(name: str, summary: str, default: int | None = None) -> Option:
    return Option(name, summary, "N", int, default)


def text(name: str, summary: str, default: str | None = None) -> Option:
    return Option(name, summary, "TEXT", str, default)


def choice(name: str, summary: str, choices: Sequence[str], default: str | None = None) -> Option:
    return Option(name, summary, "|".join(choices), {c: c for c in choices}.__getitem__, default)


def list_of(name: str, summary: str, item: Callable[[str], Any] = str) -> Option:
    """A tuple, empty by default."""

    def convert(value: str) -> tuple[Any, ...]:
        return tuple(item(unquote(entry)) for entry in split_outside_brackets(value, ","))

    return Option(name, summary, "N,N,..." if item is int else "A,B,...", convert, ())


class Pass(NamedTuple):
    """`run` is a function, or `module:function`, which is imported when the pass first runs.

    It edits the op that it is given. That is always a module, unless the pass is `local`. A pass
    that `nests` may be written under `func.func` too, and then takes all functions at once.
    A pass that `prints` returns the text of the output, and so runs last, and only once.
    It also does the job of each pass that `is_left_to_llvm`.
    One that `reads_files` is for the command line only: a schedule is not trusted to name a file.
    """

    name: str
    summary: str
    run: str | Callable[..., Any]
    options: Sequence[Option] = ()
    aliases: Sequence[str] = ()
    local: bool = False
    nests: bool = False
    prints: bool = False
    reads_files: bool = False
    is_left_to_llvm: bool = False

    def read_options(self, written: str) -> dict[str, Any]:
        """Keyword arguments from `a=1 b c=x,y`."""
        known = {option.name: option for option in self.options}
        values = {option.name: option.default for option in self.options}
        for word in split_outside_brackets(unquote(written), " \t\n"):
            name, _, value = word.partition("=")
            if name not in known:
                raise UsageError(f"--{self.name} has no option '{name}'{suggestion(name, known)}")
            try:
                values[name] = known[name].convert(unquote(value))
            except (ValueError, KeyError):
                wanted = f"option '{name}' of --{self.name} takes {known[name].form}"
                raise UsageError(f"{wanted}, not '{value}'") from None
        return {name.replace("-", "_"): value for name, value in values.items()}

    def apply(self, op: Operation, options: Mapping[str, Any]) -> Any:
        if not isinstance(self.run, str):
            return self.run(op, **options)
        module, _, function = self.run.partition(":")
        return getattr(importlib.import_module(module), function)(op, **options)


def suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """The end of a message about an unknown name."""
    import difflib

    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return f"; the nearest is '{prefix}{nearest[0]}'" if nearest else ""


def _depths(written: str) -> Iterator[int]:
    """How many brackets and quotes are open after each character."""
    closers: list[str] = []
    for character in written:
        if closers and character == closers[-1]:
            closers.pop()
        elif character in _CLOSERS and not (closers and closers[-1] in "\"'"):
            closers.append(_CLOSERS[character])
        yield len(closers)
    if closers:
        raise UsageError(f"missing {closers[-1]!r} in {written!r}")


def split_outside_brackets(written: str, separators: str) -> list[str]:
    """The non-empty pieces."""
    pieces, start = [], 0
    for position, depth in enumerate(_depths(written)):
        if not depth and written[position] in separators:
            pieces.append(written[start:position].strip())
            start = position + 1
    return [piece for piece in (*pieces, written[start:].strip()) if piece]


def unquote(written: str) -> str:
    """Without the quotes or braces that enclose all of it."""
    written = written.strip()
    if written[:1] in ("{", '"', "'") and all(list(_depths(written))[:-1]):
        return written[1:-1].strip()
    return written
