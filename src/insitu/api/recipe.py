"""What a program is compiled from."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from .. import progress, targets
from ..backend import standalone
from ..backend.lowered import Lowered
from ..errors import InputError, Source
from ..importers.model import MlirText, Model
from ..ir import Operation, blobs
from ..pipeline import stages
from ..pipeline.settings import Options
from ..runtime.cores import available_cores
from ..runtime.identity import compiler_identity
from .collector import collector_paused


class Recipe(NamedTuple):
    model: Model
    schedule: Source | None
    options: Options
    keywords: dict[str, Any]  # Of `insitu.compile`, from which the options follow on any machine.
    fingerprint: bytes = b""  # A hash of the model's contents, as they were when it was compiled.
    kept: list[Lowered] | None = None  # If a list, the first lowering stays in it for later ones.

    def for_object(self, io_in_arena: bool | None = None) -> Recipe:
        """An object is single-threaded unless threads were asked for."""
        threads = int(self.keywords["threads"] or 1)
        in_arena = self.options.io_in_arena if io_in_arena is None else bool(io_in_arena)
        options = self.options._replace(threads=threads, io_in_arena=in_arena)
        return self._replace(options=options, kept=None)

    def lower(self) -> Lowered:
        """Once more, for a program that has been compiled."""
        progress.stage("Parsing")
        self.require_unchanged()
        if self.kept:
            return self.kept[0].copy()
        return self.lower_module(self.model.module())

    def lower_module(self, module: Operation) -> Lowered:
        """`module` is the model's, and is used up."""
        lowered = stages.lower(module, self.options, self.schedule)
        if self.kept is not None:
            self.kept.append(lowered.copy())
        return lowered

    def save(
        self,
        output: str,
        name: str | None = None,
        emit: str | None = None,
        weights: str | None = None,
    ) -> None:
        symbol, kind = standalone.symbol_name(name, output), emit or standalone.kind_of(output)
        with collector_paused(), progress.display():
            lowered, cores = self.lower(), available_cores()
            names = [self.model.name, *(text.name for text in self.sources)]
            standalone.spare_sources(output, kind, [*names, *self.model.paths()], weights)
            files = standalone.build(lowered, output, symbol, kind, weights, cores=cores)
        standalone.write_all(files)

    @property
    def sources(self) -> list[Source]:
        return [*self.model.texts, *filter(None, [self.schedule])]

    def key(self) -> str | None:
        """Equal keys mean equal code. None if the compiler has been edited while it was loaded."""
        if (compiler := compiler_identity()) is None:
            return None
        settings = ascii((compiler, targets.host(), self.options)).encode()
        schedule = MlirText(self.schedule).contents() if self.schedule else ()
        return blobs.digest([settings, self.fingerprint, *schedule]).hex()

    def require_unchanged(self) -> None:
        """A program goes back to its model, whose memory may be the user's."""
        if self.fingerprint != blobs.digest(self.model.contents()):
            raise InputError(
                f"the weights of '{self.model.name}' have changed since it was compiled; "
                "compile it again"
            )


def paths_to_save(path: object, weights: object) -> tuple[str, str | None]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path to save to, but got {type(path).__name__}")
    if not isinstance(weights, str | os.PathLike | None):
        raise InputError(f"expected a path for the weights, but got {type(weights).__name__}")
    return os.fsdecode(path), None if weights is None else os.fsdecode(weights)
