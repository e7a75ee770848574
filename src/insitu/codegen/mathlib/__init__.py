"""Inline f32 math, as LLVM IR text without branches, tables or calls to the C library.

Each function is within 4 ULP for every input, subnormal ones too, whether or not the target
fuses multiplies and adds. NaN, infinities and the sign of zero come out as C specifies.
"""

from __future__ import annotations

import functools

from . import double, single
from .terms import Function

_UNARY = {
    "cos": double.cos,
    "erf": single.erf,
    "erfc": double.erfc,
    "exp": single.exp,
    "exp2": single.exp2,
    "expm1": single.expm1,
    "log": single.log,
    "log10": single.log10,
    "log1p": single.log1p,
    "log2": single.log2,
    "sin": double.sin,
    "tanh": single.tanh,
}
_BINARY = {"powf": double.powf}


def inline_function(
    name: str, lanes: int | None, scalable: bool = False
) -> tuple[str, list[str]] | None:
    """The symbol for the op `math.<name>` on f32, and the top-level entities that it needs.

    `lanes` is None for a scalar. The answer is None if the op has no inline form.
    """
    if name not in _UNARY and name not in _BINARY:
        return None
    symbol, entities = _generate(name, lanes, scalable)
    return symbol, list(entities)


@functools.cache
def _generate(name: str, lanes: int | None, scalable: bool) -> tuple[str, tuple[str, ...]]:
    function = Function(lanes, scalable)
    x = function.argument()
    result = _UNARY[name](x) if name in _UNARY else _BINARY[name](x, function.argument())
    symbol = f"insitu.{name}.{function.suffix('f32')}"
    return symbol, (*function.declarations, function.definition(symbol, result))
