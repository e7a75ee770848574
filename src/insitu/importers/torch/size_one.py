"""Finds the open sizes for which a graph is wrong at 1.

`torch.export` traces as if they were at least 2, and records no guard of that. So `if len(x) == 1`
or `x.squeeze()` goes unseen. Most graphs are right at 1 too, and that size matters, so we try it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from . import import_torch
from .program import TorchProgram

torch = import_torch()


def wrong_at_one(wrapper: Any, model: TorchProgram, examples: Sequence[Any]) -> Iterator[Any]:
    """The symbols. `wrapper` is the module from which `model` is exported."""
    nodes = model.program.graph.find_nodes(op="placeholder")
    shapes = [node.meta["val"].shape for node in nodes[len(nodes) - len(examples) :]]
    sizes = [size.node for shape in shapes for size in shape if not isinstance(size, int)]
    hints = {
        s: size.shape_env.backed_var_to_val[s] for size in sizes for s in size.expr.free_symbols
    }
    for symbol in hints:
        span = model.program.range_constraints.get(symbol)
        if symbol in model.least or (span is not None and span.lower > 2):
            continue
        values = hints | {symbol: 1}
        small = [
            [n if isinstance(n, int) else int(n.node.expr.subs(values)) for n in s] for s in shapes
        ]
        inputs = [x[tuple(slice(max(n, 0)) for n in shape)] for x, shape in zip(examples, small)]
        if not _agree(wrapper, model, inputs):
            yield symbol


def _agree(wrapper: Any, model: TorchProgram, inputs: Sequence[Any]) -> bool:
    generator = torch.Generator().manual_seed(0)

    def varied(tensor: Any) -> Any:
        """Examples and initial states are often zeros, which would hide a difference."""
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        return copy.uniform_(generator=generator) if copy.is_floating_point() else copy

    inputs, signature = list(map(varied, inputs)), model.program.graph_signature
    state = {target: varied(model.held[target]) for target in model.initial}
    given, after = [x.clone() for x in inputs], {key: x.clone() for key, x in state.items()}
    try:
        expected = list(torch.func.functional_call(wrapper, after, tuple(given)))
    except Exception:  # Then there are no values to differ from.
        return True
    specs, held = (
        signature.input_specs[: len(signature.input_specs) - len(inputs)],
        model.held | state,
    )
    try:
        results = model.program.graph_module(*(held.get(spec.target) for spec in specs), *inputs)
    except Exception:
        return False
    returned = iter(expected)
    written = dict(zip(signature.user_inputs, given)) | after
    return all(
        _is_close(got, next(returned) if spec.kind.name == "USER_OUTPUT" else written[spec.target])
        for spec, got in zip(signature.output_specs, results)
    )


def _is_close(got: Any, expected: Any) -> bool:
    if got.shape != expected.shape or not got.is_floating_point():
        return bool(got.shape == expected.shape and torch.allclose(got, expected.to(got.dtype)))
    error = max(1e-3, 4 * torch.finfo(got.dtype).eps)
    scale = float(expected.nan_to_num(0, 0, 0).abs().max()) if got.numel() else 0
    return bool(torch.allclose(got, expected.to(got.dtype), error, error * scale, equal_nan=True))
