"""LSTM and SVDF. Their states are variable tensors, which last from call to call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ...layers import norms, recurrent
from ...layers.convolution import add_bias
from ...layers.fixed_point import Factor, clamp, rescale, shift_right
from ..integer_math import short_logistic, short_tanh
from ..site import I8, I16, NONE, TANH, Encoding, Scaled, Site, rule
from .weighted import float_product, integer_product

_GATES = "ifco"  # Input, forget, the candidate for the cell, and output.
_HIDDEN, _CELL = 18, 19  # Among the inputs.
_SHORT = -(1 << 15), (1 << 15) - 1
_GATE_SCALE = np.float32(2.0**-12)


class _Lstm(NamedTuple):
    """Its operands, by gate. Those that it does without are left out."""

    weights: dict[str, Scaled]
    recurrent: dict[str, Scaled]
    peepholes: dict[str, Scaled]
    biases: dict[str, Scaled]
    projection: dict[str, Scaled]  # Its weights and its bias.
    states: dict[str, Scaled]  # Hidden, and the cell.
    norms: dict[str, Scaled]

    @classmethod
    def of(cls, operands: Sequence[Scaled | None]) -> _Lstm:
        rest, groups = iter(operands), (_GATES, _GATES, "ifo", _GATES, "wb", "hc", _GATES)
        return cls(*({k: x for k, x in zip(keys, rest) if x is not None} for keys in groups))


def _activated(x: Array, out: Encoding, activation: int) -> Array:
    return x.builder.apply("tanh", x) if activation == TANH else out.clamped(x, activation)


def _clipped(x: Array, bound: float) -> Array:
    return clamp(x, -bound, bound) if bound > 0 else x


@rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(
    site: Site,
    x: Scaled,
    *operands: Scaled | None,
    fused_activation_function: int = NONE,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
    diagonal_recurrent_tensors: bool = False,
) -> Array:
    lstm = _Lstm.of(operands)
    site.require(not diagonal_recurrent_tensors, "is not supported with diagonal weights")
    site.require(
        len(x.shape) == 3 and len(lstm.states) == 2, "needs an input of rank 3, and states"
    )
    is_whole = lstm.weights.keys() == lstm.recurrent.keys() == lstm.biases.keys() >= set("fco")
    site.require(is_whole, "needs weights, recurrent weights and a bias for each gate")
    if x.is_float:
        clips = cell_clip, proj_clip
        cell = _float_cell(site, lstm, fused_activation_function, clips, asymmetric_quantize_inputs)
    else:
        site.require(fused_activation_function == TANH, "needs tanh as its activation in integers")
        cell = _integer_cell(x, lstm, cell_clip)
    inputs = x.values if time_major else x.values.moveaxis(1, 0)
    sizes = lstm.recurrent["f"].shape[::-1]
    states = [lstm.states[k].values.reshape([inputs.shape[1], n]) for k, n in zip("hc", sizes)]
    outputs, hidden, memory = recurrent.run(cell, inputs, states)
    site.store(_HIDDEN, hidden)
    site.store(_CELL, memory)
    return outputs if time_major else outputs.moveaxis(0, 1)


def _float_cell(
    site: Site, lstm: _Lstm, activation: int, clips: Sequence[float], is_asymmetric: bool
) -> recurrent.Cell:
    def times(x: Array, weights: Scaled) -> Array:
        return float_product(x, weights, recurrent.times, (1,), is_asymmetric)

    def cell(x: Array, states: Sequence[Array]) -> list[Array]:
        def summed(gate: str, seen: Array) -> Array:
            total = times(x, lstm.weights[gate]) + times(states[0], lstm.recurrent[gate])
            if gate in lstm.peepholes:
                total += lstm.peepholes[gate].real() * seen
            if gate in lstm.norms:
                total = norms.standardize(total, -1, 1e-8).values * lstm.norms[gate].real()
            return add_bias(total, lstm.biases[gate].real())

        def opened(gate: str, seen: Array) -> Array:
            return site.builder.apply("logistic", summed(gate, seen))

        memory, kept = states[1], opened("f", states[1])
        taken = opened("i", memory) if "i" in lstm.weights else 1 - kept
        candidate = _activated(summed("c", memory), site.result, activation)
        memory = _clipped(kept * memory + taken * candidate, clips[0])
        hidden = opened("o", memory) * _activated(memory, site.result, activation)
        if weights := lstm.projection.get("w"):
            bias = lstm.projection["b"].real() if "b" in lstm.projection else None
            hidden = _clipped(add_bias(times(hidden, weights), bias), clips[1])
        return [hidden, memory]

    return cell


def _stacked(site: Site, by_gate: dict[str, Scaled]) -> Scaled:
    """The four as one tensor with a scale for each row, so that one product serves all gates."""
    parts = [site.constant(by_gate[gate].values, "its weights") for gate in _GATES]
    site.require(len({(part.shape, part.dtype) for part in parts}) == 1, "has gates that differ")
    scales = [np.resize(by_gate[gate].tensor.scales, len(parts[0])) for gate in _GATES]
    zeros = np.concatenate([by_gate[gate].tensor.zeros for gate in _GATES])
    tensor = by_gate["f"].tensor._replace(scales=np.concatenate(scales), zeros=zeros, axis=0)
    return Scaled(site, tensor, site.builder.constant(np.concatenate(parts)))


def _integer_cell(x: Scaled, lstm: _Lstm, clip: float) -> recurrent.Cell:
    """Gates are summed with 12 bits after the point, and open with 15."""
    site, hidden, memory = x.site, lstm.states["h"], lstm.states["c"]
    is_plain = "i" in lstm.weights and not (lstm.peepholes or lstm.projection or lstm.norms)
    site.require(is_plain, "in integers has no coupled gates, peepholes, projection or norms")
    site.require_types([I8, I16], x, hidden)
    site.require_types([I16], memory)
    weights, own, bias = (
        _stacked(site, each) for each in (lstm.weights, lstm.recurrent, lstm.biases)
    )
    scales, zeros = np.array([_GATE_SCALE]), np.zeros(1, np.int64)
    gates = Encoding(site, memory.tensor._replace(scales=scales, zeros=zeros))
    exponent = round(math.log2(memory.scale)) + 12
    site.require(abs(exponent) < 15, "has a cell whose scale is out of range")

    def product(left: Array, right: Array, real: np.float64, out: Encoding, zero: int = 0) -> Array:
        return rescale(left * right, Factor.of(real), zero, out.range, (-(1 << 30), 1 << 30))

    def cell(row: Array, states: Sequence[Array]) -> list[Array]:
        given = integer_product(x.holding(row), weights, bias.values, recurrent.times, 0, gates)
        fed_back = integer_product(hidden.holding(states[0]), own, None, recurrent.times, 0, gates)
        sums = 3 * clamp(given.astype(ir.I32) + fed_back.astype(ir.I32), *_SHORT)
        taken, kept, candidate, shown = recurrent.split_gates(sums, 4)
        old = product(short_logistic(kept), states[1].astype(ir.I32), np.float64(2**-15), memory)
        new = product(short_logistic(taken), short_tanh(candidate), 2**-30 / memory.scale, memory)
        bound = int(min(clip / memory.scale, _SHORT[1]))
        total = clamp(old + new, *((-bound, bound) if clip > 0 else _SHORT))
        right = max(-exponent, 0)
        seen = short_tanh(shift_right(total * (3 << max(exponent, 0)) + (1 << right >> 1), right))
        output = product(seen, short_logistic(shown), 2**-30 / hidden.scale, hidden, hidden.zero)
        return [output.astype(hidden.element), total.astype(I16)]

    return cell


@rule("SVDF")
def _svdf(
    site: Site,
    x: Scaled,
    features: Scaled,
    times: Scaled,
    bias: Array | None,
    state: Scaled,
    *,
    rank: int = 0,
    fused_activation_function: int = NONE,
    asymmetric_quantize_inputs: bool = False,
) -> Array:
    """Each filter remembers its last features. In integers, TFLite Micro applies no activation."""
    site.require({len(each.shape) for each in (x, features, times)} == {2}, "needs matrices")
    out, batch, (filters, memory) = site.result, x.shape[0], times.shape
    site.require(rank > 0 and filters % rank == 0, f"cannot have the rank {rank}")
    if x.is_float:
        newest = float_product(
            x.values, features, recurrent.times, (1,), asymmetric_quantize_inputs
        )
    else:
        site.require_types([I8], x, features, out)
        # TFLite Micro adds the state's zero point after it has clamped, so the sum may wrap.
        unshifted = Encoding(site, state.tensor._replace(zeros=np.zeros(1, np.int64)))
        newest = integer_product(x, features, None, recurrent.times, 0, unshifted) + state.zero
    remembered = state.values.reshape([batch, filters, memory])[..., 1:]
    remembered = xp.concatenate([remembered, newest[..., None]], -1)
    site.store(4, remembered)
    by_unit = [filters // rank, rank * memory]
    remembered = remembered.reshape([batch, *by_unit])

    def weighted(rows: Array, weights: Array) -> Array:
        return (rows * weights.reshape(by_unit)).sum(-1)

    if x.is_float:
        total = add_bias(weighted(remembered, times.real()), bias)
        return _activated(total, out, fused_activation_function)
    weights = site.builder.constant(site.constant(times.values, "its weights").reshape(by_unit))
    return integer_product(
        state.holding(remembered), times.holding(weights), bias, weighted, 0, out, is_narrow=True
    )
