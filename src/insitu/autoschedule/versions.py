"""Versions of a product whose number of rows is open, of which each call picks one.

    %r = linalg.matmul ins(%x, %w)
becomes
    %r = scf.if %rows <= 4 { <kernel that reads %w where it lies> } else { <kernel that packs it> }

A copy of the weights pays only if enough rows read it. Constant weights need no versions, as they
are packed already: the kernel's tiles for left-over rows serve a small product.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ..dialects import affine, arith, scf
from ..dialects.common.slices import Index, index_value
from ..ir import INDEX, Builder, Operation
from ..ir.affine import constant, dim
from ..schedule.domains import Structured
from ..schedule.nest import Nest, axes
from ..schedule.shaped import empty_like, replace
from ..targets import Target
from .cost_model import loop_bounds, point_cycles, volume
from .destinations import choose_destination, filler_of
from .elementwise import schedule_elementwise
from .groups import loops_across, with_producers
from .panels import is_packed_ahead
from .reductions import KernelPlan, plan_kernel, require_epilogue
from .steps import Steps, kind, require, require_vectorizable

_HEIGHTS = (1, 2, 3, 4, 6, 8, 12)  # At which plans are compared.
_MOST_PLANNED_ROWS = 4  # A taller tile is narrow, and slow on fewer rows than it is for.
_MOST_SMALL_VERSIONS = 2  # Bounds the code.


@kind("versions", most_ops=2)
class Versions(NamedTuple):
    """Copies a reduction, and the elementwise op after it if there is one, for each of `limits`
    and once more. A call runs the first copy whose limit the product of the sizes of `loops`
    does not exceed. Gives the ops of each copy."""

    loops: tuple[int, ...]
    limits: tuple[int, ...]

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, root = nests[0], nests[-1]
        self._check(nest, root)
        fused, loops = {nest.op}, {loop: loop for loop in self.loops}
        if filler := filler_of(nest.outputs[0]):
            fused.add(filler.op)
        if root is not nest:
            loops = loops_across(loops, nest.maps[-1], root.maps[root.inputs.index(nest.op.result)])
            root = Nest(choose_destination(root, fused))
        builder, domain, made = Builder.before(root.op), Structured(root.op), list[Operation]()
        is_in_place = root.reads(-1) and not (filler and root is nest)
        dest = root.outputs[0] if is_in_place else empty_like(builder, root.op.result)
        outputs = root.outputs if root is nest else [dest]
        sizes = {loop: root.size(builder, loop) for loop in loops.values()}
        product = functools.reduce(operator.mul, map(dim, range(len(sizes))))
        rows = index_value(builder, affine.apply(builder, product, list(sizes.values())))

        def emit(inside: Builder, known: dict[int, Index]) -> None:
            piece = domain.restrict(inside, {loop: (0, n) for loop, n in known.items()}, outputs)
            inside.op("scf.yield", piece.inserted(inside, [dest]))
            made.extend(with_producers(piece.op, fused))

        branches = list[Operation]()
        for limit in self.limits:
            most = arith.constant(builder, limit, INDEX)
            is_small = builder.value("arith.cmpi", [rows, most], predicate="sle")
            branches.append(scf.build_if(builder, is_small, [dest.type]))
            if len(branches) > 1:
                builder.op("scf.yield", branches[-1].results)
            small, builder = (builder.inside(region.blocks[0]) for region in branches[-1].regions)
            # These change no size of a result that has elements. They tell its bounds.
            ends = [dim(0), constant(limit)]
            emit(small, {loop: affine.minimum(small, ends, [n]) for loop, n in sizes.items()})
        ends = [dim(0), constant(self.limits[-1] + 1 if len(sizes) == 1 else 1)]
        emit(builder, {loop: affine.maximum(builder, ends, [n]) for loop, n in sizes.items()})
        replace(root.op, branches[0].results)
        return made

    def _check(self, nest: Nest, root: Nest) -> None:
        require_vectorizable(nest)
        require(nest.reductions and _is_plain(nest), nest, "it is no product of tensors")
        if root is not nest:
            require_epilogue(nest, root)
        allowed = [loop for loop in nest.parallels if nest.sizes[loop] is None]
        is_allowed = self.loops and sorted(self.loops) == [i for i in allowed if i in self.loops]
        require(is_allowed, nest, f"'loops' has to name some of the loops {allowed}, once each")
        is_rising = all(a < b for a, b in itertools.pairwise((0, *self.limits)))
        require(self.limits and is_rising, nest, "'limits' have to be positive, and to rise")


def schedule_versions(nest: Nest, epilogue: Nest | None, steps: Steps) -> bool:
    """Returns False, having changed nothing, if one kernel serves every size."""
    loops = _open_rows(nest, steps.target)
    general = plan_kernel(nest, epilogue, steps) if loops else None
    if general is None or (epilogue and not general.takes_an_epilogue(nest)):
        return False
    small = _small_plans(nest, epilogue, steps, loops, general)
    if not small:
        return False
    made = steps.run(Versions(loops, tuple(small)), *filter(None, (nest, epilogue)))
    copies = [list(ops) for _, ops in itertools.groupby(made, lambda op: op.block)]
    for plan, ops in zip((*small.values(), general), copies, strict=True):
        nests = [Nest(op) for op in ops[-2 if epilogue else -1 :]]
        if epilogue and not plan.takes_an_epilogue(nests[0]):
            schedule_elementwise(nests.pop(), steps, joins_rows=False)
        steps.run(plan, *nests)
        if ops[0].parent and not Nest(ops[0]).reductions:
            # The fill. With its rows joined, it could not be placed in a slice of the result.
            schedule_elementwise(Nest(ops[0]), steps, joins_rows=False)
    return True


def _is_plain(nest: Nest) -> bool:
    return len(nest.op.results) == 1 and nest.covers(-1) and None not in map(axes, nest.maps)


def _open_rows(nest: Nest, target: Target) -> tuple[int, ...]:
    """The open loops whose trips all read the same elements of one input: the weights."""
    positions = range(nest.input_count)
    if None not in nest.sizes or not _is_plain(nest):
        return ()
    if any(is_packed_ahead(nest, position) for position in positions):
        return ()
    point = point_cycles(nest.op, target, accumulates=True)
    for map in reversed(nest.maps[: nest.input_count]):
        loops = [i for i in nest.parallels if nest.sizes[i] is None and i not in map.dims()]
        is_weight = map.dims().issuperset(nest.reductions)
        if loops and is_weight and volume(nest, map.dims()) * point >= target.costs.call:
            return tuple(loops)
    return ()


def _small_plans(
    nest: Nest, epilogue: Nest | None, steps: Steps, loops: tuple[int, ...], general: KernelPlan
) -> dict[int, KernelPlan]:
    """By the most rows that each is for. One plan serves all the heights of its kind."""

    def kind_of(plan: KernelPlan) -> object:
        across = None if plan.across in loops else plan.across
        return plan.along, across, plan.packed, bool(plan.depth) and not plan.packed

    least, most = loop_bounds(nest, loops[0]) if len(loops) == 1 else (0, None)
    found: dict[object, tuple[int, KernelPlan]] = {}
    for rows in (rows for rows in _HEIGHTS if rows >= least and (most is None or rows < most)):
        plan = plan_kernel(nest, epilogue, steps, dict.fromkeys(loops, 1) | {loops[-1]: rows})
        if plan is None or kind_of(plan) == kind_of(general):
            break
        if kind_of(plan) not in found and len(found) == _MOST_SMALL_VERSIONS:
            break
        if rows > _MOST_PLANNED_ROWS and kind_of(plan) in found:
            _, plan = found[kind_of(plan)]
        found[kind_of(plan)] = rows, plan
    return dict(sorted(found.values(), key=operator.itemgetter(0)))
