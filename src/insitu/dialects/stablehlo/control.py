"""Control flow, calls, tuples, tokens, and the ops that reach outside the program."""

from __future__ import annotations

from ... import ir
from ...ir import PURE, TERMINATOR, Constraint, Operation
from ...ir.symbols import lookup
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Argument
from ..common import props
from ..common.constraints import ANY, VALUES, exactly, instance_of, variadic
from ..common.control import parse_assignments, show_assignments, types_of
from . import check
from .attributes import enum
from .declaring import (
    BODY,
    ONE_TYPE,
    OPERANDS,
    PREDICATE,
    SCALAR,
    SIGNATURE,
    SIZES,
    declare,
    refuse,
    set_types,
    usual_form,
)
from .elementwise import tensor_of


def is_token(type: ir.Type) -> bool:
    return isinstance(type, ir.DialectType) and type.name in ("stablehlo.token", "mhlo.token")


_TOKEN = Constraint("token", is_token)
_TUPLE = instance_of("tuple", ir.TupleType)
_RESULTS = {"results": VALUES}

declare(
    "return",
    operands=_RESULTS,
    results={},
    traits=[PURE, TERMINATOR],
    format="[[ $results^ attrs : type($results) || attrs ]]",
)


def _parse_while(parser: Parser, state: OpState) -> None:
    names, inits = parse_assignments(parser)
    types = parser.types() if parser.accept(":") else []
    state.operands["operand"] = inits
    set_types(state, types, types)
    parser.attr_dict(state, keyword=True)
    for keyword, name in (("cond", "cond"), ("do", "body")):
        parser.expect(keyword)
        state.regions[name] = [parser.region(state, list(map(Argument, names, types)))]


def _show_while(printer: Printer, op: Operation) -> str:
    text = show_assignments(printer, op.body.args, op.operands)
    text += f" : {printer.types_of(op.operands)}" * bool(op.operands)
    condition, body = (printer.region(region, arguments=False) for region in op.regions)
    return (
        f"{text}{printer.attr_dict(op, keyword=True)}\n{printer.indent}cond {condition} do {body}"
    )


def _verify_branches(op: Operation) -> None:
    op.require(op.regions, "needs at least one branch")
    for region in op.regions:
        check.region(op, region.blocks[0], [], types_of(op.results))


@declare(
    "while",
    operands={"operand": VALUES},
    results=_RESULTS,
    regions={"cond": BODY, "body": BODY},
    format=[Directive(_parse_while, _show_while, spaced=False)],
    # The custom form names the arguments of both regions at once.
    argument_names=lambda op, block: ["iterArg"] * len(block.args),
    fits_format=lambda op: all(
        types_of(values) == types_of(op.operands)
        for values in (op.results, *(region.blocks[0].args for region in op.regions))
    ),
)
def _verify_while(op: Operation) -> None:
    types = types_of(op.operands)
    check.region(op, op.body, types, [PREDICATE])
    check.region(op, op.regions[1].blocks[0], types, types)
    check.has_types(op, "the results", op.results, types)


declare(
    "if",
    operands={"pred": exactly(PREDICATE)},
    results=_RESULTS,
    regions={"true_branch": BODY, "false_branch": BODY},
    verify=_verify_branches,
)
declare(
    "case",
    operands={"index": exactly(ir.TensorType((), ir.I32))},
    results=_RESULTS,
    regions={"branches": BODY._replace(variadic=True)},
    verify=_verify_branches,
)


def _parse_barrier(parser: Parser, state: OpState) -> None:
    if parser.accept("("):
        parser.expect(")")
        return
    state.operands["operand"] = parser.operands()
    parser.expect(":")
    types = parser.types()
    set_types(state, types, types)


def _show_barrier(printer: Printer, op: Operation) -> str:
    text = f"{printer.names(op.operands)} : {printer.types_of(op.operands)}"
    return text if op.operands else "()"


declare(
    "optimization_barrier",
    operands={"operand": VALUES},
    results={"result": VALUES},
    format=["attrs", Directive(_parse_barrier, _show_barrier)],
    verify=lambda op: check.has_types(op, "the results", op.results, types_of(op.operands)),
)


def _parse_tuple_type(parser: Parser, state: OpState) -> None:
    type = parser.type()
    if not isinstance(type, ir.TupleType):
        raise state.error(f"needs a tuple type, but got '{type}'")
    set_types(state, type.types, [type])


declare(
    "tuple",
    operands={"val": VALUES},
    results={"result": _TUPLE},
    format=usual_form(Directive(_parse_tuple_type, lambda p, op: p.show(op.result.type))),
    verify=lambda op: check.has_types(
        op, "the result", op.results, [ir.TupleType(types_of(op.operands))]
    ),
)


@declare(
    "get_tuple_element",
    operands={"operand": _TUPLE},
    results={"result": ANY},
    props={"index": props.I32},
    format=["$operand [ $index ] attrs :", SIGNATURE],
)
def _verify_tuple_element(op: Operation) -> None:
    type, index = op.operands[0].type, op.props["index"]
    assert isinstance(type, ir.TupleType)
    op.require(0 <= index < len(type.types), f"cannot take element {index} of '{type}'")
    check.has_types(op, "the result", op.results, [type.types[index]])


declare("create_token", results={"output": _TOKEN}, format="attrs : type($output)")
declare(
    "after_all",
    operands={"inputs": variadic(_TOKEN)},
    results={"result": _TOKEN},
    format=usual_form(ONE_TYPE),
)


@declare(
    "composite",
    operands={"inputs": VALUES},
    results=_RESULTS,
    props={"name": props.STRING, "decomposition": props.SYMBOL},
    traits=[],
    format=["$name", *usual_form()],
)
def _verify_composite(op: Operation) -> None:
    name = op.props["decomposition"]
    function = lookup(op, name)
    if function is None or function.name != "func.func":
        raise op.error(f"has the decomposition @{name}, which is no function")
    type = function.props["function_type"]
    if type is not ir.FunctionType(types_of(op.operands), types_of(op.results)):
        raise op.error(f"does not have the type '{type}' of its decomposition")


declare(
    "custom_call",
    operands={"inputs": VALUES},
    results=_RESULTS,
    props={"call_target_name": props.SYMBOL_NAME},
    traits=[],
    format=["$call_target_name (", OPERANDS, ") attrs :", SIGNATURE],
)


def _verify_random_bits(op: Operation) -> None:
    state = op.operands[0].type
    check.has_types(op, "the new state", op.results[:1], [state])
    if state.shape not in ((2,), (3,)) or getattr(state.element, "width", 0) != 64:
        raise op.error(f"needs a state of two or three 64-bit integers, but got '{state}'")
    if len(op.operands) > 1:
        check.has_entries(op, op.operands[1:], op.results[1].type.rank)


for _name, _shape in (("", {}), ("dynamic_", {"output_shape": SIZES})):
    declare(
        f"{_name}rng_bit_generator",
        operands={"initial_state": tensor_of("su"), **_shape},
        results={"output_state": tensor_of("su"), "output": tensor_of("suf")},
        props={"rng_algorithm": enum("rng_algorithm", ("DEFAULT", "THREE_FRY", "PHILOX"))},
        format=usual_form(algorithm="rng_algorithm"),
        verify=_verify_random_bits,
    )


for _name in ("partition_id", "replica_id"):
    declare(
        _name,
        results={"result": exactly(ir.TensorType((), ir.IntegerType(32, "u")))},
        format="attrs : type($result)",
    )


@declare(
    "rng",
    operands={"a": SCALAR, "b": SCALAR, "shape": SIZES},
    props={"rng_distribution": enum("rng_distribution", ("UNIFORM", "NORMAL"))},
    traits=[],
    format=usual_form(distribution="rng_distribution"),
)
def _verify_rng(op: Operation) -> None:
    elements = {value.type.element for value in (*op.operands[:2], op.result)}
    op.require(len(elements) == 1, "needs bounds of its result's element type")
    is_real = isinstance(op.result.type.element, ir.FloatType)
    op.require(is_real or op.props["rng_distribution"] == "UNIFORM", "draws normal floats only")
    check.has_entries(op, op.operands[2:], op.result.type.rank)


_COLLECTIVES = (
    "all_gather all_reduce all_to_all collective_broadcast collective_permute collective_reduce"
    " reduce_scatter"
)
for _name in _COLLECTIVES.split():
    declare(_name, **refuse("a program runs on one device"))
for _name in ("infeed", "outfeed", "send", "recv"):
    declare(_name, **refuse("a program takes data only as arguments, and gives it only as results"))
declare("set_dimension_size", **refuse("export the program with static or symbolic shapes"))
