"""What a program is compiled from."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .. import targets
from ..backend.lowered import Lowered
from ..errors import Source
from ..ir import Operation
from ..pipeline import stages
from ..pipeline.options import Options
from ..pipeline.passes.transform import apply_user_schedule
from ..runtime.identity import compiler_identity
from ..syntax import parse_module

_CHARACTERS_AT_ONCE = 1 << 20


class Recipe(NamedTuple):
    source: Source
    schedule: Source | None
    options: Options  # But for the schedule.
    keywords: dict[str, Any]  # Of `insitu.compile`, from which the options follow on any machine.

    def for_object(self) -> Recipe:
        """An object is single-threaded unless threads were asked for."""
        threads = int(self.keywords["threads"] or 1)
        return self._replace(options=self.options._replace(threads=threads))

    def parse(self) -> Operation:
        return parse_module(self.source)

    def configured(self) -> Options:
        return self.options._replace(schedule=schedule_runner(self.schedule))

    def lower(self) -> Lowered:
        options = self.configured()
        return stages.lower(self.parse(), options)

    @property
    def sources(self) -> list[Source]:
        return [self.source, *filter(None, [self.schedule])]

    def key(self) -> str | None:
        """Equal keys mean equal code. None if the compiler has been edited while it was loaded."""
        if (compiler := compiler_identity()) is None:
            return None
        labels = [(source.name, source.first_line, len(source.text)) for source in self.sources]
        digest = hashlib.sha256(ascii((compiler, targets.host(), self.options, labels)).encode())
        for text in (source.text for source in self.sources):
            for start in range(0, len(text), _CHARACTERS_AT_ONCE):
                part = text[start : start + _CHARACTERS_AT_ONCE]
                digest.update(part.encode(errors="surrogatepass"))
        return digest.hexdigest()


def schedule_runner(schedule: Source | None) -> Callable[..., Operation]:
    return partial(apply_user_schedule, given=parse_module(schedule) if schedule else None)
