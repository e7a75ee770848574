"""What StableHLO's declarations share: constraints and pieces of syntax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ir
from ...ir import PURE, Constraint, Operation, RegionSpec, Type, define
from ...ir.definition import group_sizes, split_groups
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.format import distribute_types
from ..common.constraints import BOOL, RANKED_TENSOR, VALUES, containing, of_rank, variadic

TENSOR = RANKED_TENSOR
TENSORS = variadic(TENSOR)
SCALAR = of_rank(TENSOR, 0)
SCALARS = variadic(SCALAR)
INTEGERS = Constraint(
    "ranked tensor of integers",
    lambda type: (
        TENSOR.accepts(type)
        and isinstance(type.element, ir.IntegerType | ir.IndexType)
        and type.element is not ir.I1
    ),
)
SIZES = of_rank(INTEGERS, 1)
BOOLS = containing(TENSOR, BOOL)
PREDICATE = ir.TensorType((), ir.I1)
BODY = RegionSpec(terminator="stablehlo.return")

DECLARATIONS: dict[str, dict[str, Any]] = {}


def declare(name: str, **fields: Any) -> ir.OpDef:
    """Unless `fields` say otherwise, the op is pure and has one tensor as its result."""
    defaults = {"results": {"result": TENSOR}, "traits": [PURE], "segment_attribute": False}
    DECLARATIONS[name] = defaults | fields
    return define(f"stablehlo.{name}", **DECLARATIONS[name])


def short_name(op: Operation) -> str:
    return op.name.partition(".")[2]


# Syntax.


def _parse_operands(parser: Parser, state: OpState) -> None:
    refs, groups = parser.operands(), state.definition.operands
    sizes = group_sizes(len(refs), len(groups), state.definition.flexible_operands)
    if sum(sizes) != len(refs) or min(sizes, default=0) < 0:
        raise state.error(f"has {len(refs)} operands, but expects these: {', '.join(groups)}")
    state.operands.update(zip(groups, split_groups(refs, sizes)))


def set_types(state: OpState, operands: Sequence[Type], results: Sequence[Type]) -> None:
    distribute_types(state, list(state.definition.operands), operands)
    distribute_types(state, list(state.definition.results), results)


def parse_signature(parser: Parser, state: OpState) -> None:
    type = parser.function_type()
    set_types(state, type.inputs, type.results)


def show_signature(printer: Printer, op: Operation) -> str:
    results = printer.result_types([result.type for result in op.results])
    return f"({printer.types_of(op.operands)}) -> {results}"


def _parse_one_type(parser: Parser, state: OpState) -> None:
    if parser.token == "(":
        parse_signature(parser, state)
    else:
        type = parser.type()
        set_types(state, [type] * sum(map(len, state.operands.values())), [type])


def _show_one_type(printer: Printer, op: Operation) -> str:
    if all(operand.type is op.result.type for operand in op.operands):
        return printer.show(op.result.type)
    return show_signature(printer, op)


OPERANDS = Directive(_parse_operands, lambda printer, op: printer.names(op.operands))
SIGNATURE = Directive(parse_signature, show_signature)
ONE_TYPE = Directive(_parse_one_type, _show_one_type)  # Or a signature, if the types differ.


def clause(keyword: str, name: str) -> Directive:
    """`, keyword = value`, for the property `name`. Left out if that is optional and unset."""

    def parse(parser: Parser, state: OpState) -> None:
        if state.definition.props[name].required or (parser.token, parser.peek()) == (",", keyword):
            for token in (",", keyword, "="):
                parser.expect(token)
            parser.prop(state, name)

    def show(printer: Printer, op: Operation) -> str:
        is_unset = op.props[name] == op.definition.defaults[name]
        return "" if is_unset else f", {keyword} = {printer.prop(op, name)}"

    return Directive(parse, show, (name,), spaced=False)


def usual_form(types: Directive = SIGNATURE, /, **clauses: str) -> list[str | Directive]:
    """`%a, %b, keyword = value {attributes} : types`"""
    return [OPERANDS, *(clause(*pair) for pair in clauses.items()), "attrs :", types]


def refuse(reason: str) -> dict[str, Any]:
    """The fields of an op that is known only so that its error can say why it is refused."""

    def parse(parser: Parser, state: OpState) -> None:
        raise state.error(f"is not supported: {reason}")

    def verify(op: Operation) -> None:
        raise op.error(f"is not supported: {reason}")

    return {
        "operands": {"operands": VALUES},
        "results": {"results": VALUES},
        "regions": {"regions": RegionSpec("any", variadic=True)},
        "format": [Directive(parse, show_signature)],
        "verify": verify,
    }
