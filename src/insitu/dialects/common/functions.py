"""The signature, syntax and verifier of ops that define a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ...ir import Operation, Prop, Type, Value, define
from ...ir.symbols import is_public
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Argument
from . import props
from .constraints import instance_of

Attributes = dict[str, ir.Attribute]

_SPELLED = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")
_ACCESSES = [ir.StringAttr(access) for access in ("none", "read", "write", "read-write")]
_ARGUMENT_ATTRIBUTES: dict[str, tuple[str, Callable[[ir.Attribute], bool]]] = {
    "bufferization.writable": ("a boolean", (ir.TRUE, ir.FALSE).__contains__),
    "bufferization.access": (f"one of {_ACCESSES}", _ACCESSES.__contains__),
    "bufferization.buffer_layout": (
        "a memref layout",
        lambda value: isinstance(value, ir.AffineMap | ir.StridedLayout),
    ),
}
FUNCTION = instance_of("function type", ir.FunctionType)
VALUE_ATTRIBUTES = {
    "arg_attrs": props.array_of(props.DICTIONARY).optional(),
    "res_attrs": props.array_of(props.DICTIONARY).optional(),
}


def signature(function: Operation) -> ir.FunctionType:
    type: ir.FunctionType = function.props["function_type"]
    return type


def is_external(function: Operation) -> bool:
    return not function.regions[0].blocks


def argument_attributes(function: Operation) -> Sequence[Attributes]:
    return function.props["arg_attrs"] or [{} for _ in signature(function).inputs]


def result_attributes(function: Operation) -> Sequence[Attributes]:
    return function.props["res_attrs"] or [{} for _ in signature(function).results]


def set_signature(
    function: Operation,
    inputs: Sequence[tuple[Type, Attributes]],
    results: Sequence[tuple[Type, Attributes]],
) -> None:
    """Change the declared type. The body and the callers are the caller's concern."""
    function.props.update(_signature_props(inputs, results))


def _signature_props(
    inputs: Sequence[tuple[Type, Attributes]], results: Sequence[tuple[Type, Attributes]]
) -> dict[str, object]:
    found: dict[str, object] = {
        "function_type": ir.FunctionType(
            [type for type, _ in inputs], [type for type, _ in results]
        )
    }
    for name, entries in (("arg_attrs", inputs), ("res_attrs", results)):
        dictionaries = tuple(attributes for _, attributes in entries)
        found[name] = dictionaries if any(dictionaries) else None
    return found


def _parse_function(parser: Parser, state: OpState) -> None:
    arguments: list[Argument] = []

    def typed() -> tuple[Type, Attributes]:
        return parser.type(), parser.dictionary() if parser.token == "{" else {}

    def argument() -> tuple[Type, Attributes]:
        ref = parser.operand() if parser.at_operand() else None
        if ref:
            parser.expect(":")
        type, attributes = typed()
        loc = parser.trailing_location(ref[2] if ref else parser.start)
        if ref:
            arguments.append(Argument(ref, type, loc))
        return type, attributes

    if parser.token in props.VISIBILITIES:
        state.props["sym_visibility"] = parser.advance()
    state.props["sym_name"] = parser.symbol_name()
    inputs, results = parser.delimited("(", argument), []
    if arguments and len(arguments) != len(inputs):
        raise state.error("must name all of its arguments or none")
    if parser.accept("->"):
        results = parser.delimited("(", typed) if parser.token == "(" else [(parser.type(), {})]
    if parser.accept("attributes"):
        start, entries = parser.start, parser.dictionary()
        for key in entries.keys() & _SPELLED[:3]:
            raise parser.error(f"'{key}' is inferred, and may not be among the attributes", start)
        state.add_attributes(entries)
    spelled = _signature_props(inputs, results)
    state.props.update({key: value for key, value in spelled.items() if value is not None})
    if parser.token == "{":
        state.regions["body"] = [parser.region(state, arguments)]
        if not state.regions["body"][0].blocks:
            raise state.error("expected non-empty function body")


def _show_function(printer: Printer, op: Operation) -> str:
    def typed(type: Type, attributes: Attributes) -> str:
        return printer.show(type) + (f" {printer.dictionary(attributes)}" if attributes else "")

    def named(arg: Value, attributes: Attributes) -> str:
        entries = f" {printer.argument_dictionary(attributes)}" if attributes else ""
        return f"{printer.name(arg)}: {printer.show(arg.type)}{entries}{printer.location(arg.loc)}"

    type, visibility = signature(op), op.props["sym_visibility"]
    if is_external(op):
        inputs = map(typed, type.inputs, argument_attributes(op))
    else:
        inputs = map(named, op.body.args, argument_attributes(op))
    text = f"{visibility} " if visibility else ""
    text += f"{printer.prop(op, 'sym_name')}({', '.join(inputs)})"
    if any(op.props["res_attrs"] or ()):
        text += f" -> ({', '.join(map(typed, type.results, result_attributes(op)))})"
    elif type.results:
        text += f" -> {printer.result_types(type.results)}"
    text += printer.attr_dict(op, _SPELLED, keyword=True)
    return text if is_external(op) else f"{text} {printer.region(op.regions[0], arguments=False)}"


def _verify_argument_attributes(op: Operation, attributes: Attributes) -> None:
    for key, (wanted, accepts) in _ARGUMENT_ATTRIBUTES.items():
        if key in attributes and not accepts(attributes[key]):
            raise op.error(f"'{key}' is expected to be {wanted}")
    if "bufferization.writable" in attributes and is_external(op):
        raise op.error("'bufferization.writable' is invalid on external functions")


def _verify_function(op: Operation) -> None:
    type = signature(op)
    for name, types in (("arg_attrs", type.inputs), ("res_attrs", type.results)):
        if op.props[name] is not None and len(op.props[name]) != len(types):
            raise op.error(f"expects '{name}' to have {len(types)} entries")
        if any("." not in key for attributes in op.props[name] or () for key in attributes):
            raise op.error("arguments and results may only have dialect attributes")
    for attributes in op.props["arg_attrs"] or ():
        _verify_argument_attributes(op, attributes)
    if is_external(op):
        if is_public(op):
            raise op.error("symbol declaration cannot have public visibility")
    elif tuple(arg.type for arg in op.body.args) != type.inputs:
        raise op.error("entry block arguments must match the function signature")


def define_function(name: str, **extra_props: Prop) -> None:
    define(
        name,
        props={
            "sym_name": props.SYMBOL_NAME,
            "function_type": props.restricted(props.TYPE, "of function type", FUNCTION.accepts),
            "sym_visibility": props.VISIBILITY,
            **VALUE_ATTRIBUTES,
            **extra_props,
        },
        regions={"body": ir.RegionSpec("any")},
        traits=[ir.ISOLATED, ir.RUNS_ONCE, ir.STACK_SCOPE],
        format=[Directive(_parse_function, _show_function)],
        verify=_verify_function,
        default_dialect=name.partition(".")[0],
    )
