"""Finds convolutions by their indexing maps, and which of them had better have channels last.

Integer ones always do: a dot instruction sums adjacent bytes, and those have to be input channels.
The float ones of a block change together, if their kernels gain more than the transposes cost. One
that would lose more than two transposes of its own stays as it is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..dialects import arith, linalg, tensor
from ..ir import AffineMap, Block, Builder, FloatType, Operation, Value, byte_size
from ..ir.affine import dim
from ..schedule.combiners import summed_product
from ..schedule.nest import Nest, linear
from ..schedule.pack import constant_behind, with_operand
from ..simplify.quantized.contractions import is_raw_contraction
from ..targets import Target
from .cost_model import estimate, lane_count, reread_cycles, volume
from .footprint import storage_of
from .likely import likely_count, likely_shape, likely_sizes
from .problems import problem_of
from .register_tiles import Access, least_cycles
from .steps import Steps
from .traits import has_vector_form, inner_steps, is_product
from .winograd.blocks import best_blocks
from .winograd.windows import windows_of

MOVES = ("tensor.pad", "tensor.extract_slice", "tensor.insert_slice", "tensor.concat")
_KEEP_A_LAYOUT = {*MOVES, *tensor.REASSOCIATIONS}


class Convolution(NamedTuple):
    image: int  # Its position. The other input is the filter.
    channels: list[int]  # The loops that are summed over the image's channels.
    read: list[int]  # The image's axes, channels last,
    written: list[int]  # and the result's.
    is_integer: bool
    needs_adjacent_channels: bool  # A float kernel that broadcasts a few finds them anywhere.


def split_grouped_filter(op: Operation) -> bool:
    """A constant filter can be packed once each of its axes has one loop. Says if it changed.

    w[group * 8 + feature, ...]   =>   expand(w)[group, feature, ...]
    """
    if not _is_float_contraction(op) or not constant_behind(filter := op.operands[1]):
        return False
    nest = Nest(op)
    map, shape = nest.maps[1], list(filter.type.static_shape)
    for axis, expr in enumerate(map.results):
        steps, start = linear(expr) or ({}, 0)
        loops = sorted(steps, key=steps.__getitem__, reverse=True)
        sizes = [nest.sizes[loop] or 0 for loop in loops]
        if len(loops) != 2 or start or [steps[loop] for loop in loops] != [sizes[1], 1]:
            continue
        if math.prod(sizes) == shape[axis]:
            groups = [(i + (i > axis),) if i != axis else (i, i + 1) for i in range(len(shape))]
            shape[axis : axis + 1] = sizes
            exprs = [*map.results[:axis], *(dim(loop) for loop in loops), *map.results[axis + 1 :]]
            expanded = tensor.expand(Builder.before(op), filter, tuple(groups), shape)
            with_operand(nest, 1, expanded, AffineMap(len(nest.sizes), 0, exprs))
            return True
    return False


def _is_float_contraction(op: Operation) -> bool:
    if not linalg.is_structured(op) or len(op.results) != 1 or len(op.operands) != 3:
        return False
    if "reduction" not in linalg.iterator_types(op):
        return False
    is_float = isinstance(op.result.type.element, FloatType)
    return is_float and bool(summed_product(nest := Nest(op))) and has_vector_form(nest)


def better_with_channels_last(
    ops: Sequence[Operation], steps: Steps
) -> dict[Operation, Convolution]:
    found = {op: conv for op in ops if (conv := _with_other_layout(op, steps))}
    gains: dict[Block, float] = defaultdict(float)
    reached: set[Value] = set()  # What would have its channels last.
    transposed = steps.target.costs.transposed_element
    for op in ops if found else ():
        arrived = reached.intersection(op.operands)
        conv = found.get(op)
        gain = _gain(Nest(op), conv, steps) if conv and not conv.is_integer else 0
        if conv and -gain > transposed * sum(
            map(likely_count, (op.operands[conv.image], op.result))
        ):
            del found[op]  # As with groups that are narrower than a vector.
            gains[op.block] -= transposed * sum(map(likely_count, (*arrived, op.result)))
        elif conv and not conv.is_integer:
            gains[op.block] += gain
            if conv.needs_adjacent_channels and op.operands[conv.image] not in arrived:
                gains[op.block] -= likely_count(op.operands[conv.image]) * transposed
            reached.add(op.result)
        elif arrived and (linalg.is_structured(op) or op.name in _KEEP_A_LAYOUT):
            reached.update(op.results)
        elif op.name != "tensor.dim":
            for value in arrived:
                gains[value.block] -= likely_count(value) * transposed
    return {op: conv for op, conv in found.items() if conv.is_integer or gains[op.block] > 0}


def _with_other_layout(op: Operation, steps: Steps) -> Convolution | None:
    """One whose window is a single point looks like a product with constant weights."""
    if not ((is_integer := is_raw_contraction(op)) or _is_float_contraction(op)):
        return None
    nest = Nest(op)
    slides = [not all(expr.is_leaf for expr in map.results) for map in nest.maps[:2]]
    is_constant = [arith.constant_attr(storage_of(value)) is not None for value in nest.inputs]
    data = int(is_constant[0] if any(is_constant) else not slides[0])
    image, filter_loops = nest.inputs[data], nest.maps[not data].dims()
    shared = filter_loops & nest.maps[data].dims() & set(nest.parallels)
    if is_product(nest) and (shared or not any(is_constant) or image.type.rank < 3):
        return None

    def channels_last(map: AffineMap) -> list[int]:
        is_channel = [bool(e.dims()) and e.dims() <= filter_loops for e in map.results]
        return sorted(range(len(is_channel)), key=is_channel.__getitem__)

    read, written = channels_last(nest.maps[data]), channels_last(nest.maps[-1])
    if not (_moves_elements(image, read) or _moves_elements(op.result, written)):
        return None
    along = (expr.dims() for expr in nest.maps[data].results if expr.dims() <= filter_loops)
    channels = [loop for loops in along for loop in sorted(loops) if loop in nest.reductions]
    is_few = volume(nest, channels) < lane_count([op], steps.target)
    needs_adjacent = is_integer or bool(shared) or not is_few
    return Convolution(data, channels, read, written, is_integer, needs_adjacent)


def _moves_elements(value: Value, order: Sequence[int]) -> bool:
    long = [axis for axis in order if value.type.shape[axis] != 1]
    return long != sorted(long)


def _gain(nest: Nest, conv: Convolution, steps: Steps) -> float:
    """In cycles, of the best kernel for each layout."""
    problem = problem_of(nest, [0, 1], None, steps)

    def moved(access: Access, position: int, order: Sequence[int]) -> Access:
        map, shape = nest.maps[position], nest.op.operands[position].type.shape
        map = AffineMap(len(nest.sizes), 0, [map.results[axis] for axis in order])
        inner = inner_steps(map, tuple(estimate(shape[axis]) for axis in order))
        return access._replace(inner=tuple(inner.items()), aliasing=frozenset())

    inputs = list(problem.inputs)
    inputs[conv.image] = moved(inputs[conv.image], conv.image, conv.read)
    edges = (moved(problem.edges[0], 2, conv.written),)
    changed = least_cycles(problem._replace(inputs=tuple(inputs), edges=edges))
    windows = windows_of(nest) if problem.inputs[1 - conv.image].is_constant else None
    _, saved = (windows and best_blocks(nest, likely_sizes(nest), windows, steps)) or (None, 0)
    sides = [(nest.op.result, conv.written)]
    sides += [(nest.inputs[conv.image], conv.read)] * conv.needs_adjacent_channels
    waits = sum(_waits_for_planes(value, order, steps.target) for value, order in sides)
    return least_cycles(problem) - changed + saved + waits


def _waits_for_planes(value: Value, order: Sequence[int], target: Target) -> float:
    """With channels first, each is a stream of its own, and the hardware fetches few ahead."""
    if not _moves_elements(value, order):
        return 0
    is_hidden = likely_shape(value)[order[-1]] <= target.costs.prefetch_streams
    size = likely_count(value) * byte_size(value.type.element)
    return 0 if is_hidden else reread_cycles(size, target)
