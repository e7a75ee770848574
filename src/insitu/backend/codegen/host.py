"""Printing and clocks. Generated code hands their operands to the host, which does the rest."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import func
from ...interpret.runner import is_provided
from ...ir import BaseMemRefType, Operation, Type, byte_size
from .access import load_value, store_value
from .function import Function, rule
from .output import HOST_CALL
from .predicates import length
from .scalable_moves import most_bytes, store_dense
from .values import Buffer, Held, Reg, Unsupported, rows_of, scalable_axis


def write_out(fn: Function, pointer: Reg, held: Held, type: Type) -> None:
    """A memref as words: base, offset, rank, sizes, strides. Anything else as a dense array."""
    if isinstance(held, Buffer):
        fn.store_words(pointer, [held.base, held.offset, held.rank, *held.sizes, *held.strides])
    else:
        store_value(fn, pointer, held, type, packed=True)


def _bytes_written(fn: Function, types: Sequence[Type]) -> int:
    def size(type: Type) -> int:
        if isinstance(type, BaseMemRefType):
            return fn.word_bytes * (3 + 2 * fn.output.max_rank)
        if scalable_axis(type) is not None:
            return fn.word_bytes + most_bytes(type)
        count, lanes = rows_of(type)
        return count * max(lanes, 1) * byte_size(type.element)

    return max(map(size, types), default=1)


@rule("vector.print")
def _call_host(fn: Function, op: Operation) -> Held | None:
    """There is at most one operand or result, which passes through memory."""
    values = [*op.operands, *op.results]
    if any(getattr(value.type.element, "width", 0) > 64 for value in values):
        raise Unsupported("printing integers of more than 64 bits")
    data = fn.stack_slot(_bytes_written(fn, [value.type for value in values]))
    for operand in op.operands:
        if scalable_axis(operand.type) is None:
            write_out(fn, data, fn.values[operand], operand.type)
        else:  # The length of the scalable dimension comes first.
            fn.store_words(data, [length(fn, fn.scalar(operand).lanes)])
            store_dense(fn, fn.word_address(data, 1), fn.rows(operand), operand.type)
    fn.require(HOST_CALL, f"declare i32 @{HOST_CALL}({fn.index_type}, ptr) nounwind")
    status = fn.call("i32", 0, HOST_CALL, fn.as_reg(len(fn.output.host_calls)), data)
    fn.output.host_calls.append(op)
    fn.leave_if_failed(status)
    return load_value(fn, data, op.result.type) if op.results else None


def call_runner(fn: Function, call: Operation) -> Held | None:
    callee = func.callee(call)
    if not is_provided(callee):
        raise call.error(
            f"calls @{call.props['callee']}, which has no body, and is no function of the runner "
            f"with the type '{func.signature(callee)}'; if it is a C function that the program may "
            "call, name it with --extern"
        )
    return _call_host(fn, call)
