"""Syntax and checks that loops and conditionals share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ... import ir
from ...ir import INDEX, SPECULATABLE, TERMINATOR, Operation, Type, Value, define
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Argument, Ref
from .constraints import ANY, VALUES


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def match_types(
    op: Operation, noun: str, values: Sequence[Value], other_noun: str, others: Sequence[Value]
) -> None:
    if len(values) != len(others):
        raise op.error(f"has {len(values)} {noun}s, but {len(others)} {other_noun}s")
    for position, (value, other) in enumerate(zip(values, others)):
        if value.type is not other.type:
            raise op.error(
                f"{noun} #{position} has type '{value.type}', "
                f"but {other_noun} #{position} has type '{other.type}'"
            )


def parse_counters(parser: Parser) -> list[Argument]:
    return parser.delimited("(", lambda: parser.untyped_argument(INDEX))


def parse_assignments(parser: Parser) -> tuple[list[Ref], list[Ref]]:
    """`(%a = %x, %b = %y)`: the block arguments, and their first values."""

    def assignment() -> tuple[Ref, Ref]:
        name = parser.operand()
        parser.expect("=")
        return name, parser.operand()

    pairs = parser.delimited("(", assignment)
    return [name for name, _ in pairs], [value for _, value in pairs]


def show_assignments(printer: Printer, arguments: Iterable[Value], values: Iterable[Value]) -> str:
    pairs = (f"{printer.name(a)} = {printer.name(v)}" for a, v in zip(arguments, values))
    return f"({', '.join(pairs)})"


def parse_carried(parser: Parser, state: OpState, keyword: str, group: str) -> list[Argument]:
    """An optional `keyword(%a = %x) -> (types)`, which gives `group` and the results."""
    if not parser.accept(keyword):
        return []
    names, values = parse_assignments(parser)
    parser.expect("->")
    types = parser.result_types()
    if len(types) != len(names):
        raise state.error(f"has {len(names)} loop-carried values, but {len(types)} results")
    state.operands[group] = values
    state.types[group] = state.types["results"] = types
    return list(map(Argument, names, types))


def show_carried(printer: Printer, op: Operation, keyword: str, group: str) -> str:
    values = op.group(group)
    if not values:
        return ""
    assignments = show_assignments(printer, op.body.args[-len(values) :], values)
    return f" {keyword}{assignments} -> ({printer.types_of(values)})"


def while_head(inits: str, results: str, region: str) -> Directive:
    """`(%a = %x) : (types) -> types { ... }`, for the groups and the region of these names."""

    def parse(parser: Parser, state: OpState) -> None:
        names, values = parse_assignments(parser) if parser.token == "(" else ([], [])
        parser.expect(":")
        type = parser.function_type()
        if len(type.inputs) != len(values):
            raise state.error(f"has {len(values)} operands, but {len(type.inputs)} input types")
        state.operands[inits] = values
        state.types.update({inits: list(type.inputs), results: list(type.results)})
        state.regions[region] = [parser.region(state, list(map(Argument, names, type.inputs)))]

    def show(printer: Printer, op: Operation) -> str:
        passed = f"{show_assignments(printer, op.body.args, op.operands)} " if op.operands else ""
        type = printer.show(ir.FunctionType(types_of(op.operands), types_of(op.results)))
        return f"{passed}: {type} {printer.region(op.regions[0], arguments=False)}"

    return Directive(parse, show)


def parse_indexing(parser: Parser, state: OpState) -> None:
    """`{indexing_maps = [...], iterator_types = [...]}` or its alias. Iterators may be strings."""
    dialect = state.definition.name.partition(".")[0]

    def as_enum(item: ir.Attribute) -> ir.Attribute:
        if isinstance(item, ir.StringAttr):
            return ir.DialectAttr(f"{dialect}.iterator_type", f"<{item.value}>")
        return item

    start, dictionary = parser.start, parser.attribute()
    if not isinstance(dictionary, ir.DictAttr):
        raise parser.error("expected a dictionary of indexing maps and iterator types", start)
    entries = dict(dictionary.items)
    if isinstance(iterators := entries.get("iterator_types"), ir.ArrayAttr):
        entries["iterator_types"] = ir.ArrayAttr(map(as_enum, iterators.values))
    state.add_attributes(entries)


def parse_arrow(parser: Parser) -> list[Type]:
    """An optional `-> (types)`."""
    return parser.result_types() if parser.accept("->") else []


def show_arrow(printer: Printer, op: Operation, parenthesized: bool = False) -> str:
    """One type goes without brackets, unless `parenthesized`."""
    if parenthesized and op.results:
        return f" -> ({printer.types_of(op.results)})"
    return f" -> {printer.result_types(types_of(op.results))}" if op.results else ""


def arrow_results(parenthesized: bool) -> Directive:
    def parse(parser: Parser, state: OpState) -> None:
        state.types["results"] = parse_arrow(parser)

    return Directive(parse, partial(show_arrow, parenthesized=parenthesized), spaced=False)


def verify_carried(op: Operation, initial: Sequence[Value]) -> None:
    """For a loop whose body takes a counter and then the values that it carries."""
    match_types(op, "initial value", initial, "result", op.results)
    match_types(op, "iteration argument", op.body.args[1:], "result", op.results)
    match_types(op, "yielded value", op.body.terminator.operands, "result", op.results)


def define_yield(name: str, group: str = "operands", **fields: Any) -> None:
    """Declare a terminator that passes any values to the op around it."""
    define(
        name,
        operands={group: VALUES},
        traits=[SPECULATABLE, TERMINATOR],
        format=f"attrs [[ ${group}^ : type(${group}) ]]",
        **fields,
    )


def define_single_yield(name: str, group: str, trait: str, *parents: str) -> None:
    """Declare a terminator that passes one value."""
    format = f"${group} attrs : type(${group})"
    define(name, operands={group: ANY}, traits=[trait, TERMINATOR], parents=parents, format=format)


def verify_branches(op: Operation) -> None:
    """Each region that is there takes nothing, and yields the results."""
    for region in op.regions:
        for block in region.blocks:
            if block.args:
                raise op.error("expects regions without arguments")
            match_types(op, "yielded value", block.terminator.operands, "result", op.results)


def verify_conditional(op: Operation) -> None:
    if op.results and not op.regions[1].blocks:
        raise op.error("must have an else block if defining values")
    verify_branches(op)
