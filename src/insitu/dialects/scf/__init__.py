"""The scf dialect. Builders make blocks without terminators: the caller adds those."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import INDEX, Block, Builder, IntegerAttr, Operation, Region, Type, Value
from ..common.slices import Index
from . import branches, loops
from .parallel import forall_bounds

__all__ = ["branches", "build_for", "build_if", "forall_bounds", "loops"]


def build_for(
    builder: Builder, lower: Index, upper: Index, step: Index, inits: Sequence[Value] = ()
) -> Operation:
    given = (lower, upper, step)
    type = next((bound.type for bound in given if isinstance(bound, Value)), INDEX)
    bounds = [
        bound
        if isinstance(bound, Value)
        else builder.value("arith.constant", (), type, value=IntegerAttr(bound, type))
        for bound in given
    ]
    types = [init.type for init in inits]
    return builder.op("scf.for", [*bounds, inits], types, regions=[Region([Block([type, *types])])])


def build_if(
    builder: Builder, condition: Value, result_types: Sequence[Type] = (), with_else: bool = False
) -> Operation:
    """With results, there is always an else block."""
    regions = [Region([Block()]), Region([Block()] if with_else or result_types else [])]
    return builder.op("scf.if", [condition], result_types, regions=regions)
