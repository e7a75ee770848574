"""The function that a loader calls: `i32 ENTRY(ptr frame)`.

After its header, the frame has words for each argument of the lowered entry function, and then
one for each value that it returns. A memref argument is its base and the fields that its type
leaves open, in the order offset, sizes, strides, rank. Any other argument is the address of a
dense array. A result's word is the address at which `write_out` leaves it.
"""

from __future__ import annotations

from ...dialects import func
from ...ir import BaseMemRefType, FunctionType, MemRefType, Operation, byte_size
from .access import load_value
from .calls import call, refer_to
from .function import RUN, Function
from .host import write_out
from .lengths import check_not_too_long
from .output import ENTRY, STATUS, Routine
from .stack import check_stack, set_stack_limit
from .values import Reg, layout_of

_GUARDED = "insitu.guarded"


def entry_routine(fn: Function, function: Operation) -> Routine:
    output, signature = fn.output, func.signature(function)
    for type in (*signature.inputs, *signature.results):
        if isinstance(type, FunctionType):
            raise function.error(f"is the entry, so it cannot take or return a function: '{type}'")
        fn.count_spill(type)

    def word(element: str, offset: int = 0) -> Reg:
        position, output.frame_words = output.frame_words, output.frame_words + 1
        if element == "ptr":
            output.frame_pointers[position] = offset
        return fn.load_word(RUN, position, element)

    fn.vscale = None  # This is where the length is checked.
    check_not_too_long(fn)
    arguments: list[Reg] = []
    for type in signature.inputs:
        if isinstance(type, BaseMemRefType):
            arguments += [word(element, _offset_bytes(type)) for element, _ in fn.kinds([type])]
        else:
            arguments += load_value(fn, word("ptr"), type, packed=True)
    parts = iter(call(fn, refer_to(fn, function), arguments, signature.results))
    for type in signature.results:
        write_out(fn, word("ptr"), fn.assemble(type, parts), type)
    fn.return_status()
    return _as_entry(fn)


def guard_routine(fn: Function, function: Operation, reserve: int) -> Routine:
    """An entry with no frame of its own, which calls the present one if the stack has room."""
    fn.output.routines[_GUARDED] = fn.output.routines[ENTRY]._replace(
        symbol=_GUARDED, header=f"i32 @{_GUARDED}({RUN})", attributes="noinline nounwind"
    )
    fn.needs[_GUARDED], fn.location = None, function.loc
    set_stack_limit(fn, reserve)
    check_stack(fn, 0, f"frames of about {reserve} bytes are too large for the stack")
    fn.return_status(fn.call("i32", 0, _GUARDED, RUN))
    return _as_entry(fn)


def _as_entry(fn: Function) -> Routine:
    # With no range for `vscale`, since LLVM would take that for granted.
    return fn.routine(ENTRY, f"{STATUS} @{ENTRY}({RUN})")._replace(attributes="nounwind")


def _offset_bytes(type: BaseMemRefType) -> int:
    offset = layout_of(type).offset if isinstance(type, MemRefType) else 0
    return (offset or 0) * byte_size(type.element)
