"""A TFLite model as a module with a function for each signature."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np

from ... import ir
from ...analysis.indices import Dim, symbol
from ...dialects import func
from ...errors import CompileError, Graph, InputError, Node
from ...interpret.values import dtype_of
from ...ir import Block, Builder, Operation, Region, TensorType, blobs
from ...ir.builder import create
from ...ir.loops import Extent
from ...ir.verifier import verify
from ...simplify.sizes.entry import header_name
from ...syntax.files import read_bytes
from ..arrays import Array
from ..arrays.folding import Folding
from ..model import Model, Runtime
from ..names import NAME, quantization_attributes
from .constants import element_of
from .graphs import Emitter, require_rules
from .micro import micro_runtime
from .schema import Operator, Signature, Subgraph, Tensor, read_file
from .variables import Variables

_MICRO_BYTES = 1 << 20  # Of its arena, beside what the tensors could need.


class TfliteModel(Model):
    runtime_package = "tflite_micro"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name, self._data = read_bytes(path)
        self._file = read_file(self.name, self._data)
        self._sizes: Mapping[str, tuple[int, int]] = {}

    def for_sizes(self, sizes: Iterable[tuple[str, tuple[int, int]]]) -> Self:
        """Only the sizes that are named are open. The others are those that the file stores."""
        model = copy.copy(self)
        model._sizes = dict(sizes)
        subgraphs = (self._file.subgraphs[each.subgraph] for each in self._file.signatures)
        names = dict.fromkeys(
            header_name(Dim(position, axis))
            for subgraph in subgraphs
            for position, index in enumerate(subgraph.inputs)
            for axis in subgraph.tensors[index].open_axes
        )
        for name in model._sizes:
            if name not in names:
                choices = f"these are: {', '.join(names)}" if names else "the model has none"
                raise InputError(f"no open size is named '{name}'; {choices}")
        return model

    def contents(self) -> Iterator[blobs.Bytes]:
        yield ascii((self.name, self._sizes)).encode()
        yield self._data

    def runtime(self) -> Runtime | None:
        """TFLite Micro runs the first subgraph alone, in the shapes and from the bytes it has."""
        file, first = self._file, self._file.subgraphs[0]
        tensors = [tensor for subgraph in file.subgraphs for tensor in subgraph.tensors]
        if [each.subgraph for each in file.signatures] != [0] or self._sizes:
            return None
        if file.has_outside_buffers or any(tensor.sparsity for tensor in tensors):
            return None
        if any(_is_hybrid_lstm(op, graph) for graph in file.subgraphs for op in graph.operators):
            return None
        inputs = [first.tensors[index] for index in first.inputs]
        samples = [
            [np.full(each.shape, fill, dtype_of(element_of(each))) for each in inputs]
            for fill in (0, 127)
        ]
        room = _MICRO_BYTES + sum(16 * math.prod(each.shape) for each in tensors if not each.data)
        room += len(self._data) + 1024 * len(tensors)
        return micro_runtime(self._data, room, samples, len(first.outputs))

    def module(self) -> Operation:
        graph, module = Graph(self.name), create("builtin.module", regions=[Region([Block()])])
        module.loc = graph.locate(Node("model"))
        require_rules(self._file, graph)
        variables = Variables(module)
        for signature in self._file.signatures:
            function = Builder(
                module.body, None, graph.locate(Node("signature", signature.name))
            ).op(
                "func.func",
                regions=[Region([Block()])],
                sym_name=signature.name,
                function_type=ir.FunctionType([], []),
            )
            self._fill(Folding(function), signature, graph, variables)
        verify(module)
        return module

    def _fill(
        self, builder: Folding, signature: Signature, graph: Graph, variables: Variables
    ) -> None:
        subgraph, arguments, inputs = self._file.subgraphs[signature.subgraph], [], []
        for index in subgraph.inputs:
            tensor = subgraph.tensors[index]
            name = signature.inputs.get(index) or tensor.name
            builder.loc = graph.locate(Node("input", name))
            arguments.append(self._argument(builder, tensor))
            inputs.append((builder.function.body.args[-1].type, _attributes(name, tensor)))
        is_open = any(not type.is_static for type, _ in inputs)
        builder.loc = builder.function.loc
        emitter = Emitter(self._file, builder, graph, variables, is_open)
        values, results = [], []
        for index, x in zip(subgraph.outputs, emitter.emit(signature.subgraph, arguments)):
            tensor = subgraph.tensors[index]
            name = signature.outputs.get(index) or tensor.name
            builder.loc = graph.locate(Node("output", name))
            if not isinstance(x, Array):
                raise CompileError(f"the output {name!r} is a resource", builder.loc)
            values.append(x.value)
            results.append((values[-1].type, _attributes(name, tensor)))
        builder.op("func.return", [values])
        func.set_signature(builder.function, inputs, results)

    def _argument(self, builder: Folding, tensor: Tensor) -> Array:
        body = builder.function.body
        try:
            element = element_of(tensor)
        except ValueError as error:
            raise CompileError(f"the input {tensor.name!r} {error}", builder.loc) from None
        names = {axis: header_name(Dim(len(body.args), axis)) for axis in tensor.open_axes}
        bounds = {axis: self._sizes[name] for axis, name in names.items() if name in self._sizes}
        sizes = [None if axis in bounds else size for axis, size in enumerate(tensor.shape)]
        argument = body.add_arg(TensorType(sizes, element))
        argument.loc = builder.loc
        opened = {
            axis: least if least == most else symbol(Extent(argument, axis))
            for axis, (least, most) in bounds.items()
        }
        return builder.wrap(argument, [opened.get(*each) for each in enumerate(tensor.shape)])


def _is_hybrid_lstm(op: Operator, subgraph: Subgraph) -> bool:
    """TFLite Micro runs one, but takes its bytes for floats."""
    types = [subgraph.tensors[index].type for index in op.inputs[:3] if index >= 0]
    return op.name.endswith("LSTM") and types[:1] == ["float32"] and len(set(types)) > 1


def _attributes(name: str, tensor: Tensor) -> dict[str, ir.Attribute]:
    found: dict[str, ir.Attribute] = {NAME: ir.StringAttr(name)} if name else {}
    if len(tensor.scales) == 1 and "int" in tensor.type:
        found |= quantization_attributes(float(tensor.scales[0]), int(tensor.zeros[:1].sum()))
    return found
