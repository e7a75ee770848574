"""Takes memref results out of signatures: into out-parameters, or away if they are arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...analysis.calls import calls_in
from ...dialects import func, memref
from ...dialects.common.slices import dim_query, index_value, merge
from ...dialects.insitu import WITNESS
from ...ir import UNIT, Builder, Operation, Type, Value, is_unranked
from ...provenance import Purpose, with_purpose
from . import layouts, views
from .guards import assert_same_shape


class Size(NamedTuple):
    """A dynamic size: an argument, or one of its dimensions."""

    argument: int
    axis: int | None = None


class Delivery(NamedTuple):
    """How a result reaches the caller: in a new parameter of `type`, or else in `argument`."""

    type: Type | None = None
    sizes: Sequence[Size] = ()
    argument: int | None = None
    is_there: bool = False  # It is the argument already.


Deliveries = Mapping[int, Delivery]


def sizes_from_arguments(function: Operation, index: int) -> list[Size] | None:
    """The dynamic sizes of a result, if a caller can work them out."""
    found = {_sizes_of(function, end.operands[index]) for end in func.returns(function)}
    sizes = found.pop() if len(found) == 1 else None
    return None if sizes is None else list(sizes)


def _sizes_of(function: Operation, buffer: Value) -> tuple[Size, ...] | None:
    dynamic = [axis for axis, size in enumerate(buffer.type.shape) if size is None]
    while (cast := buffer.defined_by("memref.cast")) and not is_unranked(cast.operands[0].type):
        if cast.operands[0].type.shape != buffer.type.shape:
            return None
        buffer = cast.operands[0]
    if buffer in function.body.args:
        return tuple(Size(buffer.index, axis) for axis in dynamic)
    if (allocation := buffer.defined_by("memref.alloc")) is None:
        return None
    sources = [dim_query(size) or (size, None) for size in allocation.group("dynamicSizes")]
    is_known = all(source in function.body.args for source, _ in sources)
    return tuple(Size(source.index, axis) for source, axis in sources) if is_known else None


def deliver_results(
    function: Operation, deliveries: Deliveries, attributes: func.Attributes
) -> list[Value]:
    """Change the signature and the returns. Gives the new arguments, which get `attributes`."""
    inputs, results = func.typed_arguments(function), func.typed_results(function)
    types = {index: how.type for index, how in sorted(deliveries.items()) if how.type is not None}
    inputs += [
        (type, {**results[index][1], "llvm.noalias": UNIT, **attributes})
        for index, type in types.items()
    ]
    func.set_signature(function, inputs, [r for i, r in enumerate(results) if i not in deliveries])
    if func.is_external(function):
        return []
    targets = {index: function.body.add_arg(type) for index, type in types.items()}
    outputs = list(targets.values())
    # Arguments are overwritten last, as other results may still be in them.
    for index, how in deliveries.items():
        if how.argument is not None and not how.is_there:
            targets[index] = function.body.args[how.argument]
    for end in func.returns(function):
        for index in types:
            targets[index].loc = (end.operands[index].op or end).loc
        point = views.passing_point(end)
        builder = Builder.before(point)
        for index, target in targets.items():
            if deliveries[index].type is None:
                _require_same_shape(builder, end.operands[index], target, index)
            copy = builder.op("memref.copy", [end.operands[index], target])
            why = f"result {index} has to be in the caller's buffer"
            copy.loc = with_purpose(copy.loc, Purpose("result", why))
            if point.name == WITNESS:
                point.set_operand(index, target)
        end.set_operands(value for i, value in enumerate(end.operands) if i not in deliveries)
    return outputs


def _require_same_shape(builder: Builder, result: Value, argument: Value, index: int) -> None:
    message = f"result {index} does not have the shape of the argument that is donated for it"
    if (allocation := result.defined_by("memref.alloc")) and allocation.parent is builder.block:
        # The result may come to be computed right in the argument.
        builder = Builder(builder.block, allocation, builder.loc)
    assert_same_shape(builder, result, argument, message)


def receive_results(
    function: Operation, deliveries: Mapping[Operation, Deliveries], alignment: int | None
) -> None:
    """Bring a function's calls into line with their callees."""
    for call in calls_in(function):
        if changes := deliveries.get(func.callee(call)):
            _receive(call, changes, alignment)


def _receive(call: Operation, deliveries: Deliveries, alignment: int | None) -> None:
    builder, operands = Builder.before(views.passing_point(call)), list(call.operands)
    for index, how in sorted(deliveries.items()):
        result = call.results[index]
        if how.type is None:
            assert how.argument is not None
            buffer = call.operands[how.argument]
        else:
            shape = merge(how.type.shape, (_size(builder, call, size) for size in how.sizes))
            buffer = layouts.allocate(builder, layouts.dense_type(how.type), shape, alignment)
            operands.append(memref.cast(builder, buffer, how.type))
        if result.uses:
            result.replace_uses(memref.cast(builder, buffer, result.type))
    call.set_operands(operands)
    call.erase_results(deliveries)
    call.props.update(arg_attrs=None, res_attrs=None)


def _size(builder: Builder, call: Operation, size: Size) -> Value:
    operand = call.operands[size.argument]
    if size.axis is None:
        return operand
    return builder.value("memref.dim", [operand, index_value(builder, size.axis)])
