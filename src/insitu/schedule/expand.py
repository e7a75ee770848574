"""Cutting a loop in two without tiling: the operands are reshaped, and the op gains a loop."""

from __future__ import annotations

from collections.abc import Container, Sequence

from ..dialects import affine, arith, tensor
from ..dialects.common.slices import Index, folded, split
from ..ir import AffineMap, Builder, Operation, Value
from ..ir.affine import dim
from .combiners import combiners, regroup_sums
from .nest import Nest, Refusal, has_simple_body, index_ops, linear, plain_axes, with_maps
from .pack import with_operand
from .pad import zeros_obstacle
from .shaped import replace, sizes_of
from .split_reduction import SplitReduction, drop_promises, fill_neutral, merge_parts


def _check(verb: str, nest: Nest, loops: Sequence[int]) -> None:
    op = nest.op
    if not nest.on_tensors or not nest.has_plain_operands or not has_simple_body(op):
        raise Refusal(verb, op, "it does not work on dense tensors alone")
    if any(index.props["dim"] in loops for index in index_ops(op)):
        raise Refusal(verb, op, "its body uses the index of a loop that is to be cut")
    for map, loop in ((map, loop) for map in nest.maps for loop in loops):
        if [expr for expr in map.results if loop in expr.dims()] not in ([], [dim(loop)]):
            raise Refusal(verb, op, f"loop {loop} does not run along one axis in {map}")


def split_reduction_loop(op: Operation, ways: int, position: int, inner: bool) -> SplitReduction:
    """Give the only reduction `ways` partial results, along a new axis at `position`.

    Each sums one block of the terms or, with `inner`, every `ways`-th of them.
    """
    verb = "split the reduction of"
    nest = Nest.given_to(verb, op)
    loops = [loop for loop, kind in enumerate(nest.iterators) if kind == "reduction"]
    if len(loops) == 1:
        regroup_sums(op)
    if len(loops) != 1 or not (found := combiners(nest)) or len(found) != 1:
        raise Refusal(verb, op, "it needs one reduction, by an associative op, into one output")
    _check(verb, nest, loops)
    (loop,), (output,), count = loops, nest.outputs, len(nest.sizes)
    if ways < 2 or not (extent := nest.sizes[loop]) or extent % ways:
        raise Refusal(verb, op, f"{ways} parts do not divide a static size of loop {loop}")
    if not nest.covers(nest.input_count) or not 0 <= position <= output.type.rank:
        raise Refusal(verb, op, f"its output cannot get a new axis at {position}")

    new = loop + 1 if inner else position
    moved = [dim(i + (i >= new)) for i in range(count)]
    halves = [(dim(new), ways), (moved[loop], extent // ways)][:: -1 if inner else 1]
    builder, operands, maps = Builder.before(op), [], []
    for value, map in zip(nest.inputs, nest.maps):
        exprs = [expr.substitute(moved) for expr in map.results]
        if (axis := plain_axes(map).get(loop)) is not None:
            exprs[axis : axis + 1] = [expr for expr, _ in halves]
            value = _expanded(builder, value, axis, [size for _, size in halves])
        operands.append(value)
        maps.append(AffineMap(count + 1, 0, exprs))
    exprs = [expr.substitute(moved) for expr in nest.output_maps[0].results]
    sizes, kinds, element = sizes_of(builder, output), list(nest.iterators), output.type.element
    exprs.insert(position, dim(new))
    sizes.insert(position, ways)
    kinds.insert(new, "parallel")
    fill = fill_neutral(builder, found[0], tensor.empty(builder, sizes, element))
    maps.append(AffineMap(count + 1, 0, exprs))
    partial = with_maps(builder, nest, [*operands, fill.result], maps, kinds)
    for index in index_ops(partial):
        index.props["dim"] = moved[index.props["dim"]].value
    drop_promises(partial)

    axes = range(len(sizes))
    maps = [AffineMap.projection(len(sizes), [i for i in axes if i != position])]
    kinds = ["reduction" if axis == position else "parallel" for axis in axes]
    merge = merge_parts(builder, found, partial.results, [output], maps, kinds)
    replace(op, merge.results)
    return SplitReduction([fill], partial, merge)


def separate_loops(op: Operation, position: int, outer: Container[int]) -> Operation:
    """Where a loop of `outer` and another count through one axis of an input, give each its own.

    x[g * 8 + c] : tensor<32>    =>    x[g, c] : tensor<4x8>
    """
    nest = Nest(op)
    value, map = op.operands[position], nest.maps[position]
    exprs = list(map.results)
    for axis in reversed(range(len(exprs))):
        steps, start = linear(exprs[axis]) or ({}, 0)
        loops = sorted(steps, key=lambda loop: -steps[loop])
        sizes = [nest.sizes[loop] or 0 for loop in loops]
        if len(loops) != 2 or start or [steps[loop] for loop in loops] != [sizes[1], 1]:
            continue
        if loops[0] in outer and value.type.shape[axis] == sizes[0] * sizes[1] > 0:
            value = _expanded(Builder.before(op), value, axis, sizes)
            exprs[axis : axis + 1] = [dim(loop) for loop in loops]
    if value is op.operands[position]:
        return op
    return with_operand(nest, position, value, AffineMap(map.dim_count, 0, exprs))


def _expanded(builder: Builder, value: Value, axis: int, parts: Sequence[int]) -> Value:
    sizes = sizes_of(builder, value)
    groups = tuple((i, i + 1) if i == axis else (i + (i > axis),) for i in range(len(sizes)))
    return tensor.expand(builder, value, groups, [*sizes[:axis], *parts, *sizes[axis + 1 :]])


def pack_loops(op: Operation, sizes: Sequence[Index]) -> Operation:
    """Run the op on operands that are packed into tiles, with an inner loop for each size not 0."""
    nest = Nest.given_to("pack", op)
    if len(sizes) != (count := len(nest.sizes)):
        raise Refusal("pack", op, f"it needs {count} sizes, not {len(sizes)}")
    tiles = {loop: tile for loop, size in enumerate(sizes) if (tile := folded(size)) != 0}
    _check("pack", nest, list(tiles))
    ragged = {
        loop
        for loop, size in tiles.items()
        if not isinstance(size, int) or (extent := nest.sizes[loop]) is None or extent % size
    }
    if ragged and (reason := zeros_obstacle(nest, ragged)):
        raise Refusal("pack", op, reason)
    parallels = {loop for loop in ragged if nest.iterators[loop] != "reduction"}
    if not all(parallels.issubset(map.dims()) for map in nest.output_maps):
        raise Refusal("pack", op, "the padding of a parallel loop would reach its output")

    builder, inner = Builder.before(op), {loop: dim(count + i) for i, loop in enumerate(tiles)}
    operands, maps = [], []
    for value, map in zip(op.operands, nest.maps):
        axes = plain_axes(map)
        loops = [loop for loop in tiles if loop in axes]
        cuts = {axes[loop]: tiles[loop] for loop in loops}
        is_ragged = not ragged.isdisjoint(loops) or any(value.type.shape[i] is None for i in cuts)
        operands.append(_packed(builder, value, cuts, is_ragged) if cuts else value)
        maps.append(AffineMap(count + len(tiles), 0, [*map.results, *(inner[i] for i in loops)]))
    kinds = [*nest.iterators, *(nest.iterators[loop] for loop in tiles)]
    packed = with_maps(builder, nest, operands, maps, kinds)
    results = []
    for result, output, given in zip(packed.results, nest.outputs, operands[nest.input_count :]):
        if given is not output and (pack := given.op):
            unpack: list[Value | list[Value]] = [result, output, pack.group("inner_tiles")]
            layout = {key: pack.props[key] for key in ("inner_dims_pos", "static_inner_tiles")}
            result = builder.value("linalg.unpack", unpack, output.type, **layout)
        results.append(result)
    replace(op, results)
    return packed


def _packed(builder: Builder, value: Value, tiles: dict[int, Index], is_ragged: bool) -> Value:
    outer = [
        affine.apply(builder, dim(0).ceildiv(dim(1)), [size, tiles.get(axis, 1)])
        for axis, size in enumerate(sizes_of(builder, value))
    ]
    blank = tensor.empty(builder, [*outer, *tiles.values()], value.type.element)
    padding = [arith.constant(builder, 0, value.type.element)] if is_ragged else []
    static, dynamic = split(tiles.values())
    layout = {"inner_dims_pos": tuple(tiles), "static_inner_tiles": static}
    return builder.value("linalg.pack", [value, blank, padding, dynamic], blank.type, **layout)
