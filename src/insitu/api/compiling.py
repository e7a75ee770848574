"""`insitu.compile`, by way of the disk cache."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from .. import progress, targets
from ..errors import InputError, Source
from ..importers.model import Model
from ..ir import Operation, blobs
from ..ir.definition import is_built_in
from ..runtime.cache import Cache, cache_for
from ..runtime.cores import available_cores
from ..runtime.identity import compiler_identity
from ..syntax import parse_module
from ..system import default_float_mode
from .collector import collector_paused
from .image import from_bytes, images_of, to_pieces
from .options import Positions, configure, model_of, source_of
from .program import Program
from .recipe import Recipe

_PRINTING = ("transform.print", "transform.debug.")


def compile(
    text_or_path: str | os.PathLike[str] | Source | Model,
    *,
    entry: str | Iterable[str] | None = None,
    target: str = "host",
    float_abi: str | None = None,
    vector_bits: int | None = None,
    specialize: bool = True,
    threads: int | None = None,
    donate: Positions | Mapping[str, Positions] = (),
    sizes: Mapping[str, int | tuple[int, int]] | None = None,
    optimize: str = "speed",
    max_arena: int | None = None,
    quantize: str | None = None,
    strict_fp: bool = False,
    check: bool = False,
    trust_indices: bool = False,
    fold: bool = True,
    heap: bool = True,
    io_in_arena: bool = False,
    schedule: str | os.PathLike[str] | Source | None = None,
    extern: str | Iterable[str] = (),
    link: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    cache: bool | str | os.PathLike[str] = True,
) -> Program:
    """Compile MLIR text, a file of it, a `.onnx` file or an `onnx.ModelProto` into a program.

    Args:
        entry: The function to call, or several. By default `main`, or else the only public one.
        target: The machine to compile for. What this one cannot run is called under QEMU.
        float_abi: For Cortex-M, "hard" or "soft". By default hard, if the core can have an FPU.
        vector_bits: The length of a scalable vector register, by default 128.
        specialize: Whether code for a scalable target is only for `vector_bits`, if that is given.
        threads: The most threads that one call uses. By default, one for each available core.
        donate: Positions of tensor arguments whose buffers are to hold results. With several
            entries, a mapping from their names to those.
        sizes: Open sizes by name, each fixed, or bounded by its least and its most.
        optimize: "speed", or "memory" for a smaller arena at some cost in time.
        max_arena: The most bytes that the arena may have. The quickest plan that fits is taken.
        quantize: "int8" or "int4" stores the weights of products and lookups in so many bits, in
            blocks with a scale each. A product's other operand may be rounded too.
        strict_fp: Keep the written order of float operations, and use the C library's math.
        check: Also check the indices that the compiler makes, and confirm its bufferization.
        trust_indices: Drop the checks of indices that come from data.
        fold: Whether tensor ops on constants may be evaluated at compile time.
        heap: Whether buffers that the arena cannot hold may use the heap, or are an error.
        io_in_arena: Whether arguments and results lie in the arena, which reuses their memory.
        schedule: Text or a file of named sequences. Its `@__transform_main` replaces the program's.
        extern: Names of C functions that the program may call.
        link: Shared libraries in which to find those, ahead of the C library.
        cache: Whether compiled code is kept on disk and reused, or the folder for that.
    """
    keywords = locals() | {"cache": cache is not False}  # Only the parameters are bound yet.
    with progress.display("Reading"):
        return program_for(_runnable(recipe_for(**keywords)), cache_for(cache))


def compile_for_profiles(model: Model, **options: Any) -> Program:
    """As `compile`, but the program keeps its lowered IR, which a profile would make again."""
    with progress.display("Reading"):
        recipe = _runnable(recipe_for(model, **with_defaults(options)))
        return program_for(recipe._replace(kept=[]), cache_for(recipe.keywords["cache"]))


def with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """All the keywords of `compile`."""
    defaults = compile.__kwdefaults__ or {}
    if unknown := options.keys() - defaults.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")
    return {**defaults, **options}


def _runnable(recipe: Recipe) -> Recipe:
    if (recipe.keywords["threads"] or 1) > recipe.options.threads:
        raise InputError(
            f"code for '{recipe.keywords['target']}' is emulated here, on one thread; leave out "
            "the number of threads, or write an object with `insitu compile --threads`"
        )
    return recipe


def recipe_for(text_or_path: object, schedule: object, **keywords: Any) -> Recipe:
    """From all the keywords of `compile`. What they leave to the machine is chosen for this one."""
    shared = {name: keywords[name] for name in keywords if name not in ("specialize", "cache")}
    options = configure(**shared)
    # An iterator has been used up by now, and a relative path depends on the current folder.
    keywords |= {"donate": options.donate, "extern": options.externs, "link": options.libraries}
    keywords["entry"] = options.entry
    keywords |= {"sizes": options.sizes, "max_arena": options.max_arena}
    if not keywords["specialize"]:
        options = options._replace(target=options.target._replace(vscale=None))
    if not targets.runs_natively(options.target, options.vscale):
        options = options._replace(threads=1)
    elif keywords["threads"] is None:
        options = options._replace(threads=available_cores())
    script = None if schedule is None else source_of(schedule)
    model = model_of(text_or_path).for_sizes(options.sizes)
    return Recipe(model, script, options, keywords, blobs.digest(model.contents()))


@default_float_mode()
def program_for(recipe: Recipe, cache: Cache | None) -> Program:
    with collector_paused():
        key = cache and recipe.key()
        if cache and key and (stored := cache.read(key)) is not None:
            return Program(from_bytes(stored, recipe.sources), recipe.options, recipe)
        with progress.display("Parsing"):
            options, module = recipe.options, recipe.model.module()
            is_kept = key and _follows_from_its_text(module)
            if is_kept and recipe.schedule:
                is_kept = _follows_from_its_text(parse_module(recipe.schedule))
            images = images_of(recipe.lower_module(module), options)
            program = Program(images, options, recipe)
        # The compiler's files are loaded as they are needed, and may have been edited by now.
        content = is_kept and compiler_identity() and to_pieces(images, recipe.sources)
        if cache and key and content:
            cache.write(key, *content)
        return program


def _follows_from_its_text(module: Operation) -> bool:
    """Not if it has ops whose rules a user has added, or a schedule that prints as it runs."""
    names = {op.name for op in module.walk()}
    return all(is_built_in(name) and not name.startswith(_PRINTING) for name in names)
