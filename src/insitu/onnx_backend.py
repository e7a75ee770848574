"""ONNX's standard backend interface: `insitu.onnx_backend.prepare(model, "CPU").run(inputs)`.

A model compiles at its first run. An input that decides a rank, an axis or a mode becomes a
constant, and each new value of it compiles the model again.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .api import Program, compile
from .errors import InputError
from .importers import import_extra
from .importers.model import onnx_model
from .importers.nodes import NotKnown

_base = import_extra("onnx.backend.base", "insitu.onnx_backend", "pip install 'insitu[onnx]'")
_onnx = import_extra("onnx", "insitu.onnx_backend", "pip install 'insitu[onnx]'")

_MOST_PROGRAMS = 16


class Prepared(_base.BackendRep):  # type: ignore[misc, name-defined]
    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._model, self._options = onnx_model(model), options
        self._constants = set[str]()
        tensors = {each.name: each.type.tensor_type for each in self._model.inputs}
        self._shaped = {name for name, type in tensors.items() if not type.HasField("shape")}
        self._programs: dict[object, Program] = {}

    def run(self, inputs: Any, **unknown: Any) -> tuple[Any, ...]:
        """Takes a list, one array, or arrays by name, which may also replace initializers."""
        if unknown:
            raise InputError(f"`run` has no option {min(unknown)!r}; `prepare` takes the options")
        given = self._by_name(inputs)
        program = self._program(given)
        found = program.run({port.name: given[port.name] for port in program.inputs})
        names = [each.name for each in self._model.proto.graph.output]
        results = (found[name] if name in found else _sequence(found, name) for name in names)
        outputs: tuple[Any, ...] = _base.namedtupledict("Outputs", names)(*results)
        return outputs

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        names = [each.name for each in self._model.inputs]
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(listed) != len(names):
                raise InputError(f"the model takes {len(names)} inputs, but got {len(listed)}")
            inputs = dict(zip(names, listed))
        if missing := [name for name in names if name not in inputs]:
            raise InputError(f"the input {missing[0]!r} is missing")
        known = {each.name for each in self._model.proto.graph.input}
        if extra := [name for name in inputs if name not in known]:
            raise InputError(f"no input is named {extra[0]!r}; these are: {', '.join(names)}")
        return {name: np.asarray(x) for name, x in inputs.items()}

    def _program(self, given: Mapping[str, Any]) -> Program:
        names = {each.name for each in self._model.inputs}
        while True:
            values = {
                n: x.copy() for n, x in given.items() if n in self._constants or n not in names
            }
            shapes = {n: x.shape for n, x in given.items() if n in self._shaped}
            key = *((n, x.dtype, x.shape, x.tobytes()) for n, x in values.items()), *shapes.items()
            if key in self._programs:
                return self._programs[key]
            model = self._model.specialized(values, shapes)
            try:
                self._programs[key] = compile(model, **self._options)
            except NotKnown as error:
                if not error.inputs and self._shaped == names:
                    raise
                self._constants.update(model.inputs[position].name for position in error.inputs)
                self._shaped = self._shaped if error.inputs else names
            if len(self._programs) > _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]


def _sequence(results: Mapping[str, Any], name: str) -> list[Any]:
    return [results[key] for i in range(len(results)) if (key := f"{name}[{i}]") in results]


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    return supports_device(device)


def prepare(model: Any | str | os.PathLike[str], device: str = "CPU", **options: Any) -> Prepared:
    """`model` is a `ModelProto` or a path, and `options` are those of `insitu.compile`."""
    if not supports_device(device):
        raise InputError(f"insitu runs on the device 'CPU', not on {device!r}")
    return Prepared(model, options)


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """The types of its results follow from the node, so it needs no `outputs_info`."""
    helper, arrays = _onnx.helper, dict(zip(filter(None, node.input), map(np.asarray, inputs)))
    typed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    version = opset_version or (1 if node.domain else _onnx.defs.onnx_opset_version())
    graph = helper.make_graph([node], node.op_type, typed, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
    return run_model(model, arrays, device, **options)
