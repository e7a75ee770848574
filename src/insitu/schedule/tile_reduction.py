"""Tiling a reduction into partial results, which are merged after the loop.

    out[i] += f(i, k)     =>     partial[i, j] = 0
                                 for k0 in steps of 8: partial[i, j] += f(i, k0 + j)
                                 out[i] += partial[i, j]

In an `scf.forall`, `j` is the thread instead, which reduces its own tile. Either way this
reorders the reduction.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..dialects import affine, linalg, tensor
from ..dialects.common.slices import Index
from ..ir import AffineMap, Attribute, Block, Builder, Operation, Region, Value
from ..ir.affine import dim
from .combiners import Combiner, combiners, regroup_sums
from .domains import Piece, Structured
from .forall import build_forall
from .nest import Nest, Refusal, with_maps, with_operands
from .shaped import box_of, replace, sizes_of
from .split_reduction import drop_promises, fill_neutral
from .tile import Tile, build_tiles, checked_sizes
from .window import Window

_VERB = "tile the reduction of"


class TiledReduction(NamedTuple):
    fills: list[Operation]
    tile: Tile
    merges: list[Operation]


class _Partial(Structured):
    """The op on partial results, which have one more axis for each loop in `parts`."""

    def __init__(self, op: Operation, sizes: Mapping[int, Index], loops: Collection[int]) -> None:
        super().__init__(Nest.given_to(_VERB, op).op)
        nest, self.steps = self.nest, checked_sizes(self, sizes)
        tiled = [loop for loop in self.steps if self.is_reduction(loop)]
        if not tiled or not set(loops) <= set(tiled):
            raise Refusal(_VERB, op, "each reduction that is to be cut needs a size")
        if not nest.on_tensors or not all(map(nest.covers, op.span("outputs"))):
            raise Refusal(_VERB, op, "its parallel loops do not map one to one onto tensors")
        regroup_sums(op)
        if not (found := combiners(nest)):
            raise Refusal(_VERB, op, "its body does not end in an associative op on the output")
        self.combiners: list[Combiner] = found
        self.parts = {loop: self.steps[loop] for loop in tiled if loop in (loops or tiled)}
        self.by_thread = False
        self.fills: list[Operation] = []

    def outputs(self, builder: Builder) -> list[Value]:
        for output, combiner in zip(self.nest.outputs, self.combiners):
            sizes = [*sizes_of(builder, output), *self.parts.values()]
            blank = tensor.empty(builder, sizes, output.type.element)
            self.fills.append(fill_neutral(builder, combiner, blank))
        return [fill.result for fill in self.fills]

    def restrict(self, builder: Builder, window: Window, outputs: Sequence[Value]) -> Piece:
        plain, _, spans = super().restrict(builder, window, self.nest.outputs)
        threads = dict(zip(self.steps, builder.block.args))
        extra = [(threads[i], 1) if self.by_thread else (0, window[i][1]) for i in self.parts]
        operands, boxes = linalg.inputs(plain)[:], []
        for partial, output, span in zip(outputs, self.nest.outputs, spans):
            span = span or box_of(builder, output, {})
            boxes.append(box_of(builder, partial, dict(enumerate([*zip(*span[:2]), *extra]))))
            shape = span.shape if self.by_thread else None
            operands.append(tensor.extract_slice(builder, partial, boxes[-1], shape))
        if self.by_thread:
            op = with_operands(builder, plain, operands)
        else:
            nest = Nest(plain)
            maps = [*nest.maps[: nest.input_count], *map(self._widened, nest.output_maps)]
            kinds = ["parallel" if i in self.parts else k for i, k in enumerate(nest.iterators)]
            op = with_maps(builder, nest, operands, maps, kinds)
        drop_promises(op)
        replace(plain, plain.results)
        return Piece(op, op.results, boxes)

    def _widened(self, indexing: AffineMap) -> AffineMap:
        return AffineMap(indexing.dim_count, 0, [*indexing.results, *map(dim, self.parts)])

    def merged(self, tile: Tile) -> TiledReduction:
        builder, merges = Builder.before(self.op), []
        partials = tile.loops[0].results
        for partial, output, combiner in zip(partials, self.nest.outputs, self.combiners):
            body = Block([output.type.element] * 2)
            inside = builder.inside(body)
            inside.op("linalg.yield", [inside.value(combiner.op.name, body.args)])
            shape = (*output.type.shape, *partial.type.shape[output.type.rank :])
            merge = builder.op(
                "linalg.reduce",
                [[tensor.cast(builder, partial, partial.type.with_shape(shape))], [output]],
                [output.type],
                regions=[Region([body])],
                dimensions=tuple(range(output.type.rank, len(shape))),
            )
            merges.append(merge)
        replace(self.op, [merge.result for merge in merges])
        return TiledReduction(self.fills, tile, merges)


def tile_reduction(
    op: Operation, sizes: Mapping[int, Index], loops: Collection[int] = ()
) -> TiledReduction:
    """Only the reductions in `loops` get partial results: by default, all that have a size."""
    partial = _Partial(op, sizes, loops)
    return partial.merged(build_tiles(partial, partial.steps)[0][0])


def tile_reduction_forall(
    op: Operation,
    sizes: Mapping[int, Index],
    counts: bool,
    loops: Collection[int] = (),
    mapping: Sequence[Attribute] | None = None,
) -> TiledReduction:
    partial = _Partial(op, sizes, loops)
    if any(partial.is_reduction(loop) for loop in partial.steps.keys() - partial.parts.keys()):
        raise Refusal(_VERB, op, "threads would race along a reduction without partial results")
    partial.by_thread = True
    builder = Builder.before(op)
    for loop, size in partial.parts.items() if not counts else ():
        extent = partial.size(builder, loop)
        partial.parts[loop] = affine.apply(builder, dim(0).ceildiv(dim(1)), [extent, size])
    return partial.merged(build_forall(partial, partial.steps, counts, mapping))
