"""Code that gives a state its initial values."""

from __future__ import annotations

from .constants import declared
from .function import Function
from .output import Data
from .values import Reg

_INITIAL = "insitu.initial"  # How the symbols of initial values start.


def write_initial_values(fn: Function, state: Reg) -> None:
    """Only a variable whose elements differ takes room in the object."""
    for number, variable in enumerate(v for v in fn.output.state.variables if v.size):
        place, initial = fn.advance(state, variable.offset, 1), variable.initial
        size = fn.as_reg(variable.size)
        if not any(initial):
            fn.do(f"call void @llvm.memset({place}, i8 0, {size}, i1 false)")
        elif len(initial) <= 16:
            element = f"i{8 * len(initial)} {int.from_bytes(initial, 'little')}"
            with fn.counting(variable.size // len(initial)) as index:
                fn.do(f"store {element}, {fn.advance(place, index, len(initial))}, align 1")
        else:
            symbol, data = f"{_INITIAL}.{number}", Data(initial, variable.size, 8, True)
            fn.output.data[symbol] = data
            fn.require(symbol, f"@{symbol} = external {declared(data)}, align {data.alignment}")
            fn.do(f"call void @llvm.memcpy({place}, ptr @{symbol}, {size}, i1 false)")
