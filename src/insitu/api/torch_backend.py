"""`torch.compile(model, backend="insitu")`, for inference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import InputError, InsituError
from ..importers.torch import import_torch
from .torch_module import CompiledModule, from_torch

torch = import_torch()


def backend(
    graph: Any,
    _: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `insitu.compile`."""
    if mode not in (None, "default"):
        raise InputError(f"insitu has no mode {mode!r}; pass its keywords as `options`")
    return _Graph(graph, dict(options or {}))


class _Graph:
    """Dynamo passes weights as arguments, and each open size as an integer beside its tensors.

    It is compiled at its first call, since `torch.export` cannot trace while Dynamo does.
    """

    def __init__(self, graph: Any, options: dict[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._compiled: dict[Any, CompiledModule] = {}
        examples = [n.meta.get("example_value") for n in graph.graph.find_nodes(op="placeholder")]
        axes = {
            (i, axis): size.node.expr
            for i, example in enumerate(examples)
            for axis, size in enumerate(getattr(example, "shape", ()))
            if isinstance(size, torch.SymInt)
        }
        places = {size: place for place, size in axes.items()}
        self._open = list(axes)
        self._sizes = {
            i: places[example.node.expr]
            for i, example in enumerate(examples)
            if isinstance(example, torch.SymInt) and example.node.expr in places
        }

    def __call__(self, *inputs: Any) -> Any:
        given = [None if i in self._sizes else x for i, x in enumerate(inputs)]
        numbers = tuple(x for x in given if not isinstance(x, torch.Tensor))
        exact = numbers, tuple(inputs[i].shape[axis] for i, axis in self._open), ()
        results = None
        if self._open and exact not in self._compiled:
            try:
                results = self._variant((numbers,), given, self._open)(*given)
            except InsituError:  # Its guards may be narrower than Dynamo's. A real error recurs.
                results = None
        if results is None:
            results = self._variant(exact, given, ())(*given)
        needy = [x for x in inputs if getattr(x, "requires_grad", False)]
        if not (needy and torch.is_grad_enabled()):
            return results
        return [_NoGradient.apply([x], *needy) if _is_inexact(x) else x for x in results]

    def _variant(self, key: Any, given: Sequence[Any], axes: Sequence[Any]) -> CompiledModule:
        if key not in self._compiled:
            sizes = self._sizes

            def forward(module: Any, *args: Any) -> Any:
                known = {i: args[tensor].shape[axis] for i, (tensor, axis) in sizes.items()}
                return module.graph(*(known.get(i, x) for i, x in enumerate(args)))

            module = type("Graph", (torch.nn.Module,), {"forward": forward})().eval()
            module.graph, auto = self._graph, torch.export.Dim.AUTO
            shapes = [{a: auto for t, a in axes if t == i} or None for i in range(len(given))]
            self._compiled[key] = from_torch(
                module, given, dynamic_shapes=[shapes], **self._options
            )
        return self._compiled[key]


def _is_inexact(result: Any) -> bool:
    return isinstance(result, torch.Tensor) and (result.is_floating_point() or result.is_complex())


class _NoGradient(torch.autograd.Function):  # type: ignore[misc,name-defined]
    """Without it, `backward` would silently leave out what flows through the compiled graph."""

    @staticmethod
    def forward(_: Any, held: list[Any], *inputs: Any) -> Any:
        return held[0]

    @staticmethod
    def backward(*_: Any) -> None:
        raise InputError('torch.compile(backend="insitu") is for inference, and has no gradients')
