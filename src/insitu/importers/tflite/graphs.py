"""Emits a subgraph op by op. Those that it calls are inlined."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import limits
from ...errors import CompileError, Graph, InsituError, Node
from ..arrays import Array
from ..arrays.folding import Folding, Known
from ..nodes import MISFITS
from .constants import element_of, entries_of
from .ops import RULES
from .schema import File, Operator, Subgraph, Tensor
from .site import Item, Scaled, Site
from .variables import Handle, Variables

_signature = functools.cache(inspect.signature)


def require_rules(file: File, graph: Graph) -> None:
    """One error lists all the ops that have no rule."""
    missing = dict[str, Node]()
    for subgraph in file.subgraphs:
        for op in subgraph.operators:
            if op.is_custom or op.name not in RULES:
                missing.setdefault(op.name + " (custom)" * op.is_custom, _described(op, subgraph))
    if missing:
        message = f"the model has ops that are not supported: {', '.join(missing)}"
        raise CompileError(message, graph.locate(next(iter(missing.values()))))


def _described(op: Operator, subgraph: Subgraph, scope: str | None = None) -> Node:
    """An op has no name of its own, so it goes by that of its first result."""
    name = subgraph.tensors[op.outputs[0]].name if op.outputs else ""
    numbered = f"tensor {op.outputs[0]}" if op.outputs else None
    return Node(op.name, name or numbered, scope, is_loop=op.name == "WHILE")


class Emitter:
    """For one entry. With open sizes, the shapes in the file are only examples."""

    def __init__(
        self, file: File, builder: Folding, graph: Graph, variables: Variables, is_open: bool
    ) -> None:
        self.file, self.variables, self.is_initializing = file, variables, False
        self._builder, self._graph, self.is_open = builder, graph, is_open
        self._calling: list[int] = []
        self._count = 0

    def emit(self, number: int, arguments: Sequence[Item]) -> list[Item]:
        builder = self._builder
        outer = builder.loc, builder.source
        if not 0 <= number < len(self.file.subgraphs):
            raise builder.source.error(f"calls the subgraph {number}, which the model lacks")
        if number in self._calling or len(self._calling) > limits.NESTING // 4:
            raise builder.source.error("calls subgraphs that are recursive, or nested too deeply")
        subgraph = self.file.subgraphs[number]
        if len(arguments) != len(subgraph.inputs):
            counts = f"{len(subgraph.inputs)} inputs, not {len(arguments)}"
            raise builder.source.error(f"calls a subgraph that takes {counts}")
        values = dict(zip(subgraph.inputs, arguments))
        for index, x in values.items():
            self._require_type(subgraph.tensors[index], x)
        scope = (subgraph.name or f"subgraph {number}") if self._calling else None
        self._calling.append(number)
        for op in subgraph.operators:
            builder.loc = self._graph.locate(_described(op, subgraph, scope))
            site = builder.source = Site(self, builder, op, number)
            self._count += 1
            site.require(self._count <= limits.UNROLLED_OPS, "makes the model too large to compile")
            inputs = [None if i < 0 else self._value(number, i, values) for i in op.inputs]
            values.update(zip(op.outputs, self._results(site, inputs)))
        self._calling.pop()
        builder.loc, builder.source = outer
        return [self._value(number, index, values) for index in subgraph.outputs]

    def _value(self, number: int, index: int, values: dict[int, Item]) -> Item:
        builder, tensor = self._builder, self.file.subgraphs[number].tensors[index]
        if index in values:
            return values[index]
        if not (tensor.is_variable or tensor.data or 0 in tensor.shape):
            raise CompileError(f"nothing gives the tensor {tensor.name!r}", builder.loc)
        loc = self._graph.locate(
            Node("variable" if tensor.is_variable else "constant", tensor.name)
        )
        try:
            element = element_of(tensor)
            if not tensor.is_variable:
                values[index] = Known(builder, entries_of(tensor), element, loc)
                return values[index]
        except ValueError as error:
            raise CompileError(f"the tensor {tensor.name!r} {error}", loc) from None
        self.variables.declare(builder, (number, index), tensor)
        return self.variables.load(builder, (number, index))

    def _results(self, site: Site, inputs: list[Item | None]) -> Sequence[Item]:
        try:
            with np.errstate(all="ignore"):
                found = _by_rule(site, RULES[site.name], inputs)
        except InsituError:
            raise
        except (*MISFITS, MemoryError) as error:
            raise site.error(f"has inputs or options that do not fit it: {error}") from error
        results = [found] if isinstance(found, Array | Handle) else list(found)
        site.require(len(results) == len(site.op.outputs), f"has {len(results)} outputs")
        pairs = zip(site.op.outputs, results)
        return [self._as_declared(site, site.tensors[index], x) for index, x in pairs]

    def _require_type(self, tensor: Tensor, x: Item) -> None:
        try:
            fits = (
                tensor.type == "resource"
                if isinstance(x, Handle)
                else element_of(tensor) is x.element
            )
        except ValueError as error:
            raise CompileError(f"the tensor {tensor.name!r} {error}", self._builder.loc) from None
        if not fits:
            given = "a resource" if isinstance(x, Handle) else f"'{x.element}'"
            message = f"gives {given} for the tensor {tensor.name!r}, whose type is {tensor.type}"
            raise self._builder.source.error(message)

    def _as_declared(self, site: Site, tensor: Tensor, x: Item) -> Item:
        """Kernels go by the shape in the file, which may have other axes of size 1."""
        self._require_type(tensor, x)
        if isinstance(x, Handle):
            return x
        site.require(x.ndim <= limits.RANK, f"has a result with over {limits.RANK} axes")
        site.builder.note_natural(*x.shape)
        if self.is_open or x.shape == tensor.shape:
            return x
        if not all(isinstance(size, int) for size in x.shape):
            is_stated = x.ndim == len(tensor.shape) and not tensor.open_axes
            return x.with_shape(tensor.shape, "computed and stored sizes") if is_stated else x
        if [n for n in x.shape if n != 1] == [n for n in tensor.shape if n != 1]:
            return x if tensor.open_axes else x.reshape(tensor.shape)
        # The converter writes 1 for a size that it does not know, and no axes for such a rank.
        shapes = f"{list(x.shape)}, but the file says {list(tensor.shape)}"
        site.require(tensor.open_axes or not tensor.shape, f"has a result of the shape {shapes}")
        return x


def _by_rule(site: Site, rule: Callable[..., Any], inputs: list[Item | None]) -> Any:
    formals = list(_signature(rule).parameters.values())[1:]
    places = [each for each in formals if each.kind is not each.KEYWORD_ONLY]
    if places and places[-1].kind is places[-1].VAR_POSITIONAL:
        places = places[:-1] + places[-1:] * (len(inputs) - len(places) + 1)
    site.require(len(inputs) <= len(places), f"cannot have {len(inputs)} inputs")
    arguments: list[Any] = []
    for position, formal in enumerate(places):
        x, kinds = inputs[position] if position < len(inputs) else None, formal.annotation
        if x is None:
            site.require("None" in kinds, f"needs its input {position}")
        elif kinds != "Item":
            wanted = "a resource" if kinds == "Handle" else "a tensor"
            fits = isinstance(x, Handle) == (kinds == "Handle")
            site.require(fits, f"needs {wanted} as its input {position}")
        is_scaled = isinstance(x, Array) and "Scaled" in kinds
        tensor = site.tensors[site.op.inputs[position]] if is_scaled else None
        arguments.append(Scaled(site, tensor, x) if tensor and isinstance(x, Array) else x)
    named = (each.name for each in formals if each.kind is each.KEYWORD_ONLY)
    options = site.op.options
    return rule(site, *arguments, **{name: options[name] for name in named if name in options})
