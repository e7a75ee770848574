"""The ways in: run a function on NumPy arrays, or evaluate one op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TextIO

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..dialects.func import is_external, signature
from ..dialects.vector.lengths import program_vscale
from ..errors import ExecutionError, InputError
from ..ir import BaseMemRefType, MemRefType, Operation, Type, Value, VectorType
from ..ir.layouts import strided_layout
from ..ir.symbols import lookup
from .machine import Frame, Machine, located, rule_for
from .memory import Allocation, Buffer, Statistics, contents, extent
from .rules import Fault, Unsupported
from .values import Array, dtype_of, fits, shape_of


def run(
    module: Operation,
    entry: str,
    args: Sequence[Any],
    *,
    vscale: int | None = None,
    stdout: TextIO | None = None,
    check_leaks: bool = False,
    statistics: Statistics | None = None,
    state: dict[Operation, Any] | None = None,
    allowance: int | None = None,
) -> list[Array]:
    """Call a function. Memref arguments are updated in place, if they are writeable.

    With `check_leaks`, a heap buffer that is neither freed nor returned is an error.
    `statistics` is added to. `vscale` is 1 by default; one that a function records comes first.
    Runs that are given the same `state`, which starts empty, share the module's globals.
    It is an error to do more work than computing `allowance` elements takes.
    """
    function = lookup(module, entry)
    if function is None or function.name != "func.func" or is_external(function):
        raise InputError(f"there is no function @{entry} with a body")
    types = signature(function).inputs
    if len(args) != len(types):
        raise InputError(f"@{entry} takes {len(types)} arguments, but {len(args)} were given")
    vscale = program_vscale(module, vscale)
    machine = Machine(vscale, stdout, statistics)
    machine.globals = {} if state is None else state
    machine.allowance = allowance
    try:
        with np.errstate(all="ignore"):
            arrays = [_checked(i, args[i], type, vscale) for i, type in enumerate(types)]
            values = [_argument(machine, array, type) for array, type in zip(arrays, types)]
            results = machine.finish(Frame(machine).run_scope(function, values))
        for array, value in zip(arrays, values):
            if isinstance(value, Buffer) and array.flags.writeable:
                array[...] = value.read()  # Nothing moves unless the argument was staged.
        copies = [np.array(contents(result), order="C") for result in results]
    except (Fault, Unsupported) as error:
        raise located(error, function) from None
    if check_leaks:
        _check_leaks(machine, results)
    return copies


def evaluate(
    op: Operation, operands: Sequence[Any], captured: Mapping[Value, Any] | None = None
) -> list[Array]:
    """The results of a pure op, which may be read-only views of the operands.

    `captured` has the outer values that its regions use.
    """
    frame, rule = Frame(Machine()), rule_for(op)
    frame.update(captured or {})
    frame.update((value, np.asarray(array)) for value, array in zip(op.operands, operands))
    try:
        with np.errstate(all="ignore"):
            results = rule.apply(op, frame)
            if rule.is_generator:
                results = frame.machine.finish(results)
    except (Fault, Unsupported, MemoryError) as error:
        raise located(error, op) from None
    return [np.asarray(result) for result in results]


def _checked(position: int, arg: Any, type: Type, vscale: int) -> Array:
    array, dtype = np.asarray(arg), dtype_of(type)
    if isinstance(type, VectorType):
        right_shape = array.shape == shape_of(type, vscale=vscale)
    else:
        cell = shape_of(type.element, vscale=vscale)
        rank = array.ndim - len(cell)
        right_shape = array.shape[rank:] == cell and fits(array.shape[:rank], type)
    if array.dtype != dtype or not right_shape:
        raise InputError(
            f"argument {position} has dtype {array.dtype} and shape {array.shape}, "
            f"but must be '{type}' ({dtype})"
        )
    return array


def _argument(machine: Machine, array: Array, type: Type) -> Any:
    if not isinstance(type, BaseMemRefType):
        return array
    buffer = _in_place(array, type) or machine.memory.holding(array, type, "argument", None)
    buffer.allocation.writable = array.flags.writeable
    return buffer


def _in_place(array: Array, type: BaseMemRefType) -> Buffer | None:
    """A buffer over the caller's own memory, so that arguments can alias, if the layout fits."""
    item = array.itemsize
    if type.element.rank or not array.size or any(n < 0 or n % item for n in array.strides):
        return None
    strides = None if array.flags.c_contiguous else [n // item for n in array.strides]
    count = array.size if strides is None else extent(array.shape, strides, 0)[1]
    data = as_strided(array[..., None].view(np.uint8), (count * item,), (1,))
    layout = strided_layout(type) if isinstance(type, MemRefType) else None
    offset = layout.offset or 0 if layout else 0
    allocation = Allocation(data, "argument", None)
    buffer = Buffer(allocation, array.dtype, array.shape, strides, offset, -offset * item)
    return buffer if not isinstance(type, MemRefType) or buffer.fits_layout(type) else None


def _check_leaks(machine: Machine, results: Sequence[Any]) -> None:
    returned = {result.allocation for result in results if isinstance(result, Buffer)}
    for allocation in machine.memory.heap:
        if allocation not in returned:
            assert allocation.origin is not None
            message = f"'{allocation.origin.name}' op leaks: its buffer is never freed or returned"
            raise ExecutionError(message, allocation.origin.loc)
