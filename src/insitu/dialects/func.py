"""The func dialect."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import (
    ISOLATED,
    PURE,
    TERMINATOR,
    Attribute,
    Derived,
    FunctionType,
    Operation,
    RegionSpec,
    Type,
    Value,
    define,
)
from ..ir.symbols import is_public, lookup
from ..syntax import Directive, OpState, Parser, Printer
from ..syntax.parser import Argument
from .common import props
from .common.constraints import VALUES, instance_of

Attributes = dict[str, Attribute]

_VISIBILITIES = ("public", "private", "nested")
_SPELLED = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")
_FUNCTION = instance_of("function type", FunctionType)
_VALUE_ATTRIBUTES = {
    "arg_attrs": props.array_of(props.DICTIONARY).optional(),
    "res_attrs": props.array_of(props.DICTIONARY).optional(),
}


def signature(function: Operation) -> FunctionType:
    type: FunctionType = function.props["function_type"]
    return type


def is_external(function: Operation) -> bool:
    return not function.regions[0].blocks


def functions(module: Operation) -> list[Operation]:
    return [op for op in module.body.ops if op.name == "func.func"]


def returns(function: Operation) -> list[Operation]:
    ends = (block.terminator for block in function.regions[0].blocks)
    return [op for op in ends if op.name == "func.return"]


def callee(call: Operation) -> Operation:
    function = lookup(call, call.props["callee"])
    assert function is not None
    return function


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
        "function_type": FunctionType([type for type, _ in inputs], [type for type, _ in results])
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

    if parser.token in _VISIBILITIES:
        state.props["sym_visibility"] = parser.advance()
    state.props["sym_name"] = parser.symbol_name()
    inputs, results = parser.delimited("(", argument), []
    if arguments and len(arguments) != len(inputs):
        raise state.error("must name all of its arguments or none")
    if parser.accept("->"):
        results = parser.delimited("(", typed) if parser.token == "(" else [(parser.type(), {})]
    parser.attr_dict(state, keyword=True)
    state.props.update(_signature_props(inputs, results))
    if parser.token == "{":
        state.regions["body"] = [parser.region(state, arguments)]
        if not state.regions["body"][0].blocks:
            raise state.error("expected non-empty function body")


def _show_function(printer: Printer, op: Operation) -> str:
    def typed(type: Type, attributes: Attributes) -> str:
        return printer.show(type) + (f" {printer.dictionary(attributes)}" if attributes else "")

    def named(arg: Value, text: str) -> str:
        return f"{printer.name(arg)}: {text}{printer.location(arg.loc)}"

    type, visibility = signature(op), op.props["sym_visibility"]
    inputs = list(map(typed, type.inputs, argument_attributes(op)))
    if not is_external(op):
        inputs = list(map(named, op.body.args, inputs))
    text = f"{visibility} " if visibility else ""
    text += f"{printer.prop(op, 'sym_name')}({', '.join(inputs)})"
    if any(result_attributes(op)):
        text += f" -> ({', '.join(map(typed, type.results, result_attributes(op)))})"
    elif type.results:
        text += f" -> {printer.result_types(type.results)}"
    text += printer.attr_dict(op, _SPELLED, keyword=True)
    return text if is_external(op) else f"{text} {printer.region(op.regions[0], arguments=False)}"


def _verify_function(op: Operation) -> None:
    type = signature(op)
    if op.props["sym_visibility"] not in (None, *_VISIBILITIES):
        raise op.error(f"visibility must be one of {', '.join(_VISIBILITIES)}")
    for name, types in (("arg_attrs", type.inputs), ("res_attrs", type.results)):
        if op.props[name] is not None and len(op.props[name]) != len(types):
            raise op.error(f"expects '{name}' to have {len(types)} entries")
        if any("." not in key for attributes in op.props[name] or () for key in attributes):
            raise op.error("arguments and results may only have dialect attributes")
    if is_external(op):
        if is_public(op):
            raise op.error("symbol declaration cannot have public visibility")
    elif tuple(arg.type for arg in op.body.args) != type.inputs:
        raise op.error("entry block arguments must match the function signature")


def _match(op: Operation, noun: str, values: Sequence[Value], types: Sequence[Type]) -> None:
    if len(values) != len(types):
        raise op.error(f"has {len(values)} {noun}s, but the function's type has {len(types)}")
    for position, (value, type) in enumerate(zip(values, types)):
        if value.type is not type:
            raise op.error(f"{noun} {position} has type '{value.type}', but must have '{type}'")


def _verify_return(op: Operation) -> None:
    assert op.parent_op is not None
    _match(op, "operand", op.operands, signature(op.parent_op).results)


def _referenced_type(op: Operation, name: str) -> FunctionType:
    function = lookup(op, name)
    if function is None or function.name != "func.func":
        raise op.error(f"'{name}' does not reference a valid function")
    return signature(function)


def _verify_call(op: Operation) -> None:
    type = _referenced_type(op, op.props["callee"])
    _match(op, "operand", op.operands, type.inputs)
    _match(op, "result", op.results, type.results)


def _verify_constant(op: Operation) -> None:
    if _referenced_type(op, op.props["value"]) is not op.result.type:
        raise op.error("reference to function with mismatched type")


define(
    "func.func",
    props={
        "sym_name": props.SYMBOL_NAME,
        "function_type": props.restricted(props.TYPE, "of function type", _FUNCTION.accepts),
        "sym_visibility": props.STRING.optional(),
        **_VALUE_ATTRIBUTES,
        "no_inline": props.FLAG,
    },
    regions={"body": RegionSpec("any")},
    traits=[ISOLATED],
    format=[Directive(_parse_function, _show_function)],
    verify=_verify_function,
    default_dialect="func",
)
define(
    "func.return",
    operands={"operands": VALUES},
    traits=[PURE, TERMINATOR],
    parents=["func.func"],
    format="attrs [[ $operands^ : type($operands) ]]",
    verify=_verify_return,
)
define(
    "func.call",
    operands={"operands": VALUES},
    results={"results": VALUES},
    props={"callee": props.SYMBOL, **_VALUE_ATTRIBUTES, "no_inline": props.FLAG},
    format="$callee ( $operands ) attrs : signature($operands -> $results)",
    verify=_verify_call,
)
define(
    "func.call_indirect",
    operands={"callee": _FUNCTION, "callee_operands": VALUES},
    results={"results": VALUES},
    props=_VALUE_ATTRIBUTES,
    types={
        "callee_operands": Derived(
            ("callee",), lambda type: props.require(type, FunctionType).inputs
        ),
        "results": Derived(("callee",), lambda type: props.require(type, FunctionType).results),
    },
    format="$callee ( $callee_operands ) attrs : type($callee)",
)
define(
    "func.constant",
    results={"result": _FUNCTION},
    props={"value": props.SYMBOL},
    traits=[PURE],
    format="attrs $value : type($result)",
    verify=_verify_constant,
    result_name="f",
)
