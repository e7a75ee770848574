"""ONNX Runtime's fused layers with quantized weights, over the rules of their float forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ... import arrays as xp
from ...arrays import Array
from ...layers import recurrent
from ...layers.recurrent import Activation, Cell
from ..site import RULES, Site, rule
from .attention import attend_to_projections
from .quantized import dynamic_product, scaled_product, to_reals
from .recurrent import recur


@rule("com.microsoft.QAttention")
def _attention(
    site: Site,
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    all = scaled_product(site, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_to_projections(site, all, mask, past, None, **attributes)


@rule("com.microsoft.QEmbedLayerNormalization")
def _embed_layer_norm(
    site: Site, words: Array, segments: Array | None, *rest: Array | None, epsilon: float = 1e-12
) -> Any:
    """`rest` has three tables and the norm's two weights, a mask, their scales and their zeros."""
    site.require(len(rest) == 16, "needs 18 inputs")
    reals = []
    for place, (q, scale, zero) in enumerate(zip(rest[:5], rest[6:11], rest[11:])):
        site.require(place == 2 or q is not None, f"needs its input {place + 2}")
        site.require(q is None or scale is not None, f"needs a scale for its input {place + 2}")
        reals.append(None if q is None or scale is None else to_reals(q, scale, zero))
    embed = RULES["com.microsoft.EmbedLayerNormalization"]
    return embed(site, words, segments, *reals, rest[5], epsilon=epsilon)[:2]


@rule("com.microsoft.DynamicQuantizeLSTM")
def _lstm(
    site: Site,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    hidden: Array | None,
    memory: Array | None,
    peepholes: Array | None,
    w_scale: Array,
    w_zero: Array,
    r_scale: Array,
    r_zero: Array,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    """The whole input gets one scale, and so does the hidden state at each step."""
    if lengths is not None:  # Steps beyond the longest sequence have no part in the scale.
        site.require(x.ndim == 3 and not attributes.get("layout"), "needs time as its first axis")
        x = xp.where((site.builder.iota([x.shape[0]]) < lengths.max())[:, None, None], x, 0)

    def product(side: int, scale: Array, zero: Array) -> Callable[[Array, Array], Array]:
        return lambda a, weights: dynamic_product(site, a, weights.mT, scale[side], zero[side])

    def cell(side: int, weights: Array, _: Array, functions: list[Activation]) -> Cell:
        gate, candidate, output = functions
        own = None if peepholes is None else peepholes[side].with_shape([3 * weights.shape[1]])
        times = product(side, r_scale, r_zero)
        return recurrent.lstm_cell(
            weights, gate, candidate, output, "iofc", own, bool(input_forget), times
        )

    return recur(
        site,
        (x, w.mT, r.mT, bias, lengths),
        [hidden, memory],
        4,
        ["Sigmoid", "Tanh", "Tanh"],
        cell,
        lambda side: product(side, w_scale, w_zero),
        recurrent.run if lengths is None else partial(_run_from_the_start, site.wants(0)),
        **attributes,
    )


def _run_from_the_start(
    clears: bool,
    cell: Cell,
    inputs: Array,
    states: Sequence[Array],
    is_reversed: bool,
    lengths: Array,
) -> Sequence[Array]:
    """The sequences share a scale, so it matters which steps meet. In ONNX Runtime all of them
    start together, in either direction. If it `clears`, one that has ended counts as zeros."""
    time = inputs.builder.iota([inputs.shape[0]])[:, None]

    def in_order(x: Array) -> Array:
        at = xp.where(time < lengths, lengths - 1 - time, time)
        return xp.take_along_axis(x, at[..., None], 0) if is_reversed else x

    def step(x: Array, old: Sequence[Array]) -> Sequence[Array]:
        return cell(x[:, :-1], [old[0] * x[:, -1:] if clears else old[0], *old[1:]])

    counts = (time <= lengths).astype(inputs.element)[..., None]
    given = xp.concatenate([in_order(inputs), counts], 2)
    outputs, *lasts = recurrent.run(step, given, states, False, lengths)
    return [in_order(outputs), *lasts]
