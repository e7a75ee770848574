"""Sorts the ops of a function by how the bufferizer has to treat them."""

from __future__ import annotations

from enum import Enum, auto

from ..analysis.accesses import repeats
from ..ir import Operation, Region
from .effects import is_tensor, rule_for
from .options import Options


class Kind(Enum):
    PLAIN = auto()  # Has a rule.
    LOOP = auto()  # Carries tensors from trip to trip.
    CHOICE = auto()  # Its results are what one of its regions yields.
    SELECT = auto()
    CALL = auto()
    RETURN = auto()
    EDGE = auto()  # A terminator that passes tensors to its parent or to other blocks.
    OPAQUE = auto()  # Stays on tensors.


_CONTROL = {
    **dict.fromkeys(("scf.for", "scf.while", "scf.forall", "affine.for"), Kind.LOOP),
    **dict.fromkeys(("scf.if", "scf.index_switch", "scf.execute_region"), Kind.CHOICE),
    **dict.fromkeys(("affine.if", "memref.alloca_scope", "vector.mask"), Kind.CHOICE),
}
_BRANCHES = ("cf.br", "cf.cond_br", "cf.switch")
_CASTS = ("bufferization.to_tensor", "bufferization.to_buffer")
_SEQUENTIAL_LOOPS = ("scf.for", "scf.while", "affine.for")


def is_parallel(op: Operation) -> bool:
    """Whether runs of its regions may overlap in time."""
    return repeats(op) and op.name not in _SEQUENTIAL_LOOPS


def can_bufferize(name: str) -> bool:
    return name in _CONTROL or name == "func.call" or rule_for(name) is not None


def classify(op: Operation, options: Options) -> Kind | None:
    """None for an op that has no tensor operand or result."""
    if not any(map(is_tensor, op.operands)) and not any(map(is_tensor, op.results)):
        return None
    kind = _kind(op, options)
    if kind is None and not options.allow_unknown_ops:
        raise op.error("was not bufferized: nothing is known of what it does with tensors")
    return kind or Kind.OPAQUE


def is_chosen(op: Operation, options: Options) -> bool:
    chosen = options.dialects
    return not chosen or op.name in chosen or op.name.partition(".")[0] in chosen


def converts_signatures(options: Options) -> bool:
    return options.function_boundaries and (not options.dialects or "func" in options.dialects)


def converts_branches(region: Region, options: Options) -> bool:
    ends = [block.terminator for block in region.blocks if block.successors]
    return all(end.name in _BRANCHES and is_chosen(end, options) for end in ends)


def _kind(op: Operation, options: Options) -> Kind | None:
    name, parent = op.name, op.parent_op
    assert parent is not None
    if name in ("func.call", "func.return"):
        boundary = Kind.CALL if name == "func.call" else Kind.RETURN
        return boundary if converts_signatures(options) else Kind.OPAQUE
    if op.successors:
        return Kind.EDGE if name in _BRANCHES and is_chosen(op, options) else _left(op, options)
    if op.next is None and parent.name in _CONTROL and op.block.is_terminated:
        return Kind.EDGE if is_chosen(parent, options) else Kind.OPAQUE
    if not is_chosen(parent if name == "tensor.parallel_insert_slice" else op, options):
        return Kind.PLAIN if name in _CASTS else Kind.OPAQUE
    if name == "arith.select" and not is_tensor(op.operands[0]):
        return Kind.SELECT
    return _CONTROL.get(name) or (Kind.PLAIN if rule_for(name) else None)


def _left(op: Operation, options: Options) -> Kind | None:
    return None if is_chosen(op, options) else Kind.OPAQUE
