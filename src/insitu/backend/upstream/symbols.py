"""Globals under their own names, and pointers into them."""

from __future__ import annotations

from ...dialects import llvm
from ...ir import MemRefType, Operation
from ...ir.symbols import is_public
from ..codegen.access import asked_alignment
from ..codegen.constants import declared, definition_of, initial_bytes, size_of
from ..codegen.output import Data
from ..codegen.values import Held, Reg, Unsupported
from .function import UpstreamFunction, rule, spell_symbol

_LEAST_ALIGNMENT = 16


def is_global(op: Operation) -> bool:
    return op.name in ("memref.global", llvm.GLOBAL)


def define_global(op: Operation) -> str:
    symbol, is_constant = spell_symbol(op.props["sym_name"]), bool(op.props["constant"])
    try:
        if op.name == llvm.GLOBAL:
            content = llvm.content(op)
            data = Data(content or b"\0", len(content), asked_alignment(op), is_constant)
            return definition_of(symbol[1:], data, op.props["linkage"] in ("private", "internal"))
        data = Data(b"", size_of(op), asked_alignment(op), is_constant)
        if op.props["initial_value"] is None:
            return f"{symbol} = external {declared(data)}, align {data.alignment}"
        alignment = max(data.alignment, _LEAST_ALIGNMENT)
        data = data._replace(content=initial_bytes(op), alignment=alignment)
        return definition_of(symbol[1:], data, not is_public(op))
    except Unsupported as error:
        raise error.at(op) from None


@rule("memref.get_global")
def _get_global(fn: UpstreamFunction, op: Operation) -> Held:
    type = op.result.type
    assert isinstance(type, MemRefType)
    if type.layout is not None:
        raise Unsupported("a global with a layout")
    return fn.dense(Reg("ptr", 0, spell_symbol(op.props["name"])), type.static_shape)


@rule("llvm.mlir.addressof")
def _address_of(fn: UpstreamFunction, op: Operation) -> Held:
    return [Reg("ptr", 0, spell_symbol(op.props["global_name"]))]


@rule("llvm.getelementptr")
def _element_pointer(fn: UpstreamFunction, op: Operation) -> Held:
    pointer = fn.scalar(op.operands[0])
    for index, size in llvm.steps(op):
        count = index if isinstance(index, int) else fn.scalar(index)
        pointer = fn.advance(pointer, count, size, inbounds=False)
    return [pointer]
