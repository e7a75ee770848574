"""Copies the factor that a kernel broadcasts, a few rows at a time, into the form in which its dot
instruction takes it: with the terms of a step side by side, and widened or shifted.

    c[n, p] += extsi(x[k, p]) * w[n, k]    =>    s[p, k] = extsi(x[k, p]) : i16
                                                 c[n, p] += extsi(s[p, k]) * w[n, k]

Each column of register tiles would otherwise do that again.
"""

from __future__ import annotations

from ..dialects import arith, linalg, tensor
from ..ir import AffineMap, Builder, IntegerType, Operation, Value, bit_width, byte_size
from ..provenance import PACKING
from ..schedule.contract import factors_of, with_factor
from ..schedule.nest import Nest, plain_axes
from ..schedule.shaped import (
    bounded_sizes,
    marked,
    replace,
    scratch,
    sizes_of,
    take,
    unit_slice,
)
from ..schedule.tile import tile
from ..schedule.vectorize import vectorize_within
from .cache_blocks import even_size, operand_bytes
from .cost_model import estimate, lane_count
from .dots import DotStep, broadcast_side, converts
from .panels import MOST_TRANSPOSED, is_packed_ahead
from .register_tiles import RegisterTile
from .steps import Steps
from .traits import inner_steps, is_product

_VECTORS_THAT_REPAY = 3  # Along the lanes. Fewer make one column of tiles.
_FEW_STEPS = 4
_SHARE_OF_THE_CACHE = 8  # A copy takes at most one part in so many of the L2 cache.


def can_stage(nest: Nest, along: int, step: DotStep | None) -> bool:
    is_integer = step is not None and isinstance(step.sums.total, IntegerType)
    return is_integer and nest.on_tensors and broadcast_side(nest, along) is not None


def repays_staging(nest: Nest, along: int, step: DotStep | None, steps: Steps) -> bool:
    side = broadcast_side(nest, along)
    if step is None or side is None or not can_stage(nest, along, step):
        return False
    if steps.saves_memory or not steps.target.l2_bytes:
        return False
    factor = factors_of(nest)[side]
    shape = nest.op.operands[factor.position].type.shape
    is_dense = step.loop in inner_steps(nest.maps[factor.position], shape)
    is_reused = estimate(nest.sizes[along]) >= _VECTORS_THAT_REPAY * lane_count(
        [nest.op], steps.target
    )
    # The elements of a window are read many times, so even a ragged step repays a copy.
    is_reused |= len(nest.reductions) > 1 and not is_product(nest)
    is_ragged = not is_product(nest) and _spare_terms(nest, step) > 0
    is_ragged &= is_packed_ahead(nest, factors_of(nest)[1 - side].position)
    return is_reused and (not is_dense or is_ragged or converts(nest, factor, step.operands[side]))


def staged_blocks(
    nest: Nest, register: RegisterTile, step: DotStep, steps: Steps
) -> dict[int, int]:
    """Sizes for the outer loops of the factor, with which its copy stays in the cache."""
    side = broadcast_side(nest, register.along) or 0
    position, blocks = factors_of(nest)[side].position, dict[int, int]()
    stored = byte_size(nest.op.operands[position].type.element)
    size = operand_bytes(nest, position) // stored * byte_size(step.operands[side])
    room = steps.target.l2_bytes // _SHARE_OF_THE_CACHE
    for loop in (loop for loop in nest.parallels if loop in nest.maps[position].dims()):
        size = max(size // estimate(nest.sizes[loop]), 1)
        if loop == register.across:
            tiles = (extent := nest.sizes[loop]) and -(-extent // register.rows)
            return blocks | {
                loop: even_size(tiles, max(room // (size * register.rows), 1)) * register.rows
            }
        blocks[loop] = even_size(nest.sizes[loop], max(room // size, 1))
        if size <= room:
            break
    return blocks or {register.along: estimate(nest.sizes[register.along])}  # A single row.


def stage(op: Operation, side: int, step: DotStep, vector_bytes: int) -> Operation:
    """Returns what stands for the op. If the other factor is a packed constant, whose last step is
    filled with zeros, so is that of the copy."""
    nest, builder = Nest(op), Builder.before(op)
    factor, operand = factors_of(nest)[side], step.operands[side]
    source, map = op.operands[factor.position], nest.maps[factor.position]
    rank, last = source.type.rank, plain_axes(map)[step.loop]
    order = [*(axis for axis in range(rank) if axis != last), last]
    sizes = [sizes_of(builder, source)[axis] for axis in order]
    other = nest.maps[factors_of(nest)[1 - side].position]
    spare = 0 if step.loop in plain_axes(other) else _spare_terms(nest, step)
    padded = [*sizes[:-1], (nest.sizes[step.loop] or 0) + spare] if spare else sizes
    room, narrow = bounded_sizes(padded), IntegerType(bit_width(operand))
    storage = marked(scratch(op, room, narrow), PACKING)
    if room != padded:
        storage = take(builder, storage, unit_slice([0] * rank, padded))
    whole, box = storage, unit_slice([0] * rank, sizes)
    if spare:
        fill = linalg.fill(builder, arith.constant(builder, 0, narrow), whole)
        whole, storage = fill.result, take(builder, fill.result, box)

    def body(inside: Builder, elements: list[Value]) -> list[Value]:
        return [inside.value("arith.trunci", [factor.computed(inside, nest, elements[0])], narrow)]

    def widened(inside: Builder, element: Value) -> Value:
        name = "arith.extsi" if operand is narrow else "arith.extui"
        return inside.value(name, [element], factor.value.type)

    maps = [AffineMap.identity(rank), AffineMap.projection(rank, order)]
    copy = linalg.build_generic(builder, [source], [storage], maps, ["parallel"] * rank, body)
    moved = AffineMap(map.dim_count, 0, [map.results[axis] for axis in order])
    stored = tensor.insert_slice(builder, copy.result, whole, box) if spare else copy.result
    staged = with_factor(nest, side, stored, moved, widened)
    replace(op, staged.results)

    dense = inner_steps(maps[0], source.type.shape).keys() | {last}
    length = vector_bytes if len(dense) == 1 else MOST_TRANSPOSED
    bounds = {axis: length for axis in order if axis in dense}
    _vectorize(copy, dict.fromkeys(order, 1) | bounds)
    if spare:
        bounds = {rank - 1: vector_bytes}
        if rank > 1:
            bounds = {rank - 2: max(vector_bytes // estimate(whole.type.shape[-1]), 1), **bounds}
        _vectorize(fill, dict.fromkeys(range(rank), 1) | bounds)
    return staged


def _vectorize(op: Operation, sizes: dict[int, int]) -> None:
    """Masks of bytes take much code, so an edge of unknown length goes one by one."""
    for piece in tile(op, sizes, peel=sizes):
        edges = {loop: 1 for loop, size in enumerate(Nest(piece.op).sizes) if size is None}
        vectorize_within(tile(piece.op, edges)[0].op, sizes)


def _spare_terms(nest: Nest, step: DotStep) -> int:
    """Those that fill up the last step, if there are so few steps that it matters."""
    terms = nest.sizes[step.loop] or 0
    return -terms % step.ways if terms < _FEW_STEPS * step.ways else 0
