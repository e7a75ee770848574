"""The cf dialect."""

from __future__ import annotations

from .. import ir
from ..ir import PURE, TERMINATOR, Block, Operation, Type, Value, define
from ..syntax import Directive, OpState, Parser, Printer
from ..syntax.parser import Ref
from .common import props
from .common.constraints import ANY_INTEGER, BOOL, VALUES


def successor_operands(branch: Operation, position: int) -> list[Value]:
    """The values that `branch` passes to one of its successors."""
    assert branch.definition.successor_operands is not None
    span = branch.definition.successor_operands(branch, position)
    return branch.operands[span.start : span.stop]


def case_values(switch: Operation) -> list[int]:
    """One for each successor after the first, which is the default."""
    values = switch.props["case_values"]
    return [] if values is None else list(values.values())


def _passing(successor: str, group: str) -> str:
    return f"${successor} [[ ( ${group}^ : type(${group}) ) ]]"


def _parse_destination(parser: Parser) -> tuple[Block, list[Ref], list[Type]]:
    parser.expect(":")
    block = parser.successor()
    if not parser.accept("("):
        return block, [], []
    refs = parser.operands()
    parser.expect(":")
    types = parser.types()
    if len(refs) != len(types):
        raise parser.error(f"{len(refs)} operands have {len(types)} types")
    parser.expect(")")
    return block, refs, types


def _parse_cases(parser: Parser, state: OpState) -> None:
    parser.expect("[")
    parser.expect("default")
    block, refs, types = _parse_destination(parser)
    state.successors["defaultDestination"] = [block]
    state.operands["defaultOperands"], state.types["defaultOperands"] = refs, types
    values, cases = [], []
    while parser.accept(","):
        values.append(parser.integer())
        cases.append(_parse_destination(parser))
    parser.expect("]")
    state.successors["caseDestinations*"] = [block for block, _, _ in cases]
    state.operands["caseOperands"] = [ref for _, refs, _ in cases for ref in refs]
    state.types["caseOperands"] = [type for _, _, types in cases for type in types]
    state.props["case_operand_segments"] = tuple(len(refs) for _, refs, _ in cases)
    (flag,) = state.types["flag"]
    if values and isinstance(flag, ir.IntegerType):
        state.props["case_values"] = ir.DenseAttr.from_values(
            values, ir.VectorType([len(values)], flag)
        )


def _show_cases(printer: Printer, op: Operation) -> str:
    mask = (1 << ir.bit_width(op.operands[0].type)) - 1
    lines = []
    for position, label in enumerate(["default", *(value & mask for value in case_values(op))]):
        passed = successor_operands(op, position)
        arguments = f"({printer.names(passed)} : {printer.types_of(passed)})" if passed else ""
        block = printer.label(op.successors[position])
        lines.append(f"\n{printer.indent}  {label}: {block}{arguments}")
    return f"[{','.join(lines)}{f'{chr(10)}{printer.indent}' * (len(lines) > 1)}]"


def _switch_operands(op: Operation, position: int) -> range:
    if position == 0:
        return op.span("defaultOperands")
    sizes, span = op.props["case_operand_segments"], op.span("caseOperands")
    return span[sum(sizes[: position - 1]) : sum(sizes[:position])]


define(
    "cf.assert",
    operands={"arg": BOOL},
    props={"msg": props.STRING},
    format="$arg , $msg attrs",
)
define(
    "cf.br",
    operands={"destOperands": VALUES},
    successors=["dest"],
    traits=[PURE, TERMINATOR],
    format=f"{_passing('dest', 'destOperands')} attrs",
    successor_operands=lambda op, _: op.span("destOperands"),
)


@define(
    "cf.cond_br",
    operands={"condition": BOOL, "trueDestOperands": VALUES, "falseDestOperands": VALUES},
    props={"branch_weights": props.I32_ARRAY.optional()},
    successors=["trueDest", "falseDest"],
    traits=[PURE, TERMINATOR],
    format=f"""$condition [[ weights ( $branch_weights^ ) ]] ,
        {_passing("trueDest", "trueDestOperands")} ,
        {_passing("falseDest", "falseDestOperands")} attrs""",
    successor_operands=lambda op, side: op.span(("trueDestOperands", "falseDestOperands")[side]),
)
def _verify_weights(op: Operation) -> None:
    weights = op.props["branch_weights"]
    if weights and len(weights) != len(op.successors):
        raise op.error(f"has {len(weights)} branch weights for {len(op.successors)} successors")
    if weights and not any(weights):
        raise op.error("branch weights cannot all be zero")


@define(
    "cf.switch",
    operands={"flag": ANY_INTEGER, "defaultOperands": VALUES, "caseOperands": VALUES},
    props={
        "case_values": props.attribute("dense integer attribute", ir.DenseAttr).optional(),
        "case_operand_segments": props.I32_ARRAY,
    },
    successors=["defaultDestination", "caseDestinations*"],
    traits=[PURE, TERMINATOR],
    format=[
        "$flag : type($flag) ,",
        Directive(_parse_cases, _show_cases, ("case_values", "case_operand_segments")),
        "attrs",
    ],
    successor_operands=_switch_operands,
)
def _verify_switch(op: Operation) -> None:
    values, sizes = op.props["case_values"], op.props["case_operand_segments"]
    if values is not None and values.type.element is not op.operands[0].type:
        raise op.error(f"'flag' type should match case value type '{values.type.element}'")
    if (values.type.element_count if values else 0) != len(op.successors) - 1:
        raise op.error("needs as many case values as case destinations")
    if len(sizes) != len(op.successors) - 1 or sum(sizes) != len(op.span("caseOperands")):
        raise op.error("'case_operand_segments' does not match the cases' operands")
