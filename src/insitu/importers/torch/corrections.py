"""Rewrites of the ops that torch-mlir lowers to other values than PyTorch computes.

It sums `uint8` as if it were signed, crashes on the maximum or quotient of bytes, and rounds each
partial sum of half-precision floats. Its conversions are right, so such an op runs in 32 bits
between two of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_ACCUMULATING = frozenset(
    """
    sum mean var std prod cumsum cumprod softmax _softmax _safe_softmax log_softmax _log_softmax
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d
    """.split()  # noqa: SIM905
)


def keeping_nan(torch: Any) -> dict[Any, Callable[..., Any]]:
    """Decompositions of the clamps, which torch-mlir would lower to turn NaN into a bound."""

    def clamp(x: Any, min: float | None = None, max: float | None = None) -> Any:
        if not x.is_floating_point():
            return NotImplemented
        x = x if min is None else torch.where(x < min, torch.full_like(x, min), x)
        return x if max is None else torch.where(x > max, torch.full_like(x, max), x)

    aten = torch.ops.aten
    return {
        aten.clamp.default: clamp,
        aten.clamp_min.default: clamp,
        aten.clamp_max.default: lambda x, max: clamp(x, None, max),
    }


def _wider_types(torch: Any, node: Any) -> dict[Any, Any]:
    """For each type of operand that this node should not get, the one in its place."""
    op, aten = node.target, torch.ops.aten
    if not isinstance(op, torch._ops.OpOverload) or op.is_view or op is aten._to_copy.default:
        return {}
    if node.meta.get("val") is None:  # An assertion.
        return {}
    wider = {torch.uint8: torch.int32}
    if torch.Tag.pointwise in op.tags:
        wider[torch.int8] = torch.int32
    if op.overloadpacket.__name__ in _ACCUMULATING:
        wider |= dict.fromkeys((torch.float16, torch.bfloat16), torch.float32)
    return wider


def has_narrow_arithmetic(torch: Any, graph: Any) -> bool:
    return any(
        getattr(source.meta.get("val"), "dtype", None) in _wider_types(torch, node)
        for node in graph.nodes
        for source in node.all_input_nodes
    )


def with_wide_arithmetic(torch: Any, traced: Any) -> Callable[..., Any]:
    """A function that computes what the graph module `traced` does."""

    def run_node(interpreter: Any, node: Any) -> Any:
        if not (wider := _wider_types(torch, node)):
            return torch.fx.Interpreter.run_node(interpreter, node)

        def widened(value: Any) -> Any:
            is_narrow = isinstance(value, torch.Tensor) and value.dtype in wider
            return value.to(wider[value.dtype]) if is_narrow else value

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
