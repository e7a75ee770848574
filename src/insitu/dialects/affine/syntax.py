"""How affine ops write the operands of their maps."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import AffineExpr, AffineMap, IntegerSet, Operation, Value
from ...ir.affine import dim, symbol
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.affine import expression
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


class InlineInputs:
    """Reads expressions over values, `%i + symbol(%n)`, and numbers the values as it goes."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._dims: dict[tuple[str, int], tuple[Ref, AffineExpr]] = {}
        self._symbols: dict[tuple[str, int], tuple[Ref, AffineExpr]] = {}

    def expression(self) -> AffineExpr:
        return expression(self._parser, self._leaf)

    def _leaf(self) -> AffineExpr:
        parser = self._parser
        if parser.accept("symbol"):
            parser.expect("(")
            ref, table, make = parser.operand(), self._symbols, symbol
            parser.expect(")")
        else:
            ref, table, make = parser.operand(), self._dims, dim
        # As in MLIR, a value's first use decides whether it is a dim or a symbol.
        known = self._dims.get(ref[:2]) or self._symbols.get(ref[:2])
        return (known or table.setdefault(ref[:2], (ref, make(len(table)))))[1]

    def map(self, results: Sequence[AffineExpr]) -> AffineMap:
        return AffineMap(len(self._dims), len(self._symbols), results)

    def refs(self) -> list[Ref]:
        return [ref for ref, _ in (*self._dims.values(), *self._symbols.values())]


def parse_subscripts(parser: Parser) -> tuple[AffineMap, list[Ref]]:
    """`[%i + 1, symbol(%n)]`."""
    inputs = InlineInputs(parser)
    return inputs.map(parser.delimited("[", inputs.expression)), inputs.refs()


def show_inline(printer: Printer, map: AffineMap, values: Sequence[Value]) -> list[str]:
    """Each result of the map, with the values in place of its dims and symbols."""
    names = [printer.name(value) for value in values]
    symbols = [f"symbol({name})" for name in names[map.dim_count :]]
    return [result.spell(names, symbols) for result in map.results]


def show_subscripts(printer: Printer, map: AffineMap, values: Sequence[Value]) -> str:
    return f"[{', '.join(show_inline(printer, map, values))}]"


def map_inputs(prop: str, group: str) -> Directive:
    """The operands of the map or set that was just read."""

    def parse(parser: Parser, state: OpState) -> None:
        state.operands[group] = parse_inputs(parser, state.props[prop])

    def show(printer: Printer, op: Operation) -> str:
        return show_inputs(printer, op.operands, op.props[prop].dim_count)

    return Directive(parse, show, spaced=False)


def can_show_inline(map: AffineMap, values: Sequence[Value]) -> bool:
    """MLIR cannot read `[%r#0, %r#1]`: it takes a second mention of `%r` to end at the `#`."""
    leaves = (leaf for result in map.results for leaf in result.leaves() if not leaf.is_constant)
    ops = (values[leaf.value + map.dim_count * (leaf.kind == "symbol")].op for leaf in leaves)
    shared = [op for op in ops if op is not None and len(op.results) > 1]
    return len(set(shared)) == len(shared)
