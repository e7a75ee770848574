"""Recurrent cells, and the loop that runs one over time.

A cell takes its step's input, already multiplied by its weights, and the states. The first state is
also its output. Recurrent weights have a row for each gate's feature.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...analysis.indices import Linear
from .. import arrays as xp
from ..arrays import Array

Activation = Callable[[Array], Array]
Product = Callable[[Array, Array], Array]  # Of an input and weights.
Cell = Callable[[Array, Sequence[Array]], Sequence[Array]]


def times(x: Array, weights: Array) -> Array:
    return x.matmul(weights, (False, True))


def split_gates(gates: Array, count: int) -> list[Array]:
    size = gates.shape[-1] // count
    return [gates[..., i * size : (i + 1) * size] for i in range(count)]


def projected(
    x: Array,
    weights: Array,
    bias: Array,
    recurrent_bias: Array,
    is_gru: bool,
    times: Product = times,
) -> Array:
    """The inputs of all steps, with both biases. A GRU's cell adds its candidate's part itself."""
    if is_gru:
        recurrent_bias = recurrent_bias.updated(slice(2 * (weights.shape[0] // 3), None), 0)
    return times(x, weights) + (bias + recurrent_bias)


def plain_cell(weights: Array, activation: Activation) -> Cell:
    return lambda x, states: [activation(x + times(states[0], weights))]


def gru_cell(
    weights: Array, bias: Array, gate: Activation, candidate: Activation, resets_product: bool
) -> Cell:
    """The order is update, reset, candidate. `bias` is the recurrent one."""
    size = weights.shape[1]
    bias = bias[2 * size :]

    def cell(x: Array, states: Sequence[Array]) -> list[Array]:
        (hidden,), given = states, split_gates(x, 3)
        if resets_product:
            *own, product = split_gates(times(hidden, weights), 3)
        else:
            own = split_gates(times(hidden, weights[: 2 * size]), 2)
        update, reset = (gate(a + b) for a, b in zip(given, own))
        if resets_product:
            recurrent = reset * (product + bias)
        else:
            recurrent = times(reset * hidden, weights[2 * size :]) + bias
        return [(1 - update) * candidate(given[2] + recurrent) + update * hidden]

    return cell


def lstm_cell(
    weights: Array,
    gate: Activation,
    candidate: Activation,
    output: Activation,
    order: str = "ifco",
    peepholes: Array | None = None,
    is_coupled: bool = False,
    times: Product = times,
) -> Cell:
    """`order` is that of the input, forget and output gates and the candidate, peepholes too."""
    peeking = (
        {} if peepholes is None else dict(zip(order.replace("c", ""), split_gates(peepholes, 3)))
    )

    def cell(x: Array, states: Sequence[Array]) -> list[Array]:
        hidden, memory = states
        parts = dict(zip(order, split_gates(x + times(hidden, weights), 4)))

        def opened(name: str, seen: Array) -> Array:
            return gate(parts[name] + peeking[name] * seen if peeking else parts[name])

        taken = opened("i", memory)
        kept = 1 - taken if is_coupled else opened("f", memory)
        memory = kept * memory + taken * candidate(parts["c"])
        return [opened("o", memory) * output(memory), memory]

    return cell


def run(
    cell: Cell,
    inputs: Array,
    states: Sequence[Array],
    is_reversed: bool = False,
    lengths: Array | None = None,
) -> Sequence[Array]:
    """The outputs of all steps, and the last states. The first axes are time and the batch.

    Beyond its length, a sequence keeps its states and gives zeros.
    """
    steps = inputs.shape[0]

    def step(count: Linear, carried: list[Array]) -> list[Array]:
        (outputs, *old), time = carried, steps - 1 - count if is_reversed else count
        new = cell(inputs[time], old)
        output = new[0]
        if lengths is not None:
            goes_on = (lengths > time).broadcast_to(output.shape, [0])
            new = [xp.where(goes_on, a, b) for a, b in zip(new, old)]
            output = xp.where(goes_on, output, 0)
        return [outputs.updated(time, output), *new]

    outputs = inputs.builder.empty([steps, *states[0].shape], states[0].element)
    return xp.fori(0, steps, step, [outputs, *states])
