"""The function that a loader calls: `i32 ENTRY(ptr frame)`.

After its header, the frame has words for each argument of the lowered entry function, and then
one for each value that it returns. A memref argument is its base and the fields that its type
leaves open, in the order offset, sizes, strides, rank. Any other argument is the address of a
dense array. A result's word is the address at which `write_out` leaves it.
"""

from __future__ import annotations

from itertools import count

from ..dialects import func
from ..ir import BaseMemRefType, Operation
from .access import load_value
from .calls import call, refer_to
from .function import RUN, Function
from .host import write_out
from .output import ENTRY, HEADER_WORDS, Routine
from .stack import set_stack_limit
from .values import Reg


def entry_routine(fn: Function, function: Operation) -> Routine:
    words, signature = count(HEADER_WORDS), func.signature(function)

    def word(element: str) -> Reg:
        return fn.emit(element, 0, f"load {element}, {fn.advance(RUN, next(words), 8)}")

    set_stack_limit(fn)
    arguments: list[Reg] = []
    for type in signature.inputs:
        if isinstance(type, BaseMemRefType):
            arguments += [word(element) for element, _ in fn.kinds([type])]
        else:
            arguments += load_value(fn, word("ptr"), type, packed=True)
    parts = iter(call(fn, refer_to(fn, function), arguments, signature.results))
    for type in signature.results:
        write_out(fn, word("ptr"), fn.assemble(type, parts), type)
    fn.do("ret i32 0")
    fn.do(f"ret {fn.enter_failure()}")
    return fn.routine(ENTRY, f"i32 @{ENTRY}({RUN})")
