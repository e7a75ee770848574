"""scf's sequential loops."""

from __future__ import annotations

from ... import ir
from ...ir import FOR_LOOP, LOOP, PURE, TERMINATOR, Operation, RegionSpec, define
from ...ir.loops import Counter
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Argument
from ..common import props
from ..common.constraints import BOOL, INTEGER_OR_INDEX, VALUES
from ..common.control import (
    match_types,
    parse_carried,
    show_carried,
    verify_carried,
    while_head,
)
from .branches import YIELDING


def _parse_for(parser: Parser, state: OpState) -> None:
    if parser.accept("unsigned"):
        state.props["unsignedCmp"] = True
    counter = parser.operand()
    for keyword, name in (("=", "lowerBound"), ("to", "upperBound"), ("step", "step")):
        parser.expect(keyword)
        state.operands[name] = [parser.operand()]
    carried = parse_carried(parser, state, "iter_args", "initArgs")
    type = parser.type() if parser.accept(":") else ir.INDEX
    state.types["lowerBound"] = [type]
    state.regions["region"] = [parser.region(state, [Argument(counter, type), *carried])]


def _show_for(printer: Printer, op: Operation) -> str:
    counter = op.body.args[0]
    lower, upper, step = map(printer.name, op.operands[:3])
    text = "unsigned " if op.props["unsignedCmp"] else ""
    text += f"{printer.name(counter)} = {lower} to {upper} step {step}"
    text += show_carried(printer, op, "iter_args", "initArgs")
    if counter.type is not ir.INDEX:
        text += f"  : {printer.show(counter.type)}"
    return f"{text} {printer.region(op.regions[0], arguments=False)}"


def _counters(op: Operation) -> list[Counter]:
    is_plain = op.operands[0].type is ir.INDEX and not op.props["unsignedCmp"]
    return [Counter(op.body.args[:1], *op.operands[:3])] if is_plain else []


@define(
    "scf.for",
    operands=dict.fromkeys(("lowerBound", "upperBound", "step"), INTEGER_OR_INDEX)
    | {"initArgs": VALUES},
    results={"results": VALUES},
    props={"unsignedCmp": props.FLAG},
    regions={"region": YIELDING},
    types={"upperBound": "lowerBound", "step": "lowerBound"},
    traits=[PURE, FOR_LOOP],
    format=[Directive(_parse_for, _show_for, ("unsignedCmp",)), "attrs"],
    counters=_counters,
)
def _verify_for(op: Operation) -> None:
    arguments = op.body.args
    if not arguments or arguments[0].type is not op.operands[0].type:
        raise op.error("expected induction variable to be same type as bounds and step")
    verify_carried(op, op.operands[3:])


@define(
    "scf.while",
    operands={"inits": VALUES},
    results={"results": VALUES},
    regions={
        "before": RegionSpec(terminator="scf.condition"),
        "after": RegionSpec(terminator="scf.yield"),
    },
    traits=[PURE, LOOP, ir.CARRIER],
    format=[while_head("inits", "results", "before"), "do $after keyword_attrs"],
)
def _verify_while(op: Operation) -> None:
    before, after = (region.blocks[0] for region in op.regions)
    match_types(op, "initial value", op.operands, "'before' argument", before.args)
    match_types(op, "yielded value", after.terminator.operands, "'before' argument", before.args)
    match_types(op, "forwarded value", before.terminator.operands[1:], "result", op.results)
    match_types(op, "'after' argument", after.args, "result", op.results)


define(
    "scf.condition",
    operands={"condition": BOOL, "args": VALUES},
    traits=[PURE, TERMINATOR],
    parents=["scf.while"],
    format="( $condition ) attrs [[ $args^ : type($args) ]]",
)
