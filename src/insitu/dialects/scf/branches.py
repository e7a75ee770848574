"""scf ops that run a region at most once, and `scf.yield`."""

from __future__ import annotations

from ... import ir
from ...ir import Operation, define
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import BOOL, INDEX, VALUES
from ..common.control import (
    arrow_results,
    define_yield,
    match_types,
    verify_branches,
    verify_conditional,
)

YIELDING = ir.RegionSpec(terminator="scf.yield", implicit_terminator=True)


def _parse_cases(parser: Parser, state: OpState) -> None:
    cases: list[int] = []
    regions: list[ir.Region] = []
    while parser.accept("case"):
        cases.append(parser.integer(64))
        regions.append(parser.region(state))
    parser.expect("default")
    state.props["cases"] = tuple(cases)
    state.regions.update(caseRegions=regions, defaultRegion=[parser.region(state)])


def _show_cases(printer: Printer, op: Operation) -> str:
    cases = (
        f"\n{printer.indent}case {case} {printer.region(region, terminator=True)}"
        for case, region in zip(op.props["cases"], op.regions[1:])
    )
    return f"{''.join(cases)}\n{printer.indent}default {printer.region(op.regions[0])}"


define_yield(
    "scf.yield",
    "results",
    parents=["scf.execute_region", "scf.for", "scf.if", "scf.index_switch", "scf.while"],
)
define(
    "scf.if",
    operands={"condition": BOOL},
    results={"results": VALUES},
    regions={"thenRegion": YIELDING, "elseRegion": YIELDING._replace(blocks="at_most_one")},
    traits=[ir.SPECULATABLE, ir.CONDITIONAL],
    format=[
        "$condition",
        arrow_results(parenthesized=True),
        "$thenRegion [[ else $elseRegion^ ]] attrs",
    ],
    verify=verify_conditional,
)


@define(
    "scf.execute_region",
    results={"results": VALUES},
    props={"no_inline": props.FLAG},
    regions={"region": ir.RegionSpec("any")},
    traits=[ir.PURE, ir.RUNS_ONCE, ir.CARRIER],
    format=[arrow_results(parenthesized=False), "[[ no_inline $no_inline^ ]] $region attrs"],
)
def _verify_execute_region(op: Operation) -> None:
    (region,) = op.regions
    op.require(region.blocks, "region needs to have at least one block")
    if op.body.args:
        raise op.error("region cannot have any arguments")
    for block in region.blocks:
        if block.terminator.name == "scf.yield":
            match_types(op, "yielded value", block.terminator.operands, "result", op.results)


@define(
    "scf.index_switch",
    operands={"arg": INDEX},
    results={"results": VALUES},
    props={"cases": props.I64_ARRAY},
    regions={"defaultRegion": YIELDING, "caseRegions": YIELDING._replace(variadic=True)},
    traits=[ir.PURE, ir.CONDITIONAL],
    format=[
        "$arg attrs [[ -> type($results)^ ]]",
        Directive(_parse_cases, _show_cases, ("cases",)),
    ],
)
def _verify_switch(op: Operation) -> None:
    cases = op.props["cases"]
    if len(cases) != len(op.regions) - 1:
        raise op.error(f"has {len(op.regions) - 1} case regions but {len(cases)} case values")
    op.require(len(set(cases)) == len(cases), "has a duplicate case value")
    verify_branches(op)
