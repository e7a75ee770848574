"""How affine ops write the operands of their maps."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import AffineMap, IntegerSet, Value
from ...syntax import Parser, Printer
from ...syntax.parser import Ref


def parse_inputs(parser: Parser, map: AffineMap | IntegerSet) -> list[Ref]:
    """`(%dims)[%symbols]`."""
    start, dims = parser.start, parser.delimited("(", parser.operand)
    symbols = parser.delimited("[", parser.operand) if parser.token == "[" else []
    if (len(dims), len(symbols)) != (map.dim_count, map.symbol_count):
        raise parser.error(f"expected {map.dim_count} dims and {map.symbol_count} symbols", start)
    return dims + symbols


def show_inputs(printer: Printer, values: Sequence[Value], dim_count: int) -> str:
    symbols = f"[{printer.names(values[dim_count:])}]" if len(values) > dim_count else ""
    return f"({printer.names(values[:dim_count])}){symbols}"
