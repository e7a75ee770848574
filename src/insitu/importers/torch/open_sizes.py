"""The open sizes of a program's inputs: their names, and the conditions under which it is right."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ... import ir, limits
from ...analysis.indices import Linear, Size, maximum
from ...analysis.indices.arguments import Bounds
from ..arrays import Array, Arrays
from . import expressions
from .interface import with_names
from .ops.numbers import applied
from .symbols import Symbols

if TYPE_CHECKING:
    from .program import TorchProgram


# PyTorch records these where it fails to see that they follow from its own assumption.
_NOT_ONE = re.compile(r" (!= 1|>= 2|> 1)$|^(1 != |2 <= |1 < )")


def _key(name: str) -> str:
    return re.sub(r"\W", "_", name).lower()


class OpenSizes:
    def __init__(self, arrays: Arrays, symbols: Symbols, model: TorchProgram) -> None:
        self._arrays, self._symbols, self._model = arrays, symbols, model
        self._axes: dict[Any, Linear] = {}  # The first of each expression.
        self._free: set[Any] = set()
        self._inputs: dict[str, Any] = {}

    def name(self, expr: Any) -> str:
        """Empty if it is static."""
        if isinstance(expr, int) or expr.is_Integer:
            return ""
        names = self._model.interface.sizes
        renamed = {s: type(s)(names.get(s.name, s.name)) for s in expr.free_symbols}
        return str(expr.xreplace(renamed))

    def of_array(self, shape: Sequence[Any], x: Array) -> Array:
        pairs = zip(shape, x.shape)
        return x.with_shape(
            [n if isinstance(n, int) else self._axes.setdefault(e, n) for e, n in pairs]
        )

    def of_number(self, expr: Any, given: Size) -> Size:
        known = self._symbols.bind(expr, given)
        self._arrays.require_equal(known, given, "sizes")
        return known

    def call_it(self, value: Any, *names: str) -> None:
        """Guards speak of an input by one of these."""
        self._inputs |= dict.fromkeys(map(_key, names), value)

    def constrain(self) -> dict[str, Bounds]:
        """Binds the symbols, and asserts what the bounds that it returns do not say."""
        arrays, symbols = self._arrays, self._symbols
        for expr, axis in sorted(self._axes.items(), key=lambda item: not item[0].is_Symbol):
            if (derived := symbols.size(expr)) is not None:
                arrays.require_equal(derived, axis, f"a size and {self.name(expr)}")
            elif not expr.is_Symbol:
                symbols.solve(arrays, expr, axis)
            symbols.sizes[expr] = axis
        bounds, spans = {}, self._model.program.range_constraints
        # PyTorch traces as if these were at least 2, and yet lets 1 pass.
        sizes = {symbol for expr in self._axes for symbol in expr.free_symbols}
        self._free = {
            s for s in sizes - self._model.least.keys() if s in spans and spans[s].lower <= 2
        }
        for expr, span in spans.items():
            if not isinstance(size := symbols.size(expr), Linear):
                continue
            low, high = (int(end) if end.is_Integer else None for end in (span.lower, span.upper))
            high = None if high is None or high > limits.ADDRESSABLE_BYTES else high
            if expr.free_symbols <= self._free:
                low = max(int(expr.subs(dict.fromkeys(self._free, 1))), 1)
            elif expr in self._model.least:
                low = max(low or 0, self._model.least[expr])
            name, at = self.name(expr), arrays.array(size, ir.INDEX)
            if expr in self._axes:
                symbols.ranges.declare(size.as_term, low, high)
                if low is not None and high is not None:
                    bounds[name] = low, high
                    continue
            if low is not None:
                arrays.require(at >= low, f"is compiled for {name} >= {low}")
            if high is not None:
                arrays.require(at <= high, f"is compiled for {name} <= {high}")
        for text in dict.fromkeys(
            [*self._model.interface.guards, *self._model.program._guards_code]
        ):
            self._guard(text)
        return bounds

    def _guard(self, text: str) -> None:
        if re.search(r"\.(stride|storage_offset)\(", text):  # Arguments have no layout to choose.
            return
        try:
            holds = self._holds(text, self._read)
            if _NOT_ONE.search(text):
                holds = holds | self._holds(text, self._read_as_traced)
        except (ValueError, TypeError, RecursionError) as error:
            raise self._arrays.source.error(f"has a guard that cannot be read: {error}") from None
        shown = re.sub(r"L\['(\w+)'\]", r"\1", with_names(text, self._model.interface.inputs))
        self._arrays.require(holds, f"is compiled for {shown}")

    def _holds(self, text: str, read: Callable[[list[str], int | None], Any]) -> Array:
        found = expressions.guard(text, partial(applied, self._arrays), read)
        return self._arrays.array(found, ir.I1)

    def _read_as_traced(self, path: list[str], axis: int | None) -> Any:
        """With 2 for each symbol that is 1."""
        size, symbols = self._read(path, axis), self._symbols
        expr = next((expr for expr, own in self._axes.items() if own == size), None)
        known = {s: size for s, size in symbols.sizes.items() if s.is_Symbol}
        raised = Symbols(known | {s: maximum(known[s], 2) for s in self._free & known.keys()})
        return size if expr is None else raised.size(expr) or size

    def _read(self, path: list[str], axis: int | None) -> Any:
        """Keywords may go by their own names, or as entries of `kwargs`."""
        keys = [_key("_".join(steps)) for steps in (path, path[1:])]
        value = next((self._inputs[key] for key in keys if key in self._inputs), None)
        if isinstance(value, Array) and axis is not None and 0 <= axis < value.ndim:
            return value.shape[axis]
        if isinstance(value, Linear | int | float) and axis is None:
            return value
        raise ValueError(f"{'.'.join(path)!r} has no such size")
