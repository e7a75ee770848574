"""What a program is compiled from. Each format has a subclass of `Model`.

A format that has no MLIR text locates its ops in a `Graph`, with one `Node` for each of its own:

    def module(self):
        graph = Graph(self.name)
        for each in self.nodes:
            builder.loc = graph.locate(Node("Conv", name="conv1"))
            builder.loc = graph.locate(
                Node("aten.addmm", "addmm_3", "encoder.fc", "net.py", 12, "x = self.fc(x)")
            )
            ...  # Every op that is built for the node has that location.

Errors, `explain` and `profile` then speak of `model.onnx:conv1`, or of `net.py:12` in `encoder.fc`.
- Locate the function too, and give each argument's `Value.loc` a node with the input's name.
- Set `is_loop` for a node that repeats a body of the user's, such as ONNX's `Loop`.
- Each call of `module` has to locate the same nodes in the same order, since reports match the ops
  of several compilations by their numbers. `contents` has to cover the nodes' names and lines.
- No file that a node names is ever opened. Leave `texts` empty: the cache stores the graph.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import progress
from ..errors import Source
from ..ir import Operation, blobs
from ..syntax import parse_module
from ..syntax.files import read_with_weights
from ..syntax.printer import print_without_weights
from . import import_extra

if TYPE_CHECKING:
    from .onnx.model import OnnxModel

_CHARACTERS_AT_ONCE = 1 << 20


class Runtime(NamedTuple):
    """What runs a model without insitu, for `insitu verify`."""

    name: str
    run: Callable[[str, Sequence[Any]], Sequence[Any]]  # From an entry's name and its arguments.


class Model(ABC):
    name: str
    runtime_package: str | None = None  # What `runtime` needs beyond the format's extra.
    texts: Sequence[Source] = ()  # Those that its locations point into.

    @abstractmethod
    def module(self) -> Operation:
        """A new module each time. Its `dense_resource`s may refer to the model's own memory."""

    @abstractmethod
    def contents(self) -> Iterator[bytes | memoryview]:
        """All that decides the module, in pieces, for the key of the cache."""

    def for_sizes(self, sizes: Iterable[tuple[str, tuple[int, int]]]) -> Model:
        """A format whose ranks may depend on sizes learns which are fixed. Its signature stays."""
        return self

    def paths(self) -> Sequence[Path]:
        """The files that `module` has read, besides the model's own."""
        return ()

    def runtime(self) -> Runtime | None:
        """The format's own, if it is installed. It may run no code from the model's file."""
        return None

    def portable(self) -> MlirText:
        """For a pickle, which a release without this format has to be able to read."""
        text, weights = print_without_weights(self.module())
        return MlirText(Source(text, self.name), weights)


class MlirText(Model):
    """`weights` has the bytes that the text only names, as `parse_module` takes them."""

    def __init__(self, source: Source, weights: Mapping[str, blobs.Bytes] | None = None) -> None:
        self.name, self.texts = source.name, [source]
        self.source, self.weights = source, weights or {}

    def module(self) -> Operation:
        return parse_module(self.source, weights=self.weights)

    def contents(self) -> Iterator[blobs.Bytes]:
        source = self.source
        yield ascii((source.name, source.first_line, len(source.text), *self.weights)).encode()
        for start in range(0, len(source.text), _CHARACTERS_AT_ONCE):
            yield source.text[start : start + _CHARACTERS_AT_ONCE].encode(errors="surrogatepass")
        yield from self.weights.values()

    def portable(self) -> MlirText:
        return self


@progress.display("Reading")  # Loading a format's package may take seconds.
def read_model(path: str | os.PathLike[str]) -> Model:
    if os.path.splitext(path)[1].lower() == ".onnx":
        return onnx_model(path)
    if os.path.splitext(path)[1].lower() == ".jax":
        for package in ("jax", "flatbuffers"):
            import_extra(package, "a serialized jax.export", "pip install 'insitu[jax]'")
        from .jax.exported import deserialized

        return deserialized(path)
    if os.path.splitext(path)[1].lower() == ".pt2":
        from .torch.replay import read_program

        return read_program(path)
    if os.path.splitext(path)[1].lower() == ".tflite":
        import_extra("tflite", "a TFLite model", "pip install 'insitu[tflite]'")
        from .tflite.model import TfliteModel

        return TfliteModel(path)
    return MlirText(*read_with_weights(path))


def onnx_model(source: Any) -> OnnxModel:
    """From a path or an `onnx.ModelProto`."""
    import_extra("onnx", "an ONNX model", "pip install 'insitu[onnx]'")
    from .onnx.model import OnnxModel

    return OnnxModel(source)
