"""Emits a graph node by node. Functions are inlined, since shapes differ from call to call."""

from __future__ import annotations

import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from ... import limits
from ...errors import CompileError, Graph, InsituError, Node, printable
from ..arrays import Array
from ..arrays.folding import Folding, Known
from ..nodes import MISFITS
from . import schemas, tensors
from .files import Files, Weights
from .ops import RULES
from .site import Item, Site

_signature = functools.cache(inspect.signature)


class Scope(NamedTuple):
    values: ChainMap[str, Item]
    opsets: schemas.Opsets
    # Those of the call, if this is in a function. Each has the scope in which it was written.
    attributes: Mapping[str, tuple[onnx.AttributeProto, Scope]] = {}
    path: str | None = None  # The nodes that called it.
    composite: str | None = None  # The op that it defines, whose node the user knows.


class Emitter:
    def __init__(
        self, builder: Folding, graph: Graph, files: Files, functions: schemas.Functions
    ) -> None:
        self._builder, self._graph, self._files, self._functions = builder, graph, files, functions
        self._count = 0

    def initializers(
        self, graph: onnx.GraphProto, weights: Weights | None = None
    ) -> dict[str, Item]:
        found = dict[str, Item]()
        raws = [
            *(weights or [None] * len(graph.initializer)),
            *[None] * len(graph.sparse_initializer),
        ]
        for tensor, raw in zip([*graph.initializer, *graph.sparse_initializer], raws):
            name = getattr(tensor, "values", tensor).name
            loc = self._graph.locate(Node("initializer", str(name)))
            try:
                found[name] = self._tensor(tensor, raw, loc)
            except ValueError as error:
                raise CompileError(f"the initializer {name!r} {error}", loc) from None
        return found

    def _tensor(self, tensor: Any, raw: memoryview | None = None, loc: Any = None) -> Known:
        if isinstance(tensor, onnx.SparseTensorProto):
            entries, tensor = tensors.sparse(tensor, self._files), tensor.values
        else:
            entries = tensors.dense(tensor, self._files, raw)
        return Known(self._builder, entries, tensors.element_of(tensor), loc)

    def emit(
        self, nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], scope: Scope
    ) -> list[Item]:
        builder = self._builder
        outer = builder.loc, builder.source
        for node in _in_order(nodes):
            if not scope.composite:
                builder.loc = self._graph.locate(schemas.described(node, scope.path))
            self._node(node, scope)
        builder.loc, builder.source = outer
        return [self._value(name, scope) for name in outputs]

    def _value(self, name: str, scope: Scope) -> Item:
        if name and name not in scope.values:
            raise CompileError(f"nothing gives the value {name!r}", self._builder.loc)
        return scope.values[name] if name else None

    def _node(self, node: onnx.NodeProto, scope: Scope) -> None:
        version, wanted = scope.opsets.get(schemas.domain_of(node), 0), list(map(bool, node.output))
        name = printable(schemas.op_name(node))
        shown = f"{scope.composite}'s {name}" if scope.composite else name
        site = self._builder.source = Site(self._builder, shown, version, wanted)
        self._count += 1
        site.require(self._count <= limits.UNROLLED_OPS, "makes the model too large to compile")
        inputs = [self._value(name, scope) for name in node.input]
        try:
            found = self._apply(site, node, inputs, scope)
        except InsituError:
            raise
        except MISFITS as error:
            raise site.error(f"has inputs or attributes that do not fit it: {error}") from error
        results = found if isinstance(found, tuple) else (found,)
        site.require(not any(wanted[len(results) :]), f"has only {len(results)} outputs")
        for output, item in zip(node.output, results):
            is_new = not output or output not in scope.values.maps[0]
            site.require(is_new, f"gives the value {output!r}, which is given already")
            scope.values[output] = item

    def _apply(self, site: Site, node: onnx.NodeProto, inputs: list[Item], scope: Scope) -> Any:
        attributes = {}
        for each in node.attribute:
            if not each.ref_attr_name:
                attributes[each.name] = each, scope
            elif each.ref_attr_name in scope.attributes:
                attributes[each.name] = scope.attributes[each.ref_attr_name]
        if (function := self._functions.called_by(node)) is not None:
            path = "/".join(filter(None, (scope.path, schemas.described(node).name)))
            inner = scope._replace(attributes=attributes, path=path)
            return self._call(site, function, function.attribute_proto, inputs, inner)
        if any(each.ref_attr_name for each in node.attribute):
            node = _with_attributes(node, {name: each for name, (each, _) in attributes.items()})
        if (schema := schemas.schema_of(node, scope.opsets)) and not scope.composite:
            schemas.check_node(site, schema, node, inputs)
        schemas.check_attributes(site, node)
        if (rule := RULES.get(schemas.op_name(node))) is not None:
            keywords = {name: self._attribute(*pair) for name, pair in attributes.items()}
            return _by_rule(site, rule, inputs, keywords)
        site.require(schemas.refusal(node, scope.opsets) is None, "is not supported")
        body = schemas.function_body(site, schema, node, inputs)
        defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
        inner = scope._replace(attributes=attributes, composite=scope.composite or site.name)
        return self._call(site, body, defaults, inputs, inner)

    def _call(
        self,
        site: Site,
        function: onnx.FunctionProto,
        defaults: Iterable[onnx.AttributeProto],
        inputs: list[Item],
        scope: Scope,
    ) -> tuple[Item, ...]:
        site.require(len(inputs) <= len(function.input), f"cannot have {len(inputs)} inputs")
        values = ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs)))
        scope = scope._replace(
            values=values, opsets={**scope.opsets, **schemas.opsets_of(function)}
        )
        attributes = {**{each.name: (each, scope) for each in defaults}, **scope.attributes}
        outputs = [name * wanted for name, wanted in zip(function.output, site.outputs)]
        return tuple(self.emit(function.node, outputs, scope._replace(attributes=attributes)))

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope) -> Any:
        def converted(value: Any) -> Any:
            if isinstance(value, list):
                return tuple(map(converted, value))
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return self._tensor(value)
            if isinstance(value, onnx.GraphProto):
                return functools.partial(self._subgraph, value, scope)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        return converted(onnx.helper.get_attribute_value(attribute))

    def _subgraph(self, graph: onnx.GraphProto, scope: Scope, inputs: Sequence[Item]) -> list[Item]:
        values = self.initializers(graph)
        names = [each.name for each in graph.input]
        if len(inputs) > len(names) or not values.keys() >= set(names[len(inputs) :]):
            message = f"has a body that takes {len(names)} inputs, not {len(inputs)}"
            raise self._builder.source.error(message)
        scope = scope._replace(values=scope.values.new_child(values | dict(zip(names, inputs))))
        return self.emit(graph.node, [each.name for each in graph.output], scope)


def _by_rule(
    site: Site, rule: Callable[..., Any], inputs: list[Item], keywords: dict[str, Any]
) -> Any:
    parameters = _signature(rule).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for name in keywords:
            site.require(name in parameters, f"is not supported with the attribute {name!r}")
    while inputs and inputs[-1] is None and len(inputs) > _required_inputs(rule):
        inputs.pop()
    for position, (x, formal) in enumerate(zip(inputs, list(parameters.values())[1:])):
        if formal.annotation == "Array":  # Other domains have no schemas that would say so.
            site.require(isinstance(x, Array), f"needs a tensor as its input {position}")
    found = rule(site, *inputs, **keywords)
    for x in found if isinstance(found, tuple) else (found,):
        if isinstance(x, Array):
            site.require(x.ndim <= limits.RANK, f"has a result with over {limits.RANK} axes")
            site.builder.note_natural(*x.shape)
    return found


@functools.cache
def _required_inputs(rule: Callable[..., Any]) -> int:
    parameters = list(_signature(rule).parameters.values())[1:]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
    return sum(p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)


def _with_attributes(node: onnx.NodeProto, attributes: Mapping[str, Any]) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    del copy.attribute[:]
    for name, attribute in attributes.items():
        copy.attribute.append(attribute)
        copy.attribute[-1].name = name
    return copy


def _in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each after those that it reads from. Tools that edit graphs do not always leave them so."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    found, entered, pending = dict[int, None](), set[int](), list(reversed(range(len(nodes))))
    while pending:
        if (at := pending[-1]) in entered:
            found[pending.pop()] = None
            continue
        entered.add(at)
        needed = (makers[name] for name in _read_by(nodes[at]) if name in makers)
        pending += [maker for maker in needed if maker not in entered]
    return [nodes[at] for at in found]


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its graphs take from outside."""
    yield from node.input
    for graph in schemas.subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in _read_by(inner)]
        yield from (name for name in (*read, *(v.name for v in graph.output)) if name not in own)
