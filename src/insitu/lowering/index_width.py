"""Gives `index` the width of the target's pointers.

Every pass before this one takes an index to have 64 bits. Narrowing keeps their results, as long
as each value fits: a buffer that does not is refused here, and `wide_indices.py` has seen to
the arithmetic.
In text, an index of any width is `index`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .. import ir
from ..ir import INDEX, DenseAttr, DenseResourceAttr, FunctionType, IntegerAttr, Operation, Type
from ..ir.bodies import defined_values


def with_index_width(type: Type, bits: int) -> Type:
    if isinstance(type, FunctionType):
        return signature_with_index_width(type, bits)
    if isinstance(type, ir.ShapedType):
        return type.with_element(with_index_width(type.element, bits))
    return ir.IndexType(bits) if isinstance(type, ir.IndexType) else type


def signature_with_index_width(type: FunctionType, bits: int) -> FunctionType:
    narrow = partial(with_index_width, bits=bits)
    return FunctionType(map(narrow, type.inputs), map(narrow, type.results))


@contextmanager
def buffers_at_index_width(module: Operation, bits: int) -> Iterator[None]:
    """Meanwhile buffers of indices have their true sizes, for planning memory."""
    if is_narrow := bits != INDEX.width:
        _retype_buffers(module, bits)
    yield
    if is_narrow:
        _retype_buffers(module, INDEX.width)


def _retype_buffers(module: Operation, bits: int) -> None:
    for value in (value for op in module.walk() for value in defined_values(op)):
        if isinstance(value.type, ir.MemRefType):
            value.type = with_index_width(value.type, bits)


def narrow_indices(module: Operation, bits: int) -> None:
    """The last step of lowering, since the passes make new indices of 64 bits."""
    for op in module.walk() if bits != INDEX.width else ():
        for value in defined_values(op):
            value.type = with_index_width(value.type, bits)
            if isinstance(value.type, ir.MemRefType):
                count = math.prod(size or 1 for size in value.type.shape)
                require_fit(
                    op, count * ir.byte_size(value.type.element), bits, "a size in bytes of"
                )
        for key, held in op.props.items():
            if isinstance(held, Type):
                op.props[key] = with_index_width(held, bits)
            elif isinstance(held, IntegerAttr | DenseAttr | DenseResourceAttr):
                op.props[key] = narrowed(op, held, bits)
            elif op.name == "index.constant":
                require_fit(op, held, bits)


def narrowed(
    op: Operation, held: IntegerAttr | DenseAttr | DenseResourceAttr, bits: int
) -> IntegerAttr | DenseAttr | DenseResourceAttr:
    if (type := with_index_width(held.type, bits)) is held.type:
        return held
    if isinstance(held, IntegerAttr):
        return IntegerAttr(require_fit(op, held.value, bits), type)
    try:
        stored = DenseAttr(bytes(held.data), held.type).stored_bits()
    except ValueError as error:
        raise op.error(f"cannot be compiled: it uses {error}") from None
    numbers = (require_fit(op, IntegerAttr(each, INDEX).value, bits) for each in stored)
    return DenseAttr.from_values(numbers, type)


def require_fit(op: Operation, number: int, bits: int, what: str = "the index") -> int:
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise op.error(f"has {what} {number}, but an index has {bits} bits on this target")
    return number
