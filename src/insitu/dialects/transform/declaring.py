"""The types of handles and parameters, and the syntax that transform ops share."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from ... import ir
from ...ir import Constraint, DialectType, Operation, Prop, Type, Value, define
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.format import distribute_types
from ...syntax.parser import Ref, parse_type
from ..common import props
from ..common.constraints import one_of, variadic
from ..common.slices import merge


def _named(description: str, *names: str) -> Constraint:
    return Constraint(description, lambda t: isinstance(t, DialectType) and t.name in names)


HANDLE = _named("a handle to ops", "transform.any_op", "transform.op", "pdl.operation")
VALUE_HANDLE = _named("a handle to values", "transform.any_value")
_PARAM_TYPES = ("transform.param", "transform.any_param", "transform.type", "transform.affine_map")
PARAM = one_of(
    _named("a parameter", *_PARAM_TYPES),
    Constraint("an integer", lambda type: isinstance(type, ir.IndexType | ir.IntegerType)),
)
SIZE = one_of(PARAM, HANDLE)
ANYTHING = one_of(HANDLE, VALUE_HANDLE, PARAM)
HANDLES, SIZES, ANYTHINGS = variadic(HANDLE), variadic(SIZE), variadic(ANYTHING)

STATIC_SIZES = props.STATIC_SIZES.defaulting_to(())
SCALABLE_FLAGS = props.dense_array(ir.I1).defaulting_to(())
NUMBERS = props.I64_ARRAY.defaulting_to(())
INTEGER_LIST = props.array_of(props.I64).defaulting_to(())  # An array attribute, not a dense one.
SIZE_LIST = INTEGER_LIST._replace(
    decode=lambda value: tuple(
        None if n == props.DYNAMIC else n for n in INTEGER_LIST.decode(value)
    ),
    encode=lambda sizes: INTEGER_LIST.encode([props.DYNAMIC if n is None else n for n in sizes]),
)
STRINGS = props.array_of(props.STRING)
POSITIVE = props.restricted(props.I64, "whose value is positive", lambda value: value > 0)
FAILURE_MODE = props.integer_enum(("propagate", "suppress"), ir.I32, first=1)


def switch(default: bool = False) -> Prop:
    return props.BOOL.defaulting_to(default)


def flags(*names: str) -> dict[str, Prop]:
    return dict.fromkeys(names, props.FLAG)


def op_name_of(type: Type) -> str | None:
    """The name in `!transform.op<"name">`."""
    if isinstance(type, DialectType) and type.name == "transform.op":
        return type.body[1:-1].strip().strip('"')
    return None


def integer_type(type: Type) -> Type:
    """The type of the integers in a parameter."""
    if not isinstance(type, DialectType):
        return type
    return parse_type(type.body[1:-1]) if type.name == "transform.param" else ir.I64


def declare(
    name: str,
    format: str | list[Any] = "$target",
    operands: Mapping[str, Constraint] | None = None,
    results: Mapping[str, Constraint] | None = None,
    **fields: Any,
) -> ir.OpDef:
    """`transform.<name> <format> {attributes} : (operand types) -> result types`.

    By default it takes one handle, `target`, and gives one, `transformed`.
    """
    operands = {"target": HANDLE} if operands is None else operands
    results = {"transformed": HANDLE} if results is None else results
    taken, given = (", ".join(f"${key}" for key in side) for side in (operands, results))
    head = [format] if isinstance(format, str) else format
    ending = f"attrs : signature({taken} -> {given})"
    return define(
        f"transform.{name}", operands=operands, results=results, format=[*head, ending], **fields
    )


def declare_action(
    name: str, format: str = "$target", handle: str = "target", **fields: Any
) -> ir.OpDef:
    """`transform.<name> <format> {attributes} : type`, with one handle and no result."""
    format += f" attrs : type(${handle})"
    return define(f"transform.{name}", operands={handle: HANDLE}, format=format, **fields)


def declare_patterns(name: str, *options: Directive, **properties: Prop) -> None:
    """`transform.apply_patterns.<name> <options> {attributes}`."""
    parent = "transform.apply_patterns"
    define(f"{parent}.{name}", props=properties, parents=[parent], format=[*options, "attrs"])


def listed_sizes(op: Operation, operands: str, static: str) -> list[int | Value]:
    """Lists that share an operand group take from it in the order of their properties."""
    values = op.group(operands)
    if op.props[static].count(None) < len(values):
        earlier = takewhile(static.__ne__, op.definition.props)
        lists = (op.props[name] for name in earlier if isinstance(op.props[name], tuple))
        values = values[sum(entries.count(None) for entries in lists) :]
    return list(merge(op.props[static], values))


def size_list(
    operands: str, static: str, scalable: str = "", keyword: str = "", in_mlir: bool = True
) -> Directive:
    """`[4, %p, [8], [%q]]`, after `keyword`, which may be left out.

    Where MLIR's op has no scalable sizes, their flags are stored only if one is set.
    """

    def parse(parser: Parser, state: OpState) -> None:
        def entry() -> tuple[Ref | int, bool]:
            bracketed = bool(scalable) and parser.accept("[")
            size = parser.operand() if parser.at_operand() else parser.integer(64)
            if bracketed:
                parser.expect("]")
            return size, bracketed

        if keyword:
            parser.accept(keyword)
        entries = parser.delimited("[", entry)
        dynamic = [size for size, _ in entries if not isinstance(size, int)]
        state.operands[operands] = [*state.operands.get(operands, ()), *dynamic]
        state.props[static] = tuple(size if isinstance(size, int) else None for size, _ in entries)
        if scalable and (in_mlir or any(flag for _, flag in entries)):
            state.props[scalable] = tuple(flag for _, flag in entries)

    def show(printer: Printer, op: Operation) -> str:
        sizes = listed_sizes(op, operands, static)
        texts = [printer.name(size) if isinstance(size, Value) else str(size) for size in sizes]
        for position, flag in enumerate(op.props[scalable][: len(texts)] if scalable else ()):
            texts[position] = f"[{texts[position]}]" if flag else texts[position]
        return f"{keyword} [{', '.join(texts)}]".lstrip()

    return Directive(
        parse,
        show,
        (static, scalable),
        lambda parser: parser.token == "[" or (bool(keyword) and parser.token == keyword),
        lambda op: bool(op.props[static]),
    )


def verify_size_list(op: Operation, operands: str, static: str, scalable: str = "") -> None:
    wanted, given = op.props[static].count(None), len(op.span(operands))
    if wanted != given:
        raise op.error(f"expected {wanted} dynamic sizes in '{operands}', but has {given}")
    if scalable and len(op.props[scalable]) not in (0, len(op.props[static])):
        raise op.error(f"expected as many entries in '{scalable}' as in '{static}'")


def number_or_operand(prop: str, group: str, absent: int | None = None) -> Directive:
    """`4` or `%p`. With an operand, the property is `absent`."""

    def parse(parser: Parser, state: OpState) -> None:
        if parser.at_operand():
            state.operands[group], state.props[prop] = [parser.operand()], absent
        else:
            state.props[prop] = parser.integer(64)

    def show(printer: Printer, op: Operation) -> str:
        return printer.names(op.group(group)) or str(op.props[prop])

    return Directive(parse, show, (prop,))


def positions(listed: str) -> tuple[Directive, dict[str, Prop]]:
    """`all`, `except(0, 1)` or `0, -1`, and the properties that hold it."""

    def parse(parser: Parser, state: OpState) -> None:
        numbers: list[int] = []
        if parser.accept("all"):
            state.props["is_all"] = True
        elif parser.accept("except"):
            state.props["is_inverted"] = True
            numbers = parser.delimited("(", lambda: parser.integer(64))
        else:
            numbers = parser.separated(lambda: parser.integer(64))
        state.props[listed] = tuple(numbers)

    def show(printer: Printer, op: Operation) -> str:
        text = ", ".join(map(str, op.props[listed]))
        return (
            "all" if op.props["is_all"] else f"except({text})" if op.props["is_inverted"] else text
        )

    held = {listed: props.I64_ARRAY, "is_inverted": props.FLAG, "is_all": props.FLAG}
    return Directive(parse, show, tuple(held)), held


def type_or_signature(operand: str, result: str) -> Directive:
    """`(type) -> results`, or just the type if there are no results."""

    def parse(parser: Parser, state: OpState) -> None:
        if parser.token != "(":
            state.types[operand] = [parser.type()]
            return
        type = parser.function_type()
        distribute_types(state, [operand], type.inputs)
        distribute_types(state, [result], type.results)

    def show(printer: Printer, op: Operation) -> str:
        taken, given = printer.types_of(op.operands), [value.type for value in op.results]
        return f"({taken}) -> {printer.result_types(given)}" if given else taken

    return Directive(parse, show)
