"""Kernels for ops that have reduction loops: contractions, convolutions, pooling, plain sums.

The op that fills the accumulators, and an elementwise consumer (the *epilogue*), run in the same
register tile, so that each element of the result is written once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..analysis.dying import dying_input, is_read_only
from ..dialects import linalg
from ..ir import AffineMap, Builder, Operation
from ..ir.types import MOST_HARDWARE_VSCALE
from ..schedule.fuse_elementwise import is_elementwise
from ..schedule.nest import Nest
from ..schedule.pack import pack_constant
from ..schedule.shaped import empty_like
from ..targets import Target
from .cache_blocks import Blocks, choose_blocks
from .cost_model import estimate, loop_bounds, repays_unrolling, volume, work
from .destinations import (
    choose_destination,
    filler_of,
    is_temporary,
)
from .dots import DotStep, broadcast_side
from .footprint import size_in_bytes
from .groups import Group, Member, agree, loops_across, tile_group
from .kernel import Kernel
from .likely import TYPICAL_SIZE
from .panels import (
    agreed_panels,
    is_packed_ahead,
    set_the_layout,
    starts_at_a_panel,
    streamed_width,
)
from .problems import is_plain, kernel_step, may_reorder, problem_of
from .register_tiles import Problem, RegisterTile, best_register_tile
from .registers import is_in_a_loop
from .scaling import may_scale, planned_vscale, require_scalable
from .staging import can_stage, stage, staged_blocks
from .steps import MOST_IN_A_VECTOR, Steps, kind, require, require_sizes, require_vectorizable
from .traits import is_vectorizable

_MOST_UNROLLED = 64  # Bounds the code that a script can ask for.
_SPARE_REGISTERS = 4  # What LLVM takes beside a tile, when it overlaps unrolled steps.
# In a loop, a reduction of so few steps and so few points in all is unrolled completely. These
# bound its code.
_FEW_STEPS, _FEW_POINTS = 8, 512


@kind("kernel", most_ops=2)
class KernelPlan(NamedTuple):
    """Gives a reduction, and the elementwise op after it if there is one, a register tile.
    Vectors have `width` lanes `along` one loop, and there are `rows` of them `across` another.
    Around the tile are blocks of the reduction (`depth`), then of parallel loops (`outer`), in
    which the `packed` inputs are copied into panels; a constant is, at compile time.
    The next part of each `prefetched` operand is asked for early. The innermost loop is unrolled.
    If `scalable` names the loop `along`, the width is multiplied by vscale.
    A step sums several products if the target has a dot instruction for them. If `staged` gives
    outermost blocks, the factor that it broadcasts is first copied into its form, in each."""

    along: int
    width: int
    across: int | None
    rows: int
    depth: dict[int, int]
    outer: dict[int, int]
    packed: tuple[int, ...]
    unroll: int
    scalable: tuple[int, ...] = ()
    prefetched: tuple[int, ...] = ()
    staged: dict[int, int] = {}  # noqa: RUF012

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, epilogue = nests[0], nests[1] if len(nests) > 1 else None
        self._check(nest, epilogue, steps.strict_fp)
        if self.scalable:
            require(self.scalable == (self.along,), nest, "'scalable' may only name 'along'")
            require_scalable(nests, steps)
        register = RegisterTile(self.along, self.width, self.across, self.rows, ())
        dot, side = self._dot(nest, steps.target), broadcast_side(nest, self.along) or 0
        if self.staged:
            reason = "only a sum of integer dot products without 'depth' can be 'staged'"
            require(can_stage(nest, self.along, dot) and not self.depth, nest, reason)
        copied = []
        for position in self.packed:
            if packed := self._pack_ahead(nest, position, dot, steps.target):
                nest = Nest(packed)
            else:
                copied.append(position)
        blocks = Blocks(self.depth, self.outer, tuple(copied), self.prefetched)
        kernel = Kernel(nest, register, blocks, self.unroll, steps, self.scalable, dot)
        lead = Member(nest.op, {loop: loop for loop in range(len(nest.sizes))})
        if self.depth:
            for group in tile_group([lead], self.depth, kernel.static):
                kernel.emit(group, 0)
            return []
        whole, place = kernel_group(nest, lead, epilogue)
        for group in tile_group(whole, self.staged, kernel.static):
            if dot and self.staged:
                op = stage(group[place].op, side, dot, steps.target.vector_bits // 8)
                group[place] = group[place]._replace(op=op)
            kernel.emit(group, place)
        return []

    def _dot(self, nest: Nest, target: Target) -> DotStep | None:
        dot = kernel_step(nest, self.along, target)
        if dot is None or self.depth.get(dot.loop, 0) % dot.terms:
            return None
        return dot if not self.scalable or dot.may_scale(self.along) else None

    def _pack_ahead(
        self, nest: Nest, position: int, dot: DotStep | None, target: Target
    ) -> Operation | None:
        ways, step = {dot.loop: dot.ways} if dot else {}, 1 if self.scalable else self.width
        if self.outer.get(self.along, 0) % step or not is_packed_ahead(nest, position):
            return None
        if not starts_at_a_panel(nest, position, {self.along: step, **ways}):
            return None
        width = self.width if dot else self._panel_width(nest, position, target)
        if not self.scalable:
            set_the_layout(nest, position, self.along, width, dot.dot.rows if dot else 1)
        return pack_constant(nest.op, position, self.along, None if self.scalable else width, ways)

    def _panel_width(self, nest: Nest, position: int, target: Target) -> int:
        """A tile may span several of the panels that other ops share."""
        own = streamed_width(nest.op.operands[position], self.width, self.across, target)
        along, width = agreed_panels(nest, position) or (self.along, own)
        may_span = self.across not in nest.maps[position].dims()
        return width if may_span and along == self.along and self.width % width == 0 else self.width

    def takes_an_epilogue(self, nest: Nest) -> bool:
        return not self.depth and self.along not in nest.reductions

    def _check(self, nest: Nest, epilogue: Nest | None, strict_fp: bool) -> None:
        require_vectorizable(nest)
        require(nest.reductions, nest, "it has no reduction loop")
        lanes = nest.loops if may_reorder(nest, strict_fp) else nest.parallels
        require_sizes(nest, "along", {self.along: self.width}, lanes)
        if self.across is not None:
            require_sizes(
                nest, "across", {self.across: self.rows}, {*nest.parallels} - {self.along}
            )
        require(self.across is not None or self.rows == 1, nest, "'rows' needs 'across'")
        require(self.width * self.rows <= MOST_IN_A_VECTOR, nest, "the register tile is too large")
        require(0 < self.unroll <= _MOST_UNROLLED, nest, f"'unroll' is not 1 to {_MOST_UNROLLED}")
        require_sizes(nest, "depth", self.depth, nest.reductions)
        is_first = list(self.depth) == nest.reductions[: len(self.depth)]
        is_in_order = is_first and all(size == 1 for size in list(self.depth.values())[:-1])
        require(is_in_order, nest, "'depth' would reorder the reduction")
        require_sizes(nest, "outer", self.outer, nest.parallels)
        require_sizes(nest, "staged", self.staged, nest.parallels)
        packable = [
            position
            for position, map in enumerate(nest.maps[: nest.input_count])
            if self.along in map.dims()
            and self.along in nest.parallels
            and is_plain(nest, position)
        ]
        is_allowed = sorted(self.packed) == [p for p in packable if p in self.packed]
        require(is_allowed, nest, f"'packed' may only name the inputs {packable}, once each")
        fetchable = [*packable, nest.input_count] if not self.scalable else []
        reason = f"'prefetched' may only name the operands {fetchable}"
        require(set(self.prefetched) <= set(fetchable), nest, reason)
        if epilogue:
            require_epilogue(nest, epilogue)
            reason = "it cannot share a kernel that has 'depth', or lanes along a reduction"
            require(self.takes_an_epilogue(nest), epilogue, reason)


def require_epilogue(reduction: Nest, epilogue: Nest) -> None:
    require_vectorizable(epilogue)
    before = reduction_before(epilogue)
    require(before and before.op is reduction.op, epilogue, "it is no epilogue of the reduction")


def reduction_before(
    nest: Nest, has_kernel: Callable[[Nest], object] = is_vectorizable
) -> Nest | None:
    """The latest reduction of which this op could be the epilogue."""
    if not is_elementwise(nest):
        return None
    found = [
        producer
        for position, (operand, map) in enumerate(zip(nest.inputs, nest.maps))
        if (op := operand.op) and op.parent is nest.op.parent and linalg.is_structured(op)
        if len(op.results) == 1 and len(operand.uses) == 1 and nest.visits_once(map)
        if (producer := Nest(op)).reductions and has_kernel(producer)
        if producer.covers(producer.input_count) and agree(producer, nest, position)
    ]
    return max(found, key=lambda producer: producer.op.order, default=None)


def schedule_reduction(nest: Nest, epilogue: Nest | None, steps: Steps) -> bool:
    """Returns False, having changed nothing, if there is no kernel that suits both ops."""
    plan = plan_kernel(nest, epilogue, steps)
    if plan is None or (epilogue and not plan.takes_an_epilogue(nest)):
        return False
    steps.run(plan, *filter(None, (nest, epilogue)))
    return True


def _assuming(nest: Nest, sizes: Mapping[int, int]) -> Nest:
    """The op as it is planned for: an open size counts as its bound, if that is a small one."""
    assumed = Nest(nest.op)
    for loop in (loop for loop, size in enumerate(nest.sizes) if size is None):
        _, bound = loop_bounds(nest, loop)
        if bound is not None and (bound <= TYPICAL_SIZE or loop in nest.reductions):
            assumed.sizes[loop] = max(bound, 2)  # A loop of 1 would be left out of the plan.
        assumed.sizes[loop] = sizes.get(loop, assumed.sizes[loop])
    return assumed


def plan_kernel(
    nest: Nest, epilogue: Nest | None, steps: Steps, sizes: Mapping[int, int] | None = None
) -> KernelPlan | None:
    """The plan is right at any size. It is quickest where open parallel loops have `sizes`."""
    nest = _assuming(nest, sizes or {})
    read = [position for position in range(nest.input_count) if nest.reads(position)]
    problem = problem_of(nest, read, epilogue, steps)
    agreed = next(filter(None, (agreed_panels(nest, position) for position in read)), None)
    few = next((loop for loop, size in (sizes or {}).items() if size > 1), None)
    register, vscale = best_register_tile(problem._replace(panels=agreed, across=few)), 0
    if register is None:
        return None
    ops = [member.op for member in (nest, epilogue) if member]
    dot = problem.dot(register.along)
    scales = may_scale(ops, steps.target) and (not dot or dot.may_scale(register.along))
    if scales and estimate(nest.sizes[register.along]) > problem.lanes:
        vscale = planned_vscale(steps.target)
        scaled = problem._replace(lanes=problem.lanes * vscale, holds_rows=False, is_scalable=True)
        dots = [(loop, each.scaled(vscale)) for loop, each in problem.dots if each.may_scale(loop)]
        register = best_register_tile(scaled._replace(dots=tuple(dots))) or register
        dot = dict(dots).get(register.along)
    along, width, across, rows, gathered = register
    # Without panels, only a constant that has to be rearranged anyway gains by packing.
    ahead = [
        position
        for index, position in enumerate(read)
        if problem.inputs[index].is_constant and (not vscale or index in gathered)
    ]
    blocks = choose_blocks(
        nest, read, register, steps, ahead, _spill_bytes(nest, epilogue), dot, problem.written_bytes
    )
    depth, outer, packed, prefetched = blocks
    unroll = 1 if dot else _unrolling(nest, register, problem, any(p in read for p in prefetched))
    plan = KernelPlan(along, width, across, rows, depth, outer, packed, unroll, (), prefetched)
    if dot and not depth and along in problem.staged:
        plan = plan._replace(staged=staged_blocks(nest, register, dot, steps))
    return _scaled(plan, vscale, steps.target) if vscale else plan


def tile_if_packed(
    nest: Nest, position: int, steps: Steps, panels: tuple[int, int] | None = None
) -> RegisterTile | None:
    """The best tile, were that input packed at compile time, along a loop and so wide."""
    nest = _assuming(nest, {})
    read = [each for each in range(nest.input_count) if nest.reads(each)]
    problem = problem_of(nest, read, None, steps)
    inputs = (
        access._replace(is_constant=access.is_constant or each == position)
        for each, access in zip(read, problem.inputs)
    )
    return best_register_tile(problem._replace(inputs=tuple(inputs), panels=panels))


def _spill_bytes(nest: Nest, epilogue: Nest | None) -> int:
    """The storage that the accumulators add if the epilogue runs on its own. That is none if the
    epilogue can overwrite them, and has no other dying operand that it would have overwritten."""
    if epilogue is None:
        return 0
    result, root = nest.op.result, epilogue.op
    is_alike = result.type is root.result.type
    is_alike &= epilogue.maps[epilogue.inputs.index(result)] is epilogue.maps[-1]
    others = (value for value in root.operands if value is not result and is_temporary(value, root))
    return 0 if is_alike and not dying_input(root, root.result, others) else size_in_bytes(result)


def _scaled(plan: KernelPlan, vscale: int, target: Target) -> KernelPlan:
    """Blocks have fixed sizes, and hold whole tiles at every length."""
    width, outer = plan.width // vscale, dict(plan.outer)
    if plan.along in outer:
        outer[plan.along] += -outer[plan.along] % (width * (target.vscale or MOST_HARDWARE_VSCALE))
    return plan._replace(width=width, outer=outer, scalable=(plan.along,), prefetched=())


def _unrolling(nest: Nest, register: RegisterTile, problem: Problem, prefetches: bool) -> int:
    trips = nest.sizes[nest.reductions[-1]] or _MOST_UNROLLED
    if is_in_a_loop(nest.op) and trips <= _FEW_STEPS and volume(nest, nest.loops) <= _FEW_POINTS:
        return trips  # With no loop left, its operands can stay in registers.
    count = volume(nest, nest.loops) // (register.rows * register.width)
    # Unrolled, a window that slides along the rows would keep its broadcasts in registers.
    slides = any(
        {register.across, nest.reductions[-1]} <= expr.dims()
        for map in nest.maps
        if register.along not in map.dims()
        for expr in map.results
    )
    costs, vectors = problem.costs, register.rows * register.width / problem.lanes
    repays = repays_unrolling(count, vectors, costs) and work(nest.op, costs) <= 2 and not slides
    # Among the loops over an open size, LLVM overlaps unrolled steps, and so spills a full tile.
    # A prefetch keeps the steps apart.
    held = (register.rows + 1) * -(-register.width // problem.lanes)
    would_spill = None in Nest(nest.op).sizes and held + _SPARE_REGISTERS > problem.registers
    return costs.unroll if repays and (prefetches or not would_spill) else 1


def kernel_group(nest: Nest, lead: Member, epilogue: Nest | None) -> tuple[Group, int]:
    """The ops of the kernel, and the place of the reduction among them."""
    op, written = nest.op, nest.maps[-1]
    if len(op.results) != 1 or not nest.covers(nest.input_count):
        return [lead], 0
    group, parallels = [lead], {loop: loop for loop in nest.parallels}
    is_exact = nest.shape_seen(-1) == list(op.result.type.shape)
    filler = filler_of(op.operands[-1])
    if filler and is_exact and agree(filler, nest, -1):
        group.insert(0, Member(filler.op, loops_across(parallels, written, filler.maps[-1])))
    place = len(group) - 1
    if epilogue:
        read = epilogue.maps[epilogue.inputs.index(op.result)]
        root = choose_destination(epilogue, [member.op for member in group])
        group.append(Member(root, loops_across(parallels, written, read)))
    elif place or (is_exact and is_read_only(op.operands[-1])):
        copy = _copy_result(op, group[0].op if place else None)
        group.append(Member(copy, loops_across(parallels, written, Nest(copy).maps[0])))
    return group, place


def _copy_result(op: Operation, filler: Operation | None) -> Operation:
    """Adds a copy as the epilogue, so that the initial values go straight into registers."""
    builder, result, uses = Builder.after(op), op.result, list(op.result.uses)
    rank = result.type.rank
    maps, iterators = [AffineMap.identity(rank)] * 2, ["parallel"] * rank
    if filler and not is_read_only(dest := filler.operands[-1]) and len(dest.uses) == 1:
        filler.set_operand(len(filler.operands) - 1, empty_like(Builder.before(filler), dest))
    else:
        dest = empty_like(builder, result)
    copy = linalg.build_generic(builder, [result], [dest], maps, iterators, lambda _, x: x[:1])
    for user, position in uses:
        user.set_operand(position, copy.result)
    return copy
