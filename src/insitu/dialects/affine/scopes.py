"""Which values may be the dims and symbols of affine ops."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import PURE, Operation, Region, Value

_SCOPES = ("func.func", "builtin.module", "shape.func", "shape.function_library")
_LOOPS = ("affine.for", "affine.parallel")


class Scope:
    """The region, normally a function's body, during which symbols do not change."""

    def __init__(self, op: Operation | None) -> None:
        while op is not None and (parent := op.parent_op) and not _starts_scope(parent):
            op = parent
        self._region: Region | None = op.parent.parent if op and op.parent else None
        self._symbols: dict[Value, bool] = {}

    def is_symbol(self, value: Value) -> bool:
        known, pending = self._symbols, [value]
        while pending:
            current = pending[-1]
            needed = self._needs(current)
            # A value counts as no symbol until it is decided, which ends cycles in dead blocks.
            known.setdefault(current, False)
            if waiting := [other for other in needed or () if other not in known]:
                pending.append(waiting[0])
            else:
                known[pending.pop()] = needed is not None and all(map(known.get, needed))
        return known[value]

    def _needs(self, value: Value) -> Sequence[Value] | None:
        """The values that have to be symbols for this to be one; None if it cannot be."""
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
                sizes = {"memref.alloc": "dynamicSizes", "memref.view": "sizes"}
                group = (sizes | {"memref.subview": "sizes"}).get(source.op.name)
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

    def is_dim(self, value: Value) -> bool:
        pending, seen = [value], {value}
        while pending:
            value = pending.pop()
            op = value.op
            if value.type is not ir.INDEX:
                return False
            if op is None:
                owner = value.block.parent_op
                if owner and owner.name in _LOOPS and (owner.name != _LOOPS[0] or not value.index):
                    continue
            elif op.name in _INDEX_ARITHMETIC and not self._is_outermost(value):
                pending += set(op.operands) - seen
                seen.update(op.operands)
                continue
            if not self.is_symbol(value):
                return False
        return True

    def forbids_as_symbol(self, value: Value) -> bool:
        """`affine.apply` takes any value as a symbol but those that vary with affine loops."""
        return self.is_dim(value) and not self.is_symbol(value)


_INDEX_ARITHMETIC = ("affine.apply", "affine.delinearize_index", "affine.linearize_index")


def _starts_scope(op: Operation) -> bool:
    return op.name in _SCOPES


def in_affine_loop(op: Operation | None) -> bool:
    while op is not None and op.name not in _LOOPS:
        op = op.parent_op
    return op is not None


def verify_inputs(op: Operation, values: Sequence[Value], dim_count: int) -> None:
    scope = Scope(op)
    for position, value in enumerate(values):
        if position < dim_count and not scope.is_dim(value):
            raise op.error("operand cannot be used as a dimension id")
        if position >= dim_count and not scope.is_symbol(value):
            raise op.error("operand cannot be used as a symbol")
