"""The range of keys that a block of queries has to read, as the program finds it at run time."""

from __future__ import annotations

from typing import NamedTuple

from ...dialects import affine
from ...ir import I1, I32, INDEX, Value
from ...ir.affine import constant, dim
from .axes import Axis
from .masks import Mask
from .terms import Computed, Number, Position, Read, Reduced, Term
from .tiles import Span, Tiles

_MOST = (1 << 31) - 2  # One more still fits an index of 32 bits.


class Seen(NamedTuple):
    """For each query, the first key that it may see, and the last."""

    first: Term
    last: Term


def seen_keys(tiles: Tiles, mask: Mask, key: Axis) -> Seen:
    """The result of a query that may see no key can depend on them all."""

    def choice(limit: float, if_out: int, otherwise: Term) -> Term:
        operands = mask.bias, Number(mask.bias.type, limit)
        is_out = Computed(I1, "arith.cmpf", {"predicate": "ole"}, operands=operands)
        return Computed(I32, "arith.select", operands=(is_out, Number(I32, if_out), otherwise))

    def stored(name: str, left: Term, right: Term) -> Term:
        tile = tiles.store(Computed(I32, name, operands=(left, right)))
        return Read(I32, tile.value, tuple((axis,) for axis in tile.spans))

    place = Computed(I32, "arith.index_cast", operands=(Position(INDEX, (key,)),))
    first = _folded("arith.minsi", _MOST, choice(mask.threshold, _MOST, place), key)
    last = _folded("arith.maxsi", 0, choice(mask.threshold, 0, place), key)
    # A key has to be well above the threshold to outweigh those just below it.
    kept = _folded("arith.maxsi", 0, choice(mask.threshold / 2, 0, Number(I32, _MOST)), key)
    unless_kept = Computed(I32, "arith.subi", operands=(Number(I32, _MOST), kept))
    return Seen(stored("arith.minsi", first, kept), stored("arith.maxsi", last, unless_kept))


def kept_keys(tiles: Tiles, seen: Seen, key: Axis, granule: int) -> Span:
    """Those of all the queries of a tile, in multiples of `granule`."""
    builder, whole = tiles.builder, tiles.spans[key].size

    def extreme(name: str, start: int, term: Term) -> Value:
        for axis in tiles.axes_of(term.axes):
            term = _folded(name, start, term, axis)
        found = builder.value("tensor.extract", [tiles.store(term).value, []], I32)
        return builder.value("arith.index_cast", [found], INDEX)

    first, last = extreme("arith.minsi", _MOST, seen.first), extreme("arith.maxsi", 0, seen.last)
    # These extrema also tell later stages the bounds of a block's scores.
    units = affine.apply(builder, (dim(0) + (granule - 1)) // granule, [whole])
    start = affine.minimum(builder, [dim(0) // granule, dim(1) - 1], [first, units])
    start = affine.maximum(builder, [dim(0), constant(0)], [start])
    count = affine.maximum(builder, [dim(0) // granule - dim(1) + 1, constant(1)], [last, start])
    count = affine.minimum(builder, [dim(0), dim(1) - dim(2), dim(1)], [count, units, start])
    start, count = (affine.apply(builder, dim(0) * granule, [n]) for n in (start, count))
    if not isinstance(whole, int) or whole % granule:
        count = affine.minimum(builder, [dim(0), dim(1) - dim(2)], [count, whole, start])
    return Span(start, count)


def _folded(name: str, start: int, term: Term, axis: Axis) -> Term:
    return Reduced(I32, name, axis, operands=(Number(I32, start), term))
