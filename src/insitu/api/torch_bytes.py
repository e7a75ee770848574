"""Keeps 8-bit integers out of torch-mlir's arithmetic.

It sums `uint8` as if it were signed, and crashes on a maximum or a quotient. Its conversions are
right, so each such op runs in 32 bits between two of them, which wraps as PyTorch does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _narrow_types(torch: Any, node: Any) -> tuple[Any, ...]:
    """The types of operands that this node should get wider."""
    op, aten = node.target, torch.ops.aten
    if not isinstance(op, torch._ops.OpOverload) or op.is_view or op is aten._to_copy.default:
        return ()
    if node.meta.get("val") is None:  # An assertion.
        return ()
    return (torch.uint8, torch.int8) if torch.Tag.pointwise in op.tags else (torch.uint8,)


def computes_on_bytes(torch: Any, graph: Any) -> bool:
    return any(
        getattr(source.meta.get("val"), "dtype", None) in _narrow_types(torch, node)
        for node in graph.nodes
        for source in node.all_input_nodes
    )


def with_wide_arithmetic(torch: Any, traced: Any) -> Callable[..., Any]:
    """A function that computes what the graph module `traced` does."""

    def run_node(interpreter: Any, node: Any) -> Any:
        if not (narrow := _narrow_types(torch, node)):
            return torch.fx.Interpreter.run_node(interpreter, node)

        def widened(value: Any) -> Any:
            is_narrow = isinstance(value, torch.Tensor) and value.dtype in narrow
            return value.to(torch.int32) if is_narrow else value

        def restored(result: Any, example: Any) -> Any:
            is_changed = isinstance(result, torch.Tensor) and result.dtype != example.dtype
            return result.to(example.dtype) if is_changed else result

        args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
        results = node.target(*map(widened, args), **{k: widened(v) for k, v in kwargs.items()})
        if isinstance(results, tuple | list):
            return list(map(restored, results, node.meta["val"]))
        return restored(results, node.meta["val"])

    interpreter = type("Widening", (torch.fx.Interpreter,), {"run_node": run_node})(traced)
    run: Callable[..., Any] = interpreter.run
    return run
