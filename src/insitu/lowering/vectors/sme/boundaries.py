"""Tiles pass to functions, from them, and along unstructured branches through buffers.

Each function has ZA to itself, so nothing can stay there across a call.

    %r = call @f(%tile)   =>   transfer_write %tile, %a; call @f(%a, %b); %r = transfer_read %b
"""

from __future__ import annotations

from collections.abc import Sequence

from ....dialects import func, vector
from ....dialects.common.slices import index_value
from ....dialects.vector import building
from ....dialects.vector.types import dimensions
from ....ir import I1, Attribute, Block, Builder, MemRefType, Operation, Type, Value
from .nodes import needs_tiles


def pass_tiles_in_memory(function: Operation) -> None:
    """A result becomes a buffer that the caller passes after the other arguments."""
    signature = func.signature(function)
    if func.is_external(function):
        raise function.error("is external, so it cannot be passed SME tiles")
    for op in function.walk():
        if op.name == "func.call":
            _call(function, op)
        for region in op.regions:
            _block_arguments(function, region.blocks)
    for argument in [value for value in function.body.args if needs_tiles(value.type)]:
        type, uses = argument.type, list(argument.uses)
        argument.type = _buffer_type(type)
        loaded = _load(Builder(function.body, function.body.first, function.loc), argument, type)
        for user, position in uses:
            user.set_operand(position, loaded)
    outputs = [function.body.add_arg(_buffer_type(t)) for t in signature.results if needs_tiles(t)]
    for end in func.returns(function):
        for value, output in zip([v for v in end.operands if needs_tiles(v.type)], outputs):
            _store(Builder.before(end), value, output)
        end.set_operands([value for value in end.operands if not needs_tiles(value.type)])
    attributes = [*func.argument_attributes(function), *[dict[str, Attribute]()] * len(outputs)]
    results = zip(signature.results, func.result_attributes(function))
    inputs = [(argument.type, own) for argument, own in zip(function.body.args, attributes)]
    func.set_signature(function, inputs, [pair for pair in results if not needs_tiles(pair[0])])


def _call(function: Operation, call: Operation) -> None:
    for position, operand in enumerate(call.operands):
        if needs_tiles(operand.type):
            buffer = _buffer(function, operand.type)
            _store(Builder.before(call), operand, buffer)
            call.set_operand(position, buffer)
    returned = [result for result in call.results if needs_tiles(result.type)]
    for result in returned:
        buffer = _buffer(function, result.type)
        call.set_operands([*call.operands, buffer])
        result.replace_uses(_load(Builder.after(call), buffer, result.type))
        call.props["arg_attrs"] = call.props["res_attrs"] = None
    call.erase_results([result.index for result in returned])


def _block_arguments(function: Operation, blocks: Sequence[Block]) -> None:
    """The arguments become flags that nothing reads, so that no branch changes its shape."""
    slots = {
        block: {v: _buffer(function, v.type) for v in block.args if needs_tiles(v.type)}
        for block in blocks[1:]
    }
    for end in [block.terminator for block in blocks] if any(slots.values()) else ():
        edges = {i: block for i, block in enumerate(end.successors) if slots[block]}
        if len({*edges.values()}) < len(edges):
            raise end.error("passes SME tiles along two edges to one block")
        for edge, block in edges.items():
            assert end.definition.successor_operands is not None
            passed, builder = end.definition.successor_operands(end, edge), Builder.before(end)
            for argument, buffer in slots[block].items():
                _store(builder, end.operands[passed[argument.index]], buffer)
                end.set_operand(passed[argument.index], building.undefined(builder, I1))
    for block, buffers in slots.items():
        for argument, buffer in buffers.items():
            builder = Builder(block, block.first, argument.loc)
            argument.replace_uses(_load(builder, buffer, argument.type))
            argument.type = I1


def _buffer_type(type: Type) -> MemRefType:
    return MemRefType([None if flag else size for size, flag in dimensions(type)], type.element)


def _buffer(function: Operation, type: Type) -> Value:
    builder = Builder(function.body, function.body.first, function.loc)
    sizes = [building.lanes_along(builder, dim) for dim in dimensions(type) if dim[1]]
    dynamic = [index_value(builder, size) for size in sizes]
    return builder.value("memref.alloca", [dynamic], _buffer_type(type))


def _store(builder: Builder, value: Value, buffer: Value) -> None:
    start = [index_value(builder, 0)] * value.type.rank
    vector.transfer_write(builder, value, buffer, start, None, [True] * len(start))


def _load(builder: Builder, buffer: Value, type: Type) -> Value:
    start = [index_value(builder, 0)] * type.rank
    padding = building.undefined(builder, type.element)
    return vector.transfer_read(builder, buffer, start, type, padding, None, [True] * type.rank)
