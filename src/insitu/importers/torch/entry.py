"""The one function of an exported program.

It takes the tensors among the user's inputs. It returns those among the results, and after them the
new value of each input that it writes to. Mutated buffers are its state.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ... import ir
from ...analysis.indices.arguments import bound_sizes, name_axes
from ...dialects import func
from ...dialects.ml_program import GLOBAL, LOAD, STORE
from ...errors import CompileError, Graph, Node, printable
from ...ir import Block, Builder, Region, TensorType
from ...ir.builder import create
from ..arrays import Array, Arrays
from ..names import NAME
from . import import_torch
from .open_sizes import OpenSizes
from .origins import locate
from .symbols import Symbols, expression
from .tensors import Weights, element_of, identity, require_plain
from .walk import Walk

if TYPE_CHECKING:
    from .program import TorchProgram

torch = import_torch()


def _named(type: ir.Type, name: str) -> tuple[ir.Type, dict[str, ir.Attribute]]:
    return type, {NAME: ir.StringAttr(name)} if name else {}


class Entry:
    def __init__(self, model: TorchProgram) -> None:
        self._model, self.graph, self._body = model, Graph(model.name), Block()
        self._arrays, symbols = Arrays(self._body), Symbols()
        self._walk = Walk(self._arrays, self.graph, symbols, Weights())
        self._walk.at(Node("forward"))
        self.module = create("builtin.module", regions=[Region([Block()])], loc=self._arrays.loc)
        self._function = Builder(self.module.body, None, self._arrays.loc).op(
            "func.func",
            regions=[Region([self._body])],
            sym_name="main",
            function_type=ir.FunctionType((), ()),
        )
        self._arguments: dict[str, tuple[ir.Type, str]] = {}  # By their nodes' names.
        self._constants: dict[Any, Array] = {}
        self._loaded: dict[str, Array] = {}
        program = model.program
        nodes = program.graph.find_nodes(op="placeholder")
        specs = dict(zip(nodes, program.graph_signature.input_specs))
        users = [node for node in nodes if specs[node].kind.name == "USER_INPUT"]
        inputs = self._take(users, OpenSizes(self._arrays, symbols, model))
        inputs |= {node: self._held(node, specs[node]) for node in nodes if node not in inputs}
        self._finish(self._walk.run(program.graph_module, [inputs[node] for node in nodes]))

    def _take(self, nodes: Sequence[Any], sizes: OpenSizes) -> dict[Any, Any]:
        found, axes, arrays = {}, {}, self._arrays
        for node, name in zip(nodes, self._model.interface.inputs, strict=True):
            value = example = node.meta.get("val")  # A plain one stays.
            if isinstance(example, torch.Tensor | torch.SymInt):
                self._walk.at(Node("input", name))
                shape = list(map(expression, getattr(example, "shape", ())))
                static = [int(n) if isinstance(n, int) or n.is_Integer else None for n in shape]
                element = element_of(arrays, getattr(example, "dtype", torch.int64))
                argument = self._body.add_arg(TensorType(static, element))
                argument.loc, self._arguments[node.name] = arrays.loc, (argument.type, name)
                value = arrays.wrap(argument)
                if isinstance(example, torch.SymInt):
                    value = sizes.of_number(expression(example), value.as_size())
                elif None in static:
                    axes[argument.index] = list(map(sizes.name, shape))
                    value = sizes.of_array(shape, value)
            found[node] = value
            sizes.call_it(value, node.name, name)
        func.set_signature(self._function, [_named(*each) for each in self._arguments.values()], [])
        if axes:
            name_axes(self._function, axes)
        self._walk.at(Node("forward"))
        bound_sizes(self._function, sizes.constrain())
        return found

    def _held(self, node: Any, spec: Any) -> Array | None:
        """A weight, or the state as the call finds it."""
        if not node.users or spec.kind.name == "TOKEN":
            return None
        arrays, model = self._arrays, self._model
        tensor, name = model.held[spec.target], model.name_of(spec.target)
        locate(arrays, printable(name), self.graph.locate(Node(spec.kind.name.lower(), name)))
        if not isinstance(tensor, torch.Tensor):
            raise arrays.source.error("is an object, and not a tensor")
        if initial := model.initial.get(spec.target):
            symbol: dict[str, Any] = {"global": self._symbol(name)}
            value = arrays.value(LOAD, [], initial.type, **symbol)
            return self._loaded.setdefault(spec.target, arrays.wrap(value))
        require_plain(arrays, tensor)
        if (key := identity(tensor)) not in self._constants:
            self._constants[key] = self._walk.weights.constant(arrays, tensor)
        return self._constants[key]

    def _symbol(self, name: str) -> str:
        """Two paths may read the same, as those of a closure's variable and an attribute do."""
        taken = {"main", *(x.value.op.props["global"] for x in self._loaded.values() if x.value.op)}
        return name if name and name not in taken else f"{name}#{len(taken)}"

    def _finish(self, values: Sequence[Any]) -> None:
        arrays, specs = self._arrays, self._model.program.graph_signature.output_specs
        names, results, written, stored = iter(self._model.interface.outputs), [], [], {}
        self._walk.at(Node("return"))
        for spec, value in zip(specs, values, strict=True):
            kind = spec.kind.name
            if kind == "USER_OUTPUT":
                name = next(names, "")
                if type(spec.arg).__name__ != "ConstantArgument":
                    array = value if isinstance(value, Array) else arrays.array(value, ir.I64)
                    results.append((array.value, name))
            elif kind == "USER_INPUT_MUTATION":
                type_, name = self._arguments[spec.target]
                written.append((value.astype(type_.element).value, name))
            elif kind in ("BUFFER_MUTATION", "PARAMETER_MUTATION"):
                stored[spec.target] = value
            elif kind != "TOKEN":
                raise CompileError(f"{self._model.name} is exported for training", arrays.loc)
        results += written
        kept = {value for value, _ in results} | {x.value for x in stored.values()}
        for target, old in self._loaded.items():
            if old.value.uses or old.value in kept:
                self._store(target, old, stored[target])
            elif old.value.op:  # Nothing could tell what it holds.
                old.value.op.erase()
        self._walk.at(Node("return"))
        arrays.op("func.return", [[value for value, _ in results]])
        typed = [_named(value.type, name) for value, name in results]
        func.set_signature(self._function, func.typed_arguments(self._function), typed)

    def _store(self, target: str, old: Array, new: Array) -> None:
        initial, load = self._model.initial[target], old.value.op
        assert load is not None
        locate(self._arrays, printable(self._model.name_of(target)), load.loc)
        Builder(self.module.body, self._function, load.loc).op(
            GLOBAL,
            sym_name=load.props["global"],
            type=initial.type,
            is_mutable=True,
            value=initial,
            sym_visibility="private",
        )
        new = new.astype(old.element).with_shape(old.shape, "sizes before and after the call")
        self._arrays.op(STORE, [new.value], **load.props)
