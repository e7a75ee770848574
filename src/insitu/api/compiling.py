"""`insitu.compile`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from .. import targets
from ..errors import InputError, Source
from ..runtime.cache import cache_for
from .loading import program_for
from .options import configure, source_of
from .program import Program
from .recipe import Recipe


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
    trust_indices: bool = False,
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
        check: Also check the indices that the compiler makes, and confirm its bufferization.
        trust_indices: Drop the checks of indices that come from data.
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
        trust_indices=trust_indices,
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
    script = None if schedule is None else source_of(schedule)
    recipe = Recipe(source_of(text_or_path), script, options, threads is None)
    return program_for(recipe.here(), cache_for(cache))
