"""What each node means, and whether it is well-formed. The `onnx` package has the definitions."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from ... import limits
from ...errors import CompileError, Graph, Node, printable
from ..arrays import Array
from ..arrays.array import static
from .elements import CODES
from .ops import RULES
from .site import Item, Site
from .tensors import type_name

OLDEST_OPSET = 7
_MOST_NAMED = 3  # Nodes, of each unsupported op.
_LOOPS = ("Loop", "Scan")
_FLAGS = """
align_corners allowzero antialias causal ceil_mode center_point_box channels_last count_include_pad
detect_negative detect_positive do_rotary exclude_outside exclusive fmod input_forget interleaved
inverse is_causal is_packed_batching keepdims largest layout linear_before_reset new_axis
noop_with_empty_axes onesided past_present_share_buffer periodic reverse rotary_interleaved saturate
select_last_index sorted storage_order training_mode transA transB transBatchA transBatchB
unidirectional upper
"""
_FLAG_NAMES = frozenset(_FLAGS.split())

Opsets = Mapping[str, int]
Schema = Any  # `onnx.defs.OpSchema`


def domain_of(entry: Any) -> str:
    return "" if entry.domain == "ai.onnx" else str(entry.domain)


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def op_name(node: onnx.NodeProto) -> str:
    return f"{domain}.{node.op_type}" if (domain := domain_of(node)) else str(node.op_type)


def described(node: onnx.NodeProto, scope: str | None = None) -> Node:
    name = node.name or next(filter(None, node.output), None)
    return Node(op_name(node), name and str(name), scope, is_loop=node.op_type in _LOOPS)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


@functools.lru_cache(maxsize=1024)
def _schema(op: str, version: int, domain: str) -> Schema:
    try:
        return onnx.defs.get_schema(op, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def schema_of(node: onnx.NodeProto, opsets: Opsets) -> Schema:
    return _schema(node.op_type, opsets.get(domain_of(node), 0), domain_of(node))


class Functions:
    """A model's own."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._by_key = {(domain_of(f), f.name, f.overload): f for f in model.functions}

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        if op_name(node) in RULES and not node.overload:
            return None
        return self._by_key.get((domain_of(node), node.op_type, node.overload))


def _body_versions(schema: Schema) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def function_body(
    site: Site, schema: Schema, node: onnx.NodeProto, inputs: Sequence[Item]
) -> onnx.FunctionProto:
    """The package's definition of a composite op, for these inputs."""
    versions = _body_versions(schema)
    version = max((v for v in versions if v <= site.version), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [_type_proto(x).SerializeToString() for x in inputs]
        given = node.SerializeToString()
        data = schema.get_context_dependent_function_with_opset_version(version, given, types)
    body = onnx.FunctionProto.FromString(data)
    site.require(body.node, "is not supported with these attributes and types")
    return body


def _type_proto(item: Item) -> onnx.TypeProto:
    if isinstance(item, Array):
        return onnx.helper.make_tensor_type_proto(CODES[item.element], static(item.shape))
    return onnx.helper.make_sequence_type_proto(_type_proto(item[0])) if item else onnx.TypeProto()


def check_node(site: Site, schema: Schema, node: onnx.NodeProto, inputs: Sequence[Item]) -> None:
    """Its attributes, and the number and the types of its inputs."""
    declared = schema.attributes
    for given in node.attribute:
        site.require(given.name in declared, f"has no attribute {given.name!r} in its opset")
        kind = declared[given.name].type
        site.require(given.type == kind.value, f"needs {kind.name} as its {given.name!r}")
    for name in declared.keys() - {given.name for given in node.attribute}:
        site.require(not declared[name].required, f"needs the attribute {name!r}")
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise site.error(f"cannot have {len(inputs)} inputs")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise site.error(f"cannot have {len(node.output)} outputs")
    formals, bound = schema.inputs, dict[str, str]()
    for position, item in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if item is None:
            may_lack = formal.option.name == "Optional" or "optional(" in "".join(formal.types)
            site.require(may_lack, f"needs its input {formal.name!r}")
            continue
        type = _type_text(item)
        # Exporters use element types that only a later opset allows, and runtimes take them.
        if not any(t.removeprefix("optional(")[:3] == type[:3] for t in formal.types):
            raise site.error(f"cannot take a {type} as its input {formal.name!r}")
        if "float" not in "".join(formal.types) and "float" in type.replace("double", "float"):
            raise site.error(f"cannot take a {type} as its input {formal.name!r}")
        if formal.is_homogeneous and bound.setdefault(formal.type_str, type) != type:
            raise site.error(f"needs inputs of one type, not {bound[formal.type_str]} and {type}")


def check_attributes(site: Site, node: onnx.NodeProto) -> None:
    """What holds of any op's. Runtimes take a flag of 2 as true in some, and as false in others."""
    names = {given.name for given in node.attribute}
    site.require(len(names) == len(node.attribute), "has two attributes of one name")
    for given in node.attribute:
        site.require(given.type != given.UNDEFINED, f"has no type for its {given.name!r}")
        if given.name in _FLAG_NAMES and given.type == given.INT:
            site.require(given.i in (0, 1), f"needs 0 or 1 as its {given.name!r}, not {given.i}")


def _type_text(item: Array | list[Array]) -> str:
    return f"tensor({type_name(CODES[item.element])})" if isinstance(item, Array) else "sequence"


class Survey:
    """Finds all that cannot be compiled, before anything is."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._counts: dict[int, int] = {}  # Of the nodes that each function expands to.
        self._unsupported: dict[str, list[Node]] = {}

    def run(self, model: onnx.ModelProto, graph: Graph) -> None:
        count = self._count(model.graph.node, opsets_of(model), graph, 0)
        if count > limits.UNROLLED_OPS:
            message = f"'{graph.name}' has over {limits.UNROLLED_OPS} nodes, with its functions'"
            raise CompileError(message)
        if not self._unsupported:
            return
        lines = []
        for op, nodes in self._unsupported.items():
            more = f" and {len(nodes) - _MOST_NAMED} more" * (len(nodes) > _MOST_NAMED)
            names = ", ".join(repr(node.name) for node in nodes[:_MOST_NAMED])
            lines.append(f"\n  {printable(op)}: {names}{more}")
        first = next(iter(self._unsupported.values()))[0]
        message = f"the model has ops that are not supported:{''.join(lines)}"
        raise CompileError(message, graph.locate(first))

    def _count(
        self, nodes: Iterable[onnx.NodeProto], opsets: Opsets, graph: Graph, depth: int
    ) -> int:
        total = 0
        for node in all_nodes(nodes):
            total += 1
            if (function := self._functions.called_by(node)) is None:
                if (reason := refusal(node, opsets)) is not None:
                    self._unsupported.setdefault(op_name(node) + reason, []).append(described(node))
                continue
            if depth == limits.NESTING:
                message = f"functions call themselves, or are nested over {depth} deep"
                raise CompileError(message, graph.locate(described(node)))
            if id(function) not in self._counts:
                inner = {**opsets, **opsets_of(function)}
                self._counts[id(function)] = self._count(function.node, inner, graph, depth + 1)
            total += self._counts[id(function)]
        return total


def refusal(node: onnx.NodeProto, opsets: Opsets) -> str | None:
    """None if it is supported, and else what to say after its op's name."""
    schema, domain = schema_of(node, opsets), domain_of(node)
    if domain not in opsets:
        return " (the model imports no opset of its domain)"
    if op_name(node) not in RULES and not (schema and _body_versions(schema)):
        return ""
    version = opsets[domain]
    if domain or not onnx.defs.has(node.op_type):  # ONNX Runtime puts one of its own there.
        return None
    if schema is None:
        return f" (not in opset {version})"
    if schema.since_version != schema_of(node, {"": max(version, OLDEST_OPSET)}).since_version:
        return f" (of opset {version}; onnx.version_converter can bring it to {OLDEST_OPSET})"
    return None
