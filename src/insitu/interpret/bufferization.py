"""The bufferization dialect. A cast between a tensor and a buffer takes a snapshot."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import Operation
from .machine import Frame
from .memory import Buffer, deliver
from .rules import computes, does_nothing, rule
from .values import check_shape, poison, shape_of


@rule("bufferization.alloc_tensor")
def _alloc_tensor(op: Operation, frame: Frame) -> list[Any]:
    copy, type = frame.operand(op, "copy"), op.result.type
    if copy is not None:
        return [copy]
    return [poison(shape_of(type, frame.ints(op.group("dynamic_sizes"))), type.element)]


does_nothing("bufferization.dealloc_tensor")  # A tensor has no buffer yet.


computes("bufferization.materialize_in_destination")(lambda op, source, dest: deliver(source, dest))


@computes("bufferization.to_tensor")
def _to_tensor(op: Operation, buffer: Buffer) -> Any:
    check_shape(buffer.shape, op.result.type)
    return np.array(buffer.read())


@rule("bufferization.to_buffer")
def _to_buffer(op: Operation, frame: Frame) -> list[Any]:
    tensor = np.asarray(frame[op.operands[0]])
    buffer = frame.machine.memory.holding(tensor, op.result.type, "tensor", op)
    buffer.allocation.writable = not op.props["read_only"]
    return [buffer]


@rule("bufferization.clone")
def _clone(op: Operation, frame: Frame) -> list[Any]:
    elements, memory = frame[op.operands[0]].read(), frame.machine.memory
    memory.count_copy(elements)
    return [memory.holding(elements, op.result.type, "heap", op)]


@rule("bufferization.dealloc")
def _dealloc(op: Operation, frame: Frame) -> list[Any]:
    candidates = zip(frame.group(op, "memrefs"), frame.group(op, "conditions"))
    owned = dict.fromkeys(buffer.allocation for buffer, condition in candidates if condition)
    retained = [buffer.allocation for buffer in frame.group(op, "retained")]
    for allocation in owned:
        if allocation not in retained:
            frame.machine.memory.free(allocation, op)
    return [np.bool_(allocation in owned) for allocation in retained]
