"""PyTorch's symbolic sizes, which are SymPy's expressions, as the array builder's."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

from ...analysis.indices import Linear, Ranges, Size, folded, maximum, minimum
from ...analysis.indices.linear import lifted
from ..arrays import Arrays

_SIZES: dict[str, Any] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": lambda *sizes: reduce(maximum, sizes),
    "Min": lambda *sizes: reduce(minimum, sizes),
    "Abs": lambda size: maximum(size, -size),
    "CeilDiv": lambda size, divisor: lifted(size).ceildiv(divisor),
    "Identity": lambda size: size,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
}


def expression(size: Any) -> Any:
    """Of a `SymInt`. An `int` stays."""
    return size if isinstance(size, int) else size.node.expr


class Symbols:
    def __init__(self, sizes: dict[Any, Size] | None = None, ranges: Ranges | None = None) -> None:
        self.sizes = sizes or {}  # By symbol, or by any expression that is an axis' size.
        self.ranges = ranges or Ranges()

    def inner(self) -> Symbols:
        """For a branch or a loop's body, whose values do not outlast it."""
        return Symbols(dict(self.sizes), self.ranges)

    def size(self, expr: Any) -> Size | None:
        """None if it has a symbol that is not yet bound, or goes through floats."""
        if isinstance(expr, int) or expr.is_Integer:
            return int(expr)
        if expr in self.sizes:
            return self.sizes[expr]
        kind, parts = type(expr).__name__, [self.size(part) for part in expr.args]
        if any(part is None for part in parts):
            return None
        if kind in ("Pow", "PowByNatural") and isinstance(parts[1], int) and 0 <= parts[1] <= 8:
            return folded(_SIZES["Mul"](*parts[:1] * parts[1]))
        return folded(_SIZES[kind](*parts)) if kind in _SIZES else None

    def bind(self, expr: Any, size: Size) -> Size:
        """Learn from an axis or a number. Returns the form by which its size goes."""
        if (known := self.size(expr)) is not None:
            return known
        self.sizes[expr] = size
        return size

    def solve(self, arrays: Arrays, expr: Any, size: Linear) -> None:
        """Bind the symbol of a size such as `2 * half + 1`."""
        offset, rest = expr.as_coeff_Add()
        factor, symbol = rest.as_coeff_Mul()
        if symbol.is_Symbol and symbol not in self.sizes and factor > 0:
            self.sizes[symbol] = (size - int(offset)) // int(factor)
            arrays.require_equal(self.sizes[symbol] * int(factor) + int(offset), size, "sizes")
