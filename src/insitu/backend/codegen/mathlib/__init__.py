"""Inline math, as LLVM IR text without tables or calls to the C library.

Each function is within 4 ULP for every input, subnormal ones too, whether or not the target
fuses multiplies and adds. NaN, infinities and the sign of zero come out as C specifies.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ....targets import Target
from ..emitter import Emitter
from ..output import STREAMING_INTERFACE
from ..values import Scalable
from . import circular, double, single, wide
from .terms import Term

# By the op's name in the math dialect.
_SINGLE: dict[str, Callable[..., Term]] = {
    "acos": circular.acos,
    "asin": circular.asin,
    "atan": circular.atan,
    "atan2": circular.atan2,
    "cbrt": double.cbrt,
    "cos": circular.cos,
    "cosh": double.cosh,
    "erf": single.erf,
    "erfc": double.erfc,
    "exp": single.exp,
    "exp2": single.exp2,
    "expm1": single.expm1,
    "log": single.log,
    "log10": single.log10,
    "log1p": single.log1p,
    "log2": single.log2,
    "powf": double.powf,
    "sin": circular.sin,
    "sinh": double.sinh,
    "tan": double.tan,
    "tanh": single.tanh,
}
_DOUBLE: dict[str, Callable[..., Term]] = {"exp": wide.exp, "log": wide.log, "tanh": wide.tanh}
FUNCTIONS = {"f32": _SINGLE, "f64": _DOUBLE}
BINARY = ("atan2", "powf")


@functools.cache
def inline_function(name: str, element: str, lanes: int, target: Target) -> tuple[str, str]:
    """The symbol and the definition for the op `math.<name>`. `lanes` is 0 for a scalar."""
    fn, is_scalable = Emitter(target), isinstance(lanes, Scalable)
    arguments = [fn.fresh(element, lanes) for _ in range(1 + (name in BINARY))]
    result = FUNCTIONS[f"f{arguments[0].bits}"][name](
        *(Term(fn, argument) for argument in arguments)
    ).reg
    fn.do(f"ret {result}")
    symbol = f"insitu.{name}.{element}.{'nx' * is_scalable}{lanes:d}"
    mode = f" {STREAMING_INTERFACE}" if is_scalable and target.has("sme") else ""
    head = f"{result.type} @{symbol}({', '.join(map(str, arguments))}) alwaysinline nounwind{mode}"
    return symbol, fn.definition(f"internal {head}")
