"""Exports the graph of a `.pt2` file anew, by calling its ops on PyTorch's fake tensors.

Only tensor ops and arithmetic on sizes can be called. No name from the file reaches the Python code
that PyTorch generates for a graph.
"""

from __future__ import annotations

import json
import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from ...errors import CompileError, Graph, Node, printable
from . import expressions, import_torch
from .archive import Archive, dtype_of, read_archive, reading, serialize
from .eager import SavedProgram
from .interface import Interface, input_names, leaf_names
from .origins import ORIGIN, last_frame
from .tracing import export_flat, tracing
from .walk import refuse, rule_for

torch = import_torch()
fx_traceback = import_module("torch.fx.traceback")

_Json = dict[str, Any]


def _while_loop(test: Any, body: Any, carried: Any, others: Any) -> Any:
    loop = torch.ops.higher_order.while_loop
    return loop(lambda *inputs: test(*inputs)[0], body, tuple(carried), tuple(others))


def _with_autocast(_: str, dtype: Any, enabled: bool, __: Any, body: Any, *inputs: Any) -> Any:
    with torch.autocast("cpu", dtype, enabled):
        return body(*inputs)


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "pos", "and_", "or_")
_ON_SYMBOLS = ("not", "int", "float", "ite", "max", "min")


def _example(number: Any) -> Any:
    """PyTorch computes with a symbol's value in the example too, in Python's integers."""
    return number.node.hint if isinstance(number, torch.SymInt) else number


def _power(base: Any, exponent: Any) -> Any:
    """Python's own would take any time on two plain integers."""
    if isinstance(count := _example(exponent), int) and abs(count) > 64:
        raise OverflowError(f"a size is raised to the power of {count}")
    return base**exponent


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC},
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    **{f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in _ON_SYMBOLS},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    "_operator.pow": _power,
    "_operator.lshift": lambda number, bits: number * _power(2, bits),
    "_operator.rshift": lambda number, bits: number // _power(2, bits),
    "torch._sym_sqrt": torch.sym_sqrt,
}
_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": lambda *given: torch.ops.higher_order.cond(*given[:3], tuple(given[3])),
    "while_loop": _while_loop,
    "wrap_with_set_grad_enabled": lambda _, body, *inputs: body(*inputs),
    "wrap_with_autocast": _with_autocast,
}


def _tensor_op(target: str) -> Any:
    """None for any other, such as those of TorchScript, which can write files."""
    parts = target.split(".")
    if len(parts) != 5 or parts[:2] != ["torch", "ops"] or any("__" in p[:2] for p in parts[2::2]):
        return None
    if parts[2] == "quantized_decomposed":
        import_module("torch.ao.quantization.fx._decomposed")  # It defines them.
    packet = getattr(getattr(torch.ops, parts[2], None), parts[3], None)
    if not isinstance(packet, torch._ops.OpOverloadPacket) or parts[4] not in packet.overloads():
        return None
    op = getattr(packet, parts[4])
    if not torch._C._dispatch_has_kernel(op.name()):
        return None
    schema = op._schema
    has_tensors = any("Tensor" in str(each.type) for each in (*schema.arguments, *schema.returns))
    opens_files = any(each.name == "filename" for each in schema.arguments)
    is_plain = op.namespace in ("aten", "prims") and has_tensors and not opens_files
    return op if is_plain or rule_for(op) else None


def _callee(target: str) -> Any:
    prefix, _, name = target.rpartition(".")
    if prefix == "torch.ops.higher_order":
        return _HIGHER_ORDER.get(name)
    return _FUNCTIONS.get(target) or _tensor_op(target)


def _origin(node: _Json) -> Node:
    metadata = node["metadata"]
    modules = (entry.split(",") for entry in metadata.get("nn_module_stack", "").split(";"))
    paths = [entry[1] for entry in modules if len(entry) > 2 and not entry[1].startswith("_empty")]
    op = ".".join(node["target"].removeprefix("torch.ops.").split(".")[:2])
    place = last_frame(metadata.get("stack_trace", ""))
    return Node(op, str(node.get("name") or "") or None, paths[-1] if paths else None, *place)


def _nodes(graph: _Json) -> Iterator[_Json]:
    for node in graph["nodes"]:
        yield node
        for given in node["inputs"]:
            if "as_graph" in given["arg"]:
                yield from _nodes(given["arg"]["as_graph"]["graph"])


def _names(argument: _Json) -> list[str | None]:
    """Of the values that an input or output of a node stands for."""
    ((kind, value),) = argument.items()
    if kind in ("as_tensors", "as_sym_ints"):
        return [each.get("name", each.get("as_name")) for each in value]
    return [value.get("name", value.get("as_name")) if isinstance(value, dict) else None]


class _Replay:
    def __init__(self, archive: Archive) -> None:
        self.archive, self.values = archive, dict[str | None, Any]()

    def run(self, graph: _Json, *inputs: Any) -> tuple[Any, ...]:
        with reading(self.archive.name):
            for argument, value in zip(graph["inputs"], inputs, strict=True):
                self.values[_names(argument)[0]] = value
            for node in graph["nodes"]:
                self._call(node)
            return tuple(map(self._argument, graph["outputs"]))

    def _call(self, node: _Json) -> None:
        callee, origin = _callee(node["target"]), _origin(node)
        given = {str(each["name"]): self._argument(each["arg"]) for each in node["inputs"]}
        args, kwargs = [self._argument(each["arg"]) for each in node["inputs"]], {}
        if isinstance(callee, torch._ops.OpOverload):
            own = callee._schema.arguments
            places = [each for each in own if not each.kwarg_only]
            while places and places[-1].name not in given:
                places.pop()
            args = [given.get(each.name, each.default_value) for each in places]
            kwargs = {a.name: given[a.name] for a in own if a.kwarg_only and a.name in given}
        elif node["target"] in _FUNCTIONS and any(isinstance(x, str | list) for x in args):
            raise TypeError(f"{node['target']} is given something other than numbers")
        try:
            with (
                fx_traceback.preserve_node_meta(),
                fx_traceback.annotate({ORIGIN: tuple(origin[1:])}),
            ):
                found = callee(*args, **kwargs)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            reason = printable(str(error).strip().partition("\n")[0])
            location = Graph(self.archive.name).locate(origin)
            raise CompileError(f"{origin.op} fails: {reason}", location) from error
        if isinstance(number := _example(found), int) and number.bit_length() > 64:
            raise OverflowError("a size does not fit in 64 bits")
        results = found if isinstance(found, tuple | list) else [found]
        flat = [x for each in results for x in (each if isinstance(each, list) else [each])]
        self.values.update(zip((name for each in node["outputs"] for name in _names(each)), flat))

    def _argument(self, argument: _Json) -> Any:
        ((kind, value),) = argument.items()
        match kind:
            case "as_none":
                return None
            case "as_int" | "as_float" | "as_bool" | "as_string":
                return {"as_int": int, "as_float": float, "as_bool": bool}.get(kind, str)(value)
            case "as_name":
                return self.values[value]
            case "as_tensor":
                return self.values[value["name"]]
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                return self._argument(value)
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "as_scalar_type":
                return dtype_of(value)
            case "as_layout":
                return serialize._SERIALIZE_TO_TORCH_LAYOUT[value]
            case "as_memory_format":
                return serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT[value]
            case "as_device":
                return torch.device("cpu")
            case "as_graph":
                return partial(_run_inner, self.archive, value["graph"])
            case "as_int_lists" | "as_float_lists":
                return [self._argument({kind.removesuffix("_lists") + "s": each}) for each in value]
            case _ if kind.endswith("s"):
                return [self._argument({kind[:-1]: each}) for each in value]
        raise ValueError(f"an argument of the kind {kind!r} is not supported")


def _run_inner(archive: Archive, graph: _Json, *inputs: Any) -> tuple[Any, ...]:
    return _Replay(archive).run(graph, *inputs)


class _Tree(NamedTuple):
    """As much of a `TreeSpec` as names need. PyTorch's reader imports the modules that it names."""

    type: str | None
    context: Any
    parts: list[_Tree]

    def children(self) -> list[_Tree]:
        return self.parts


def _tree(spec: _Json, fields: _Json) -> _Tree:
    context = spec["context"]
    if isinstance(context, str):
        keys = json.loads(context) if context.startswith("[") else None
        context = fields[context]["field_names"] if context in fields else keys
    return _Tree(spec["type"], context, [_tree(each, fields) for each in spec["children_spec"]])


def _hint(size: _Json) -> int:
    return int(size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"])


class _Program:
    """The file's graph as a function of the user's inputs."""

    def __init__(self, archive: Archive) -> None:
        self.archive, module = archive, archive.program["graph_module"]
        self.graph, signature = module["graph"], module["signature"]
        self.specs = [next(iter(spec.items())) for spec in signature["input_specs"]]
        self.results = [next(iter(spec.items())) for spec in signature["output_specs"]]
        self.targets: dict[int, str] = {}  # Of the inputs that the file holds, by position.
        self.examples: dict[int, Any] = {}
        self.sizes: dict[tuple[int, int | None], str] = {}  # Open ones, by input and axis.
        without_memory = torch._subclasses.FakeTensorMode()
        for i, ((kind, spec), argument) in enumerate(
            zip(self.specs, self.graph["inputs"], strict=True)
        ):
            if kind in ("parameter", "buffer", "tensor_constant"):
                self.targets[i] = spec[f"{kind}_name"]
            elif "as_tensor" in argument:
                meta = self.graph["tensor_values"][argument["as_tensor"]["name"]]
                shape, strides = (list(map(_hint, meta[key])) for key in ("sizes", "strides"))
                with without_memory:
                    dtype = dtype_of(meta["dtype"])
                    self.examples[i] = torch.empty_strided(shape, strides, dtype=dtype)
                self._note_open(i, dict(enumerate(meta["sizes"])))
            elif "as_sym_int" in argument:
                size = self.graph["sym_int_values"][argument["as_sym_int"]["as_name"]]
                self.examples[i] = _hint(size)
                self._note_open(i, {None: size})
            elif kind not in ("user_input", "constant_input"):
                raise ValueError(f"an input of the kind {kind!r} is not supported")

    def _note_open(self, position: int, sizes: dict[Any, _Json]) -> None:
        self.sizes |= {
            (position, a): n["as_expr"]["expr_str"] for a, n in sizes.items() if "as_expr" in n
        }

    def dynamic_shapes(self) -> list[Any]:
        found: dict[int, Any] = dict.fromkeys(self.examples)
        for i, axis in self.sizes:
            auto = torch.export.Dim.AUTO
            found[i] = auto if axis is None else (found[i] or {}) | {axis: auto}
        return list(found.values())

    def _relate(self, inputs: dict[int, Any]) -> None:
        """Each open axis has a symbol of its own, so PyTorch is told what the file knows."""
        symbols: dict[str, Any] = {}
        for (i, axis), text in sorted(self.sizes.items(), key=lambda item: len(item[1])):
            size = inputs[i] if axis is None else inputs[i].shape[axis]
            for name in expressions.symbols_of(text):
                if name not in symbols:
                    offset, more = (expressions.size(text, symbols | {name: n}) for n in (0, 1))
                    symbols[name] = (size - offset) // (more - offset)
            torch._check(size == expressions.size(text, symbols))
        for name, size in symbols.items():
            span = self.archive.program["range_constraints"].get(name, {})
            if span.get("min_val") is not None:
                torch._check(size >= int(span["min_val"]))
            if span.get("max_val") is not None:
                torch._check(size <= int(span["max_val"]))

    def __call__(self, held: Sequence[Any], given: Sequence[Any]) -> tuple[Any, ...]:
        with reading(self.archive.name):
            by_name = dict(zip(self.targets.values(), held))
            inputs = dict(zip(self.targets, held)) | dict(zip(self.examples, given))
            self._relate(inputs)
            replay = _Replay(self.archive)
            values = replay.run(self.graph, *map(inputs.get, range(len(self.specs))))
            results, updates = [], []
            for (kind, spec), value in zip(self.results, values, strict=True):
                if kind == "user_output":
                    results.append(value.clone() if isinstance(value, torch.Tensor) else value)
                elif kind == "user_input_mutation":
                    updates.append((replay.values[spec["user_input_name"]], value.clone()))
                elif kind in ("buffer_mutation", "parameter_mutation"):
                    target = spec[f"{kind.removesuffix('_mutation')}_name"]
                    updates.append((by_name[target], value.clone()))
                else:
                    raise ValueError(f"a result of the kind {kind!r} is not supported")
            for old, new in updates:
                old.copy_(new)
            return tuple(results)

    def names(self) -> tuple[list[str], list[str]]:
        module = self.archive.program["graph_module"]
        signature = module["module_call_graph"][0]["signature"]
        inputs, outputs = (
            _tree(json.loads(signature[key])[1], module.get("treespec_namedtuple_fields", {}))
            for key in ("in_spec", "out_spec")
        )
        users = [i for i in range(len(self.specs)) if i not in self.targets]
        names = zip(users, input_names(inputs, signature.get("forward_arg_names")), strict=True)
        return [name for i, name in names if i in self.examples], leaf_names(outputs)

    def size_names(self, program: Any, inputs: Sequence[str]) -> dict[str, str]:
        """The file's own, for the symbols of the new program."""
        nodes = program.graph.find_nodes(op="placeholder")[-len(self.examples) :]
        examples, found = dict(zip(self.examples, zip(inputs, nodes))), {}
        for (i, axis), text in sorted(self.sizes.items(), key=lambda item: -len(item[1])):
            name, node = examples[i]
            size = node.meta["val"] if axis is None else node.meta["val"].shape[axis]
            if not isinstance(size, int) and size.node.expr.is_Symbol:
                is_bare = text.startswith("Symbol")
                own = expressions.symbols_of(text)[0] if is_bare else f"{name}_{axis}"
                found[size.node.expr.name] = own
        return found


def read_program(path: str | os.PathLike[str]) -> SavedProgram:
    archive = read_archive(path)
    name = archive.name
    with reading(name):
        function = _Program(archive)
        unknown = [_origin(node) for node in _nodes(function.graph) if not _callee(node["target"])]
        refuse(Graph(name), [(node, "is not supported") for node in unknown])
        inputs, outputs = function.names()
        held = [(target, archive.tensors[target]) for target in function.targets.values()]
        guards = list(map(str, archive.program.get("guards_code", ())))
    with tracing(name, inputs):
        examples, shapes = list(function.examples.values()), function.dynamic_shapes()
        program, buffers = export_flat(function, held, examples, shapes)
    sizes = function.size_names(program, inputs)
    interface = Interface(name, inputs, outputs, sizes, buffers, guards)
    return SavedProgram(program, interface, function, list(function.targets.values()), examples)
