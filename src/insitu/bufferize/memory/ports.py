"""`--io-in-arena`: an entry's arguments and results become buffers that the planner places.

    func @f(%x, %out) {                 func @f(%x, %out) {
      use %x, %out            =>          %a = memref.alloc {insitu.live_in}
                                          %r = memref.alloc {insitu.live_out}
                                          memref.copy %x, %a
                                          use %a, %r
                                          memref.copy %r, %out

The copies stand for what the caller does before and after a call, so the checker sees a program
like any other. They are erased once it has. The parameters stay, for their sizes.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ...analysis import calls
from ...dialects import func, memref
from ...dialects.common.slices import index_value
from ...errors import CompileError
from ...ir import (
    I8,
    SHAPE_QUERY,
    UNIT,
    BaseMemRefType,
    Builder,
    FunctionType,
    MemRefType,
    Operation,
    Type,
    Value,
    byte_size,
)
from ...provenance import Purpose, with_purpose
from .computing import start_of

# Marks of an allocation that is live from the start of its function, and up to its end.
LIVE_IN, LIVE_OUT = "insitu.live_in", "insitu.live_out"


class Ports(NamedTuple):
    """Of one entry."""

    allocations: list[Operation]  # For each argument, and then for each result.
    copies: list[Operation]


def is_port(allocation: Operation) -> bool:
    return LIVE_IN in allocation.attrs or LIVE_OUT in allocation.attrs


def refuse_called_entries(module: Operation, entries: Collection[Operation]) -> None:
    """Their other callers would not put the arguments in the arena."""
    for callees in calls.call_graph(module).values():
        for entry in (callee for callee in callees if callee in entries):
            raise _refusal(entry, "an argument", "the program itself calls the entry")


def open_ports(
    entry: Operation,
    written: FunctionType,
    out_results: Collection[int],
    donated: Mapping[int, int],
) -> Ports:
    """`written` is its type as callers know it. The others are as in `backend.lowered.Entry`."""
    ports, parameters = Ports([], []), entry.body.args
    start = Builder.before(start_of(entry))
    for position, (parameter, type) in enumerate(zip(parameters, written.inputs)):
        is_kept = isinstance(type, BaseMemRefType) or position in donated.values()
        marks = (LIVE_IN, LIVE_OUT) if is_kept else (LIVE_IN,)
        _add(ports, start, f"argument {position}", parameter.type, parameter, marks)
    outputs = dict(zip(out_results, parameters[len(parameters) - len(out_results) :]))
    returned = iter(func.signature(entry).results)
    for position in range(len(written.results)):
        if position in donated:
            ports.allocations.append(ports.allocations[donated[position]])
        else:
            output = outputs.get(position)
            type = next(returned) if output is None else output.type
            _add(ports, start, f"result {position}", type, output, (LIVE_OUT,))
    return ports


def _add(
    ports: Ports,
    start: Builder,
    name: str,
    type: Type,
    parameter: Value | None,
    marks: Sequence[str],
) -> None:
    entry = start.block.owner
    is_buffer = isinstance(type, BaseMemRefType)
    if is_buffer and parameter is None and not type.is_static:
        raise _refusal(entry, name, "its shape depends on data")
    if is_buffer and (not isinstance(type, MemRefType) or type.layout is not None):
        raise _refusal(entry, name, f"its type '{type}' is not dense and row-major")
    if not is_buffer or parameter is None:  # The entry point itself reads or writes these.
        count = type.element_count * type.element.element_count if is_buffer else type.element_count
        buffer = memref.alloc(start, MemRefType([count * byte_size(type.element.element)], I8), [])
    else:
        buffer = _stand_in(ports, start, parameter, marks)
    assert buffer.op is not None
    buffer.op.attrs.update(dict.fromkeys(marks, UNIT))
    buffer.op.loc = with_purpose(entry.loc, Purpose("io", f"--io-in-arena keeps {name} here"))
    ports.allocations.append(buffer.op)


def _stand_in(ports: Ports, start: Builder, parameter: Value, marks: Sequence[str]) -> Value:
    axes = [axis for axis, size in enumerate(parameter.type.shape) if size is None]
    sizes = [start.value("memref.dim", [parameter, index_value(start, axis)]) for axis in axes]
    buffer = memref.alloc(start, parameter.type, sizes)
    for user, position in list(parameter.uses):
        if not user.has(SHAPE_QUERY):
            user.set_operand(position, buffer)
    if LIVE_IN in marks:
        ports.copies.append(start.op("memref.copy", [parameter, buffer]))
    for end in func.returns(start.block.owner) if LIVE_OUT in marks else ():
        ports.copies.append(Builder.before(end).op("memref.copy", [buffer, parameter]))
    return buffer


def _refusal(entry: Operation, name: str, why: str) -> CompileError:
    return CompileError(f"{name} cannot lie in the arena: {why}", entry.loc)


def close_ports(entry: Operation, ports: Ports, offsets: Mapping[Operation, object]) -> list[int]:
    """After planning. Returns the offset of each argument, and then of each result."""
    found = [offsets.get(allocation) for allocation in ports.allocations]
    constants = [offset for offset in found if isinstance(offset, int)]
    if len(constants) < len(found):
        why = "an open size has no bound; give it one with --size"
        raise _refusal(entry, "an argument or a result", why)
    for copy in ports.copies:
        copy.erase()
    return constants
