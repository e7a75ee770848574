"""Keeps a program's interface when its schedule bufferizes the signature of the entry."""

from __future__ import annotations

from ...dialects import func, memref, tensor
from ...dialects.common.slices import split
from ...errors import CompileError
from ...ir import (
    BaseMemRefType,
    Block,
    Builder,
    FunctionType,
    MemRefType,
    Operation,
    Region,
    TensorType,
    Type,
    Value,
)
from ...ir.symbols import rename, unique_name


def restore_signature(entry: Operation, wanted: FunctionType) -> Operation:
    """A function of the entry's name, that takes and returns what the program used to."""
    actual, name = func.signature(entry), entry.props["sym_name"]
    if (len(actual.inputs), len(actual.results)) != (len(wanted.inputs), len(wanted.results)):
        raise entry.error(
            "is the entry, so a schedule may not add or drop its arguments or results"
        )
    pairs = zip((*actual.inputs, *actual.results), (*wanted.inputs, *wanted.results))
    if not any(new is not old and isinstance(new, BaseMemRefType) for new, old in pairs):
        return entry
    inner = unique_name(entry, f"{name}_on_buffers")
    rename(entry, inner)
    for op in entry.block.parent_op.walk() if entry.block.parent_op else ():
        if op.name == "func.call" and op.props["callee"] == name:
            op.props["callee"] = inner
    block = Block(wanted.inputs)
    inside = Builder(block, None, entry.loc)
    arguments = [_as_buffer(inside, *pair) for pair in zip(block.args, actual.inputs)]
    call = inside.op("func.call", [arguments], actual.results, callee=inner)
    results = [
        value if value.type is type else inside.value("bufferization.to_tensor", [value], type)
        for value, type in zip(call.results, wanted.results)
    ]
    inside.op("func.return", results)
    return Builder.after(entry).op(
        "func.func", regions=[Region([block])], sym_name=name, function_type=wanted
    )


def _as_buffer(builder: Builder, value: Value, type: Type) -> Value:
    """A copy, because such a function may overwrite its arguments."""
    if value.type is type:
        return value
    if not isinstance(value.type, TensorType) or not isinstance(type, BaseMemRefType):
        raise CompileError(
            f"a schedule may not turn '{value.type}' of the entry into '{type}'", builder.loc
        )
    shape, dynamic = split(tensor.sizes(builder, value))
    buffer = memref.alloc(builder, MemRefType(shape, value.type.element), dynamic)
    builder.op("bufferization.materialize_in_destination", [value, buffer], [], writable=True)
    return memref.cast(builder, buffer, type)
