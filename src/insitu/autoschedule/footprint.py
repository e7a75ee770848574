"""An estimate, on tensors, of the memory that each value will take once it is scheduled."""

from __future__ import annotations

import math
from itertools import islice

from ..analysis.indices import Prover
from ..dialects import linalg
from ..ir import VIEW, Operation, TensorType, Value, byte_size
from ..ir.views import view_chain
from ..schedule.fuse_elementwise import is_elementwise
from ..schedule.lanes import ELEMENTS
from ..schedule.nest import Nest
from .likely import likely_count

# How far a question about one value looks, so that a pass that asks it of each stays linear.
MOST_USES = 8
MOST_VIEWS = 8


def size_in_bytes(value: Value) -> int:
    type = value.type
    if not isinstance(type, TensorType) or type.element not in ELEMENTS:
        return 0
    return likely_count(value) * byte_size(type.element)


def may_reach(value: Value, size: int) -> bool:
    """Whether it can have so many bytes, as it can if an open size has no bound."""
    if (likely := size_in_bytes(value)) == 0 or value.type.is_static:
        return likely >= size
    prover = Prover()
    bounds = [prover.most(prover.size(value, axis)) for axis in range(value.type.rank)]
    return (
        math.prod(size if n is None else n for n in bounds) * byte_size(value.type.element) >= size
    )


def storage_of(value: Value) -> Value:
    """The tensor of which this one is a view, or itself."""
    *_, storage = islice(view_chain(value), MOST_VIEWS + 1)
    return storage


def takes_room(value: Value) -> bool:
    """Whether it is a temporary: no argument, constant, view or result, nor kept in registers."""
    op = value.op
    if op is None or op.has(VIEW) or op.name in ("tensor.empty", "arith.constant"):
        return False
    if len(value.uses) != 1:
        return bool(value.uses)
    ((user, position),) = value.uses
    if user.name in ("func.return", "tensor.pad", "tensor.concat"):
        return False  # It is computed where it goes.
    return not (is_fused_into(op, user) or is_operand_of("outputs", user, position))


def can_be_placed(value: Value) -> bool:
    """Whether what makes it could write straight into a pad or a concatenation."""
    op = value.op
    return op is not None and (linalg.is_structured(op) or op.name in ("tensor.concat", "scf.for"))


def is_operand_of(group: str, user: Operation, position: int) -> bool:
    """Whether a use is among the "inputs" or the "outputs" of a structured op."""
    return linalg.is_structured(user) and position in user.span(group)


def is_fused_into(op: Operation, user: Operation) -> bool:
    """Whether the op's only user is likely to be the epilogue of its kernel."""
    if not (linalg.is_structured(op) and linalg.is_structured(user) and user.results):
        return False
    if "reduction" not in linalg.iterator_types(op) or _volume(op) != _volume(user):
        return False
    return bool(Nest(op).reductions) and is_elementwise(Nest(user))


def _volume(op: Operation) -> int:
    return likely_count(op.results[0])


def is_kernel(op: Operation) -> bool:
    """Whether the op reads elements many times, as a contraction or a sliding window does."""
    if not linalg.is_structured(op) or not (nest := Nest(op)).reductions:
        return False
    read = [map for position, map in enumerate(nest.maps[:-1]) if nest.reads(position)]
    return not any(map(nest.visits_once, read))
