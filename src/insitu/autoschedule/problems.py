"""Describes a reduction to the choice of its register tile."""

from __future__ import annotations

from collections.abc import Mapping

from ..ir import byte_size
from ..schedule.combiners import combiners
from ..schedule.nest import Nest, axes
from ..targets import Target
from .cache_blocks import operand_bytes, panel_bytes_for
from .cost_model import lane_count, step_work
from .dots import DotStep, dot_step, sums_of
from .groups import loops_across
from .panels import is_packed_ahead, takes_matrices
from .register_tiles import Access, Problem
from .staging import repays_staging
from .steps import Steps
from .traits import gathered_rows, inner_steps


def kernel_step(nest: Nest, along: int, target: Target) -> DotStep | None:
    return dot_step(nest, along, target, takes_matrices(nest))


def may_reorder(nest: Nest, strict_fp: bool) -> bool:
    folds = combiners(nest)
    return folds is not None and not (strict_fp and any(fold.depends_on_order for fold in folds))


def problem_of(nest: Nest, read: list[int], epilogue: Nest | None, steps: Steps) -> Problem:
    inputs = [
        _access(nest, position)._replace(
            can_pack=is_plain(nest, position),
            is_constant=is_plain(nest, position) and is_packed_ahead(nest, position),
            aliasing=_aliasing(nest, position, steps.target),
            is_large=operand_bytes(nest, position) > steps.target.l1_bytes,
        )
        for position in read
    ]
    rows = gathered_rows(nest.op)
    inputs += [Access((others | {along},), ((along, 1),)) for others, along in rows]
    edges = [_access(nest, position) for position in nest.op.span("outputs")]
    if epilogue:
        through = epilogue.inputs.index(nest.op.result)
        loops = loops_across(
            {loop: loop for loop in epilogue.loops}, epilogue.maps[through], nest.maps[-1]
        )
        others = (i for i in range(len(epilogue.maps)) if i != through)
        edges = [_access(epilogue, position, loops) for position in others]
    has_dots = sums_of(nest, steps.target) is not None
    dots = {loop: kernel_step(nest, loop, steps.target) for loop in nest.loops if has_dots}
    return Problem(
        tuple(nest.sizes),
        tuple(nest.parallels),
        tuple(nest.reductions),
        tuple(inputs),
        tuple(edges),
        len(nest.outputs),
        step_work(nest.op, steps.target.costs),
        lane_count([nest.op], steps.target),
        steps.target.vector_registers,
        may_reorder(nest, steps.strict_fp),
        steps.target.multiplies_by_lane,
        max((byte_size(nest.op.body.args[i].type) for i in read), default=1),
        panel_bytes_for(steps),
        steps.target.costs,
        written_bytes=byte_size((epilogue or nest).op.operands[-1].type.element),
        dots=tuple((loop, dot) for loop, dot in dots.items() if dot),
        staged=tuple(loop for loop, dot in dots.items() if repays_staging(nest, loop, dot, steps)),
    )


def _aliasing(nest: Nest, position: int, target: Target) -> frozenset[int]:
    type, found = nest.op.operands[position].type, set[int]()
    stride, way = byte_size(type.element), target.costs.l1_way_bytes
    for expr, size in zip(nest.maps[position].results[::-1], type.shape[::-1]):
        found |= expr.dims() if way and stride % way == 0 else set()
        stride *= size or 1
    return frozenset(found)


def is_plain(nest: Nest, position: int) -> bool:
    return axes(nest.maps[position]) is not None


def _access(nest: Nest, position: int, renamed: Mapping[int, int] | None = None) -> Access:
    loops = {loop: loop for loop in nest.loops} if renamed is None else renamed
    map = nest.maps[position]
    steps = inner_steps(map, nest.op.operands[position].type.shape)
    return Access(
        tuple(frozenset(loops[i] for i in expr.dims() if i in loops) for expr in map.results),
        tuple((loops[i], step) for i, step in steps.items() if i in loops),
    )
