"""Chooses the destinations of ops that are about to be tiled.

    %r = linalg.add ins(%t, %y) outs(%empty)     =>    %r = linalg.generic ins(%y) outs(%t)

Bufferization lets a result overwrite a dying input, but cannot tell that a loop over tiles reads
the input only where it writes. So that is asked for here. It is only a request: where bufferization
finds the write unsafe it copies, and no value changes.
"""

from __future__ import annotations

from collections.abc import Container

from ..dialects import arith, func, linalg, tensor
from ..dialects.common.slices import Slice
from ..ir import FOR_LOOP, SHAPE_QUERY, TRUE, Builder, Operation, Value
from ..ir.bodies import copy_body
from ..ir.symbols import is_public
from ..schedule.fuse_elementwise import computes_nothing, is_elementwise, splat_of
from ..schedule.nest import Nest, axes, with_operands
from ..schedule.shaped import empty_like, erase_unused, replace
from .footprint import MOST_USES, is_operand_of, size_in_bytes
from .traits import is_vectorizable

_SMALL_BYTES = 256


def choose_destination(nest: Nest, fused: Container[Operation] = ()) -> Operation:
    """Let an elementwise op overwrite an input that dies at it, or else storage of its own.

    The ops in `fused` are to run inside its loops. Returns what stands for the op.
    """
    op, position = nest.op, nest.input_count
    if len(op.results) != 1 or nest.reads(position) or not nest.covers(position):
        return op
    output = op.operands[position]
    is_undefined = bool(output.defined_by("tensor.empty"))
    is_free = not is_undefined and output not in nest.inputs and not is_read_only(output)
    if is_free and dies_at(output, op, fused):
        return op
    replaced = None if fused else _replaced_slice(nest)
    for index in sorted(range(position), key=lambda i: nest.inputs[i] is not replaced):
        operand, map = nest.inputs[index], nest.maps[index]
        if (
            (is_undefined or operand is output)
            and operand.type is output.type
            and map is nest.maps[position]
            and all(m is map for v, m in zip(nest.inputs, nest.maps) if v is operand)
            and operand.op not in fused
            and (operand is output or operand is replaced or is_temporary(operand, op))
            and not is_read_only(operand)
            and dies_at(operand, op, fused)
        ):
            return in_place(nest, index)
    if not is_undefined:
        op.set_operand(position, empty_like(Builder.before(op), output))
        erase_unused([output])
    return op


def _replaced_slice(nest: Nest) -> Value | None:
    """The input `x[box]` of `x[box] = f(x[box])`, if no other input is a part of `x`."""
    if len(uses := list(nest.op.result.uses)) != 1:
        return None
    if nest.op.body.terminator.operands[0].defined_by("arith.select"):
        return None  # In place, LLVM makes a masked store of it, which may cost more than a copy.
    insertion, position = uses[0]
    if insertion.name != "tensor.insert_slice" or position:
        return None
    slices = filter(None, (value.defined_by("tensor.extract_slice") for value in nest.inputs))
    parts = {op for op in slices if op.operands[0] is insertion.operands[1]}
    if len(parts) != 1 or (part := parts.pop()).parent is not nest.op.parent:
        return None
    is_same = Slice.of(part) == Slice.of(insertion)
    return part.result if is_same and not is_read_only(part.operands[0]) else None


def own_accumulators(op: Operation) -> list[Operation]:
    """Give a reduction a fill or broadcast of its own for each that it shares, and for a splat."""
    builder, made = Builder.before(op), []
    for position in op.span("outputs"):
        initial = op.operands[position]
        is_shared = len(initial.uses) > 1 or initial.block is not op.parent
        if splat := splat_of(initial):
            scalar = arith.constant(builder, splat.splat())
            own = linalg.fill(builder, scalar, empty_like(builder, initial))
        elif is_shared and (filler := filler_of(initial)):
            dest = empty_like(builder, initial)
            own = with_operands(builder, filler.op, [*filler.inputs, dest])
        else:
            continue
        op.set_operand(position, own.result)
        erase_unused([initial])
        made.append(own)
    return made


def filler_of(value: Value) -> Nest | None:
    """The fill, broadcast or copy that makes a tensor."""
    op = value.op
    if op is None or not linalg.is_structured(op) or not computes_nothing(op):
        return None
    nest = Nest(op)
    is_plain = is_elementwise(nest) and is_vectorizable(nest) and None not in map(axes, nest.maps)
    return nest if is_plain and not nest.reads(nest.input_count) else None


def is_read_only(value: Value) -> bool:
    """A private function's caller decides for itself whether an argument may be overwritten."""
    if value.op is not None:
        return value.op.name == "arith.constant"
    function = func.function_taking(value)
    return function is not None and is_public(function) and not _is_donated(value)


def _is_donated(argument: Value) -> bool:
    function = func.function_taking(argument)
    if function is None or not function.props["arg_attrs"]:
        return False
    attributes = func.argument_attributes(function)[argument.index]
    return "tf.aliasing_output" in attributes or attributes.get("bufferization.writable") is TRUE


def is_temporary(value: Value, user: Operation) -> bool:
    """Whether the value has storage of its own that the user's result could keep."""
    if value.block is not user.parent:
        return False
    if (op := value.op) is not None:
        source = op.operands[0] if op.name in tensor.REASSOCIATIONS else None
        if source and len(source.uses) == 1 and source.block is op.parent and source.op:
            op = source.op
        # A small concatenation does better in registers than in its user's storage.
        is_joined = op.name == "tensor.concat" and size_in_bytes(value) > _SMALL_BYTES
        return is_joined or linalg.is_structured(op)
    loop = value.block.parent_op
    if loop is None or not loop.has(FOR_LOOP):
        return _is_donated(value)
    return loop.body.terminator.operands[value.index - 1] is user.result


def dies_at(value: Value, op: Operation, fused: Container[Operation] = ()) -> bool:
    """Whether all other uses are reads that are over before `op` and the `fused` ops start."""
    if len(value.uses) > MOST_USES:
        return False
    return all(
        user is op
        or user.has(SHAPE_QUERY)
        or (
            user.parent is op.parent
            and user.is_before(op)
            and user not in fused
            and is_operand_of("inputs", user, position)
        )
        for user, position in value.uses
    )


def in_place(nest: Nest, index: int) -> Operation:
    """The op with one input as its destination, read through the body's output argument."""
    op, source = nest.op, (nest.inputs[index], nest.maps[index])
    kept = [i for i, read in enumerate(zip(nest.inputs, nest.maps)) if read != source]

    def body(inside: Builder, arguments: list[Value]) -> list[Value]:
        mapping = dict.fromkeys(op.body.args[: nest.input_count], arguments[-1])
        mapping.update(zip((op.body.args[i] for i in kept), arguments))
        return copy_body(inside, op.body, mapping)

    inputs, maps = [op.operands[i] for i in kept], [nest.maps[i] for i in (*kept, index)]
    updated = linalg.build_generic(
        Builder.before(op), inputs, [op.operands[index]], maps, nest.iterators, body
    )
    replace(op, updated.results)
    return updated
