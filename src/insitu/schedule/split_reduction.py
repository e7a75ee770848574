"""Splitting a reduction into independent partial ones, which can run in the lanes of vectors.

    out[i] += f(i, k)     =>     partial[i, j] = 0
                                 partial[i, k mod 8] += f(i, k)
                                 out[i] += partial[i, j]

This reorders the reduction.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..dialects import linalg
from ..ir import AffineMap, Builder, Operation, Value
from ..ir.affine import dim
from ..provenance import PARTIAL_RESULTS
from .combiners import Combiner, combiners, regroup_sums
from .nest import Nest, Refusal, with_maps
from .shaped import marked, replace, scratch

_PROMISES = {"overflowFlags", "fastmath"}


class SplitReduction(NamedTuple):
    """The loops of `fills` and `merge` are those that the op does not reduce, then the parts."""

    fills: list[Operation]
    partial: Operation
    merge: Operation


def split_reduction(op: Operation, loop: int, ways: int) -> SplitReduction:
    verb = "split the reduction of"
    nest = Nest.given_to(verb, op)
    if not 0 <= loop < len(nest.sizes) or nest.iterators[loop] != "reduction":
        raise Refusal(verb, op, f"loop {loop} is not a reduction")
    if ways < 2:
        raise Refusal(verb, op, f"it takes at least two parts, not {ways}")
    regroup_sums(op)
    if not (found := combiners(nest)):
        raise Refusal(verb, op, "its body does not end in an associative op on the output")
    if not nest.has_plain_operands or not all(
        nest.visits_once(map, nest.parallels) for map in nest.output_maps
    ):
        raise Refusal(verb, op, "its parallel loops do not map one to one onto its outputs")

    builder, folded = Builder.before(op), {loop, *nest.reductions}
    kept = [other for other in range(len(nest.sizes)) if other not in folded]
    sizes = [*(nest.size(builder, parallel) for parallel in kept), ways]
    fills = [fill_neutral(builder, c, scratch(op, sizes, c.term.type)) for c in found]
    spread = AffineMap(len(nest.sizes), 0, [*map(dim, kept), dim(loop) % ways])
    maps = [*nest.maps[: nest.input_count], *[spread] * len(found)]
    operands = [*nest.inputs, *(value for fill in fills for value in _written(fill))]
    partial = with_maps(builder, nest, operands, maps)
    drop_promises(partial)

    count = len(kept) + 1
    loops = [dim(kept.index(i)) if i in kept else 0 for i in range(len(nest.sizes))]
    maps = [map.compose(AffineMap(count, 0, loops)) for map in nest.output_maps]
    iterators = ["parallel"] * len(kept) + ["reduction"]
    merge = merge_parts(builder, found, _written(partial), nest.outputs, maps, iterators)
    replace(op, merge.results)
    return SplitReduction(fills, partial, merge)


def fill_neutral(builder: Builder, combiner: Combiner, storage: Value) -> Operation:
    """Start partial results in new storage."""
    neutral = combiner.neutral(builder, storage.type.element)
    return linalg.fill(builder, neutral, marked(storage, PARTIAL_RESULTS))


def merge_parts(
    builder: Builder,
    found: Sequence[Combiner],
    parts: Sequence[Value],
    outputs: Sequence[Value],
    output_maps: Sequence[AffineMap],
    iterators: Sequence[str],
) -> Operation:
    """The op that folds partial results, which have an axis for each loop, into the outputs."""

    def combine(inside: Builder, arguments: list[Value]) -> list[Value]:
        pairs = zip(found, arguments[len(found) :], arguments)
        return [inside.value(combiner.op.name, [total, part]) for combiner, total, part in pairs]

    maps = [*[AffineMap.identity(len(iterators))] * len(found), *output_maps]
    return linalg.build_generic(builder, parts, outputs, maps, iterators, combine)


def drop_promises(partial: Operation) -> None:
    """A part may overflow where the whole does not, and may start from NaN or an infinity."""
    for result in partial.body.terminator.operands:
        if result.op is not None:
            result.op.props |= dict.fromkeys(result.op.props.keys() & _PROMISES, frozenset())


def _written(op: Operation) -> list[Value]:
    return list(op.results or linalg.outputs(op))
