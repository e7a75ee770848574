"""Contractions and convolutions as sums of outer products, for a target that has SME's tiles.

Each step of the reduction multiplies a line of one factor by a line of the other. An input whose
lines are not contiguous is first copied so that they are, through tiles if that transposes it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..dialects import arm_sme
from ..dialects.common.slices import Index, constant_int, index_value
from ..ir import AffineMap, Builder, FloatType, IntegerType, Operation, Type, Value, bit_width
from ..ir.types import MOST_HARDWARE_VSCALE
from ..schedule.combiners import summed_product
from ..schedule.hoist import hoist_transfers
from ..schedule.lines import Packing
from ..schedule.loops import unroll
from ..schedule.nest import Nest, axes, body_ops
from ..schedule.pack import pack, with_operand
from ..schedule.shaped import sizes_of
from ..schedule.tile import tile
from ..schedule.vectorize import vectorize_within
from ..schedule.words import Words, with_words
from ..targets import Target
from .cost_model import estimate, work
from .elementwise import schedule_elementwise
from .groups import Group, Member, tile_group
from .panels import agreed_panels, is_packed_ahead
from .reductions import kernel_group, require_epilogue
from .scaling import can_scale, require_scalable, tile_steps
from .steps import Steps, kind, require, require_sizes, require_vectorizable
from .streaming import repays_streaming
from .traits import has_vector_form, inner_steps

_LEAST_SIDE = 4  # Of the result. With less, most of a tile would be idle.
_MOST_WORK = 6  # In the body, or in an epilogue. Streaming mode is slow at plain vector ops.
_MOST_WORK_AFTER_INTEGERS = 48  # Requantization is long, but apart it needs all the sums stored.
_DEEPEST_BLOCK, _WIDEST_BLOCK = 1024, 256  # Of a packed copy, in elements.
_LEAST_DEPTH = 16  # What the other reductions leave of a block for the innermost.
_MOST_LANES = 64
_UNROLL = 8
# By the bits of an accumulator: how many tiles there are down and across, which is all of ZA.
_GRIDS = {16: (1, 2), 32: (2, 2), 64: (2, 4)}


@kind("outer_products", most_ops=2)
class OuterProducts(NamedTuple):
    """Keeps a contraction's accumulators, and the elementwise op after it if there is one, in SME
    tiles: `height` times vscale along the loop `down`, and `width` times vscale `across`. Each step
    takes `ways` terms of the loop `inner`, which is unrolled. Around that are blocks of the
    reductions (`depth`), of the columns and of the rows (0 for none), into which the `packed`
    inputs are copied; a constant is, at compile time. With `in_words`, both are packed, and the
    terms of a step lie side by side."""

    down: int
    height: int
    across: int
    width: int
    inner: int
    ways: int
    unroll: int
    depth: dict[int, int]
    column_block: int
    row_block: int
    packed: tuple[int, ...]
    in_words: bool = False

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, epilogue = nests[0], nests[1] if len(nests) > 1 else None
        self._check(nest, epilogue, steps)
        words = Words.of(nest, self.inner) if self.in_words else None
        sides = {i: ({self.down, self.across} & nest.maps[i].dims()).pop() for i in self.packed}
        done = [position for position in self.packed if _is_constant(nest, position)]
        for position in done:
            packing = _packing(nest, position, sides[position], self.inner, words)
            nest = Nest(_reading(packing, *packing.now()))
        lead = Member(nest.op, {loop: loop for loop in range(len(nest.sizes))})
        group, place = ([lead], 0) if self.depth else kernel_group(nest, lead, epilogue)
        rows, columns = (_loops_of(nest, loop) for loop in (self.down, self.across))
        others = [loop for loop in nest.parallels if loop not in (self.down, self.across)]
        shared = {loop: 1 for loop in others if (loop in rows) == (loop in columns)}
        contiguous = [inner_steps(m, value.type.shape) for m, value in zip(nest.maps, nest.inputs)]
        (group,) = tile_group(group, shared | self.depth, ())
        copies: list[Operation] = []
        for loop, own, size in (
            (self.across, columns, self.column_block),
            (self.down, rows, self.row_block),
        ):
            outer = {i: 1 for i in others if i in own and i not in shared} | {loop: size}
            (group,) = tile_group(group, outer, ())
            for position in (i for i in self.packed if sides[i] == loop and i not in done):
                packing = _packing(Nest(group[place].op), position, loop, self.inner, words)
                op = _pack(packing, contiguous[position], steps.target, copies)
                group[place] = group[place]._replace(op=op)
                done.append(position)
        if words:
            group[place] = group[place]._replace(op=words.sum_words(Nest(group[place].op), done))
        self._kernel(group, place, nest.reductions)
        return copies

    def _kernel(self, group: Group, place: int, reductions: Sequence[int]) -> None:
        sizes = {self.down: self.height, self.across: self.width}
        (group,) = tile_group(group, tile_steps(group[0].op, sizes, sizes), ())
        for index, member in reversed(list(enumerate(group))):
            if index != place:
                vectorize_within(member.op, member.own(sizes), member.own(sizes))
                continue
            steps = {loop: 1 for loop in reductions if loop != self.inner}
            steps[self.inner] = 1 if self.in_words else self.ways
            shape = sizes_of(Builder.before(member.op), member.op.operands[-1])
            pieces = tile(member.op, steps, peel=steps)
            for piece in pieces:
                vectorize_within(piece.op, sizes | steps, sizes, fuses=True)
            for loop in dict.fromkeys(loop for piece in pieces for loop in piece.loops):
                _use_known_shape(loop, shape)
            loops = pieces[0].loops
            for loop in reversed(loops):
                hoist_transfers(loop)
            if loops and self.unroll > 1:
                unroll(loops[-1], self.unroll)

    def _check(self, nest: Nest, epilogue: Nest | None, steps: Steps) -> None:
        require_vectorizable(nest)
        require(steps.target.has("sme"), nest, f"'{steps.target.name}' has no SME tiles")
        require_scalable(filter(None, (nest, epilogue)), steps)
        words = _words(nest, self.inner, steps) if self.in_words else None
        reason = "it is no sum of products that the target's tiles take"
        require(words if self.in_words else _ways(nest, steps), nest, reason)
        require_sizes(nest, "down", {self.down: self.height}, nest.parallels)
        require_sizes(nest, "across", {self.across: self.width}, {*nest.parallels} - {self.down})
        require_sizes(nest, "inner", {self.inner: self.ways}, nest.reductions)
        require_sizes(nest, "depth", self.depth, nest.reductions)
        require(_separates(nest, self.down, self.across), nest, "a factor has both loops")
        side = arm_sme.side(nest.outputs[0].type.element)
        fits = all(n % side == 0 and n <= _MOST_LANES for n in (self.height, self.width))
        require(fits, nest, f"'height' and 'width' are multiples of {side}, up to {_MOST_LANES}")
        is_small = self.ways <= _MOST_LANES and 0 < self.unroll <= _MOST_LANES
        require(is_small, nest, f"'ways' and 'unroll' are 1 to {_MOST_LANES}")
        require(min(self.row_block, self.column_block) >= 0, nest, "a block's size is negative")
        inputs = [
            i for i, map in enumerate(nest.maps[:-1]) if map.dims() & {self.down, self.across}
        ]
        is_allowed = sorted(self.packed) == [i for i in inputs if i in self.packed]
        require(is_allowed, nest, f"'packed' may only name the inputs {inputs}, once each")
        if words:
            is_whole = self.ways == words.ways and self.depth.get(self.inner, 0) % self.ways == 0
            require(is_whole, nest, f"'ways' has to be {words.ways}, and to divide the 'depth'")
            require({*self.packed} == {*words.positions}, nest, "both factors have to be 'packed'")
        if epilogue:
            require_epilogue(nest, epilogue)
            require(not self.depth, epilogue, "it cannot share a kernel that has 'depth'")


def _use_known_shape(loop: Operation, shape: Sequence[Index]) -> None:
    """A mask that asked the carried tensor for its size would keep the sums' transfers in the loop.
    It does so where no input gives that size, as along a convolution's windows."""
    for user in [user for sums in (*loop.body.args[1:], *loop.results) for user in sums.users()]:
        if user.name == "tensor.dim" and (axis := constant_int(user.operands[1])) is not None:
            user.replace_with([index_value(Builder.before(user), shape[axis])])


def schedule_outer_products(
    nest: Nest, epilogue: Nest | None, steps: Steps
) -> Sequence[Operation] | None:
    """The ops that are left to schedule, or None if the reduction does not suit tiles."""
    plan = _plan(nest, steps)
    if plan is None:
        return None
    fused = epilogue if epilogue and _suits_as_epilogue(plan, nest, epilogue, steps) else None
    if not _repays(plan, nest, fused, steps):
        return None
    if epilogue is None or fused:
        return steps.run(plan, *filter(None, (nest, fused)))
    schedule_elementwise(epilogue, steps)
    return []


def may_take_tiles(nest: Nest, steps: Steps) -> bool:
    """Whether SME may compute this reduction. An epilogue can only speak against that."""
    plan = _plan(nest, steps) if has_vector_form(nest) else None
    return plan is not None and _repays(plan, nest, None, steps)


def _repays(plan: OuterProducts, nest: Nest, epilogue: Nest | None, steps: Steps) -> bool:
    copied = [position for position in plan.packed if not _is_constant(nest, position)]
    sides = plan.down, plan.across
    return repays_streaming(nest, epilogue, sides, plan.ways, copied, steps.target)


def _plan(nest: Nest, steps: Steps) -> OuterProducts | None:
    if not steps.target.has("sme") or not nest.reductions or not _suits_streaming(nest, steps):
        return None
    inner = max(reversed(nest.reductions), key=lambda loop: estimate(nest.sizes[loop]))
    words = _words(nest, inner, steps)
    if not (ways := words.ways if words else _ways(nest, steps)):
        return None
    wide = [loop for loop in nest.parallels if estimate(nest.sizes[loop]) >= _LEAST_SIDE]
    across = next((i for i in inner_steps(nest.maps[-1], nest.outputs[0].type.shape)), None)
    downs = [i for i in wide if across in wide and _separates(nest, i, across)]
    if across is None or not downs:
        return None
    down = max(reversed(downs), key=lambda loop: estimate(nest.sizes[loop]))
    element = nest.outputs[0].type.element
    height, width = (
        count * arm_sme.side(element) for count in _grid(nest, down, across, steps.target)
    )
    packed = {
        position: loop
        for position, (value, map) in enumerate(zip(nest.inputs, nest.maps))
        for loop in map.dims() & {down, across}
        if nest.reads(position)
        if words or inner_steps(map, value.type.shape).get(loop) != 1
    }
    copied = {loop for position, loop in packed.items() if not _is_constant(nest, position)}

    def block(loop: int, size: int) -> int:
        return size if loop in copied and (nest.sizes[loop] or size + 1) > size else 0

    room = _DEEPEST_BLOCK * (2 * ways if words else 1)
    depth = _depth(nest, inner, room) if copied else {}
    blocks = (
        block(across, _WIDEST_BLOCK),
        block(down, height * (steps.target.vscale or MOST_HARDWARE_VSCALE)),
    )
    trips = -(-(depth.get(inner) or estimate(nest.sizes[inner])) // ways)
    # Without words, the ragged step is a copy of the body too.
    is_even = (nest.sizes[inner] or 1) % ways == 0 and inner not in depth
    unrolling = min(_UNROLL, trips) if words or is_even or ways == 1 else 1
    sizes = down, height, across, width, inner, ways, unrolling
    return OuterProducts(*sizes, depth, *blocks, tuple(packed), words is not None)


def _suits_as_epilogue(plan: OuterProducts, nest: Nest, epilogue: Nest, steps: Steps) -> bool:
    # Its operands all have to be contiguous the same way, since streaming mode has no gathers.
    pairs = list(zip(epilogue.maps, epilogue.op.operands))
    lanes = inner_steps(pairs[-1][0], pairs[-1][1].type.shape)
    is_aligned = all(
        inner_steps(map, value.type.shape) == lanes for map, value in pairs if map.dims() & {*lanes}
    )
    is_integer = isinstance(nest.op.result.type.element, IntegerType)
    most = _MOST_WORK_AFTER_INTEGERS if is_integer else _MOST_WORK
    return not plan.depth and is_aligned and _suits_streaming(epilogue, steps, most)


def _depth(nest: Nest, inner: int, room: int) -> dict[int, int]:
    """Blocks of the reductions, so that a copy has a static size, and not a huge one."""
    depth = {}
    for loop in sorted(nest.reductions, key=lambda i: (i == inner, estimate(nest.sizes[i]))):
        size = nest.sizes[loop]
        if loop != inner and (size is None or size * _LEAST_DEPTH > room):
            depth[loop] = 1
        elif loop != inner and size:
            room //= size
        elif size is None or size > room:
            depth[loop] = 1 << (room // 2).bit_length() - 1
    return depth


def _suits_streaming(nest: Nest, steps: Steps, most_work: int = _MOST_WORK) -> bool:
    is_light = work(nest.op, steps.target.costs) <= most_work
    return is_light and not _is_indexed(nest) and can_scale([nest.op])


def _is_constant(nest: Nest, position: int) -> bool:
    """Whether the input can be packed at compile time."""
    is_plain = axes(nest.maps[position]) is not None and not agreed_panels(nest, position)
    return is_plain and is_packed_ahead(nest, position)


def _is_indexed(nest: Nest) -> bool:
    """Whether the body gathers, or uses a loop's counter."""
    return any(op.name in ("tensor.extract", "linalg.index") for op in body_ops(nest.op))


def _words(nest: Nest, inner: int, steps: Steps) -> Words | None:
    """If an instruction of the target sums a word of each factor."""
    words = Words.of(nest, inner)
    if words is None or (steps.strict_fp and isinstance(words.total, FloatType)):
        return None
    name = arm_sme.widening_for("add", words.term_extensions(nest), words.term, words.total)
    return words if name and steps.target.has(arm_sme.feature_for(name, words.term) or "") else None


def _ways(nest: Nest, steps: Steps) -> int:
    """How many terms one instruction sums, or 0 if the target has none for the op."""
    product = summed_product(nest)
    if product is None or _is_indexed(nest):
        return 0
    if steps.strict_fp and isinstance(product.result.type, FloatType):
        return 0
    casts, element = [factor.op for factor in product.operands], product.result.type
    names = tuple(cast and cast.name for cast in casts)
    sources: set[Type] = {value.type for cast in casts if cast for value in cast.operands}
    name = len(sources) == 1 and arm_sme.widening_for("add", names, next(iter(sources)), element)
    if name and steps.target.has(arm_sme.feature_for(name, *sources) or ""):
        return arm_sme.WIDENING[name].ways
    return int(steps.target.has(arm_sme.feature_for("arm_sme.outerproduct", element) or ""))


def _loops_of(nest: Nest, loop: int) -> set[int]:
    """The loops of the factor that varies along `loop`."""
    return {other for loops in _factor_loops(nest) if loop in loops for other in loops}


def _separates(nest: Nest, down: int, across: int) -> bool:
    sides = [(down in loops, across in loops) for loops in _factor_loops(nest)]
    return sorted(sides) == [(False, True), (True, False)]


def _factor_loops(nest: Nest) -> list[set[int]]:
    loops = {argument: set(map.dims()) for argument, map in zip(nest.op.body.args, nest.maps)}
    for op in body_ops(nest.op):
        used = {loop for operand in op.operands for loop in loops.get(operand, ())}
        loops.update(dict.fromkeys(op.results, used))
    product = summed_product(nest)
    return [loops.get(factor, set()) for factor in product.operands] if product else []


def _packing(nest: Nest, position: int, along: int, inner: int, words: Words | None) -> Packing:
    element = nest.inputs[position].type.element
    plain = Packing(nest, position, along, inner, element)
    return words.packing(nest, position, along) if words else plain


def _reading(packing: Packing, lines: Value, map: AffineMap) -> Operation:
    if packing.ways > 1:
        return with_words(packing.nest, lines, map)
    return with_operand(packing.nest, packing.position, lines, map)


def _pack(
    packing: Packing, contiguous: Mapping[int, int], target: Target, copies: list[Operation]
) -> Operation:
    """A copy that streaming mode would have to gather is left to Neon, in `copies`."""
    nest, position, along, inner, *_ = packing
    op, element = nest.op, nest.inputs[position].type.element
    if packing.ways == 1 or contiguous.get(along) != 1:
        (loop, step), *others = [*contiguous.items()] or [(along, 0)]
        is_transposed = (
            step == 1 and not others and loop in nest.reductions and nest.sizes[along] != 1
        )
        lines = packing if loop == inner else Packing(nest, position, along, loop, element)
        is_long = lines.ways > 1 or estimate(nest.sizes[loop]) >= _LEAST_SIDE
        if is_transposed and is_long and element in arm_sme.ELEMENTS:
            across = _tiles_for(estimate(nest.sizes[loop]) / lines.ways, lines.word, target)
            op = _reading(lines, *lines.copy(across))
            if lines is packing:
                return op
        else:
            # Even a reduction of one trip keeps its axis: no output gives its size.
            kept = nest.maps[position].dims() - nest.maps[-1].dims()
            copy, op = pack(op, position, [*sorted(kept), along], repeats=True)
            copies.append(copy)
    packing = packing._replace(nest=Nest(op))
    return _reading(packing, *packing.copy(0)) if packing.ways > 1 else op


def _tiles_for(count: float, element: Type, target: Target) -> int:
    """How many a line of so many elements spans, at the length that processors have."""
    return math.ceil(count / (arm_sme.side(element) * (target.vscale or target.usual_vscale)))


def _grid(nest: Nest, down: int, across: int, target: Target) -> tuple[int, int]:
    """A side that one tile holds leaves the rest of ZA to the other side."""
    element = nest.outputs[0].type.element
    height, width = _GRIDS[bit_width(element)]
    rows, columns = (_tiles_for(estimate(nest.sizes[i]), element, target) for i in (down, across))
    if min(rows, columns) > 1:
        return height, width
    longer = min(1 << (max(rows, columns) - 1).bit_length(), height * width)
    return (longer, 1) if columns == 1 else (1, longer)
