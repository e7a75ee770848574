"""The lengths and masks of scalable rows, and loops over their lanes.

A register may have more lanes than its row. Those hold anything, so whatever could see them
(memory, reductions, divisions) goes under `live`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from .emitter import Emitter
from .values import Reg, Scalable, Term, constant, integers


def length(fn: Emitter, lanes: Term) -> Term:
    """How many lanes there are at run time. Any other index is returned as it is."""
    if not isinstance(lanes, Scalable):
        return lanes
    vscale = fn.call(fn.index_type, 0, f"llvm.vscale.{fn.index_type}")
    if lanes.is_halved:
        vscale = fn.binary("lshr exact", vscale, 1)
    return fn.multiply(vscale, int(lanes))


def prefix(fn: Emitter, lanes: Scalable, count: Term) -> Reg:
    """The mask of the first `count` lanes, which may be fewer than none or more than all."""
    if isinstance(count, int) and (count <= 0 or count == lanes):
        return constant("i1", lanes, count > 0)
    least = fn.intrinsic("smax", fn.as_reg(length(fn, count)), fn.as_reg(0))
    make = partial(fn.call, "i1", lanes, "llvm.get.active.lane.mask", fn.as_reg(0), least)
    mask = fn.deferred(fn.reserve(), "i1", lanes, make)
    mask.active = least
    return mask


def live(fn: Emitter, lanes: int, mask: Reg | None = None) -> Reg | None:
    """`mask` without the lanes that are only padding. None stands for all of the register."""
    if mask is not None and mask.known == 1:
        mask = None
    if not isinstance(lanes, Scalable) or not lanes.is_padded:
        return mask
    count = fn.as_reg(length(fn, lanes))
    if mask is not None and mask.active is not None:
        return prefix(fn, lanes, fn.intrinsic("smin", count, mask.active))
    inside = prefix(fn, lanes, count)
    return inside if mask is None else fn.select(inside, mask, mask.like(0))


def where_live(fn: Emitter, row: Reg, other: Reg) -> Reg:
    mask = live(fn, row.lanes)
    return row if mask is None else fn.select(mask, row, other)


def step(fn: Emitter, element: str, lanes: int) -> Reg:
    """The row 0, 1, 2, ..."""
    if isinstance(lanes, Scalable):
        return fn.call(element, lanes, "llvm.stepvector")
    return integers(element, range(lanes))


def lane_at(fn: Emitter, row: Reg, position: Term) -> Reg:
    return fn.emit(row.element, 0, f"extractelement {row}, {fn.as_reg(position)}")


def with_lane(fn: Emitter, row: Reg, position: Term, scalar: Reg) -> Reg:
    return fn.emit(row.element, row.lanes, f"insertelement {row}, {scalar}, {fn.as_reg(position)}")


def over_lanes(
    fn: Emitter,
    lanes: int,
    state: Sequence[Reg],
    update: Callable[[Reg, list[Reg]], list[Reg]],
    mask: Reg | None = None,
) -> list[Reg]:
    """Update `state` for each active lane in turn: the way of all that has no instruction."""
    kinds, count = [(reg.element, reg.lanes) for reg in state], length(fn, lanes)
    body, end = fn.join([(fn.index_type, 0), *kinds]), fn.join()
    fn.jump(body, [fn.as_reg(0), *state])
    position, *before = fn.enter(body)
    if mask is None:
        after = update(position, before)
    else:
        is_active = lane_at(fn, mask, position)
        after = fn.choose(is_active, lambda: update(position, before), lambda: before)
    following = fn.binary("add nuw nsw", position, 1)
    fn.branch(fn.test("slt", following, count), body, end, [following, *after])
    fn.enter(end)
    return after


def lane_by_lane(fn: Emitter, function: Callable[..., Reg], *rows: Reg) -> Reg:
    """Apply a function of scalars, whose result has the type of its first operand."""

    def update(position: Reg, state: list[Reg]) -> list[Reg]:
        value = function(*(lane_at(fn, row, position) for row in rows))
        return [with_lane(fn, state[0], position, value)]

    return over_lanes(fn, rows[0].lanes, rows[:1], update)[0]
