"""Runs the rule of each node of a graph."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

from ... import ir
from ...analysis.indices import Linear, folded
from ...errors import CompileError, Graph, Node, printable
from ..arrays import Array, Arrays
from . import import_torch, ops  # noqa: F401
from .origins import locate, op_name, origin
from .promotion import Number
from .symbols import Symbols, expression
from .table import RULES, Call, Result, Rule
from .tensors import Weights, element_of

torch = import_torch()


def names_of(target: Any) -> tuple[str, str]:
    """The op's name in the table, and its overload."""
    if isinstance(target, torch._ops.OpOverload):
        return target._schema.name.removeprefix("aten::"), target._overloadname
    is_higher_order = isinstance(target, torch._ops.HigherOrderOperator)
    return f"{'higher_order' if is_higher_order else 'python'}::{op_name(target)}", "default"


def rule_for(target: Any) -> Rule | None:
    name, overload = names_of(target)
    return RULES.get(f"{name}.{overload}") or RULES.get(name)


def calls(module: Any) -> Iterator[Any]:
    """The nodes that compute, with those of branches and loops."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def refuse(graph: Graph, faults: Sequence[tuple[Node, str]]) -> None:
    """One error for all of these nodes, with a note for each op at its first use."""
    first: dict[str, tuple[Node, str]] = {}
    for node, why in faults:
        first.setdefault(printable(node.op), (node, why))
    notes = [(f"{op} {why}", graph.locate(node)) for op, (node, why) in first.items()]
    if len(notes) > 1:
        raise CompileError(f"{len(notes)} ops are not supported: {', '.join(first)}", None, notes)
    if notes:
        raise CompileError(*notes[0])


def refuse_unsupported(module: Any, graph: Graph, hint: str) -> None:
    faults = []
    for node in calls(module):
        if node.target is not operator.getitem and rule_for(node.target) is None:
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            faults.append(
                (origin(node), f"draws random numbers{hint}" if is_random else "is not supported")
            )
    refuse(graph, faults)


@cache
def _parameter_count(rule: Rule) -> int | None:
    """After `call`. None for any number."""
    kinds = [each.kind for each in inspect.signature(rule).parameters.values()]
    is_open = inspect.Parameter.VAR_POSITIONAL in kinds
    return None if is_open else len(kinds) - kinds.count(inspect.Parameter.KEYWORD_ONLY) - 1


def _in_order(node: Any) -> list[Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return [*node.args, *node.kwargs.values()]
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


class Walk:
    def __init__(self, arrays: Arrays, graph: Graph, symbols: Symbols, weights: Weights) -> None:
        self.arrays, self.graph, self.symbols, self.weights = arrays, graph, symbols, weights
        self._values: dict[Any, Any] = {}

    def at(self, node: Node) -> None:
        locate(self.arrays, node.op, self.graph.locate(node))

    def run(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        given = iter(inputs)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self._values[node] = self._learned(next(given), node.meta.get("val"))
            elif node.op == "get_attr":
                self._values[node] = self._attribute(operator.attrgetter(node.target)(module))
            elif node.op == "call_function":
                self._values[node] = self._call(node)
        results = self._argument(module.graph.output_node().args[0])
        return results if isinstance(results, list) else [results]

    def _attribute(self, held: Any) -> Any:
        if isinstance(held, torch.Tensor):
            return self.weights.constant(self.arrays, held)
        return partial(self._run_inner, held)

    def _run_inner(self, module: Any, *inputs: Any) -> list[Any]:
        outer = self.arrays.source.name, self.arrays.loc
        found = Walk(self.arrays, self.graph, self.symbols.inner(), self.weights).run(
            module, inputs
        )
        locate(self.arrays, *outer)
        return found

    def _argument(self, given: Any) -> Any:
        if isinstance(given, torch.fx.Node):
            return self._values[given]
        if isinstance(given, list | tuple):
            return list(map(self._argument, given))
        return element_of(self.arrays, given) if isinstance(given, torch.dtype) else given

    def _call(self, node: Any) -> Any:
        example = node.meta.get("val")
        if node.target is operator.getitem:
            return self._item(node)
        self.at(origin(node))
        if isinstance(example, torch.SymInt) and _is_about_sizes(node):
            size = self.symbols.size(expression(example))
            if size is not None:
                return size
        rule = rule_for(node.target)
        assert rule is not None
        examples = example if isinstance(example, list | tuple) else [example]
        results = [self._result(each) for each in examples if isinstance(each, torch.Tensor)]
        call = Call(self.arrays, *names_of(node.target), results, self.symbols.ranges, node)
        found = rule(call, *self._argument(_in_order(node)[: _parameter_count(rule)]))
        if isinstance(example, list | tuple):
            return list(found)  # Each is fitted if it is used.
        return self._fitted(found, example)

    def _item(self, node: Any) -> Any:
        source, position = node.args
        found = self._values[source][position : position + 1]
        if not node.users:
            return None
        if (place := origin(source)) != self.graph.nodes[-1]:
            self.at(place)
        if not found or found[0] is None:
            raise self.arrays.source.error(f"is not supported if its result {position} is used")
        return self._fitted(found[0], node.meta.get("val"))

    def _result(self, example: Any) -> Result:
        if example.layout is not torch.strided:
            raise self.arrays.source.error("gives a sparse tensor, which is not supported")
        shape = [self.symbols.size(expression(size)) for size in example.shape]
        return Result(element_of(self.arrays, example.dtype), shape)

    def _learned(self, found: Any, example: Any) -> Any:
        """An input of a loop's body may have symbols of its own."""
        if isinstance(example, torch.Tensor) and found is not None:
            for size, ours in zip(example.shape, found.shape):
                self.symbols.bind(expression(size), ours)
        elif isinstance(example, torch.SymInt):
            self.symbols.bind(expression(example), found)
        return found

    def _fitted(self, found: Any, example: Any) -> Any:
        """In the type that PyTorch gives it, and with the forms that its sizes have elsewhere."""
        if isinstance(example, torch.Tensor):
            element = element_of(self.arrays, example.dtype)
            pairs = zip(example.shape, found.shape, strict=True)
            shape = [self.symbols.bind(expression(size), ours) for size, ours in pairs]
            return found.astype(element).with_shape(shape, "sizes here and in PyTorch")
        if isinstance(example, torch.SymInt):
            size = found.as_size() if isinstance(found, Array) else folded(found)
            self.symbols.bind(expression(example), size)
            return size
        if isinstance(found, Array | Linear):
            is_bool = isinstance(example, torch.SymBool | bool)
            if isinstance(example, int) and not is_bool:
                return example
            number = self.arrays.array(found, ir.I1 if is_bool else ir.F64)
            return Number(self.arrays, number.value, ())
        return found


def _is_about_sizes(node: Any) -> bool:
    """A number that is read from a tensor is read, whatever the graph is about to assert of it."""
    return names_of(node.target)[0] not in ("_local_scalar_dense", "item")
