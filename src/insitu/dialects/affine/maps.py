"""Ops that compute indices from indices."""

from __future__ import annotations

from ...ir import PURE, Operation, define
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import INDEX, INDICES
from .scopes import Scope, in_affine_loop
from .syntax import parse_inputs, show_inputs


def _map_inputs(group: str) -> Directive:
    def parse(parser: Parser, state: OpState) -> None:
        state.operands[group] = parse_inputs(parser, state.props["map"])

    def show(printer: Printer, op: Operation) -> str:
        return show_inputs(printer, op.operands, op.props["map"].dim_count)

    return Directive(parse, show, spaced=False)


def _verify_extreme(op: Operation) -> None:
    map = op.props["map"]
    if len(op.operands) != map.input_count:
        raise op.error("operand count and affine map dimension and symbol count must match")
    if not map.results:
        raise op.error("affine map expects at least one result")


def _verify_apply(op: Operation) -> None:
    _verify_extreme(op)
    map = op.props["map"]
    if len(map.results) != 1:
        raise op.error("mapping must produce one value")
    symbols = op.operands[map.dim_count :]
    if symbols and in_affine_loop(op) and any(filter(Scope(op).forbids_as_symbol, symbols)):
        raise op.error("dimensional operand cannot be used as a symbol")


for _name, _group, _verify in (
    ("apply", "mapOperands", _verify_apply),
    ("min", "operands", _verify_extreme),
    ("max", "operands", _verify_extreme),
):
    define(
        f"affine.{_name}",
        operands={_group: INDICES},
        results={"result": INDEX},
        props={"map": props.AFFINE_MAP},
        traits=[PURE],
        format=["$map", _map_inputs(_group), "attrs"],
        verify=_verify,
    )
