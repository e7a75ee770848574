"""Which values may be the dims and symbols of affine ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ...ir import PURE, AffineMap, IntegerSet, Operation, Value
from ...ir.verifier import findings

_SCOPES = ("func.func", "builtin.module", "shape.func", "shape.function_library")
_LOOPS = ("affine.for", "affine.parallel")
_INDEX_ARITHMETIC = ("affine.apply", "affine.delinearize_index", "affine.linearize_index")
_SIZE_OPERANDS = {"memref.alloc": "dynamicSizes", "memref.view": "sizes", "memref.subview": "sizes"}

# The values that have to qualify for a value to do so; None if it cannot.
Needs = Callable[[Value], Sequence[Value] | None]


def _qualifies(value: Value, needs: Needs, known: dict[Value, bool]) -> bool:
    pending = [] if value in known else [value]
    while pending:
        needed = needs(pending[-1])
        # A value fails until it is decided, which ends the cycles that dead blocks can have.
        known[pending[-1]] = False
        waiting = next((other for other in needed or () if other not in known), None)
        if waiting is None:
            known[pending.pop()] = needed is not None and all(known[other] for other in needed)
        else:
            pending.append(waiting)
    return known[value]


class Scope:
    """The region around an op, normally a function's body, in which symbols do not change."""

    def __init__(self, op: Operation | None) -> None:
        while op is not None and (parent := op.parent_op) and parent.name not in _SCOPES:
            op = parent
        self._region = op.parent.parent if op and op.parent else None
        self._symbols, self._dims = findings().setdefault((Scope, self._region), ({}, {}))

    def is_symbol(self, value: Value) -> bool:
        return _qualifies(value, self._symbol_needs, self._symbols)

    def is_dim(self, value: Value) -> bool:
        return _qualifies(value, self._dim_needs, self._dims)

    def _dim_needs(self, value: Value) -> Sequence[Value] | None:
        if self.is_symbol(value):
            return ()
        if value.op is not None:
            return value.op.operands if value.op.name in _INDEX_ARITHMETIC else None
        owner = value.block.parent_op
        if owner is None or owner.name not in _LOOPS:
            return None
        return None if owner.name == "affine.for" and value.index else ()

    def _symbol_needs(self, value: Value) -> Sequence[Value] | None:
        if value.type is not ir.INDEX:
            return None
        op = value.op
        if self._is_outermost(value):
            return ()
        if op is None:
            return None
        if op.name in ("memref.dim", "tensor.dim"):
            return self._size_needs(op)
        return op.operands if PURE in op.definition.traits and not op.regions else None

    def _size_needs(self, dim: Operation) -> Sequence[Value] | None:
        source = dim.operands[0]
        while not self._is_outermost(source):
            if source.op is None:
                return None
            if source.op.name != "memref.cast":
                group = _SIZE_OPERANDS.get(source.op.name)
                constant = dim.operands[1].defined_by("arith.constant")
                if group is None or constant is None:
                    return None
                position, shape = constant.props["value"].value, source.type.shape
                if not 0 <= position < len(shape):
                    return None
                first = shape[:position].count(None)
                return source.op.group(group)[first : first + (shape[position] is None)]
            source = source.op.operands[0]
        return ()

    def _is_outermost(self, value: Value) -> bool:
        region = self._region
        while region is not None and value.block.parent is not region:
            owner = region.parent
            region = owner.parent.parent if owner and owner.parent else None
        return region is not None

    def forbids_as_symbol(self, value: Value) -> bool:
        """`affine.apply` takes any value as a symbol but those that vary with affine loops."""
        return self.is_dim(value) and not self.is_symbol(value)


def in_affine_loop(op: Operation | None) -> bool:
    while op is not None and op.name not in _LOOPS:
        op = op.parent_op
    return op is not None


def verify_inputs(op: Operation, map: AffineMap | IntegerSet, values: Sequence[Value]) -> None:
    if len(values) != map.dim_count + map.symbol_count:
        raise op.error("operand count must match the count of dims and symbols")
    scope = Scope(op)
    if not all(scope.is_dim(value) for value in values[: map.dim_count]):
        raise op.error("operand cannot be used as a dimension id")
    if not all(scope.is_symbol(value) for value in values[map.dim_count :]):
        raise op.error("operand cannot be used as a symbol")
