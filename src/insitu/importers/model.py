"""What a program is compiled from. Each format has a subclass of `Model`."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from ..errors import Source
from ..ir import Operation
from ..syntax import parse_module, print_module
from ..syntax.files import read_source

_CHARACTERS_AT_ONCE = 1 << 20


class Model(ABC):
    name: str
    texts: Sequence[Source] = ()  # Those that its locations point into.

    @abstractmethod
    def module(self) -> Operation:
        """A new module each time. Its `dense_resource`s may refer to the model's own memory."""

    @abstractmethod
    def contents(self) -> Iterator[bytes | memoryview]:
        """All that decides the module, in pieces, for the key of the cache."""

    def as_text(self) -> Source:
        """For a pickle, which a release without this format has to be able to read."""
        return Source(print_module(self.module()), self.name)


class MlirText(Model):
    def __init__(self, source: Source) -> None:
        self.name, self.texts = source.name, [source]

    def module(self) -> Operation:
        return parse_module(self.as_text())

    def contents(self) -> Iterator[bytes]:
        source = self.as_text()
        yield ascii((source.name, source.first_line, len(source.text))).encode()
        for start in range(0, len(source.text), _CHARACTERS_AT_ONCE):
            yield source.text[start : start + _CHARACTERS_AT_ONCE].encode(errors="surrogatepass")

    def as_text(self) -> Source:
        return self.texts[0]


def read_model(path: str | os.PathLike[str]) -> Model:
    return MlirText(read_source(path))
