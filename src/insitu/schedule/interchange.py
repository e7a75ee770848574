"""Reordering the loops of a structured op."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import AffineMap, Builder, Operation
from .nest import Nest, Refusal, index_ops, with_maps
from .shaped import replace


def interchange(op: Operation, order: Sequence[int]) -> Operation:
    """A generic op whose loop `i` is loop `order[i]` of `op`."""
    nest = Nest.given_to("interchange", op)
    count = len(nest.sizes)
    if sorted(order) != list(range(count)):
        raise Refusal("interchange", op, f"{list(order)} is no permutation of its {count} loops")
    renamed = AffineMap.projection(count, [order.index(loop) for loop in range(count)])
    maps = [map.compose(renamed) for map in nest.maps]
    iterators = [nest.iterators[loop] for loop in order]
    result = with_maps(Builder.before(op), nest, op.operands, maps, iterators)
    for index in index_ops(result):
        index.props["dim"] = order.index(index.props["dim"])
    replace(op, result.results)
    return result
