"""From a recipe to a program: by way of the disk cache, a pickle, or the compiler."""

from __future__ import annotations

from .. import pipeline, progress
from ..ir import Operation
from ..ir.definition import is_built_in
from ..runtime.cache import Cache, cache_for
from ..runtime.identity import compiler_identity
from ..syntax import parse_module
from .collector import collector_paused
from .image import from_bytes, image_of, to_bytes
from .program import Program
from .recipe import Recipe

_PRINTING = ("transform.print", "transform.debug.")


def program_for(recipe: Recipe, cache: Cache | None) -> Program:
    with collector_paused():
        key = cache and recipe.key()
        if cache and key and (stored := cache.read(key)) is not None:
            return Program._of(from_bytes(stored, recipe.sources), recipe.options, recipe)
        with progress.display():
            progress.stage("Parsing")
            options, module = recipe.configured(), recipe.parse()
            is_kept = key and _follows_from_its_text(module)
            if is_kept and recipe.schedule:
                is_kept = _follows_from_its_text(parse_module(recipe.schedule))
            image = image_of(pipeline.lower(module, options), options)
            program = Program._of(image, recipe.options, recipe)
        # The compiler's files are loaded as they are needed, and may have been edited by now.
        content = is_kept and compiler_identity() and to_bytes(image, recipe.sources)
        if cache and key and content:
            cache.write(key, content)
        return program


def _follows_from_its_text(module: Operation) -> bool:
    """Not if it has ops whose rules a user has added, or a schedule that prints as it runs."""
    names = {op.name for op in module.walk()}
    return all(is_built_in(name) and not name.startswith(_PRINTING) for name in names)


def unpickled(recipe: Recipe, key: str | None, content: bytes | None, bits: int | None) -> Program:
    """Another processor, or another version of the compiler, gets code of its own."""
    recipe = recipe.here()
    if content is not None and key is not None and key == recipe.key():
        program = Program._of(from_bytes(content, recipe.sources), recipe.options, recipe)
    else:
        program = program_for(recipe, cache_for(True))
    return program if bits is None else program.emulated(bits)
