"""What a program is compiled from."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from .. import targets
from ..backend.lowered import Lowered
from ..errors import Source
from ..importers.model import MlirText, Model
from ..pipeline import stages
from ..pipeline.settings import Options
from ..runtime.identity import compiler_identity


class Recipe(NamedTuple):
    model: Model
    schedule: Source | None
    options: Options
    keywords: dict[str, Any]  # Of `insitu.compile`, from which the options follow on any machine.

    def for_object(self) -> Recipe:
        """An object is single-threaded unless threads were asked for."""
        threads = int(self.keywords["threads"] or 1)
        return self._replace(options=self.options._replace(threads=threads))

    def lower(self) -> Lowered:
        return stages.lower(self.model.module(), self.options, self.schedule)

    @property
    def sources(self) -> list[Source]:
        return [*self.model.texts, *filter(None, [self.schedule])]

    def key(self) -> str | None:
        """Equal keys mean equal code. None if the compiler has been edited while it was loaded."""
        if (compiler := compiler_identity()) is None:
            return None
        digest = hashlib.sha256(ascii((compiler, targets.host(), self.options)).encode())
        for model in [self.model, *map(MlirText, filter(None, [self.schedule]))]:
            for piece in model.contents():
                digest.update(piece)
        return digest.hexdigest()
