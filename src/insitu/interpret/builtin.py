"""The builtin dialect."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dialects import builtin
from ..ir import BaseMemRefType, BaseTensorType, IndexType, IntegerType, Operation, Type
from ..ir.types import bit_width
from .machine import Frame
from .memory import Buffer, contents
from .rules import Unsupported, rule
from .values import check_shape, wrap


def _same_bits(source: Type, target: Type) -> bool:
    integers = all(isinstance(type, IntegerType | IndexType) for type in (source, target))
    return source is target or (integers and bit_width(source) == bit_width(target))


def _convert(op: Operation, frame: Frame, value: Any, source: Type, target: Type) -> Any:
    if source is target:
        return value
    stored = [isinstance(type, BaseTensorType | BaseMemRefType) for type in (source, target)]
    if not _same_bits(source.element, target.element) or stored[0] != stored[1]:
        raise Unsupported(f"from '{source}' to '{target}' has no meaning at run time")
    same_element = source.element is target.element
    if isinstance(value, Buffer) and isinstance(target, BaseMemRefType):
        if not same_element:
            raise Unsupported(f"from '{source}' to '{target}' cannot be interpreted")
        return value.typed(target)
    array = np.array(contents(value) if same_element else wrap(contents(value), target))
    if isinstance(target, BaseMemRefType):
        return frame.machine.memory.holding(array, target, "tensor", op)
    check_shape(array.shape, target)
    return array


@rule("builtin.unrealized_conversion_cast")
def _unrealized_cast(op: Operation, frame: Frame) -> list[Any]:
    """Changes of signedness, of static knowledge, and between tensors and memrefs, and a buffer's
    bytes."""
    if builtin.exposes_bytes(op):
        whole, shape = frame[op.operands[0]], op.result.type.static_shape
        return [Buffer(whole.allocation, np.dtype(np.int8), shape, shift=whole.shift)]
    if len(op.operands) != len(op.results):
        raise Unsupported("changes the number of values, which has no meaning at run time")
    return [
        _convert(op, frame, frame[operand], operand.type, result.type)
        for operand, result in zip(op.operands, op.results)
    ]
