"""The `Model` of an `ExportedProgram`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...errors import CompileError, Graph, Source
from ...ir import Block, DenseAttr, Operation, TensorType, blobs
from ...syntax.printer import print_without_weights
from ..arrays import Arrays
from ..model import MlirText, Model
from . import import_torch
from .entry import Entry
from .interface import Interface
from .origins import locate, unwrapped
from .tensors import bytes_of, element_of, overlap, require_plain, span
from .tracing import decompose, tracing
from .walk import refuse_unsupported

torch = import_torch()


class TorchProgram(Model):
    def __init__(self, program: Any, interface: Interface) -> None:
        self.name, self.interface = interface.name, interface
        with tracing(self.name, interface.inputs):
            self.program = program = decompose(program)
        refuse_unsupported(program.graph_module, Graph(self.name), interface.hint)
        self.held = {**program.state_dict, **program.constants}
        signature = program.graph_signature
        stored = [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]
        self._refuse_shared_state(stored)
        # Copies, since the user may go on to run the module.
        self.initial = {target: self._initial(target) for target in stored}
        self.least: dict[Any, int] = {}  # Bounds on symbols, beyond those of the program.

    def name_of(self, target: str) -> str:
        """The user's, of a parameter, a buffer or a constant."""
        return self.interface.held.get(target) or unwrapped(target)

    def _initial(self, target: str) -> DenseAttr:
        arrays, tensor = Arrays(Block()), self.held[target]
        locate(arrays, self.name_of(target), None)
        require_plain(arrays, tensor)
        if 0 in tensor.stride() and not tensor.is_contiguous():
            raise arrays.source.error("is updated, but has elements that share their memory")
        type = TensorType(tuple(tensor.shape), element_of(arrays, tensor.dtype))
        return DenseAttr(bytes_of(tensor), type)

    def _refuse_shared_state(self, stored: Sequence[str]) -> None:
        """The graph takes two views of one memory for separate tensors."""
        nodes = self.program.graph.find_nodes(op="placeholder")
        specs = zip(self.program.graph_signature.input_specs, nodes)
        used = dict.fromkeys([*stored, *(spec.target for spec, node in specs if node.users)])
        tensors = {key: x for key in used if isinstance(x := self.held.get(key), torch.Tensor)}
        spans = {key: span(x) for key, x in tensors.items() if x.layout is torch.strided}
        for target in stored:
            for other in spans:
                if other != target and overlap(spans.get(target, range(0)), spans[other]):
                    raise CompileError(
                        f"{self.name} updates '{self.name_of(target)}', which shares its memory "
                        f"with '{self.name_of(other)}'; keep one, and take views of it in forward"
                    )

    def module(self) -> Operation:
        return Entry(self).module

    def contents(self) -> Iterator[blobs.Bytes]:
        entry = Entry(self)
        text, weights = print_without_weights(entry.module)
        yield ascii(entry.graph.nodes).encode()
        yield from MlirText(Source(text, self.name), weights).contents()
