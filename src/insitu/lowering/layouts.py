"""Layouts that are affine maps, moved into the indices of the accesses.

memref<16xf32, (i) -> (i floordiv 4, i mod 4)>    =>    memref<4x4xf32>
affine.load %m[%i]                                      affine.load %m[%i floordiv 4, %i mod 4]
"""

from __future__ import annotations

from collections.abc import Sequence

from ..dialects import affine, func
from ..dialects.common.slices import index_value
from ..ir import (
    LOAD,
    STORE,
    AffineExpr,
    AffineMap,
    Builder,
    FunctionType,
    MemRefType,
    Operation,
    Type,
)
from ..ir.bodies import defined_values

# These look at no size or index of the memrefs that they make or pass on.
_INDIFFERENT = ("memref.alloc", "memref.alloca", "memref.dealloc")
_CALLING = ("func.func", "func.call", "func.return")


def _greatest(expr: AffineExpr, shape: Sequence[int]) -> int | None:
    """None unless the expression is plainly never negative."""
    if expr.is_leaf:
        value = expr.value if expr.is_constant else shape[expr.value] - 1
        return value if value >= 0 else None
    left, right = _greatest(expr.lhs, shape), _greatest(expr.rhs, shape)
    if left is None or right is None:
        return None
    if expr.kind in ("+", "*"):
        return left + right if expr.kind == "+" else left * right
    if not expr.rhs.is_constant or not right:
        return None
    return {"mod": right - 1, "floordiv": left // right, "ceildiv": -(-left // right)}[expr.kind]


def _normalized(type: Type) -> MemRefType | None:
    if not isinstance(type, MemRefType) or not isinstance(type.layout, AffineMap):
        return None
    if not type.is_static or type.layout.symbol_count:
        return None
    ends = [_greatest(expr, type.static_shape) for expr in type.layout.results]
    shape = [end + 1 for end in ends if end is not None and end < 2**62]
    return MemRefType(shape, type.element, None, type.space) if len(shape) == len(ends) else None


def _types_at(op: Operation) -> list[Type]:
    types = [value.type for value in (*op.operands, *defined_values(op))]
    types += [func.signature(op)] if op.name == "func.func" else []
    for type in types:  # The list grows.
        types += (*type.inputs, *type.results) if isinstance(type, FunctionType) else ()
    return types


def normalize_memrefs(module: Operation) -> None:
    """A type changes everywhere or nowhere, so that calls keep matching their callees."""
    ops = module.walk()
    types = {type for op in ops for type in _types_at(op)}
    others = (op for op in ops if not _is_access(op) and op.name not in (*_INDIFFERENT, *_CALLING))
    types -= {type for op in others for type in _types_at(op)}
    new: dict[Type, Type] = {type: found for type in types if (found := _normalized(type))}
    for op in ops:
        if _is_access(op) and (type := op.operand("memref").type) in new:
            assert isinstance(type, MemRefType) and isinstance(type.layout, AffineMap)
            _apply_layout(op, type.layout)
    for op in ops:
        for value in defined_values(op):
            value.type = new.get(value.type, value.type)
        if op.name == "func.func":
            sides = func.typed_arguments(op), func.typed_results(op)
            func.set_signature(op, *([(new.get(t, t), marks) for t, marks in s] for s in sides))


def _apply_layout(access: Operation, layout: AffineMap) -> None:
    if access.name.startswith("affine."):
        access.props["map"] = layout.compose(access.props["map"])
        return
    builder, indices = Builder.before(access), access.group("indices")
    moved = [index_value(builder, affine.apply(builder, e, indices)) for e in layout.results]
    access.set_group("indices", moved)


def _is_access(op: Operation) -> bool:
    return op.has(LOAD) or op.has(STORE)
