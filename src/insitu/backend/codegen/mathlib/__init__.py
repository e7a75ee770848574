"""Inline math, as LLVM IR text without tables or calls to the C library.

Each function is within 4 ULP for every input, subnormal ones too, whether or not the target
fuses multiplies and adds. NaN, infinities and the sign of zero come out as C specifies.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from . import circular, double, single, wide
from .terms import Function, Term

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


def is_inline(name: str, element: str) -> bool:
    return name in FUNCTIONS[element]


@functools.cache
def inline_function(
    name: str,
    lanes: int | None,
    scalable: bool = False,
    element: str = "f32",
    avx512: bool = False,
    attributes: str = "nounwind",
) -> tuple[str, tuple[str, ...]]:
    """The symbol for the op `math.<name>`, and the top-level entities that it needs.

    `lanes` is None for a scalar.
    """
    function = Function(lanes, scalable, avx512)
    arguments = [function.argument(element) for _ in range(1 + (name in BINARY))]
    result = FUNCTIONS[element][name](*arguments)
    symbol = f"insitu.{name}.{function.suffix(element)}"
    return symbol, (*function.declarations, function.definition(symbol, result, attributes))
