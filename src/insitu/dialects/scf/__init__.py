"""The scf dialect. Builders make blocks without terminators: the caller adds those."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import INDEX, Block, Builder, Operation, Region, Type, Value
from ..common.slices import Index, index_value
from . import branches, loops
from .parallel import forall_bounds

__all__ = ["branches", "build_for", "build_if", "forall_bounds", "loops"]


def build_for(
    builder: Builder, lower: Index, upper: Index, step: Index, inits: Sequence[Value] = ()
) -> Operation:
    given = (lower, upper, step)
    type = next((bound.type for bound in given if isinstance(bound, Value)), INDEX)
    bounds = [index_value(builder, bound, type) for bound in given]
    types = [init.type for init in inits]
    return builder.op("scf.for", [*bounds, inits], types, regions=[Region([Block([type, *types])])])


def build_if(
    builder: Builder, condition: Value, result_types: Sequence[Type] = (), with_else: bool = False
) -> Operation:
    """With results, there is always an else block."""
    regions = [Region([Block()]), Region([Block()] if with_else or result_types else [])]
    return builder.op("scf.if", [condition], result_types, regions=regions)
