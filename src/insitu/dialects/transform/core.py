"""Sequences, handles, parameters and the ops that apply general rewrites."""

from __future__ import annotations

from ... import ir
from ...ir import TERMINATOR, Attribute, Operation, RegionSpec, define
from ...ir.attributes import quote
from ...ir.definition import definition_of
from ...ir.symbols import lookup
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Ref
from ..common import props
from ..common.constraints import VALUES, one_of, optional, variadic
from ..common.control import match_types
from ..common.functions import VALUE_ATTRIBUTES, define_function, signature
from .declaring import (
    ANYTHING,
    ANYTHINGS,
    FAILURE_MODE,
    HANDLE,
    HANDLES,
    PARAM,
    POSITIVE,
    STRINGS,
    VALUE_HANDLE,
    declare,
    declare_action,
    declare_patterns,
    flags,
    positions,
    switch,
)

YIELD = "transform.yield"
_BODY = RegionSpec("one", YIELD, implicit_terminator=True)
_INTERFACES = ("LinalgOp", "TilingInterface", "LoopLikeInterface")
_PARAM_OPERAND = "transform.param_operand"


def option_operand(value: Attribute) -> int | None:
    """Which of its parameters an option of `apply_registered_pass` stands for."""
    if isinstance(value, ir.DialectAttr) and value.name == _PARAM_OPERAND:
        return int(value.body[1:-1].partition("=")[2].partition(":")[0])
    return None


# Sequences.


def _verify_arguments(op: Operation) -> None:
    """Each region takes the operands. Without any, it takes the root of the payload."""
    for region in op.regions:
        arguments = region.blocks[0].args
        if op.operands and len(arguments) != len(op.operands):
            raise op.error(f"expects its body to have {len(op.operands)} arguments")
        if not op.operands and not (arguments and HANDLE.accepts(arguments[0].type)):
            raise op.error("expects its body to take a handle to ops")


def _parse_sequence_operands(parser: Parser, state: OpState) -> None:
    if refs := parser.operands():
        parser.expect(":")
        types = parser.delimited("(", parser.type) if parser.token == "(" else parser.types()
        state.operands["root"], state.operands["extra_bindings"] = refs[:1], refs[1:]
        state.types["root"], state.types["extra_bindings"] = types[:1], types[1:]


def _show_sequence_operands(printer: Printer, op: Operation) -> str:
    types = printer.types_of(op.operands)
    types = f"({types})" if len(op.operands) > 1 else types
    return f"{printer.names(op.operands)} : {types}" if op.operands else ""


def _parse_pairs(parser: Parser, state: OpState) -> None:
    def pair() -> tuple[str, str]:
        matcher = parser.symbol_name()
        parser.expect("->")
        return matcher, parser.symbol_name()

    state.props["matchers"], state.props["actions"] = zip(*parser.separated(pair))


def _show_pairs(printer: Printer, op: Operation) -> str:
    pairs = zip(op.props["matchers"], op.props["actions"])
    lines = (f"{ir.SymbolRefAttr(a)} -> {ir.SymbolRefAttr(b)}" for a, b in pairs)
    return ", ".join(f"\n{printer.indent}    {line}" for line in lines)


define_function("transform.named_sequence")
definition_of("transform.named_sequence").default_dialect = ""


@define(
    YIELD,
    operands={"operands": VALUES},
    traits=[TERMINATOR],
    format="[[ $operands^ ]] attrs [[ : type($operands)^ ]]",
)
def _verify_yield(op: Operation) -> None:
    owner = op.parent_op
    if owner is None or owner.name == "transform.process_param":
        return
    if owner.name != "transform.named_sequence":
        match_types(op, "operand", op.operands, "result of its parent", owner.results)
    elif tuple(value.type for value in op.operands) != signature(owner).results:
        raise op.error("does not yield the types that its sequence declares")


define(
    "transform.sequence",
    operands={"root": optional(HANDLE), "extra_bindings": ANYTHINGS},
    results={"results": ANYTHINGS},
    props={"failure_propagation_mode": FAILURE_MODE},
    regions={"body": _BODY},
    format=[
        Directive(_parse_sequence_operands, _show_sequence_operands),
        "[[ -> type($results)^ ]] failures ( $failure_propagation_mode ) keyword_attrs $body",
    ],
    verify=_verify_arguments,
    default_dialect="transform",
)


@declare(
    "include",
    "$target failures ( $failure_propagation_mode ) _ ( $operands )",
    {"operands": ANYTHINGS},
    {"results": ANYTHINGS},
    props={"target": props.SYMBOL, "failure_propagation_mode": FAILURE_MODE, **VALUE_ATTRIBUTES},
)
def _verify_include(op: Operation) -> None:
    sequence = lookup(op, op.props["target"])
    if sequence is None or sequence.name != "transform.named_sequence":
        raise op.error("does not reference a named transform sequence")
    type = signature(sequence)
    if tuple(value.type for value in op.operands) != type.inputs:
        raise op.error(f"operands do not match the arguments of @{op.props['target']}")
    if len(op.results) != len(type.results):
        raise op.error(f"results do not match those of @{op.props['target']}")


define(
    "transform.alternatives",
    operands={"scope": optional(HANDLE)},
    results={"results": HANDLES},
    regions={"alternatives": _BODY._replace(variadic=True)},
    format="[[ $scope^ : type($scope) ]] [[ -> type($results)^ ]] keyword_attrs $alternatives",
    verify=_verify_arguments,
)
define(
    "transform.foreach",
    operands={"targets": ANYTHINGS},
    results={"results": ANYTHINGS},
    props={"with_zip_shortest": props.FLAG},
    regions={"body": _BODY},
    format="$targets [[ with_zip_shortest $with_zip_shortest^ ]] : type($targets) "
    "[[ -> type($results)^ ]] $body attrs",
    verify=_verify_arguments,
)
declare(
    "foreach_match",
    [
        "[[ restrict_root $restrict_root^ ]] [[ flatten_results $flatten_results^ ]] in $root",
        "[[ , $forwarded_inputs^ ]]",
        Directive(_parse_pairs, _show_pairs, ("matchers", "actions")),
    ],
    {"root": HANDLE, "forwarded_inputs": ANYTHINGS},
    {"updated": HANDLE, "forwarded_outputs": ANYTHINGS},
    props={
        **flags("restrict_root", "flatten_results"),
        "matchers": props.array_of(props.SYMBOL),
        "actions": props.array_of(props.SYMBOL),
    },
    result_name=lambda op: ["updated_root", *[""] * (len(op.results) - 1)],
)
declare(
    "collect_matching",
    "$matcher in $root",
    {"root": HANDLE},
    {"results": ANYTHINGS},
    props={"matcher": props.SYMBOL},
)

# Handles.

for _name, _number in (
    ("get_consumers_of_result", "result_number"),
    ("get_producer_of_operand", "operand_number"),
):
    declare(_name, f"$target [ ${_number} ]", props={_number: props.I64})
for _name in ("get_operand", "get_result"):
    _list, _held = positions("raw_position_list")
    declare(_name, ["$target [", _list, "]"], results={"result": VALUE_HANDLE}, props=_held)
declare("get_defining_op", operands={"target": VALUE_HANDLE})
declare(
    "get_parent_op",
    props={
        **flags("isolated_from_above", "allow_empty_results"),
        "op_name": props.STRING.optional(),
        "deduplicate": props.FLAG,
        "nth_parent": POSITIVE.defaulting_to(1),
    },
)
declare(
    "get_type",
    "[[ elemental $elemental^ ]] $value",
    {"value": VALUE_HANDLE},
    {"type_param": PARAM},
    props={"elemental": props.FLAG},
)
declare("select", "$op_name in $target", props={"op_name": props.STRING})
declare("num_associations", "$handle", {"handle": ANYTHING}, {"num": PARAM})
declare(
    "split_handle",
    "$handle",
    {"handle": ANYTHING},
    {"results": ANYTHINGS},
    props={
        "pass_through_empty_handle": switch(True),
        "fail_on_payload_too_small": switch(True),
        "overflow_result": props.I64.optional(),
    },
)
define(
    "transform.cast",
    operands={"input": one_of(HANDLE, PARAM)},
    results={"output": one_of(HANDLE, PARAM)},
    format="$input attrs : type($input) to type($output)",
)
define(
    "transform.merge_handles",
    operands={"handles": ANYTHINGS},
    results={"result": ANYTHING},
    props={"deduplicate": props.FLAG},
    types={"handles": "result"},
    format="[[ deduplicate $deduplicate^ ]] $handles attrs : type($result)",
)
define(
    "transform.replicate",
    operands={"pattern": HANDLE, "handles": ANYTHINGS},
    results={"replicated": "handles"},
    format="num ( $pattern ) $handles attrs : type($pattern) , type($handles)",
)

# Matchers.

declare(
    "structured.match",
    "[[ ops { $ops^ } ]] [[ interface { $interface^ } ]] [[ attributes $op_attrs^ ]] "
    "[[ filter_result_type = $filter_result_type^ ]] "
    "[[ filter_operand_types = $filter_operand_types^ ]] in $target",
    props={
        "ops": STRINGS.optional(),
        "interface": props.integer_enum(_INTERFACES, ir.I32).optional(),
        "op_attrs": props.DICTIONARY.optional(),
        "filter_result_type": props.TYPE.optional(),
        "filter_operand_types": props.array_of(props.TYPE).optional(),
    },
)
declare_action("match.operation_empty", "$operand_handle", "operand_handle")
declare_action(
    "match.operation_name",
    "$operand_handle $op_names",
    "operand_handle",
    props={"op_names": STRINGS},
)
define(
    "transform.match.param.cmpi",
    operands={"param": PARAM, "reference": "param"},
    props={"predicate": props.integer_enum(("eq", "ne", "lt", "le", "gt", "ge"), ir.I32)},
    format="$predicate $param , $reference attrs : type($param)",
)

# Parameters.


def _parse_precision_types(parser: Parser, state: OpState) -> None:
    if parser.token == "(":
        type = parser.function_type()
        state.types["target"], state.types["bits"] = list(type.inputs), list(type.results)
    else:  # The short form leaves out the handle's type.
        state.types["target"] = [parser.type_of(state.operands["target"][0])]
        state.types["bits"] = [parser.type()]


def _show_precision_types(printer: Printer, op: Operation) -> str:
    bits = printer.types_of(op.results)
    return bits if op.result.type is ir.INDEX else f"({printer.types_of(op.operands)}) -> {bits}"


define(
    "transform.param.constant",
    results={"param": PARAM},
    props={"value": props.ATTRIBUTE},
    format="$value attrs -> type($param)",
)
define(
    "transform.get_precision_of_op",
    operands={"target": HANDLE},
    results={"bits": PARAM},
    format=["$target attrs :", Directive(_parse_precision_types, _show_precision_types)],
)


@define(
    "transform.process_param",
    operands={"params": variadic(PARAM)},
    results={"results": variadic(PARAM)},
    regions={"body": RegionSpec("one", YIELD)},
    traits=[ir.ISOLATED],
    format="$params attrs : signature($params -> $results) $body",
)
def _verify_process_param(op: Operation) -> None:
    _verify_arguments(op)
    lists = [*op.body.args, *op.body.terminator.operands]
    if len(op.body.terminator.operands) != len(op.results):
        raise op.error(f"expects its body to yield {len(op.results)} values")
    for type in (value.type for value in lists):
        is_list = isinstance(type, ir.TensorType) and type.rank == 1
        if not (is_list and isinstance(type.element, ir.IntegerType | ir.IndexType)):
            raise op.error(f"expects its body to work on 1-D tensors of integers, not '{type}'")


# General rewrites.


def _parse_options(parser: Parser, state: OpState) -> None:
    refs: list[Ref] = []
    options: dict[str, Attribute] = {}

    def value() -> Attribute:
        if parser.token == "[":
            return ir.ArrayAttr(parser.delimited("[", value))
        if not parser.at_operand():
            return parser.attribute()
        refs.append(parser.operand())
        return ir.DialectAttr(_PARAM_OPERAND, f"<index = {len(refs) - 1} : i64>")

    def entry() -> None:
        key = parser.keyword_or_string()
        parser.expect("=")
        options[key] = value()

    parser.delimited("{", entry)
    state.operands["dynamic_options"], state.props["options"] = refs, options


def _show_options(printer: Printer, op: Operation) -> str:
    def show(value: Attribute) -> str:
        if isinstance(value, ir.ArrayAttr):
            return f"[{', '.join(map(show, value.values))}]"
        position = option_operand(value)
        return printer.show(value) if position is None else printer.name(op.operands[1 + position])

    entries = sorted(op.props["options"].items())
    return "{" + ", ".join(f"{quote(key)} = {show(value)}" for key, value in entries) + "}"


for _name in ("apply_cse", "apply_dce", "apply_licm"):
    declare_action(_name, "to $target")
declare_action("verify")
declare_action(
    "apply_patterns",
    "to $target $patterns",
    props={
        "apply_cse": props.FLAG,
        "max_iterations": props.I64.defaulting_to(-1),
        "max_num_rewrites": props.I64.defaulting_to(-1),
    },
    regions={"patterns": RegionSpec("graph")},
)
declare_patterns("canonicalization")
declare(
    "apply_registered_pass",
    [
        "$pass_name [[ with options =",
        Directive(
            _parse_options,
            _show_options,
            ("options",),
            present=lambda op: bool(op.props["options"]),
        ),
        "^ ]] to $target",
    ],
    {"target": HANDLE, "dynamic_options": variadic(PARAM)},
    props={"pass_name": props.STRING, "options": props.DICTIONARY.defaulting_to({})},
)

# Looking at what a schedule does.

define(
    "transform.annotate",
    operands={"target": HANDLE, "param": optional(PARAM)},
    props={"name": props.STRING},
    format="$target $name attrs [[ = $param^ ]] : type($target) [[ , type($param)^ ]]",
)
define(
    "transform.print",
    operands={"target": optional(HANDLE)},
    props={
        "name": props.STRING.optional(),
        **flags("assume_verified", "use_local_scope", "skip_regions"),
    },
    format="[[ $target^ ]] attrs [[ : type($target)^ ]]",
)
define(
    "transform.debug.emit_remark_at",
    operands={"at": one_of(HANDLE, VALUE_HANDLE)},
    props={"message": props.STRING},
    format="$at , $message attrs : type($at)",
)
define(
    "transform.debug.emit_param_as_remark",
    operands={"param": PARAM, "anchor": optional(HANDLE)},
    props={"message": props.STRING.optional()},
    format="$param [[ , $message^ ]] [[ at $anchor^ ]] attrs : type($param) [[ , type($anchor)^ ]]",
)
