"""An ONNX model as a module with one function, which has the model's names and open sizes."""

from __future__ import annotations

import copy
import importlib.util
import os
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import onnx

from ... import ir, limits
from ...analysis.indices import Dim, Size, symbol
from ...analysis.indices.arguments import DIMS
from ...dialects import func
from ...errors import CompileError, Graph, InputError, Location, Node
from ...interpret.values import Array as NumPy
from ...ir import TensorType, Type, blobs
from ...ir.loops import Extent
from ...ir.verifier import verify
from ...simplify.sizes.entry import header_name
from ..arrays import Array
from ..arrays.evaluating import new_function
from ..arrays.folding import Folding
from ..model import Model, Runtime
from ..names import NAME
from . import schemas, tensors
from .elements import CODES, ELEMENTS
from .files import Files, read_proto, split_proto
from .graphs import Emitter, Scope
from .site import Item

_NO_NAMES = ("", "?", "None", "-1")  # What exporters write for a size that has none.
_ONLY_FATAL = 4  # Of ONNX Runtime's levels of logging.

Typed = list[tuple[Type, func.Attributes]]


class OnnxModel(Model):
    runtime_package = "onnxruntime"

    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        self._is_file = isinstance(source, str | os.PathLike)
        if isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)
            self._files = Files(self.name)
            self.proto, self._weights = read_proto(self.name, self._files)
        else:
            self.name, self._files = "<onnx>", Files(None)
            self.proto, self._weights = split_proto(source)
        if not (self.proto.graph.output and self.proto.opset_import):
            raise InputError(
                f"'{self.name}' is truncated, or is no ONNX model: it lacks outputs or opsets"
            )
        version, newest = schemas.opsets_of(self.proto).get("", 0), onnx.defs.onnx_opset_version()
        if version > newest:
            raise InputError(
                f"'{self.name}' has opset {version}, but onnx {onnx.__version__} knows only up to "
                f"{newest}; run: pip install --upgrade onnx"
            )
        self._values: Mapping[str, NumPy] = {}
        self._shapes: Mapping[str, tuple[int, ...]] = {}
        self._fixed: Mapping[str, int] = {}

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """Those that a call takes. One that has an initializer is a constant."""
        graph = self.proto.graph
        stored = (*graph.initializer, *(each.values for each in graph.sparse_initializer))
        constants = {tensor.name for tensor in stored} | self._values.keys()
        return [each for each in graph.input if each.name not in constants]

    def specialized(
        self, values: Mapping[str, NumPy], shapes: Mapping[str, tuple[int, ...]]
    ) -> Self:
        """With these inputs as constants, and these others with static shapes."""
        model = copy.copy(self)
        model._values, model._shapes = values, shapes
        return model

    def for_sizes(self, sizes: Iterable[tuple[str, tuple[int, int]]]) -> Self:
        model = copy.copy(self)
        model._fixed = {name: least for name, (least, most) in sizes if least == most}
        return model

    def paths(self) -> list[Path]:
        return self._files.paths

    def contents(self) -> Iterator[blobs.Bytes]:
        self._files.require_whole()
        given = [(name, x.dtype, x.shape) for name, x in self._values.items()]
        yield ascii((self.name, onnx.__version__, given, self._shapes, self._fixed)).encode()
        yield from (x.tobytes() for x in self._values.values())
        yield self.proto.SerializeToString(deterministic=True)
        yield from (raw or b"" for raw in self._weights)
        for tensor in _all_tensors(self.proto):
            try:
                yield tensors.external_bytes(tensor, self._files) or b""
            except ValueError as error:
                loc = Graph(self.name).locate(Node("initializer", str(tensor.name)))
                raise CompileError(f"the initializer {tensor.name!r} {error}", loc) from None

    def runtime(self) -> Runtime | None:
        """ONNX Runtime reads the file again, so the paths of its data are checked first."""
        if not self._is_file or importlib.util.find_spec("onnxruntime") is None:
            return None
        deque(self.contents(), maxlen=0)
        package, names = importlib.import_module("onnxruntime"), [each.name for each in self.inputs]
        options = package.SessionOptions()
        options.log_severity_level = _ONLY_FATAL
        # Its fusions change values too, as they do for quantized models.
        options.graph_optimization_level = package.GraphOptimizationLevel.ORT_DISABLE_ALL

        def run(entry: str, arguments: Sequence[Any]) -> list[Any]:
            try:
                session = package.InferenceSession(self.name, options, ["CPUExecutionProvider"])
                results = session.run(None, dict(zip(names, arguments)))
            except Exception as error:  # Its kinds have no common base.
                raise InputError(f"ONNX Runtime cannot run '{self.name}': {error}") from None
            return [x for each in results for x in (each if isinstance(each, list) else [each])]

        return Runtime(f"ONNX Runtime {package.__version__}", run)

    def module(self) -> ir.Operation:
        self._files.require_whole()
        graph, proto, functions = Graph(self.name), self.proto.graph, schemas.Functions(self.proto)
        schemas.Survey(functions).run(self.proto, graph)
        function = new_function()
        module = function.parent_op
        assert module is not None
        module.loc = function.loc = graph.locate(Node("graph", str(proto.name) or None))
        builder = Folding(function)
        emitter = Emitter(builder, graph, self._files, functions)
        values = emitter.initializers(proto, self._weights)
        values |= {name: builder.constant(x) for name, x in self._values.items()}
        inputs = self._take_inputs(builder, graph, values)
        scope = Scope(ChainMap(values), schemas.opsets_of(self.proto))
        items = emitter.emit(proto.node, [each.name for each in proto.output], scope)
        func.set_signature(function, inputs, _give_outputs(builder, graph, proto.output, items))
        verify(module)
        return module

    def _take_inputs(self, builder: Folding, graph: Graph, values: dict[str, Item]) -> Typed:
        inputs, open_sizes = Typed(), list[list[Size | str]]()
        named, fixed = dict[str, Size](), dict(self._fixed)
        for each in self.inputs:
            loc = graph.locate(Node("input", str(each.name)))
            type, names = _input_type(each, self._shapes.get(each.name), loc)
            argument = builder.function.body.add_arg(type)
            argument.loc = loc
            shape: list[Size | str] = []
            for axis, (size, name) in enumerate(zip(type.shape, names)):
                own = header_name(Dim(argument.index, axis))
                shape.append(name or own if size is None else size)
                named.setdefault(name or own, symbol(Extent(argument, axis)))
                if own in fixed and name:
                    fixed[name] = fixed[own]
            open_sizes.append(shape)
            attributes: dict[str, ir.Attribute] = {NAME: ir.StringAttr(str(each.name))}
            if any(names):
                attributes[DIMS] = ir.ArrayAttr(tuple(map(ir.StringAttr, names)))
            inputs.append((type, attributes))
        named |= fixed
        for each, argument, shape in zip(self.inputs, builder.function.body.args, open_sizes):
            sizes = [named[size] if isinstance(size, str) else size for size in shape]
            values[each.name] = builder.wrap(argument, sizes)
        return inputs


def _input_type(
    given: onnx.ValueInfoProto, shape: Sequence[int] | None, loc: Location
) -> tuple[TensorType, list[str]]:
    """With the name of each axis."""

    def error(message: str) -> CompileError:
        return CompileError(f"the input {given.name!r} {message}", loc)

    declared = given.type.tensor_type
    if not given.type.HasField("tensor_type"):
        raise error("is not a tensor; a program takes no sequence, map or optional")
    if (element := ELEMENTS.get(declared.elem_type)) is None:
        raise error(f"has the unsupported element type {tensors.type_name(declared.elem_type)}")
    if shape is not None:
        return TensorType(shape, element), [""] * len(shape)
    if not declared.HasField("shape"):
        raise error("has no shape in the model; state at least its rank there")
    if len(dims := declared.shape.dim) > limits.RANK:
        raise error(f"has over {limits.RANK} axes")
    sizes = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims]
    names = ["" if d.dim_param in _NO_NAMES else str(d.dim_param) for d in dims]
    return TensorType(sizes, element), names


def _give_outputs(
    builder: Folding, graph: Graph, outputs: Sequence[onnx.ValueInfoProto], items: Sequence[Item]
) -> Typed:
    """A sequence is spread out, as `name[0]`, `name[1]` and so on."""
    values, results = [], Typed()
    for each, item in zip(outputs, items):
        builder.loc = loc = graph.locate(Node("output", str(each.name)))
        if item is None:
            raise CompileError(f"the output {each.name!r} has no value", loc)
        parts = {"": item} if isinstance(item, Array) else {f"[{i}]": x for i, x in enumerate(item)}
        for suffix, x in parts.items():
            code, declared = CODES[x.element], each.type.tensor_type.elem_type
            if code not in ELEMENTS or declared not in (0, code):
                kinds = map(tensors.type_name, (code, declared))
                message = "is computed as {}, and declared as {}".format(*kinds)
                raise CompileError(f"the output {each.name!r} {message}", loc)
            values.append(x.value)
            results.append((values[-1].type, {NAME: ir.StringAttr(f"{each.name}{suffix}")}))
    builder.op("func.return", [values])
    return results


def _all_tensors(model: onnx.ModelProto) -> Iterator[Any]:
    owners = (model.graph, *model.functions)
    nodes = [node for owner in owners for node in schemas.all_nodes(owner.node)]
    graphs = [model.graph, *(graph for node in nodes for graph in schemas.subgraphs(node))]
    attributes = [each for node in nodes for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    sparse += [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    yield from (each.t for each in attributes if each.HasField("t"))
    yield from (tensor for each in sparse for tensor in (each.values, each.indices))
