"""Keeps the small temporaries of loops in registers.

A buffer that is only accessed at constant indices becomes a `memref.alloca`, which LLVM promotes to
registers. In the arena, each trip would wait for store forwarding from the one before, which stalls
longest where scalars are stored and read back as a vector.
"""

from __future__ import annotations

from ..dialects import func
from ..ir import (
    LOOP,
    PARALLEL_LOOP,
    RESHAPE,
    SLICE,
    Builder,
    MemRefType,
    Operation,
    Value,
    byte_size,
)
from ..schedule.lanes import ELEMENTS

MOST_PROMOTED_BYTES = 256  # Bounds the values that LLVM makes of one buffer.
_MOST_BYTES_IN_A_FUNCTION = 4096
_MOST_STEPS = 4  # Of index arithmetic on constants, which LLVM will fold.
_ACCESSES = ("memref.load", "memref.store", "vector.transfer_read", "vector.transfer_write")
_ARITHMETIC = ("arith.constant", "arith.addi", "arith.muli", "affine.apply")


def keep_in_registers(module: Operation) -> None:
    for function in func.functions(module):
        room = _MOST_BYTES_IN_A_FUNCTION
        for op in function.walk():
            size = _bytes(op) if op.name == "memref.alloc" else 0
            fits = 0 < size <= min(MOST_PROMOTED_BYTES, room)
            if fits and is_in_a_loop(op) and _has_fixed_uses(op):
                builder = Builder.before(op)
                op.replace_with([builder.value("memref.alloca", [], op.result.type)])
                room -= size


def is_in_a_loop(op: Operation) -> bool:
    """Directly, in a sequential one."""
    loop = op.parent_op
    return loop is not None and loop.has(LOOP) and not loop.has(PARALLEL_LOOP)


def _bytes(allocation: Operation) -> int:
    type = allocation.result.type
    assert isinstance(type, MemRefType)
    is_plain = type.is_static and type.layout is None and type.space is None
    if not is_plain or type.element not in ELEMENTS or allocation.props["alignment"]:
        return 0
    return type.element_count * byte_size(type.element)


def _has_fixed_uses(allocation: Operation) -> bool:
    pending = [allocation.result]
    while pending:
        for user in pending.pop().users():
            if (user.has(SLICE) or user.has(RESHAPE)) and all(map(_is_fixed, user.operands[1:])):
                pending.append(user.result)
            elif user.name in _ACCESSES:
                if not all(map(_is_fixed, user.group("indices"))) or _is_masked(user):
                    return False
            elif user.name != "memref.copy":
                return False
    return True


def _is_masked(access: Operation) -> bool:
    is_wrapped = access.parent_op is not None and access.parent_op.name == "vector.mask"
    return is_wrapped or bool(access.groups().get("mask"))


def _is_fixed(index: Value, steps: int = _MOST_STEPS) -> bool:
    op = index.defined_by(*_ARITHMETIC)
    return op is not None and steps > 0 and all(_is_fixed(x, steps - 1) for x in op.operands)
