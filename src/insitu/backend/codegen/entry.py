"""The functions that a loader calls, one for each entry: `i32 entry_point(ptr frame)`.

The call frame is an array of words as wide as a pointer. After its header, it has the address of
the state if the program has any, words for each other argument of the lowered entry function, and
then one for each value that it returns. A memref argument is its base and the fields that its type
leaves open, in the order offset, sizes, strides, rank. Any other argument is the address of a dense
array. A result's word is the address at which `write_out` leaves it.
"""

from __future__ import annotations

import itertools

from ...dialects import func
from ...ir import BaseMemRefType, FunctionType, MemRefType, Operation, byte_size
from ..lowered import Entry
from .access import load_value, write_out
from .calls import call, refer_to
from .emitter import NULL
from .function import RUN, Function
from .lengths import check_not_too_long
from .output import HEADER_WORDS, STATUS, EntryPoint
from .stack import check_stack, set_stack_limit
from .values import Reg, layout_of


def add_entry_point(fn: Function, entry: Entry) -> None:
    output, function, signature = fn.output, entry.function, func.signature(entry.function)
    for type in (*signature.inputs, *signature.results):
        if isinstance(type, FunctionType):
            raise function.error(f"is the entry, so it cannot take or return a function: '{type}'")
        fn.count_spill(type)

    positions, pointers = itertools.count(HEADER_WORDS), dict[int, int]()

    def word(element: str, offset: int = 0) -> Reg:
        position = next(positions)
        if element == "ptr":
            pointers[position] = offset
        return fn.load_word(RUN, position, element)

    fn.vscale = None  # This is where the length is checked.
    check_not_too_long(fn)
    arguments: list[Reg] = []
    state = word("ptr") if output.state.size else NULL
    offsets = dict(enumerate(entry.state, len(entry.signature.inputs)))
    for position, type in enumerate(signature.inputs):
        if position in offsets:
            arguments.append(fn.advance(state, offsets[position], 1))
        elif isinstance(type, BaseMemRefType):
            arguments += [word(element, _offset_bytes(type)) for element, _ in fn.kinds([type])]
        else:
            arguments += load_value(fn, word("ptr"), type, packed=True)
    parts = iter(call(fn, refer_to(fn, function), arguments, signature.results))
    for type in signature.results:
        write_out(fn, word("ptr"), fn.assemble(type, parts), type)
    fn.return_status()
    symbol = "insitu.entry" + (f".{len(output.entry_points)}" if output.entry_points else "")
    output.entry_points.append(EntryPoint(symbol, pointers))
    fn.export(symbol, f"{STATUS} @{symbol}({RUN})")


def guard_entry_point(fn: Function, function: Operation, symbol: str, reserve: int) -> None:
    """Put a function with no stack frame in front of it, which checks that the stack has room."""
    guarded = symbol.replace("entry", "guarded")
    fn.output.routines[guarded] = fn.output.routines[symbol]._replace(
        symbol=guarded, header=f"i32 @{guarded}({RUN})", attributes="noinline nounwind"
    )
    fn.needs[guarded], fn.location = None, function.loc
    set_stack_limit(fn, reserve)
    check_stack(fn, 0, f"frames of about {reserve} bytes are too large for the stack")
    fn.return_status(fn.call("i32", 0, guarded, RUN))
    fn.export(symbol, f"{STATUS} @{symbol}({RUN})")


def _offset_bytes(type: BaseMemRefType) -> int:
    offset = layout_of(type).offset if isinstance(type, MemRefType) else 0
    return (offset or 0) * byte_size(type.element)
