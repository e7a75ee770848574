"""`insitu.compile`."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Callable, Iterable

from .. import pipeline, targets
from ..dialects.insitu import MOST_THREADS
from ..dialects.vector.lengths import vscale_for
from ..errors import InputError, Source
from ..ir import Operation
from ..runtime.cache import cache_for
from ..syntax.files import read_source
from .loading import program_for
from .program import Program
from .recipe import Recipe, schedule_runner
from .recipe import collector_paused as collector_paused

_ONLY_IN_TEXT = re.compile(r"[\n{]")


def compile(
    text_or_path: str | os.PathLike[str] | Source,
    *,
    entry: str | None = None,
    target: str = "host",
    vector_bits: int | None = None,
    specialize: bool = True,
    threads: int | None = None,
    donate: int | Iterable[int] = (),
    optimize: str = "speed",
    strict_fp: bool = False,
    check: bool = False,
    fold: bool = True,
    heap: bool = True,
    schedule: str | os.PathLike[str] | Source | None = None,
    extern: str | Iterable[str] = (),
    link: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    cache: bool | str | os.PathLike[str] = True,
) -> Program:
    """Compile MLIR text, or a file of it, into a program that can be called.

    Args:
        entry: The function to call. By default `main`, or else the only public one.
        target: The machine to compile for. What this one cannot run is called under QEMU.
        vector_bits: The length of a scalable vector register, by default 128.
        specialize: Whether code for a scalable target is only for `vector_bits`, if that is given.
        threads: The most threads that one call uses. By default, one for each available core.
        donate: Positions of tensor arguments whose buffers are to hold results.
        optimize: "speed", or "memory" for a smaller arena at some cost in time.
        strict_fp: Keep the written order of float operations, and use the C library's math.
        check: Check each index at run time, and the bufferization with the independent checker.
        fold: Whether tensor ops on constants may be evaluated at compile time.
        heap: Whether buffers that the arena cannot hold may use the heap, or are an error.
        schedule: Text or a file of named sequences. Its `@__transform_main` replaces the program's.
        extern: Names of C functions that the program may call.
        link: Shared libraries in which to find those, ahead of the C library.
        cache: Whether compiled code is kept on disk and reused, or the folder for that.
    """
    options = configure(
        entry=entry,
        target=target,
        vector_bits=vector_bits,
        threads=threads,
        donate=donate,
        optimize=optimize,
        strict_fp=strict_fp,
        check=check,
        fold=fold,
        heap=heap,
        schedule=None,
        extern=extern,
        link=link,
    )._replace(schedule=None)
    if not specialize:
        options = options._replace(target=options.target._replace(vscale=None))
    if options.threads > 1 and not targets.runs_natively(options.target, options.vscale):
        raise InputError(
            f"code for '{target}' is emulated here, on one thread; leave out the number of "
            "threads, or write an object with `insitu compile --threads`"
        )
    script = None if schedule is None else _source(schedule)
    recipe = Recipe(_source(text_or_path), script, options, threads is None)
    return program_for(recipe.here(), cache_for(cache))


def configure(
    *,
    entry: str | None,
    target: str,
    vector_bits: int | None,
    threads: int | None,
    donate: int | Iterable[int],
    optimize: str,
    strict_fp: bool,
    check: bool,
    fold: bool,
    heap: bool,
    schedule: object,
    extern: object = (),
    link: object = (),
) -> pipeline.Options:
    """The options of `compile`, checked. Commands that load no code start from these."""
    if optimize not in ("speed", "memory"):
        raise InputError(f"optimize must be 'speed' or 'memory', but is {optimize!r}")
    machine = targets.named(target)
    if vector_bits is not None and machine.is_scalable:
        machine = machine.specialized(vector_bits)
    return pipeline.Options(
        machine,
        entry,
        _positions(donate),
        strict_fp,
        check,
        fold,
        schedule=user_schedule(schedule),
        heap=heap,
        vscale=None if vector_bits is None else vscale_for(vector_bits),
        saves_memory=optimize == "memory",
        threads=1 if threads is None else _thread_count(threads),
        check_indices=check,
        externs=tuple(sorted(set(map(_c_name, _one_or_many(extern))))),
        libraries=tuple(map(_library, _one_or_many(link))),
    )


def user_schedule(schedule: object) -> Callable[..., Operation]:
    """What runs the given schedule, or with None the one in the program, if there is one."""
    return schedule_runner(None if schedule is None else _source(schedule))


def _thread_count(threads: int) -> int:
    is_integer = hasattr(threads, "__index__") and not isinstance(threads, bool)
    if not is_integer or not 1 <= threads <= MOST_THREADS:
        raise InputError(f"threads must be a number from 1 to {MOST_THREADS}, but is {threads!r}")
    return operator.index(threads)


def _one_or_many(given: object) -> Iterable[object]:
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def _c_name(name: object) -> str:
    """Such a name is none of LLVM's, nor of the generated code's."""
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise InputError(f"an external function needs a name that C allows, but has {name!r}")
    if name.startswith("insitu_"):
        raise InputError(f"an external function cannot be named {name!r}: that name is reserved")
    return name


def _library(given: object) -> str:
    """A file, or else a name for the system to search for, such as `libm.so.6`."""
    if not isinstance(given, str | os.PathLike) or not (name := os.fsdecode(given)):
        raise InputError(f"expected the path or the name of a shared library, but got {given!r}")
    return os.path.abspath(name) if os.sep in name or os.path.isfile(name) else name


def _source(given: object) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, os.PathLike):
        return read_source(given)
    if not isinstance(given, str):
        raise InputError(f"expected MLIR text or a path, but got {type(given).__name__}")
    is_text = not given or (_ONLY_IN_TEXT.search(given) and not os.path.isfile(given))
    return Source(given) if is_text else read_source(given)


def _positions(donate: int | Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, donate if isinstance(donate, Iterable) else [donate]))
    except TypeError:
        raise InputError(f"donate must be positions of arguments, but is {donate!r}") from None
