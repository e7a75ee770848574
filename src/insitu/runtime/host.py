"""The host's side of printing and clocks, and reading the values that generated code writes out."""

from __future__ import annotations

import math

import numpy as np

from ..backend.codegen.output import memref_words, record_words
from ..dialects import func
from ..dialects.vector.types import dimensions, is_scalable
from ..interpret import Buffer, Frame, dtype_of
from ..interpret.machine import Machine, rule_for
from ..interpret.memory import Allocation
from ..interpret.runner import call_external
from ..ir import BaseMemRefType, IntegerType, Operation, Type, VectorType, byte_size
from .memory import Array, Memory, byte_range


def cell_strides(element: Type) -> list[int]:
    """In bytes, of the dimensions inside one element of a memref of vectors."""
    if not isinstance(element, VectorType) or not element.rank:
        return []
    outer = (math.prod(element.shape[: axis + 1]) for axis in range(element.rank - 1))
    return [byte_size(element) // count for count in outer] + [byte_size(element.element)]


def read_memref(words: Array, type: Type, memory: Memory) -> Array:
    """A view of the elements, from the record that generated code has written."""
    base, offset, rank, *rest = words.tolist()
    sizes, strides, size = rest[:rank], rest[len(rest) // 2 :][:rank], byte_size(type.element)
    steps = [stride * size for stride in strides] + cell_strides(type.element)
    shape = [*sizes, *type.element.static_shape]
    # No integer of NumPy's has room for the bits of a complex128.
    dtype = np.dtype(np.complex128) if type.element is IntegerType(128) else dtype_of(type)
    return memory.array_at(base + offset * size, dtype, shape, steps)


def _as_buffer(words: Array, type: Type, memory: Memory) -> Buffer:
    base, offset, rank, *rest = words.tolist()
    elements, strides = read_memref(words, type, memory), rest[len(rest) // 2 :][:rank]
    low, high = byte_range(elements.shape, elements.strides, elements.itemsize)
    start = offset * elements.itemsize + low
    data = memory.array_at(base + start, np.dtype(np.uint8), [max(high - low, 0)])
    allocation = Allocation(data, "argument", None)
    return Buffer(allocation, elements.dtype, elements.shape, strides, offset, -start)


def serve(op: Operation, data: int, max_rank: int, memory: Memory) -> None:
    """Run a `vector.print` or a call of the runner. `data` holds its operands or its result."""
    frame = Frame(Machine())
    for operand in op.operands:
        type = operand.type
        if isinstance(type, BaseMemRefType):
            words = memory.array_at(data, memory.word, [memref_words(type, max_rank)])
            frame[operand] = _as_buffer(words, type, memory)
            data += record_words(max_rank) * memory.word.itemsize
        elif is_scalable(type):
            length = int(memory.array_at(data, memory.word, ()))
            shape = [length if scales else size for size, scales in dimensions(type)]
            frame[operand] = memory.array_at(data + memory.word.itemsize, dtype_of(type), shape)
        else:
            frame[operand] = memory.array_at(data, dtype_of(type), type.static_shape)
    if op.name != "func.call":
        rule_for(op).apply(op, frame)
        return
    arguments = [frame[operand] for operand in op.operands]
    results = call_external(func.callee(op), arguments, frame.machine, op.loc)
    for value, result in zip(op.results, results):
        memory.write(data, np.array(result, dtype_of(value.type)).tobytes())
