"""Reading and writing one scalable row, with any stride and mask.

RISC-V takes a mask of the first lanes as its active length, which `vsetvli` sets.
"""

from __future__ import annotations

from ...ir import Type, byte_size
from .access import aligned, from_stored, load, masked_read, masked_write, store, to_stored
from .function import Function
from .lanes import splat
from .predicates import lane_at, length, live, over_lanes, step, with_lane
from .values import Reg, Scalable, Term, constant, spell_type


def can_gather(fn: Function) -> bool:
    """Streaming mode has no gathers and no scatters."""
    return not fn.target.has("sme")


def lane_pointers(fn: Function, pointer: Reg, stride: Term, scalar: Type, lanes: Scalable) -> Reg:
    steps = fn.binary("mul", step(fn, fn.index_type, lanes), splat(fn, fn.as_reg(stride), lanes))
    return fn.advance(pointer, steps, byte_size(scalar), inbounds=False)


def _limits(fn: Function, lanes: Scalable, mask: Reg | None) -> tuple[Reg, Reg]:
    """The mask and the active length of a predicated intrinsic."""
    count = fn.as_reg(length(fn, lanes))
    if mask is not None and mask.active is not None:
        count, mask = fn.intrinsic("smin", count, mask.active), None
    return mask or constant("i1", lanes, 1), fn.cast("trunc", count, "i32")


def _predicated(fn: Function, verb: str, pointer: Reg, stride: Term, scalar: Type) -> list[object]:
    """The name of the intrinsic, and the operands that say where."""
    if stride == 1:
        return [f"llvm.vp.{verb}", aligned(pointer, scalar)]
    distance = fn.as_reg(fn.multiply(stride, byte_size(scalar)))
    return [f"llvm.experimental.vp.strided.{verb}", aligned(pointer, scalar), distance]


def _element(fn: Function, pointer: Reg, stride: Term, scalar: Type, position: Reg) -> Reg:
    return fn.advance(pointer, fn.multiply(position, stride), byte_size(scalar))


def read_scalable(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, other: Reg
) -> Reg:
    lanes = other.lanes
    assert isinstance(lanes, Scalable)
    if mask is not None and mask.known == 0:
        return other
    mask = live(fn, lanes, mask)
    if mask is None and stride == 1:
        return load(fn, pointer, scalar, lanes)
    if fn.target.has("v"):
        name, *place = _predicated(fn, "load", pointer, stride, scalar)
        limits, stored = _limits(fn, lanes, mask), to_stored(fn, other, scalar)
        row = fn.call(stored.element, lanes, str(name), *place, *limits)
        if mask is not None and not other.is_undefined:
            kind = spell_type(row.element, lanes)
            row = fn.emit(
                row.element,
                lanes,
                f"call {kind} @llvm.vp.merge({limits[0]}, {row}, {stored}, {limits[1]})",
            )
        elif mask is not None:
            row = fn.freeze(row)
        return from_stored(fn, row, scalar)
    active = mask or constant("i1", lanes, 1)
    if stride == 1:
        return masked_read(fn, "load", pointer, scalar, active, other)
    if can_gather(fn):
        pointers = lane_pointers(fn, pointer, stride, scalar, lanes)
        return masked_read(fn, "gather", pointers, scalar, active, other)

    def fetch(position: Reg, state: list[Reg]) -> list[Reg]:
        value = load(fn, _element(fn, pointer, stride, scalar, position), scalar)
        return [with_lane(fn, state[0], position, value)]

    return over_lanes(fn, lanes, [other], fetch, mask)[0]


def write_scalable(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, row: Reg
) -> None:
    lanes = row.lanes
    assert isinstance(lanes, Scalable)
    if mask is not None and mask.known == 0:
        return
    mask = live(fn, lanes, mask)
    active = mask or constant("i1", lanes, 1)

    def put(position: Reg, state: list[Reg]) -> list[Reg]:
        target = _element(fn, pointer, stride, scalar, position)
        store(fn, target, lane_at(fn, row, position), scalar)
        return []

    if mask is None and stride == 1:
        store(fn, pointer, row, scalar)
    elif fn.target.has("v"):
        name, *place = _predicated(fn, "store", pointer, stride, scalar)
        operands = (to_stored(fn, row, scalar), *place, *_limits(fn, lanes, mask))
        fn.do(f"call void @{name}({', '.join(map(str, operands))})")
    elif stride == 1:
        masked_write(fn, "store", pointer, scalar, active, row)
    elif can_gather(fn):
        pointers = lane_pointers(fn, pointer, stride, scalar, lanes)
        masked_write(fn, "scatter", pointers, scalar, active, row)
    else:
        over_lanes(fn, lanes, [], put, mask)


def read_indexed(fn: Function, start: Reg, steps: Reg, scalar: Type, mask: Reg, other: Reg) -> Reg:
    """A gather, lane by lane."""

    def fetch(position: Reg, state: list[Reg]) -> list[Reg]:
        source = fn.advance(start, lane_at(fn, steps, position), byte_size(scalar), inbounds=False)
        return [with_lane(fn, state[0], position, load(fn, source, scalar))]

    return over_lanes(fn, other.lanes, [other], fetch, mask)[0]


def write_indexed(fn: Function, start: Reg, steps: Reg, scalar: Type, mask: Reg, row: Reg) -> None:
    def put(position: Reg, state: list[Reg]) -> list[Reg]:
        target = fn.advance(start, lane_at(fn, steps, position), byte_size(scalar), inbounds=False)
        store(fn, target, lane_at(fn, row, position), scalar)
        return []

    over_lanes(fn, row.lanes, [], put, mask)
