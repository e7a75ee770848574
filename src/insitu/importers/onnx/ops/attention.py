"""Attention and rotary embeddings, in ONNX's form and in those of ONNX Runtime's optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import ir
from ....analysis.indices import Size, folded, maximum
from ... import arrays as xp
from ...arrays import Array, Operand
from ...layers.attention import attend, band, merge_heads, rotate, split_heads
from ..site import Site, rule

_FILTER = -10000.0  # What ONNX Runtime adds to the score of a key that is masked.


def _after(past: Array | None, new: Array) -> Array:
    return new if past is None else xp.concatenate([past, new], 2)


def _for_examples(numbers: Array) -> Array:
    """One for each example, to broadcast over its scores."""
    return numbers.reshape([numbers.size, 1, 1, 1])


@rule("Attention")
def _attention(
    site: Site,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    scale: float | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Array, ...]:
    site.one_of(qk_matmul_output_mode, "output mode", 0, 1, 2, 3)
    site.require((past_key is None) == (past_value is None), "needs both past keys and values")
    site.require(past_key is None or lengths is None, "cannot have both a past and key lengths")
    if is_merged := query.ndim == 3:
        query = split_heads(query, q_num_heads)
        key, value = (split_heads(x, kv_num_heads) for x in (key, value))
    site.require(query.ndim == key.ndim == value.ndim == 4, "needs inputs of rank 3, or of rank 4")
    key, value = _after(past_key, key), _after(past_value, value)
    keys, masks = key.shape[2], []
    offset: Operand = 0 if past_key is None else past_key.shape[2]
    if mask is not None:
        widths = [*[(0, 0)] * (mask.ndim - 1), (0, folded(keys - mask.shape[-1]))]
        site.at_most(mask.shape[-1], keys, "has a mask that is longer than its keys")
        lowest = xp.value_range(mask.element).lowest
        masks.append(mask if mask.shape[-1] == keys else xp.pad(mask, widths, lowest))
    if lengths is not None:
        masks.append(site.builder.iota([keys]) < _for_examples(lengths))
        offset = _for_examples(lengths) - query.shape[2]
    before, after = (size if size >= 0 else None for size in (left_window_size, right_window_size))
    masks.append(band(query, keys, offset, before, 0 if is_causal else after))
    wide = query.astype(ir.F64) if site.element(softmax_precision) is ir.F64 else query
    values, *stages = attend(wide, key, value, *masks, scale=scale, softcap=softcap)
    values, shown = (x.astype(query.element) for x in (values, stages[qk_matmul_output_mode]))
    return merge_heads(values) if is_merged else values, key, value, shown


def _rotated(
    site: Site, x: Array, tables: Sequence[Array], positions: Array | None, half: Size, paired: int
) -> Array:
    """`x` is split into heads. Without `positions`, the tables have a row for each token."""
    if positions is not None:
        site.builder.require_within(positions, 0, tables[0].shape[0])
        tables = [xp.take(table, positions) for table in tables]
    site.require(x.ndim == 4 and tables[0].ndim == 3, "has inputs whose ranks do not fit")
    site.at_most(half, tables[0].shape[-1], "has too few angles")
    cosines, sines = (table[:, None, :, :half] for table in tables)
    return rotate(x, cosines, sines, bool(paired))


@rule("RotaryEmbedding")
def _rotary_embedding(
    site: Site,
    x: Array,
    cosines: Array,
    sines: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: Size = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    found = _rotated(site, heads, [cosines, sines], positions, half, interleaved)
    return merge_heads(found) if x.ndim == 3 else found


@rule("com.microsoft.RotaryEmbedding")
def _runtime_rotary_embedding(
    site: Site,
    x: Array,
    positions: Array,
    cosines: Array,
    sines: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Array:
    site.require(scale == 1 and not is_packed_batching, "is not supported scaled or packed")
    if positions.ndim < 2:  # That of the first token.
        positions = positions.reshape([1, 1]) + site.builder.iota([x.shape[-2]])
    turned = rotary_embedding_dim or 2 * site.static(cosines.shape[-1:], "its number of angles")[0]
    heads = num_heads or x.shape[-1] // turned
    return _rotary_embedding(
        site, x, cosines, sines, positions,
        interleaved=interleaved, num_heads=heads, rotary_embedding_dim=turned,
    )  # fmt: skip


def _padding_bias(site: Site, mask: Array | None, key: Array, filter: float) -> Array | None:
    """From flags for the keys, or from each example's end and perhaps then each one's start."""
    if mask is None:
        return None
    (batch, _, keys, _), builder = key.shape, site.builder
    site.require(1 <= mask.ndim <= 3, f"is not supported with a mask of rank {mask.ndim}")
    if mask.ndim > 1:
        counts = (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    else:
        count, at = builder.array(mask.size, ir.I64), builder.iota([keys])
        has_starts = count == 2 * batch
        builder.require(has_starts | (count == batch), "needs one or two bounds for each example")
        ends, starts = (xp.take(mask, builder.iota([batch]) + first) for first in (0, batch))
        counts = (at < _for_examples(ends)) & (~has_starts | (at >= _for_examples(starts)))
    return xp.where(counts, builder.array(0, ir.F32), filter)


@rule("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    site: Site,
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    score_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    *shared_cache: Array | None,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
) -> tuple[Array, ...]:
    site.require(not shared_cache, "is not supported with a cache that past and present share")
    if key is None or value is None:  # They are packed along the axis after the heads.
        packed = query if key is None else key
        site.require(packed.ndim == 5, "needs keys and values")
        parts = [merge_heads(packed[..., i, :].moveaxis(2, 1)) for i in (0, -2, -1)]
        query, key, value = parts[0] if key is None else query, *parts[1:]
    if bias is not None:
        width = query.shape[-1]
        query = query + bias[:width]
        if key.ndim == 3:  # Keys and values that are split into heads have theirs already.
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    query, key, value = (
        x if x.ndim == 4 else split_heads(x, num_heads) for x in (query, key, value)
    )
    offset = 0 if past_key is None else past_key.shape[2]
    key, value = _after(past_key, key), _after(past_value, value)
    if unidirectional:
        site.builder.require_equal(offset + query.shape[2], key.shape[2], "queries and new keys")
    padding = _padding_bias(site, mask, key, mask_filter_value)
    causal = band(query, key.shape[2], offset, None, 0 if unidirectional else None)
    found = attend(query, key, value, padding, score_bias, causal, scale=scale or None)
    return merge_heads(found.values), key, value, found.masked.astype(query.element)


@rule("com.microsoft.Attention")
def _projected_attention(
    site: Site,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    score_bias: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    all = x @ weights if bias is None else x @ weights + bias
    return attend_to_projections(site, all, mask, past, score_bias, **attributes)


def attend_to_projections(
    site: Site,
    all: Array,
    mask: Array | None,
    past: Array | None,
    score_bias: Array | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[Size] = (),
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Array, ...]:
    site.require(not (do_rotary or rotary_embedding_dim), "is not supported with rotation")
    site.require(not past_present_share_buffer, "is not supported with a shared cache")
    first, second, third = qkv_hidden_sizes or [all.shape[-1] // 3] * 3
    site.builder.require_equal(first + second + third, all.shape[-1], "hidden sizes")
    parts = all[..., :first], all[..., first : first + second], all[..., first + second :]
    cached = (None, None) if past is None else (past[0], past[1])
    found, key, value, _ = _multi_head_attention(
        site, *parts, None, mask, score_bias, *cached, num_heads=num_heads, scale=scale,
        mask_filter_value=mask_filter_value, unidirectional=unidirectional,
    )  # fmt: skip
    return (found, xp.stack([key, value])) if site.wants(1) else (found,)


def _appended(past: Array | None, new: Array, starts: Array, size: Size) -> Array:
    """A cache of that size. Each example has its past up to its start, then `new`, then zeros."""
    batch, heads, tokens, features = new.shape
    at = new.builder.iota([batch, 1, size, 1], 2) - starts
    found = xp.where((at >= 0) & (at < tokens), xp.take_along_axis(new, at, 2), 0)
    if past is None:
        return found
    past = past.with_shape([batch, heads, past.shape[2], features], "sizes of keys and their past")
    return xp.where(
        at < 0, xp.pad(past, [(0, 0), (0, 0), (0, size - past.shape[2]), (0, 0)]), found
    )


@rule("com.microsoft.GroupQueryAttention")
def _group_query_attention(
    site: Site,
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_keys: Array,
    total: Array,
    cosines: Array | None = None,
    sines: Array | None = None,
    positions: Array | None = None,
    score_bias: Array | None = None,
    sinks: Array | None = None,
    *others: Array | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    causal: int = 1,
    **more: object,
) -> tuple[Array, ...]:
    asked = [
        name for name, given in more.items() if given not in (0, "NONE") and "epsilon" not in name
    ]
    site.require(not asked, f"is not supported with the attribute {''.join(asked[:1])!r}")
    site.require(not others, "is not supported with a quantized cache, norms or query lengths")
    site.one_of(qk_output, "output mode", 0, 1, 2)
    if key is None or value is None:
        all, end = split_heads(query, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        query, key, value = all[:, :num_heads], all[:, num_heads:end], all[:, end:]
    else:
        query = split_heads(query, num_heads)
        key, value = (split_heads(x, kv_num_heads) for x in (key, value))
    builder, (batch, _, tokens, _) = site.builder, query.shape
    (longest,), kept = site.shape(total, "its length"), 0 if past_key is None else past_key.shape[2]
    size = longest if builder.is_natural(longest - kept) else folded(maximum(longest, kept))
    ends = last_keys.reshape([batch, 1, 1, 1]) + 1
    # A first prompt is padded at its end, so it starts at 0 whatever its length.
    starts = xp.where(builder.array(longest, ir.I64) == tokens, 0, ends - tokens)
    fits = (starts >= 0) & (starts <= kept) & (starts + tokens <= size)
    builder.require(fits.all(), "has lengths that do not fit its cache")
    if do_rotary:
        if cosines is None or sines is None:
            raise site.error("needs cosines and sines to rotate by")
        if positions is None:
            positions = starts.reshape([batch, 1]) + builder.iota([tokens])
        query, key = (
            _rotated(site, x, [cosines, sines], positions, cosines.shape[-1], rotary_interleaved)
            for x in (query, key)
        )
    key, value = _appended(past_key, key, starts, size), _appended(past_value, value, starts, size)
    before = local_window_size - 1 if local_window_size > 0 else None
    masks = [builder.iota([size]) < ends, band(query, size, starts, before, 0 if causal else None)]
    if score_bias is not None:
        masks.append(xp.pad(score_bias, [*[(0, 0)] * 3, (0, size - score_bias.shape[-1])]))
    sink = (
        sinks.reshape([num_heads, 1, 1])
        if sinks is not None
        else 0.0
        if smooth_softmax == 1
        else None
    )
    found = attend(query, key, value, *masks, scale=scale or None, softcap=softcap, sink=sink)
    scores = xp.where(masks[0] & masks[1], found.masked, 0)
    shown = [(scores, found.weights)[qk_output - 1][..., :longest]] if qk_output else []
    return merge_heads(found.values), key, value, *(x.astype(query.element) for x in shown)
