"""Inline math, as LLVM IR text without tables or calls to the C library.

Each function is within 4 ULP for every input, subnormal ones too, whether or not the target
fuses multiplies and adds. NaN, infinities and the sign of zero come out as C specifies.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ....targets import Target
from ..emitter import Emitter
from ..output import MATH_ATTRIBUTES, STREAMING_INTERFACE
from ..values import Scalable
from . import circular, double, single, wide
from .terms import Term

_SINGLE: list[Callable[..., Term]] = [
    *(single.erf, single.exp, single.exp2, single.expm1, single.tanh),
    *(single.log, single.log10, single.log1p, single.log2),
    *(circular.acos, circular.asin, circular.atan, circular.atan2, circular.cos, circular.sin),
    *(double.cbrt, double.cosh, double.erfc, double.powf, double.sinh, double.tan),
]
_DOUBLE: list[Callable[..., Term]] = [wide.exp, wide.log, wide.tanh]
# Each is named after its op in the math dialect.
FUNCTIONS = {"f32": {f.__name__: f for f in _SINGLE}, "f64": {f.__name__: f for f in _DOUBLE}}
BINARY = ("atan2", "powf")


@functools.cache
def inline_function(name: str, element: str, lanes: int, target: Target) -> tuple[str, str]:
    """The symbol and the definition for the op `math.<name>`. `lanes` is 0 for a scalar."""
    fn, is_scalable = Emitter(target), isinstance(lanes, Scalable)
    arguments = [fn.fresh(element, lanes) for _ in range(1 + (name in BINARY))]
    function = FUNCTIONS[f"f{arguments[0].bits}"][name]
    result = function(*(Term(fn, argument) for argument in arguments)).reg
    fn.do(f"ret {result}")
    symbol = f"insitu.{name}.{element}.{'nx' * is_scalable}{lanes:d}"
    mode = f" {STREAMING_INTERFACE}" if is_scalable and target.has("sme") else ""
    inlining = "alwaysinline" if is_scalable else MATH_ATTRIBUTES
    head = f"{result.type} @{symbol}({', '.join(map(str, arguments))}) nounwind {inlining}{mode}"
    return symbol, fn.definition(f"internal {head}")
