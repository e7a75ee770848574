"""What a program is compiled from."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import progress, targets
from ..backend import standalone
from ..backend.lowered import Lowered
from ..errors import InputError, Source
from ..importers.model import MlirText, Model
from ..ir import blobs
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

    def for_object(self, io_in_arena: bool | None = None) -> Recipe:
        """An object is single-threaded unless threads were asked for."""
        threads = int(self.keywords["threads"] or 1)
        in_arena = self.options.io_in_arena if io_in_arena is None else bool(io_in_arena)
        return self._replace(options=self.options._replace(threads=threads, io_in_arena=in_arena))

    def lower(self) -> Lowered:
        """Once more, for a program that has been compiled."""
        progress.stage("Parsing")
        self.require_unchanged()
        return stages.lower(self.model.module(), self.options, self.schedule)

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
        """A program keeps no IR, so it goes back to its model, whose memory may be the user's."""
        if self.fingerprint != blobs.digest(self.model.contents()):
            raise InputError(
                f"the weights of '{self.model.name}' have changed since it was compiled; "
                "compile it again"
            )
