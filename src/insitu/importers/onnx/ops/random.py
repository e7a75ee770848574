"""Random ops. Each node has a generator of its own in the program's state."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from .... import ir
from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array
from ...layers.random import Generator
from ..site import Site, rule


def _generator(site: Site, seed: float | None) -> Generator:
    module = site.builder.function.parent_op
    assert module is not None
    key = None if seed is None else struct.unpack("<q", struct.pack("<d", seed))[0]
    return Generator(site.builder, module, key)


def _form(
    site: Site, like: Array | None, shape: Sequence[int], dtype: int | None
) -> tuple[Sequence[Size], ir.Type]:
    element = like.element if like is not None and dtype is None else site.element(dtype or 1)
    site.require(isinstance(element, ir.FloatType), f"cannot draw numbers of the type '{element}'")
    return site.shape(shape, "its shape") if like is None else like.shape, element


@rule("RandomUniform", "RandomUniformLike")
def _uniform(
    site: Site,
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Array:
    sizes, element = _form(site, like, shape, dtype)
    return (_generator(site, seed).uniform(sizes, element) * (high - low) + low).astype(element)


@rule("RandomNormal", "RandomNormalLike")
def _normal(
    site: Site,
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Array:
    sizes, element = _form(site, like, shape, dtype)
    return (_generator(site, seed).normal(sizes, element) * scale + mean).astype(element)


@rule("Bernoulli")
def _bernoulli(
    site: Site, p: Array, *, dtype: int | None = None, seed: float | None = None
) -> Array:
    drawn = _generator(site, seed).uniform(p.shape, p.element) < p
    return drawn.astype(p.element if dtype is None else site.element(dtype))


@rule("Multinomial")
def _multinomial(
    site: Site, logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Array:
    site.require(logits.ndim == 2 and sample_size >= 0, "needs a matrix and a number of samples")
    return _generator(site, seed).categorical(logits, sample_size).astype(site.element(dtype))


@rule("Dropout")
def _dropout(
    site: Site,
    x: Array,
    ratio: Array | float | None = None,
    training: Array | None = None,
    *,
    seed: int | None = None,
) -> tuple[Array, Array]:
    builder = site.builder
    if training is None or site.known(training) == 0:
        return x, builder.full(x.shape, 1, ir.I1 if site.version >= 10 else x.element)
    wide = x.widened()
    ratio = builder.array(0.5 if ratio is None else ratio, wide.element).reshape([])
    ratio = xp.where(training.reshape([]), ratio, 0)
    builder.require((ratio >= 0) & (ratio < 1), "needs a ratio from 0 up to 1")
    kept = _generator(site, seed).uniform(x.shape, x.element) >= ratio
    return (wide * kept * (1 / (1 - ratio))).astype(x.element), kept
