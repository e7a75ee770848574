"""What ONNX Runtime's optimizer fuses, attention aside. The pipeline fuses the parts again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ..site import RULES, Site, rule
from .norms import layer_norm, rms_norm
from .recurrent import activations_of
from .windows import convolve


def _plus(x: Array, *others: Array | None) -> Array:
    return sum((other for other in others if other is not None), x)


@rule("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def _gelu(site: Site, x: Array, bias: Array | None = None) -> Any:
    return RULES["Gelu"](site, _plus(x, bias))


@rule("com.microsoft.FastGelu")
def _fast_gelu(site: Site, x: Array, bias: Array | None = None) -> Any:
    return RULES["Gelu"](site, _plus(x, bias), approximate="tanh")


@rule("com.microsoft.QuickGelu")
def _quick_gelu(site: Site, x: Array, *, alpha: float = 1.702) -> Any:
    return RULES["Swish"](site, x, alpha=alpha)


@rule("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(
    site: Site,
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _plus(x.widened(), skip, bias)
    found, *statistics = layer_norm(site, total, scale, shift, epsilon=epsilon)
    return found.astype(x.element), *statistics, total.astype(x.element)


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    site: Site,
    x: Array,
    skip: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _plus(x.widened(), skip, bias)
    found, inverse = rms_norm(site, total, scale, epsilon=epsilon)
    return found, site.builder.zeros(inverse.shape, ir.F32), inverse, total.astype(x.element)


@rule("com.microsoft.EmbedLayerNormalization")
def _embed_layer_norm(
    site: Site,
    words: Array,
    segments: Array | None,
    word_table: Array,
    position_table: Array,
    segment_table: Array | None,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    positions: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # Whether anything reads the lengths.
) -> tuple[Array, ...]:
    builder, rows = site.builder, []
    site.require(words.ndim == 2, "needs a matrix of tokens")
    site.require((segments is None) == (segment_table is None), "needs segments and their table")
    positions = builder.iota(words.shape[1:]) if positions is None else positions
    for at, table in ((words, word_table), (positions, position_table), (segments, segment_table)):
        if at is not None and table is not None:
            builder.require_within(at, 0, table.shape[0])
            rows.append(xp.take(table, at).widened())
    total = _plus(*rows)
    found = layer_norm(site, total, scale, shift, epsilon=epsilon)[0]
    lengths = (
        builder.zeros(words.shape[:1], ir.I32)
        if mask is None
        else (mask == 1).astype(ir.I32).sum(1)
    )
    return found.astype(word_table.element), lengths, total.astype(word_table.element)


@rule("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(
    _: Site,
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    a, b = a.moveaxis(0, -2) if transBatchA else a, b.moveaxis(0, -2) if transBatchB else b
    found = a.matmul(b, (bool(transA) and a.ndim > 1, bool(transB) and b.ndim > 1))
    return found if alpha == 1 else found * alpha


def _activated(site: Site, x: Array, name: str, numbers: Sequence[float]) -> Any:
    if name == "Clip":
        return RULES[name](site, x, *numbers)
    if name == "HardSwish":
        return RULES[name](site, x)
    return activations_of(site, [name], numbers[:1], numbers[1:])[0](x) if name else x


@rule("com.microsoft.FusedConv")
def _fused_conv(
    site: Site,
    x: Array,
    w: Array,
    bias: Array | None = None,
    addend: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Any:
    found = _plus(convolve(site, x, w, bias, **attributes), addend)
    return _activated(site, found, activation, activation_params)


@rule("com.microsoft.FusedGemm")
def _fused_gemm(site: Site, a: Array, b: Array, c: Array | None = None, **attributes: Any) -> Any:
    name, keys = attributes.pop("activation", ""), ("alpha", "beta", "gamma")
    given = {key: attributes.pop(f"activation_{key}", None) for key in keys}
    found = RULES["Gemm"](site, a, b, c, **attributes)
    numbers = {key: number for key, number in given.items() if number is not None}
    site.require(name in RULES or not name, f"is not supported with the activation {name!r}")
    return RULES[name](site, found, **numbers) if name else found
