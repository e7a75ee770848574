"""An `ExportedProgram` as a module with one function.

`@main` takes the tensors among the user's inputs. It returns those among the results, and after
them the new value of each input that the program writes to. Mutated buffers are its state.
"""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ... import ir, limits
from ...analysis.indices import Linear
from ...analysis.indices.arguments import bound_sizes, name_axes
from ...dialects import func
from ...dialects.ml_program import GLOBAL, LOAD, STORE
from ...errors import CompileError, Graph, InsituError, Node, Source
from ...ir import Block, Builder, DenseAttr, Operation, Region, TensorType, blobs
from ...ir.builder import create
from ...syntax.printer import print_without_weights
from ..arrays import Array, Arrays
from ..model import MlirText, Model
from ..names import NAME
from . import import_torch
from .origins import last_frame, locate, unwrapped
from .symbols import Symbols, expression
from .table import DECOMPOSED
from .tensors import Weights, bytes_of, element_of, identity, overlap, require_plain
from .walk import Walk, names_of, refuse_unsupported, rule_for

torch = import_torch()
pytree = import_module("torch.utils._pytree")


@contextmanager
def tracing(name: str) -> Iterator[None]:
    """PyTorch's errors become ours, at the user's line."""
    with torch.no_grad(), warnings.catch_warnings():
        # PyTorch warns of its own insides, and of the weight lists of its recurrent layers.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", r"The tensor attributes \S*_flat_weights")
        try:
            yield
        except InsituError:
            raise
        except Exception as error:
            file, line, code = last_frame("".join(traceback.format_tb(error.__traceback__)))
            location = (
                Graph(name).locate(Node("forward", None, None, file, line, code)) if file else None
            )
            message = f"torch.export cannot trace {name}: {str(error).strip()}"
            raise CompileError(message, location) from error


def _decompositions() -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    for op, function in import_module("torch._decomp").decomposition_table.items():
        name, overload = names_of(op)
        if name in DECOMPOSED or f"{name}.{overload}" in DECOMPOSED:
            table[op] = function
    return {op: function for op, function in table.items() if rule_for(op) is None}


def result_names(tree: Any) -> list[str]:
    """For each leaf, the keys and fields that lead to it. One that has only positions has none."""
    leaves, _ = pytree.tree_flatten_with_path(tree)
    is_named = [any(not hasattr(step, "idx") for step in path) for path, _ in leaves]
    return [path_name(path) if named else "" for (path, _), named in zip(leaves, is_named)]


def path_name(path: Sequence[Any]) -> str:
    """A step of a path in a pytree has one of these."""
    fields = ("key", "name", "idx")
    return "_".join(str(getattr(step, f)) for step in path for f in fields if hasattr(step, f))


class TorchProgram(Model):
    """The names are those of the user's inputs and results, and of the symbols of open sizes."""

    def __init__(
        self,
        program: Any,
        name: str,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        sizes: Mapping[str, str] | None = None,
        hint: str = "",
    ) -> None:
        self.name, self.input_names, self.output_names = f"<{name}>", inputs, outputs
        self.size_names = sizes or {}
        with tracing(name):
            self.program = program = program.run_decompositions(_decompositions())
        refuse_unsupported(program.graph_module, Graph(self.name), hint)
        self.held = {**program.state_dict, **program.constants}
        signature = program.graph_signature
        stored = [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]
        self._refuse_shared_state(stored)
        # The user may go on to run the module, which changes these.
        self.initial = {target: self._initial(target) for target in stored}
        users = [s.arg for s in signature.input_specs if s.kind.name == "USER_INPUT"]
        passed = [each.name for each in users if type(each).__name__ != "ConstantArgument"]
        self.written_inputs = list(map(passed.index, signature.user_inputs_to_mutate.values()))

    def _initial(self, target: str) -> DenseAttr:
        arrays, tensor = Arrays(Block()), self.held[target]
        locate(arrays, unwrapped(target), None)
        require_plain(arrays, tensor)
        type = TensorType(tuple(tensor.shape), element_of(arrays, tensor.dtype))
        return DenseAttr(bytes_of(tensor), type)

    def _refuse_shared_state(self, stored: Sequence[str]) -> None:
        """The graph takes two views of one memory for separate tensors."""
        signature = self.program.graph_signature
        nodes = self.program.graph.find_nodes(op="placeholder")
        read = [
            s.target for s, node in zip(signature.input_specs, nodes) if node.users and s.target
        ]
        by_storage: dict[int, list[str]] = {}
        for target in dict.fromkeys([*stored, *read]):
            tensor = self.held.get(target)
            if isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided:
                by_storage.setdefault(tensor.untyped_storage().data_ptr(), []).append(target)
        for group in by_storage.values():
            for target in set(group).intersection(stored):
                for other in group:
                    if other != target and overlap(self.held[target], self.held[other]):
                        raise CompileError(
                            f"{self.name} updates '{unwrapped(target)}', which shares its memory "
                            f"with '{unwrapped(other)}'; keep one, and take views of it in forward"
                        )

    def module(self) -> Operation:
        return _Entry(self).module

    def contents(self) -> Iterator[blobs.Bytes]:
        entry = _Entry(self)
        text, weights = print_without_weights(entry.module)
        yield ascii(entry.graph.nodes).encode()
        yield from MlirText(Source(text, self.name), weights).contents()


class _Entry:
    def __init__(self, model: TorchProgram) -> None:
        self.model, self.graph, self.body = model, Graph(model.name), Block()
        self.arrays, self.symbols = Arrays(self.body), Symbols()
        self.walk = Walk(self.arrays, self.graph, self.symbols, Weights())
        self.walk.at(Node("forward"))
        self.module = create("builtin.module", regions=[Region([Block()])], loc=self.arrays.loc)
        self.function = Builder(self.module.body, None, self.arrays.loc).op(
            "func.func",
            regions=[Region([self.body])],
            sym_name="main",
            function_type=ir.FunctionType((), ()),
        )
        self.names: dict[str, str] = {}  # Of the arguments, by their nodes' names.
        self.constants: dict[Any, Array] = {}
        self.loaded: dict[str, Array] = {}
        program = model.program
        nodes = program.graph.find_nodes(op="placeholder")
        specs = dict(zip(nodes, program.graph_signature.input_specs))
        inputs = self._arguments([n for n in nodes if specs[n].kind.name == "USER_INPUT"])
        inputs |= {node: self._held(node, specs[node]) for node in nodes if node not in inputs}
        self._finish(self.walk.run(program.graph_module, [inputs[node] for node in nodes]))

    def _arguments(self, nodes: Sequence[Any]) -> dict[Any, Any]:
        found = {node: node.meta["val"] for node in nodes}  # Plain values stay.
        axes: dict[int, list[str]] = {}
        sizes: list[tuple[Any, Linear]] = []
        typed: list[tuple[ir.Type, dict[str, ir.Attribute]]] = []
        for node, name in zip(nodes, self.model.input_names or [node.name for node in nodes]):
            example = found[node]
            if not isinstance(example, torch.Tensor | torch.SymInt):
                continue
            self.walk.at(Node("input", name))
            self.names[node.name] = name
            shape = list(map(expression, getattr(example, "shape", ())))
            static = [int(n) if isinstance(n, int) or n.is_Integer else None for n in shape]
            element = element_of(self.arrays, getattr(example, "dtype", torch.int64))
            argument = self.body.add_arg(TensorType(static, element))
            argument.loc, found[node] = self.arrays.loc, self.arrays.wrap(argument)
            typed.append((argument.type, {NAME: ir.StringAttr(name)}))
            if None in static:
                axes[argument.index] = [
                    "" if n is not None else self._size_name(expr) for expr, n in zip(shape, static)
                ]
                sizes += [p for p in zip(shape, found[node].shape) if isinstance(p[1], Linear)]
                known = [self.symbols.bind(*pair) for pair in zip(shape, found[node].shape)]
                found[node] = found[node].with_shape(known)
            if isinstance(example, torch.SymInt):
                found[node] = found[node].as_size()
                expr = expression(example)
                self.arrays.require_equal(
                    self.symbols.bind(expr, found[node]), found[node], "sizes"
                )
        func.set_signature(self.function, typed, [])
        if axes:
            name_axes(self.function, axes)
        self._constrain(dict(reversed(sizes)))
        return found

    def _size_name(self, expr: Any) -> str:
        names = self.model.size_names
        return str(
            expr.xreplace({s: type(s)(names.get(s.name, s.name)) for s in expr.free_symbols})
        )

    def _constrain(self, axes: Mapping[Any, Linear]) -> None:
        """The graph is only right for sizes that are in range, and of which its guards hold."""
        arrays, symbols, bounds = self.arrays, self.symbols, {}
        self.walk.at(Node("forward"))
        for expr, axis in axes.items():
            if not expr.is_Symbol:
                whole = symbols.sizes.pop(expr)
                if (derived := symbols.size(expr)) is None:
                    symbols.solve(arrays, expr, axis)
                else:
                    arrays.require_equal(derived, axis, f"a size and {self._size_name(expr)}")
                symbols.sizes[expr] = whole
        for expr, span in self.model.program.range_constraints.items():
            if not isinstance(size := symbols.size(expr), Linear):
                continue
            low = int(span.lower) if span.lower.is_Integer else None
            high = int(span.upper) if span.upper.is_Integer else None
            high = None if high is None or high > limits.ADDRESSABLE_BYTES else high
            if expr in axes:
                # PyTorch traces as if sizes were at least 2, but lets 1 pass.
                low = 1 if low is None or low <= 2 else low
                symbols.ranges.declare(size.as_term, low, high)
            name = self._size_name(expr)
            if expr in axes and low is not None and high is not None:
                bounds[name] = low, high
                continue
            if low is not None:
                arrays.require(arrays.array(size, ir.INDEX) >= low, f"needs {name} >= {low}")
            if high is not None:
                arrays.require(arrays.array(size, ir.INDEX) <= high, f"needs {name} <= {high}")
        bound_sizes(self.function, bounds)

    def _held(self, node: Any, spec: Any) -> Array | None:
        """A weight, or the state as the call finds it."""
        if not node.users or spec.kind.name == "TOKEN":
            return None
        tensor, name = self.model.held[spec.target], unwrapped(spec.target)
        locate(self.arrays, name, self.graph.locate(Node(spec.kind.name.lower(), name)))
        if not isinstance(tensor, torch.Tensor):
            raise CompileError(f"'{name}' is an object, and not a tensor", self.arrays.loc)
        if initial := self.model.initial.get(spec.target):
            value = self.arrays.value(LOAD, [], initial.type, **{"global": name})
            return self.loaded.setdefault(spec.target, self.arrays.wrap(value))
        require_plain(self.arrays, tensor)
        if (key := identity(tensor)) not in self.constants:
            self.constants[key] = self.walk.weights.constant(self.arrays, tensor)
        return self.constants[key]

    def _finish(self, values: Sequence[Any]) -> None:
        arrays, specs = self.arrays, self.model.program.graph_signature.output_specs
        names, results, written, stored = iter(self.model.output_names), [], [], {}
        self.walk.at(Node("return"))
        for spec, value in zip(specs, values, strict=True):
            kind = spec.kind.name
            if kind == "USER_OUTPUT":
                name = next(names, "")
                if type(spec.arg).__name__ != "ConstantArgument":
                    array = value if isinstance(value, Array) else arrays.array(value, ir.I64)
                    results.append((array, name))
            elif kind == "USER_INPUT_MUTATION":
                argument = self.body.args[list(self.names).index(spec.target)]
                written.append((value.astype(argument.type.element), self.names[spec.target]))
            elif kind in ("BUFFER_MUTATION", "PARAMETER_MUTATION"):
                stored[spec.target] = value
            elif kind != "TOKEN":
                raise CompileError(f"{self.model.name} is exported for training", arrays.loc)
        results += written
        kept = {id(array.value) for array, _ in results} | {id(x.value) for x in stored.values()}
        for target, value in stored.items():
            old = self.loaded.get(target)
            if old is not None and (old.value.uses or id(old.value) in kept):
                self._store(target, old, value)
            elif old is not None and old.value.op:  # Nothing could tell what it holds.
                old.value.op.erase()
        arrays.op("func.return", [[array.value for array, _ in results]])
        typed: list[tuple[ir.Type, dict[str, ir.Attribute]]]
        typed = [(x.value.type, {NAME: ir.StringAttr(name)} if name else {}) for x, name in results]
        func.set_signature(self.function, func.typed_arguments(self.function), typed)

    def _store(self, target: str, old: Array, new: Array) -> None:
        initial, name = self.model.initial[target], unwrapped(target)
        assert old.value.op is not None
        locate(self.arrays, name, old.value.op.loc)
        Builder(self.module.body, self.function, self.arrays.loc).op(
            GLOBAL,
            sym_name=name,
            type=initial.type,
            is_mutable=True,
            value=initial,
            sym_visibility="private",
        )
        new = new.astype(old.element).with_shape(old.shape, "sizes before and after the call")
        self.arrays.op(STORE, [new.value], **{"global": name})
