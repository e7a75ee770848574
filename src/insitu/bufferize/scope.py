"""Sorts the ops of a function by how the bufferizer has to treat them."""

from __future__ import annotations

from enum import StrEnum, auto

from ..analysis.accesses import repeats
from ..ir import CONDITIONAL, FOR_LOOP, LOOP, PARALLEL_LOOP, Operation, Region
from ..ir.definition import OpDef, definition_of
from .effects import is_tensor, rule_for
from .options import Options


class Kind(StrEnum):
    """The analysis and the rewrite each have a method `visit_<kind>`."""

    PLAIN = auto()  # Has a rule.
    LOOP = auto()  # Carries tensors from trip to trip.
    CHOICE = auto()  # Its results are what one of its regions yields.
    SELECT = auto()
    CALL = auto()
    RETURN = auto()
    EDGE = auto()  # A terminator that passes tensors to its parent or to other blocks.
    OPAQUE = auto()  # Stays on tensors.


# Control flow that no trait tells apart from ops whose regions cannot pass tensors on.
_CONTROL = {
    **dict.fromkeys(("scf.while", "scf.forall"), Kind.LOOP),
    **dict.fromkeys(("scf.execute_region", "memref.alloca_scope", "vector.mask"), Kind.CHOICE),
}
_BRANCHES = ("cf.br", "cf.cond_br", "cf.switch")
_CASTS = ("bufferization.to_tensor", "bufferization.to_buffer")


def _control(definition: OpDef) -> Kind | None:
    if FOR_LOOP in definition.traits:
        return Kind.LOOP
    return Kind.CHOICE if CONDITIONAL in definition.traits else _CONTROL.get(definition.name)


def is_sequential_loop(op: Operation) -> bool:
    return op.has(LOOP) and not op.has(PARALLEL_LOOP)


def is_parallel(op: Operation) -> bool:
    """Whether runs of its regions may overlap in time."""
    return repeats(op) and not is_sequential_loop(op)


def can_bufferize(name: str) -> bool:
    return bool(_control(definition_of(name)) or name == "func.call" or rule_for(name))


def classify(op: Operation, options: Options) -> Kind | None:
    """None for an op that has no tensor operand or result."""
    if not any(map(is_tensor, op.operands)) and not any(map(is_tensor, op.results)):
        return None
    kind = _kind(op, options)
    if kind is None and not options.allow_unknown_ops:
        raise op.error("was not bufferized: nothing is known of what it does with tensors")
    return kind or Kind.OPAQUE


def converts_branches(region: Region, options: Options) -> bool:
    ends = [block.terminator for block in region.blocks if block.successors]
    return all(end.name in _BRANCHES and options.selects(end.name) for end in ends)


def _kind(op: Operation, options: Options) -> Kind | None:
    name, parent = op.name, op.block.owner
    if name in ("func.call", "func.return"):
        boundary = Kind.CALL if name == "func.call" else Kind.RETURN
        return boundary if options.converts_signatures else Kind.OPAQUE
    if op.successors:
        if not options.selects(op.name):
            return Kind.OPAQUE
        return Kind.EDGE if name in _BRANCHES else None
    if op.next is None and _control(parent.definition) and op.block.is_terminated:
        return Kind.EDGE if options.selects(parent.name) else Kind.OPAQUE
    if not options.selects(parent.name if name == "tensor.parallel_insert_slice" else name):
        return Kind.PLAIN if name in _CASTS else Kind.OPAQUE
    if name == "arith.select" and not is_tensor(op.operands[0]):
        return Kind.SELECT
    return _control(op.definition) or (Kind.PLAIN if rule_for(name) else None)
