"""The schedule of a program that brings none. It fuses, tiles and vectorizes structured ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..dialects import linalg
from ..dialects.insitu import FFT
from ..ir import UNIT, Block, Operation
from ..schedule.forward import forward_transfers
from ..schedule.nest import Nest
from ..targets import Target
from .attention import split_attention
from .block_scaled.kernel import schedule_packed_product
from .block_scaled.readers import packed_product
from .borders import read_through_padding
from .budget import STAYS_SCALAR, not_worth_vectorizing
from .cores import layer_plan
from .destinations import own_accumulators
from .elementwise import schedule_elementwise
from .fusion import fuse_throughout
from .joining import join_reductions
from .layers import row_loops
from .lifetimes import compare_after_clamping, compute_slices_apart
from .likely import remembering_shapes
from .line_buffers import Lines, plan_line_buffers
from .order import estimated_peak, lower_peak
from .outer_products import schedule_outer_products
from .overlap import Separation, repays_a_test_for_overlap
from .reductions import reduction_before, schedule_reduction
from .repeats import Instances, schedule_repeats_once
from .rows import fuse_rows
from .shared_weights import agree_on_layouts
from .steps import Steps
from .strips import fuse_in_strips
from .subnormals import SubnormalTest, repays_a_test_for_subnormals
from .traits import has_safe_buffers, has_vector_form
from .versions import schedule_versions
from .weight_values import use_weight_values
from .winograd import by_winograd

# With less than this share of a block's peak, a temporary is not worth any time to save.
_SHARE_THAT_MATTERS = 8
_PARTS_OF_A_PEAK = 3  # A large peak may be made of so many tensors, none of them large.
_BYTES_THAT_MATTER = 1 << 18  # However large the cache is.


def apply_default_schedule(module: Operation, target: Target, strict_fp: bool) -> None:
    """Turn structured ops into loops over vectors. Those that have no vector form stay."""
    DefaultSchedule(module, Steps(target, strict_fp)).finish()


class DefaultSchedule:
    """A script may prepare the module and take steps of its own; `finish` does what is left."""

    def __init__(self, module: Operation, steps: Steps) -> None:
        self.module = module
        self.steps = steps
        self.is_prepared = False
        self._peaks: dict[Block, int] = {}
        self._settled: set[Operation] = set()  # Those that are not to run in strips.
        self._functions: dict[Operation | None, None] = {}

    def prepare(self) -> list[Operation]:
        """Fuse elementwise ops, unless that is done. Returns the ops that are to be scheduled."""
        if self.is_prepared:
            return self._ops_to_schedule()
        self.is_prepared, target = True, self.steps.target
        split_attention(self.module, self.steps)
        use_weight_values(self.module, self.steps)
        if any(op.name == FFT for op in self.module.walk()):
            from .fft import expand_transforms

            expand_transforms(self.module, target)
        else:
            fuse_throughout(self.module, target)
        for op in self._structured_ops():
            if op.parent:
                compare_after_clamping(op, target.costs)
            if op.parent and self.steps.saves_memory:
                compute_slices_apart(op, target.l1_bytes)
        for op in not_worth_vectorizing(self.module, self._ops_to_schedule(), target):
            op.attrs[STAYS_SCALAR] = UNIT
        ops = self._ops_to_schedule()
        self._functions = {op.ancestor_in(self.module.body): None for op in ops}
        for op in ops:
            if op.parent and op.results and "reduction" in linalg.iterator_types(op):
                own_accumulators(op)
        blocks = {op.block: None for op in ops if op.parent and op.results}
        self._peaks = {block: lower_peak(block, target.costs) for block in blocks}
        agree_on_layouts(self.module, self.steps)
        return self.prepare()

    def finish(self, shares: bool = False) -> Instances:
        """If it `shares`, equal kernels become calls, which are to be inlined once bufferized."""
        with remembering_shapes():
            ops = self._use_line_buffers(self.prepare())
            ops = _regrouped(ops, self._fuse_in_strips)
        functions = [function for function in self._functions if function and function.parent]
        shared, costs = functions if shares else [], self.steps.target.costs
        instances = schedule_repeats_once(shared, ops, self._schedule_kernels, costs)
        for function in (*functions, *instances.functions):
            forward_transfers(function)
        return instances

    def _schedule_kernels(self, ops: list[Operation]) -> None:
        """Here a weight may stand for those of several layers: see `constant_arrays`."""
        ops = _regrouped(ops, lambda nest: by_winograd(nest, self.steps))
        ops = _regrouped(ops, lambda nest: read_through_padding(nest, self.steps))
        _schedule_backwards(ops, self.steps)

    def _use_line_buffers(self, ops: list[Operation]) -> list[Operation]:
        """Where they have lowered a block's peak, strips could only slow its windows down."""
        plans: dict[Operation, Lines] = {}
        blocks = []
        for block in {op.block: None for op in ops if op.block in self._peaks}:
            if found := plan_line_buffers(block, self.steps):
                plans |= found
                if self.steps.seeks_least_memory:
                    self._settled.update(row_loops(block))
                else:
                    blocks.append(block)

        def slide(nest: Nest) -> Sequence[Operation]:
            made = self.steps.run(plans[nest.op], nest) if nest.op in plans else []
            self._settled.update(made)
            return made

        ops = _regrouped(ops, slide) if plans else ops
        self._peaks |= {block: estimated_peak(block) for block in blocks}
        return ops

    def _fuse_in_strips(self, nest: Nest) -> Sequence[Operation]:
        target, peak = self.steps.target, self._peaks.get(nest.op.block, 0)
        if nest.op in self._settled or (not target.l2_bytes and not self.steps.saves_memory):
            return []
        least = min(target.l2_bytes // 2, _BYTES_THAT_MATTER)
        if self.steps.saves_memory:
            least = max(min(peak // _SHARE_THAT_MATTERS, least), target.l1_bytes // 2)
        elif 2 * peak >= 3 * least:
            least = min(least, peak // _PARTS_OF_A_PEAK)
            # Far below the peak, strips save no room, and little time while the caches hold it all.
            least = max(least, min(peak // (2 * _PARTS_OF_A_PEAK), 2 * target.l2_bytes))
        ops = fuse_in_strips(nest, self.steps, least) if peak >= least else []
        if ops and _is_one_item(Nest(ops[-1]), nest) and ops[0].block is ops[-1].block:
            # One item of a batch may be too large for the cache, or all that there is.
            self._peaks[ops[-1].block] = lower_peak(ops[-1].block, target.costs)
            ops = self._use_line_buffers(sorted(ops, key=lambda op: op.order))
            return _regrouped(ops, self._fuse_in_strips)
        return ops

    def _structured_ops(self) -> list[Operation]:
        return list(filter(linalg.is_structured, self.module.walk()))

    def _ops_to_schedule(self) -> list[Operation]:
        return [op for op in self._structured_ops() if STAYS_SCALAR not in op.attrs]


def _is_one_item(strip: Nest, whole: Nest) -> bool:
    is_first = strip.op.result.type.shape[:1] == (1,) != whole.op.result.type.shape[:1]
    return (1, None) in zip(strip.sizes, whole.sizes) or is_first


def _regrouped(
    ops: list[Operation], rewrite: Callable[[Nest], Sequence[Operation]]
) -> list[Operation]:
    """The ops after a rewrite of each, last first, that may put others in its place."""
    found = [(op.results and rewrite(Nest(op))) or [op] for op in reversed(ops) if op.parent]
    return [op for group in reversed(found) for op in group if op.parent]


def _schedule_backwards(ops: list[Operation], steps: Steps) -> None:
    """Consumers come first, so that each can still take its producers into its loops."""
    pending = [(op, False) for op in ops]
    while pending:
        op, is_row = pending.pop()
        if op.parent is None:
            continue
        if not has_vector_form(nest := Nest(op)):
            if nest.reductions:
                schedule_packed_product(nest, None, steps)
        elif not has_safe_buffers(nest):
            if repays_a_test_for_overlap(nest, steps.target.costs):
                pending += [(apart, False) for apart in steps.run(Separation(), nest)]
        elif layer := layer_plan(nest, steps):
            steps.run(layer[0], *layer[1])
        elif not is_row and (rows := fuse_rows(nest, steps)):
            pending += [(row, True) for row in rows]
        else:
            pending += [(copy, True) for copy in _schedule_one(nest, steps)]


def _schedule_one(nest: Nest, steps: Steps) -> Sequence[Operation]:
    """Returns the ops that it made and left unscheduled."""
    if packed := reduction_before(nest, packed_product):
        schedule_packed_product(packed, nest, steps)
        return []
    reduction, epilogue = (nest, None) if nest.reductions else (reduction_before(nest), nest)
    if reduction and (joined := join_reductions(reduction, steps)):
        return [*joined, *([nest.op] if epilogue else [])]
    if reduction and repays_a_test_for_subnormals(reduction, steps):
        return steps.run(SubnormalTest(), *filter(None, (reduction, epilogue)))
    if reduction and (left := schedule_outer_products(reduction, epilogue, steps)) is not None:
        return left
    if reduction and schedule_versions(reduction, epilogue, steps):
        return []
    if not (reduction and schedule_reduction(reduction, epilogue, steps)) and epilogue:
        schedule_elementwise(epilogue, steps)
    return []
