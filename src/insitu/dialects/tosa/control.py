"""TOSA's branches, loops and variables."""

from __future__ import annotations

from ... import ir
from ...ir import PURE, Operation, TensorType, define
from ...ir.symbols import lookup
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import BOOL, TENSOR, containing, variadic
from ..common.control import parse_arrow, parse_assignments, show_assignments, types_of, while_head

_GRAPH = ir.RegionSpec(terminator="tosa.yield", implicit_terminator=True)
_TENSORS = variadic(TENSOR)


def _parse_if(parser: Parser, state: OpState) -> None:
    condition = parser.operand()
    _, inputs = parse_assignments(parser) if parser.token == "(" else ([], [])
    tested = parser.type() if parser.accept(":") else TensorType((), ir.I1)
    types = parser.delimited("(", parser.type) if parser.token == "(" else []
    state.operands.update(condition=[condition], input_list=inputs)
    state.types.update(condition=[tested], input_list=types, output_list=parse_arrow(parser))
    state.regions["then_graph"] = [parser.region(state)]
    parser.expect("else")
    state.regions["else_graph"] = [parser.region(state)]


def _show_if(printer: Printer, op: Operation) -> str:
    condition, *inputs = op.operands
    head = f": {printer.show(condition.type)}"
    if inputs:
        passed = show_assignments(printer, op.regions[0].blocks[0].args, inputs)
        head = f"{passed} {head} ({printer.types_of(inputs)})"
    graphs = " else ".join(printer.region(region, terminator=True) for region in op.regions)
    results = printer.result_types(types_of(op.results))
    return f"{printer.name(condition)} {head} -> {results} {graphs}"


def _verify_graphs(op: Operation, *counts: int) -> None:
    """Each takes the op's inputs, and yields that many values."""
    inputs = len(op.group("input_list"))
    for region, count in zip(op.regions, counts):
        (block,) = region.blocks
        op.require(len(block.args) == inputs, f"needs regions that take {inputs} values")
        op.require(all(map(TENSOR.accepts, types_of(block.args))), "can pass only tensors")
        op.require(len(block.terminator.operands) == count, f"has to yield {count} values")


define(
    "tosa.yield",
    operands={"inputs": _TENSORS},
    traits=[PURE, ir.TERMINATOR],
    parents=["tosa.cond_if", "tosa.while_loop"],
    format="$inputs attrs : type($inputs)",
    fits_format=lambda op: bool(op.operands),  # MLIR does not read the empty one that it writes.
)
define(
    "tosa.cond_if",
    operands={"condition": containing(TENSOR, BOOL), "input_list": _TENSORS},
    results={"output_list": _TENSORS},
    regions={"then_graph": _GRAPH, "else_graph": _GRAPH},
    traits=[PURE],
    format=[Directive(_parse_if, _show_if), "attrs"],
    verify=lambda op: _verify_graphs(op, len(op.results), len(op.results)),
)


@define(
    "tosa.while_loop",
    operands={"input_list": _TENSORS},
    results={"output_list": _TENSORS},
    regions={"cond_graph": _GRAPH, "body_graph": _GRAPH},
    traits=[PURE],
    format=[while_head("input_list", "output_list", "cond_graph"), "do $body_graph keyword_attrs"],
)
def _verify_while(op: Operation) -> None:
    op.require(len(op.results) == len(op.operands), "needs a result for each input")
    _verify_graphs(op, 1, len(op.results))


def variable_type(variable: Operation) -> TensorType:
    shape = [None if size < 0 else size for size in variable.props["var_shape"]]
    return TensorType(shape, variable.props["type"])


def _parse_variable(parser: Parser, state: OpState) -> None:
    if parser.accept("="):
        value = state.props["initial_value"] = parser.attribute()
        type = value.type if isinstance(value, ir.TypedAttr) else None
    else:
        parser.expect(":")
        type = parser.type()
    if not isinstance(type, TensorType):
        raise state.error("needs the type of a ranked tensor")
    shape = tuple(-1 if size is None else size for size in type.shape)
    state.props.update(var_shape=shape, type=type.element)


def _show_variable(printer: Printer, op: Operation) -> str:
    value = op.props["initial_value"]
    return f": {printer.show(variable_type(op))}" if value is None else f"= {printer.show(value)}"


def _verify_access(op: Operation) -> None:
    found = lookup(op, name := op.props["name"])
    if found is None or found.name != "tosa.variable":
        raise op.error(f"refers to an undefined variable: @{name}")


_CONTENTS = {
    "var_shape": props.dense_integers(ir.INDEX),
    "type": props.TYPE,
    "initial_value": props.TYPED.optional(),
}
define(
    "tosa.variable",
    props={"sym_name": props.SYMBOL_NAME} | _CONTENTS,
    format=["$sym_name attrs", Directive(_parse_variable, _show_variable, tuple(_CONTENTS))],
)
define(
    "tosa.variable_read",
    results={"output1": TENSOR},
    props={"name": props.SYMBOL_NAME},
    format="$name attrs : type($output1)",
    verify=_verify_access,
)
define(
    "tosa.variable_write",
    operands={"input1": TENSOR},
    props={"name": props.SYMBOL_NAME},
    format="$name attrs , $input1 : type($input1)",
    verify=_verify_access,
)
