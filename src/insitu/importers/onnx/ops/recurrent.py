"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ... import arrays as xp
from ...arrays import Array
from ...layers import recurrent
from ...layers.recurrent import Activation, Cell
from ..site import RULES, Site, rule

# How many of `alpha` and `beta` each takes.
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), 1),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), 2),
}
_NO_OPS: dict[str, Callable[..., Array]] = {
    "Affine": lambda _, x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda site, x, alpha=1.0, beta=1.0: alpha * site.builder.apply("tanh", beta * x),
}
# From the direction's number, its recurrent weights and bias, and its activations.
_CellMaker = Callable[[int, Array, Array, list[Activation]], Cell]


def activations_of(
    site: Site, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each takes the parameters that it needs from the front of the lists."""
    spellings, found = {name.lower(): name for name in _PARAMETERS}, list[Activation]()
    unused = {"alpha": list(alphas), "beta": list(betas)}
    for given in names:
        site.one_of(name := spellings.get(given.lower(), given), "activation", *_PARAMETERS)
        taken = {
            key: unused[key].pop(0) for key in list(unused)[: _PARAMETERS[name]] if unused[key]
        }
        found.append(partial(_NO_OPS.get(name) or RULES[name], site, **taken))
    return found


def _clipped(activation: Activation, limit: float) -> Activation:
    return lambda x: activation(xp.clip(x, -limit, limit))


def recur(
    site: Site,
    inputs: tuple[Array, Array, Array, Array | None, Array | None],
    starts: Sequence[Array | None],
    gates: int,
    defaults: list[str],
    make_cell: _CellMaker,
    input_product: Callable[[int], recurrent.Product] = lambda _: recurrent.times,
    run: Callable[..., Sequence[Array]] = recurrent.run,
    /,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> tuple[Array, ...]:
    site.one_of(direction, "direction", "forward", "reverse", "bidirectional")
    (given, w, r, bias, lengths), builder = inputs, site.builder
    site.require(given.ndim == w.ndim == r.ndim == 3, "needs an input and weights of rank 3")
    x, count = (given.moveaxis(1, 0) if layout else given).widened(), 1 + (direction[0] == "b")
    (steps, batch, width), size = x.shape, hidden_size or r.shape[2]
    w = w.with_shape([count, gates * size, width], "sizes of its weights").widened()
    r = r.with_shape([count, gates * size, size], "sizes of its recurrent weights").widened()
    bias = builder.zeros([count, 2 * gates * size], x.element) if bias is None else bias
    bias = bias.reshape([count, 2, gates * size]).widened()
    states = [
        builder.zeros([count, batch, size], x.element)
        if start is None
        else (start.moveaxis(1, 0) if layout else start).with_shape([count, batch, size]).widened()
        for start in starts
    ]
    if lengths is not None:
        lengths = lengths.with_shape([batch], "batch sizes")
        builder.require_within(lengths, 0, steps + 1)
    names, each = activations or defaults * count, len(defaults)
    site.require(len(names) >= each * count, f"needs {each * count} activations")
    functions, runs = activations_of(site, names, activation_alpha, activation_beta), []
    for side in range(count):
        own = functions[side * each : (side + 1) * each]
        if clip is not None:  # As in ONNX Runtime, an LSTM's memory is not clipped.
            own[:2] = [_clipped(function, clip) for function in own[:2]]
        projected = recurrent.projected(
            x, w[side], bias[side, 0], bias[side, 1], gates == 3, input_product(side)
        )
        cell, firsts = make_cell(side, r[side], bias[side, 1], own), [s[side] for s in states]
        is_reversed = side == 1 or direction == "reverse"
        runs.append(run(cell, projected, firsts, is_reversed, lengths))
    outputs, *lasts = zip(*runs)
    found = [xp.stack(outputs, 1), *map(xp.stack, lasts)]
    if lengths is not None:  # ONNX Runtime gives zeros for an empty sequence.
        found[1:] = [xp.where(lengths[:, None] > 0, last, 0) for last in found[1:]]
    return tuple((y.moveaxis(-2, 0) if layout else y).astype(given.element) for y in found)


@rule("RNN")
def _rnn(
    site: Site,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    def cell(_: int, weights: Array, __: Array, functions: list[Activation]) -> Cell:
        return recurrent.plain_cell(weights, *functions)

    return recur(site, (x, w, r, bias, lengths), [hidden], 1, ["Tanh"], cell, **attributes)


@rule("GRU")
def _gru(
    site: Site,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    def cell(_: int, weights: Array, bias: Array, functions: list[Activation]) -> Cell:
        gate, candidate = functions
        return recurrent.gru_cell(weights, bias, gate, candidate, bool(linear_before_reset))

    defaults = ["Sigmoid", "Tanh"]
    return recur(site, (x, w, r, bias, lengths), [hidden], 3, defaults, cell, **attributes)


@rule("LSTM")
def _lstm(
    site: Site,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    memory: Array | None = None,
    peepholes: Array | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    def cell(side: int, weights: Array, _: Array, functions: list[Activation]) -> Cell:
        gate, candidate, output = functions
        own = None if peepholes is None else peepholes[side].with_shape([3 * weights.shape[1]])
        return recurrent.lstm_cell(
            weights, gate, candidate, output, "iofc", own, bool(input_forget)
        )

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return recur(site, (x, w, r, bias, lengths), [hidden, memory], 4, defaults, cell, **attributes)
