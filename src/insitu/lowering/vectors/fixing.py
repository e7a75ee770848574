"""Fixes `vscale`: it becomes a constant, and scalable types become fixed ones."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...dialects.common.slices import index_value
from ...dialects.vector.lengths import (
    MOST_VSCALE,
    VSCALE,
    depends_on_vscale,
    holds_scalable,
    mixes_lengths,
    program_vscale,
    recorded_vscale,
)
from ...dialects.vector.types import dimensions, is_scalable
from ...errors import CompileError
from ...ir import (
    Builder,
    DenseAttr,
    FunctionType,
    IntegerAttr,
    Operation,
    ShapedType,
    TupleType,
    Type,
    VectorType,
)
from ...ir.symbols import lookup
from .active_length import lower_vector_length
from .propagation import propagate_bounds
from .sme import replace_tile_ops

# The property with which an op names a symbol, whose type it has to agree with.
_REFERENCES = {"func.call": "callee", "func.constant": "value", "memref.get_global": "name"}


def fix_vscale(roots: Sequence[Operation], vscale: int) -> None:
    """Specialize functions, or all that is in modules. Each function records the value."""
    for root in roots:
        if root.name not in ("func.func", "builtin.module"):
            raise root.error("is neither a function nor a module, so its vscale cannot be fixed")
        if not 0 < vscale <= MOST_VSCALE:
            raise CompileError(f"vscale must be from 1 to {MOST_VSCALE}, not {vscale}", root.loc)
    ops = {op: None for root in roots for op in root.walk()}
    functions = [op for op in ops if op.name == "func.func"]
    for function in functions:
        if (earlier := recorded_vscale(function)) not in (None, vscale):
            raise function.error(f"already assumes a vscale of {earlier}, not {vscale}")
    _check_boundaries(ops)
    _specialize([op for op in ops if op.name in ("func.func", "memref.global")], vscale)
    for function in functions:
        if function.regions[0].blocks:
            function.attrs[VSCALE] = IntegerAttr(vscale)


def fix_lengths(module: Operation, requested: int | None) -> None:
    """Leave nothing scalable, for a target whose vectors have one length."""
    if units := [unit for unit in module.body.ops if any(map(_uses_length, unit.walk()))]:
        _specialize(units, program_vscale(module, requested))


def _uses_length(op: Operation) -> bool:
    return op.name in ("vector.get_vl", "vector.set_vl") or depends_on_vscale(op)


def _check_boundaries(ops: dict[Operation, None]) -> None:
    """A scalable type cannot pass between code that is fixed and code that is not."""
    crossing = [op for op in ops if "sym_name" in op.props and _has_scalable_type(op)]
    # Only a scalable signature has users to be looked for outside.
    tables = {op.parent_op for op in crossing if op.parent_op and op.parent_op not in ops}
    for op in (*ops, *(inner for table in tables for inner in table.walk())):
        if op.name in _REFERENCES:
            symbol = lookup(op, op.props[_REFERENCES[op.name]])
            if symbol and (symbol in ops) != (op in ops) and _has_scalable_type(symbol):
                raise op.error(
                    f"shares a scalable type with @{symbol.props['sym_name']}, "
                    "so vscale has to be fixed for both at once"
                )


def _has_scalable_type(symbol: Operation) -> bool:
    return any(isinstance(v, Type) and holds_scalable(v) for v in symbol.props.values())


def _specialize(units: Sequence[Operation], vscale: int) -> None:
    for unit in units:
        replace_tile_ops(unit, None)
        lower_vector_length(unit)
        # The ops come first, while their operands' types still say what is scalable.
        for op in unit.walk():
            _fix_op(op, vscale)
        for op in unit.walk():
            op.props = {name: _fixed_property(value, vscale) for name, value in op.props.items()}
            blocks = (block for region in op.regions for block in region.blocks)
            for value in (*op.results, *(argument for block in blocks for argument in block.args)):
                value.type = _fixed_type(value.type, vscale)
    for unit in units:
        if unit.regions:
            propagate_bounds(unit)


def _fix_op(op: Operation, vscale: int) -> None:
    def scaled(counts: Sequence[int], type: Type) -> tuple[int, ...]:
        return tuple(n * vscale if flag else n for n, (_, flag) in zip(counts, dimensions(type)))

    if op.name == "vector.vscale":
        op.replace_with([index_value(Builder.before(op), vscale)])
    elif op.name == "vector.constant_mask" and is_scalable(op.result.type):
        op.props["mask_dim_sizes"] = scaled(op.props["mask_dim_sizes"], op.result.type)
    elif op.name == "vector.extract_strided_slice":
        op.props["sizes"] = scaled(op.props["sizes"], op.result.type)
    elif op.name == "vector.to_elements" and is_scalable(op.operands[0].type) and vscale > 1:
        raise op.error("cannot list the elements of a scalable vector")
    elif vscale > 1 and mixes_lengths(op):
        raise op.error("has a dimension that is scalable in only some of its operands")
    elif op.name in ("vector.scalable.extract", "vector.scalable.insert"):
        is_insert = op.name.endswith("insert")
        part = (op.operands[0] if is_insert else op.result).type
        start, size = scaled([op.props["pos"]], part), scaled(part.static_shape, part)
        (length,) = _fixed_type(op.operands[-1].type, vscale).static_shape
        if not 0 <= start[0] <= length - size[0]:
            raise op.error(f"is out of bounds when vscale is {vscale}")
        name = f"vector.{'insert' if is_insert else 'extract'}_strided_slice"
        window = {"offsets": start, "strides": (1,)} | ({} if is_insert else {"sizes": size})
        op.replace_with([Builder.before(op).value(name, op.operands, op.result.type, **window)])


def _fixed_property(value: Any, vscale: int) -> Any:
    if isinstance(value, DenseAttr) and is_scalable(value.type):
        return DenseAttr(value.data, _fixed_type(value.type, vscale))
    return _fixed_type(value, vscale) if isinstance(value, Type) else value


@functools.lru_cache(maxsize=1024)
def _fixed_type(type: Type, vscale: int) -> Type:
    def each(types: Sequence[Type]) -> list[Type]:
        return [_fixed_type(member, vscale) for member in types]

    if isinstance(type, VectorType):
        return type.with_shape(size * vscale if flag else size for size, flag in dimensions(type))
    if isinstance(type, ShapedType):
        return type.with_element(_fixed_type(type.element, vscale))
    if isinstance(type, FunctionType):
        return FunctionType(each(type.inputs), each(type.results))
    return TupleType(each(type.types)) if isinstance(type, TupleType) else type
