"""What ops do besides computing their results."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ..dialects.arith import uniform_int
from ..dialects.common.slices import constant_int
from ..ir import (
    PURE,
    SAFE_IF_STATIC,
    SPECULATABLE,
    AffineExpr,
    BaseMemRefType,
    Operation,
    Value,
    is_unranked,
)

_DIVISION = re.compile(r"(?:arith|index)\.(?:div|ceildiv|floordiv|rem)(?P<sign>[su])i?")
# In other dialects, a pure op may go out of bounds or loop forever unless it is `SPECULATABLE`.
_TOTAL_DIALECTS = frozenset({"arith", "index", "math", "ub", "builtin", "func", "affine"})


class Effects(NamedTuple):
    """The buffers that an op touches. If `unknown`, it may do anything else too."""

    reads: tuple[Value, ...] = ()
    writes: tuple[Value, ...] = ()
    allocates: tuple[Value, ...] = ()
    frees: tuple[Value, ...] = ()
    unknown: bool = False

    @property
    def is_observable(self) -> bool:
        """Whether it matters that the op runs, even if its results are unused."""
        return bool(self.unknown or self.writes or self.frees)


NO_EFFECTS, _ANYTHING = Effects(), Effects(unknown=True)


def own_effects(op: Operation) -> Effects:
    """Without those of the ops in its regions."""
    declared = op.definition.effects
    if op.name == "bufferization.to_buffer" and not op.props["read_only"]:
        return Effects(allocates=(op.result,))  # A writable buffer may be a private copy.
    if declared is None:
        # A parallel insertion only says what the loop around it returns.
        is_pure = PURE in op.definition.traits or op.name == "tensor.parallel_insert_slice"
        return NO_EFFECTS if is_pure else _ANYTHING
    found = Effects(
        _buffers(op, declared.reads) if declared.reads else (),
        _buffers(op, declared.writes) if declared.writes else (),
        tuple(v for name in declared.allocates for v in op.groups()[name])
        if declared.allocates
        else (),
        _buffers(op, declared.frees) if declared.frees else (),
    )
    return found if any(found) else NO_EFFECTS


def _buffers(op: Operation, names: tuple[str, ...]) -> tuple[Value, ...]:
    return (*[v for name in names for v in op.group(name) if isinstance(v.type, BaseMemRefType)],)


def nested(op: Operation) -> Iterator[Operation]:
    """`op` and all inside it, lazily, so that a search can stop early."""
    yield op
    pending = [block.first for region in op.regions for block in region.blocks]
    while pending:
        inner = pending.pop()
        if inner is not None:
            yield inner
            pending.append(inner.next)
            pending += [block.first for region in inner.regions for block in region.blocks]


def effects_of(op: Operation) -> Effects:
    """Of the op and everything in its regions."""
    if not op.regions:
        return own_effects(op)
    found = [effects for effects in map(own_effects, nested(op)) if effects is not NO_EFFECTS]
    if not found:
        return NO_EFFECTS
    *buffers, unknown = zip(*found)
    reads, writes, allocates, frees = (tuple(chain(*groups)) for groups in buffers)
    return Effects(reads, writes, allocates, frees, any(unknown))


def is_pure(op: Operation) -> bool:
    """Whether its results depend on nothing but its operands, and it does nothing else."""
    return all(own_effects(inner) is NO_EFFECTS for inner in nested(op))


def is_observable(op: Operation) -> bool:
    return any(own_effects(inner).is_observable for inner in nested(op))


def is_speculatable(op: Operation) -> bool:
    """Whether a pure op may run where the program would not have run it."""
    return all(map(_cannot_fail, nested(op)))


def _cannot_fail(op: Operation) -> bool:
    name = op.name
    if division := _DIVISION.fullmatch(name):
        divisor = uniform_int(op.operands[1])
        return divisor not in (None, 0) and (divisor != -1 or division["sign"] == "u")
    if name in ("tensor.dim", "memref.dim"):
        source, position = op.operands[0].type, constant_int(op.operands[1])
        return position is not None and not is_unranked(source) and 0 <= position < source.rank
    if name in ("affine.apply", "affine.min", "affine.max"):
        return all(map(_divides_by_constants, op.props["map"].results))
    if name in ("affine.delinearize_index", "scf.for"):
        bounds = op.operands[1:] if name != "scf.for" else op.operands[2:3]
        return all((constant_int(bound) or 0) > 0 for bound in bounds)
    if op.has(SPECULATABLE) or name.partition(".")[0] in _TOTAL_DIALECTS:
        return True
    # With nothing but static shapes for operands, the verifier has checked every bound.
    shaped = [value.type for value in (*op.operands, *op.results)]
    if name.startswith("linalg.") or name in ("tensor.splat", "tensor.empty"):
        return all(type.is_static for type in shaped)
    return op.has(SAFE_IF_STATIC) and all(type.is_static and type.rank for type in shaped)


def _divides_by_constants(expr: AffineExpr) -> bool:
    if expr.is_leaf:
        return True
    safe = expr.kind in ("+", "*") or (expr.rhs.is_constant and expr.rhs.value > 0)
    return safe and _divides_by_constants(expr.lhs) and _divides_by_constants(expr.rhs)
