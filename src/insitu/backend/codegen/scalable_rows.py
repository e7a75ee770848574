"""Reading and writing one scalable row, with any stride and mask.

RISC-V takes a mask of the first lanes as its active length, which `vsetvli` sets.
"""

from __future__ import annotations

from ...ir import Type, byte_size
from .access import aligned, from_stored, load, masked_read, masked_write, store, to_stored
from .function import Function
from .gathers import Scattered
from .predicates import length, live
from .values import Reg, Scalable, Term, constant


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
            row = fn.call(row.element, lanes, "llvm.vp.merge", limits[0], row, stored, limits[1])
        elif mask is not None:
            row = fn.freeze(row)
        return from_stored(fn, row, scalar)
    if stride == 1 and mask is not None:
        return masked_read(fn, "load", pointer, scalar, mask, other)
    return Scattered(fn, pointer, stride, scalar).read(mask, other)


def write_scalable(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, row: Reg
) -> None:
    lanes = row.lanes
    assert isinstance(lanes, Scalable)
    if mask is not None and mask.known == 0:
        return
    mask = live(fn, lanes, mask)
    if mask is None and stride == 1:
        store(fn, pointer, row, scalar)
    elif fn.target.has("v"):
        name, *place = _predicated(fn, "store", pointer, stride, scalar)
        operands = (to_stored(fn, row, scalar), *place, *_limits(fn, lanes, mask))
        fn.do(f"call void @{name}({', '.join(map(str, operands))})")
    elif stride == 1 and mask is not None:
        masked_write(fn, "store", pointer, scalar, mask, row)
    else:
        Scattered(fn, pointer, stride, scalar).write(mask, row)
