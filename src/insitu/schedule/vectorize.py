"""Vectorization: a structured op becomes transfers and ops on n-D vectors, with no loop.

The vectors have a dimension for each loop that may run more than once. Where a loop's size is not
known to be the vector's, transfers are masked. The window of a convolution is unrolled.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..analysis.indices import Prover, lane_count
from ..dialects import arith, vector
from ..dialects.common.slices import Index, Slice, index_value
from ..dialects.vector.building import lanes_along
from ..dialects.vector.types import Dimension
from ..ir import F32, F64, AffineMap, Builder, Operation, Value, VectorType, affine
from . import lanes as body_lanes
from .aliasing import has_independent_buffers
from .combiners import Combiner, combiners
from .lanes import Lanes
from .nest import Nest, Refusal, body_ops, linear, panel
from .shaped import erase_unused, replace, take


class _Walk(NamedTuple):
    """How the lanes move through an operand."""

    starts: list[int]  # For each axis.
    axes: dict[int, int]  # For each loop that moves.
    steps: dict[int, int]
    panels: dict[int, tuple[int, int]]  # If a loop spans several: their axis, and their width.


class Promises(NamedTuple):
    """What the author of a schedule may vouch for, beyond what the program shows."""

    separate_buffers: bool = False  # Memrefs that are different values do not overlap.
    exact_sizes: bool = False  # Each dynamic size is the vector's, so it needs no mask.


_NO_PROMISES = Promises()


def vectorize(
    op: Operation,
    sizes: Mapping[int, int] | None = None,
    scalable: Container[int] = (),
    fuse_multiply_add: bool = False,
    *,
    promises: Promises = _NO_PROMISES,
    as_asked: bool = False,
    flat: bool = False,
) -> None:
    """`sizes` bounds each loop that is not static, and gives the order of the vectors' dimensions.

    Along a loop in `scalable`, the size is multiplied by `vscale`. A reduction that spans several
    lanes is reordered. `fuse_multiply_add` lets a sum of products round once for each term. With
    `as_asked`, the sizes are a user's: one that cannot be proved to suffice is asserted at run
    time, and even a single element is written as a vector.
    """
    nest = Nest.given_to("vectorize", op)
    if reason := body_lanes.obstacle(op):
        raise Refusal("vectorize", op, reason)
    if not nest.has_plain_operands:
        raise Refusal("vectorize", op, "its operands are not all dense tensors or all memrefs")
    if not has_independent_buffers(nest) and not (promises.separate_buffers and _distinct(nest)):
        raise Refusal("vectorize", op, "what it writes may overlap another operand")
    dims = vector_dimensions(nest, sizes or {}, scalable)
    refuse_under_set_vl(op, dims.values())
    outputs = op.span("outputs")
    used = {i: map for i, map in enumerate(nest.maps) if i in outputs or nest.reads(i)}
    window = _window(nest, used.values(), dims)
    dims = {loop: dim for loop, dim in dims.items() if loop not in window}
    walks = {position: _walk(nest, map, dims) for position, map in used.items()}
    written = {frozenset(walks[position].axes) for position in outputs}
    if len(written) != 1 or any(walks[i].steps or walks[i].panels for i in outputs):
        raise Refusal("vectorize", op, "its outputs are strided, or differ in their loops")
    kept = [loop for loop in dims if loop in next(iter(written))]
    folds = combiners(nest) if len(kept) < len(dims) else []
    if folds is None:
        raise Refusal("vectorize", op, "its body does not end in an associative op on the output")

    builder = Builder.before(op)
    ragged = {
        loop
        for loop, dim in dims.items()
        if dim != (nest.sizes[loop], False) and (nest.sizes[loop] or not promises.exact_sizes)
    }
    for loop in sorted(ragged) if as_asked else ():
        assert_fits(builder, nest.size(builder, loop), dims[loop])
    lanes, results = Lanes(builder, nest, dims, ragged, flat), list[Value]()
    for point in itertools.product(*map(range, window.values())):
        lanes.point = dict(zip(window, point))
        for position, walk in walks.items():
            argument, operand = op.body.args[position], op.operands[position]
            if results and position in outputs:
                lanes.values[argument] = results[position - nest.input_count]
            elif nest.reads(position):
                if any(point):
                    walk = _walk(nest, _shifted(used[position], lanes.point), dims)
                loops = kept if position in outputs else list(dims)
                lanes.values[argument] = _read(lanes, operand, walk, loops)
        if folds:
            results = _reduce(lanes, folds, kept)
        else:
            results = _map(lanes, fuse_multiply_add and bool(dims))
    if as_asked and not dims:
        replace(op, _store_single_lanes(lanes, results, [walks[i] for i in outputs]))
        return
    stores = [
        lanes.store(result, op.operands[i], _starts(lanes, walks[i]), walks[i].axes, kept)
        for result, i in zip(results, outputs)
    ]
    replace(op, [result for store in stores for result in store.results])
    erase_unused(lanes.values.values())


def _store_single_lanes(lanes: Lanes, scalars: list[Value], walks: list[_Walk]) -> list[Value]:
    builder, results = lanes.builder, []
    for scalar, dest, walk in zip(scalars, lanes.nest.outputs, walks):
        lane = builder.value("vector.broadcast", [scalar], VectorType((), scalar.type))
        results += vector.transfer_write(builder, lane, dest, _starts(lanes, walk)).results
    return results


def is_under_set_vl(op: Operation) -> bool:
    return any(outer.name == "vector.set_vl" for outer in op.ancestors())


def refuse_under_set_vl(op: Operation, dims: Iterable[Dimension]) -> None:
    if any(flag for _, flag in dims) and is_under_set_vl(op):
        raise Refusal("vectorize", op, "the 'vector.set_vl' around it would limit its vectors")


def assert_fits(builder: Builder, extent: Index, dim: Dimension) -> None:
    """Elements beyond the vector would be left out silently."""
    prover = Prover()
    if not prover.at_least(lane_count(*dim), prover.form(extent)):
        sizes = [index_value(builder, size) for size in (extent, lanes_along(builder, dim))]
        fits = builder.value("arith.cmpi", sizes, predicate="sle")
        spelled = f"[{dim[0]}]" if dim[1] else dim[0]
        builder.op("cf.assert", [fits], msg=f"a size exceeds its vector size, {spelled}")


def vectorize_within(
    op: Operation, bounds: Mapping[int, int], scalable: Container[int] = (), fuses: bool = False
) -> None:
    """With the op's own sizes where those are static and not scalable, and else the bounds."""
    extents = Nest(op).sizes
    sizes = {loop: n if loop in scalable else extents[loop] or n for loop, n in bounds.items()}
    vectorize(op, sizes, scalable, fuses)


def vector_dimensions(
    nest: Nest, sizes: Mapping[int, int], scalable: Container[int]
) -> dict[int, Dimension]:
    dims = {}
    for loop in {**sizes, **dict.fromkeys(nest.loops)}:
        if not 0 <= loop < len(nest.sizes):
            raise Refusal("vectorize", nest.op, f"it has no loop {loop}")
        extent = nest.sizes[loop]
        size = sizes.get(loop, extent)
        if size is None:
            raise Refusal("vectorize", nest.op, f"loop {loop} is dynamic and has no vector size")
        if size < 1:
            raise Refusal("vectorize", nest.op, f"the vectors for loop {loop} would be empty")
        if extent is not None and extent > size and loop not in scalable:
            raise Refusal("vectorize", nest.op, f"loop {loop} has size {extent}, more than {size}")
        if (extent, size, loop in scalable) != (1, 1, False):
            dims[loop] = size, loop in scalable
    return dims


def _distinct(nest: Nest) -> bool:
    """Whether no output is also an operand that is walked in another way."""
    pairs = list(zip(nest.op.operands, nest.maps))
    return not any(
        operand is output and (map is not output_map or nest.reductions)
        for position, (output, output_map) in enumerate(pairs[nest.input_count :], nest.input_count)
        for operand, map in pairs[:position]
    )


def _window(nest: Nest, maps: Iterable[AffineMap], dims: Container[int]) -> dict[int, int]:
    """The sizes of the loops that slide a convolution's window. They are unrolled."""
    window = {}
    for expr in (expr for map in maps for expr in map.results if not expr.is_leaf):
        moving = [loop for loop in expr.dims() if loop in dims]
        for loop in moving if len(moving) > 1 else ():
            is_written = any(loop in map.dims() for map in nest.output_maps)
            if (size := nest.sizes[loop]) and not is_written:
                window[loop] = size
    return dict(sorted(window.items()))


def _shifted(map: AffineMap, point: Mapping[int, int]) -> AffineMap:
    loops = [affine.dim(i) + point.get(i, 0) for i in range(map.dim_count)]
    return AffineMap(map.dim_count, 0, [expr.substitute(loops) for expr in map.results])


def _walk(nest: Nest, map: AffineMap, dims: Mapping[int, Dimension]) -> _Walk:
    walk = _Walk([], {}, {}, {})
    for axis, expr in enumerate(map.results):
        form = linear(expr)
        if found := panel(expr):
            size, is_scalable = dims.get(found[0], (1, False))
            if size <= found[1] and not is_scalable:  # The lanes stay within the first panel.
                form = {found[0]: 1} if expr.kind == "mod" else {}, 0
            elif _spans_panels(nest, map, dims, *found):
                form = {found[0]: 1} if expr.kind == "mod" else {}, 0
                walk.panels.update({} if expr.kind == "mod" else {found[0]: (axis, found[1])})
        moving = [loop for loop in form[0] if loop in dims] if form else []
        if form is None or len(moving) > 1 or not walk.axes.keys().isdisjoint(moving):
            raise Refusal("vectorize", nest.op, f"no transfer follows '{expr.spell()}' in {map}")
        walk.starts.append(form[1])
        for loop in moving:
            walk.axes[loop] = axis
            if form[0][loop] != 1:
                walk.steps[loop] = form[0][loop]
    return walk


def _spans_panels(
    nest: Nest, map: AffineMap, dims: Mapping[int, Dimension], loop: int, width: int
) -> bool:
    """Whether the vectors' last dimension alone moves, through whole rows of packed panels."""
    exprs = [expr for expr in map.results if not expr.dims().isdisjoint(dims)]
    is_packed = exprs == [affine.dim(loop) // width, affine.dim(loop) % width]
    return is_packed and list(dims.items())[-1] == (loop, (nest.sizes[loop], False))


def _read_panels(lanes: Lanes, operand: Value, walk: _Walk) -> Value:
    """A row of each panel, end to end."""
    ((loop, (counting, width)),) = walk.panels.items()
    builder, element, size = lanes.builder, operand.type.element, lanes.dims[loop][0]
    map, starts = AffineMap.projection(operand.type.rank, [walk.axes[loop]]), _starts(lanes, walk)
    padding = builder.value("ub.poison", (), element)
    row = arith.constant(builder, 0, VectorType([size], element))
    for number, at in enumerate(range(0, size, width)):
        starts[counting], type = lanes.index(number), VectorType([min(width, size - at)], element)
        part = vector.transfer_read(builder, operand, starts, type, padding, map, [True])
        row = builder.value("vector.insert_strided_slice", [part, row], offsets=(at,), strides=(1,))
    whole = lanes.type(element)
    return row if row.type is whole else builder.value("vector.broadcast", [row], whole)


def _starts(lanes: Lanes, walk: _Walk) -> list[Value]:
    return [lanes.index(start) for start in walk.starts]


def read_lanes(lanes: Lanes, position: int, map: AffineMap) -> Value:
    """A vector of the elements of an operand to which `map` leads."""
    walk = _walk(lanes.nest, map, lanes.dims)
    return _read(lanes, lanes.nest.op.operands[position], walk, list(lanes.dims))


def _read(lanes: Lanes, operand: Value, walk: _Walk, loops: Sequence[int]) -> Value:
    if operand.type.element is operand.type:
        return operand
    if walk.panels:
        return _read_panels(lanes, operand, walk)
    if not walk.steps:
        return lanes.load(operand, _starts(lanes, walk), walk.axes, loops)
    along = {axis: loop for loop, axis in walk.axes.items()}
    every = range(len(walk.starts))
    sizes = [lanes.nest.size(lanes.builder, along[axis]) if axis in along else 1 for axis in every]
    strides = [walk.steps.get(along[axis], 1) if axis in along else 1 for axis in every]
    strided = take(lanes.builder, operand, Slice(walk.starts, sizes, strides))
    return lanes.load(strided, [lanes.index(0)] * len(every), walk.axes, loops)


def _map(lanes: Lanes, fuse_multiply_add: bool) -> list[Value]:
    nest = lanes.nest
    sums = {
        fold.op: fold.term
        for fold in (combiners(nest) if fuse_multiply_add else None) or ()
        if fold.op.name == "arith.addf" and fold.term.type in (F32, F64)
    }
    for op in body_ops(nest.op):
        if op in sums and (product := sums[op].defined_by("arith.mulf")):
            running = op.operands[op.operands[0] is sums[op]]
            lanes.values[op.result] = lanes.multiply_add(product, running)
        else:
            lanes.compute(op)
    return [lanes.spread(lanes.get(value)) for value in nest.op.body.terminator.operands]


def _reduce(lanes: Lanes, folds: list[Combiner], kept: list[int]) -> list[Value]:
    nest, builder, results = lanes.nest, lanes.builder, []
    last = {fold.op for fold in folds}
    for op in body_ops(nest.op):
        if op not in last:
            lanes.compute(op)
    reduced = tuple(axis for axis, loop in enumerate(lanes.dims) if loop not in kept)
    for fold, running in zip(folds, nest.op.body.args[nest.input_count :]):
        terms = lanes.spread(lanes.get(fold.term))
        assert isinstance(terms.type, VectorType)
        if lanes.ragged:
            terms = lanes.or_else(terms, fold.neutral(builder, terms.type))
        operands = [terms, lanes.get(running)]
        props = {"kind": fold.kind, "reduction_dims": reduced}
        results.append(builder.value("vector.multi_reduction", operands, **props))
    return results
