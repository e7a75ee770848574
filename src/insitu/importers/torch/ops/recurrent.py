"""Recurrent layers, as loops. PyTorch's decompositions would unroll them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ... import arrays as xp
from ...arrays import Array
from ...layers import recurrent
from ..table import Call, rule


def _update_first(x: Array) -> Array:
    """PyTorch has a GRU's reset gate before its update gate."""
    size = x.shape[0] // 3
    return xp.concatenate([x[size : 2 * size], x[:size], x[2 * size :]])


def _direction(
    call: Call, x: Array, weights: Sequence[Array], has_biases: bool
) -> tuple[recurrent.Cell, Array]:
    """The cell, and its inputs for all steps."""
    sigmoid, tanh = (partial(call.arrays.apply, name) for name in ("logistic", "tanh"))
    ordered = map(_update_first, weights) if call.name == "gru" else weights
    outer, inner, *rest = (each.widened() for each in ordered)
    biases = rest[:2] if has_biases else [call.arrays.zeros(outer.shape[:1], outer.element)] * 2
    inputs = recurrent.projected(x, outer, biases[0], biases[1], call.name == "gru")
    if call.name == "gru":
        return recurrent.gru_cell(inner, biases[1], sigmoid, tanh, resets_product=True), inputs
    if call.name != "lstm":
        activation = tanh if call.name == "rnn_tanh" else lambda x: xp.maximum(x, 0)
        return recurrent.plain_cell(inner, activation), inputs
    cell = recurrent.lstm_cell(inner, sigmoid, tanh, tanh)

    def projecting(given: Array, states: Sequence[Array]) -> list[Array]:
        hidden, memory = cell(given, states)
        return [recurrent.times(hidden, rest[-1]), memory]

    return projecting if len(rest) % 2 else cell, inputs


@rule("lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input")
def _recurrent(
    call: Call,
    x: Array,
    start: Array | Sequence[Array],
    weights: Sequence[Array],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> list[Array]:
    if is_training and dropout and layers > 1:
        raise call.error("draws random numbers; call .eval() on the module first")
    states, directions = [start] if isinstance(start, Array) else start, 1 + is_bidirectional
    x = (x.moveaxis(0, 1) if is_batch_first else x).widened()
    count, ends = len(weights) // (layers * directions), []
    for layer in range(layers):
        runs = []
        for i in range(layer * directions, (layer + 1) * directions):
            cell, inputs = _direction(call, x, weights[i * count : (i + 1) * count], has_biases)
            own = [state[i].widened() for state in states]
            runs.append(recurrent.run(cell, inputs, own, is_reversed=bool(i % directions)))
        x = xp.concatenate([run[0] for run in runs], -1)
        ends += [run[1:] for run in runs]
    return [x.moveaxis(0, 1) if is_batch_first else x, *map(xp.stack, zip(*ends))]
