"""Finds copies in buffer code: `memref.copy`, and loops that only load and store."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from ..analysis.accesses import BufferAccesses, is_buffer, repeats
from ..analysis.indices import trip_count
from ..dialects import linalg
from ..ir import (
    LOAD,
    STORE,
    BaseMemRefType,
    MemRefType,
    Operation,
    ShapedType,
    Type,
    Value,
    VectorType,
    byte_size,
)
from ..provenance import PACKING, purpose_at
from .sites import is_users_loop

# Of vectors, each with the position of what it stores.
_STORES = {
    **dict.fromkeys(("vector.store", "vector.transfer_write"), 0),
    **dict.fromkeys(("vector.maskedstore", "vector.scatter"), -1),
}
_LOADS = ("vector.load", "vector.transfer_read", "vector.maskedload", "vector.gather")
_REARRANGING = frozenset(
    f"vector.{name}"
    for name in ("shape_cast", "transpose", "extract", "extract_strided_slice", "shuffle")
)
_MOST_REARRANGEMENTS = 16


class Move(NamedTuple):
    op: Operation
    source: Value | None
    target: Value | None
    bytes: int | None  # With those loops that the compiler made and that have a static length.
    repeats: int | None  # By the other loops.


def static_bytes(type: Type) -> int | None:
    if not isinstance(type, MemRefType | VectorType):
        return byte_size(type) if not isinstance(type, ShapedType | BaseMemRefType) else None
    if not type.is_static or (isinstance(type, VectorType) and any(type.scalable)):
        return None
    return type.element_count * byte_size(type.element)


def moves_in(function: Operation, accesses: BufferAccesses) -> Iterator[Move]:
    for op in function.walk():
        position = 0 if op.has(STORE) else _STORES.get(op.name)
        if op.name == "memref.copy":
            source, target = (accesses.locate(value).root for value in op.operands)
            yield measured(op, source, target, *(value.type for value in op.operands))
        elif position is not None and not is_buffer(stored := op.operands[position]):
            target = accesses.locate(next(filter(is_buffer, op.operands))).root
            loaded = _loaded_from(stored)
            # One element that the program moves itself is no copy of a tensor.
            is_bulk = isinstance(stored.type, VectorType) or _is_in_our_loop(op)
            if (loaded is not None and is_bulk) or _is_packing(target):
                yield measured(op, loaded and accesses.locate(loaded).root, target, stored.type)
        elif linalg.is_structured(op) and (copied := _copied_input(op)) is not None:
            output = op.operands[-1]
            source, target = (accesses.locate(value).root for value in (copied, output))
            yield measured(op, source, target, output.type)


def measured(op: Operation, source: Value | None, target: Value | None, *types: Type) -> Move:
    """Any of `types` may say how much one run of `op` moves."""
    size = next((n for n in map(static_bytes, types) if n is not None), None)
    ours: list[int | None] = []
    users: list[int | None] = []
    for loop in _loops_around(op):
        trips = linalg.loop_ranges(loop) if linalg.is_structured(loop) else [trip_count(loop)]
        (users if is_users_loop(loop) or None in trips else ours).extend(trips)
    return Move(op, source, target, _product([size, *ours]), _product(users))


def _loops_around(op: Operation) -> list[Operation]:
    return list(filter(repeats, takewhile(lambda outer: outer.name != "func.func", op.ancestors())))


def _is_in_our_loop(op: Operation) -> bool:
    return not all(map(is_users_loop, _loops_around(op)))


def _product(factors: list[int | None]) -> int | None:
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None


def _is_packing(buffer: Value | None) -> bool:
    return buffer is not None and buffer.op is not None and purpose_at(buffer.op.loc) == PACKING


def _loaded_from(value: Value) -> Value | None:
    for _ in range(_MOST_REARRANGEMENTS):
        if (op := value.op) is None:
            break
        if op.has(LOAD) or op.name in _LOADS:
            return next(filter(is_buffer, op.operands), None)
        if op.name == "vector.mask":
            value = op.body.terminator.operands[value.index]
        elif op.name in _REARRANGING:
            value = op.operands[0]
        else:
            break
    return None


def _copied_input(op: Operation) -> Value | None:
    if len(linalg.outputs(op)) != 1 or not op.regions or op.body.first is not op.body.last:
        return None
    (yielded,) = op.body.terminator.operands
    source = dict(zip(op.body.args, linalg.inputs(op))).get(yielded)
    return source if source and is_buffer(source) else None
