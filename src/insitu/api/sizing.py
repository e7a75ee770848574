"""The memory that a call needs, from the shapes of its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.indices.sizes import dims_in, evaluate
from ..errors import InputError
from ..ir import byte_size, is_unranked
from ..runtime.memory import Array
from .image import Image

Shapes = tuple[tuple[int, ...] | None, ...]

_MOST_BYTES = 1 << 62
_MOST_REMEMBERED = 256


class Sizes(NamedTuple):
    arena_bytes: int
    shapes: Shapes  # Of the results. None for one whose shape depends on data.


class Sizer:
    def __init__(self, image: Image) -> None:
        self._types, self._planned = image.signature.results, image.out_results
        self._donated, self._arena = image.donated, image.arena_bytes
        sizes = [self._arena, *(size for shape in self._planned.values() for size in shape)]
        donors = [
            (donor, axis)
            for position, donor in self._donated.items()
            if not self._types[position].is_static and not is_unranked(self._types[position])
            for axis in range(self._types[position].rank)
        ]
        self._places = list(dict.fromkeys([*dims_in(sizes), *donors]))
        self._known: dict[tuple[int, ...], Sizes] = {}

    def __call__(self, arguments: Sequence[Array]) -> Sizes:
        dims = tuple([arguments[i].shape[axis] for i, axis in self._places])
        if (sizes := self._known.get(dims)) is None:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            sizes = self._known[dims] = self._compute(dims)
        return sizes

    def _compute(self, dims: tuple[int, ...]) -> Sizes:
        given = dict(zip(self._places, dims))
        shapes: list[tuple[int, ...] | None] = []
        try:
            (arena_bytes,) = evaluate([self._arena], lambda *place: given[place])
            for position, type in enumerate(self._types):
                if position in self._planned:
                    shape = tuple(evaluate(self._planned[position], lambda *place: given[place]))
                    if math.prod(filter(None, shape)) * byte_size(type.element) > _MOST_BYTES:
                        raise OverflowError
                    shapes.append(shape)
                elif type.is_static:
                    shapes.append((*type.static_shape, *type.element.static_shape))
                elif (self._donated.get(position), 0) in given and not is_unranked(type):
                    shapes.append(
                        tuple(given[self._donated[position], i] for i in range(type.rank))
                    )
                else:
                    shapes.append(None)
        except OverflowError:
            raise InputError("for arguments of these shapes, a buffer is too large") from None
        return Sizes(arena_bytes, tuple(shapes))
