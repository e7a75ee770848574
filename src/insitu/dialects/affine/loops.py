"""Affine loops and conditionals."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import Operation, Value, define
from ...ir.affine import symbol
from ...ir.definition import split_groups
from ...ir.loops import Counter, Extreme, counting_arguments
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Ref
from ..arith import ATOMIC_KINDS
from ..common import props
from ..common.constraints import INDICES, VALUES
from ..common.control import (
    arrow_results,
    define_yield,
    match_types,
    parse_arrow,
    parse_carried,
    parse_counters,
    show_carried,
    verify_carried,
    verify_conditional,
)
from .scopes import verify_inputs
from .syntax import InlineInputs, map_inputs, parse_inputs, show_inline, show_inputs

_YIELDING = ir.RegionSpec(terminator="affine.yield", implicit_terminator=True)
_ONE_SYMBOL = ir.AffineMap(0, 1, [symbol(0)])
_SIDES = (("lower", "max"), ("upper", "min"))


def _parse_bound(parser: Parser, state: OpState, side: str, extreme: str) -> None:
    has_keyword, start = parser.accept(extreme), parser.start
    refs: list[Ref] = []
    map: ir.Attribute
    if parser.at_operand():
        map, refs = _ONE_SYMBOL, [parser.operand()]
    elif parser.at_number():
        map = ir.AffineMap(0, 0, [parser.integer(64)])
    else:
        map = parser.attribute()
        if not isinstance(map, ir.AffineMap):
            raise parser.error("expected an integer, a value or an affine map as a bound", start)
        refs = parse_inputs(parser, map)
        if len(map.results) > 1 and not has_keyword:
            raise parser.error(f"a {side} bound with several results requires '{extreme}'", start)
    state.props[f"{side}BoundMap"], state.operands[f"{side}BoundOperands"] = map, refs


def _show_bound(printer: Printer, op: Operation, side: str, extreme: str) -> str:
    map, values = op.props[f"{side}BoundMap"], op.group(f"{side}BoundOperands")
    if map is _ONE_SYMBOL:
        return printer.name(values[0])
    if not values and len(map.results) == 1 and map.results[0].is_constant:
        return str(map.results[0].value)
    prefix = f"{extreme} " if len(map.results) != 1 else ""
    return prefix + printer.show(map) + show_inputs(printer, values, map.dim_count)


def _parse_for(parser: Parser, state: OpState) -> None:
    counter = parser.untyped_argument(ir.INDEX)
    for keyword, side in zip(("=", "to"), _SIDES):
        parser.expect(keyword)
        _parse_bound(parser, state, *side)
    state.props["step"] = parser.integer(64) if parser.accept("step") else 1
    carried = parse_carried(parser, state, "iter_args", "inits")
    state.regions["region"] = [parser.region(state, [counter, *carried])]


def _show_for(printer: Printer, op: Operation) -> str:
    lower, upper = (_show_bound(printer, op, *side) for side in _SIDES)
    counter = op.body.args[0]
    text = f"{printer.name(counter)}{printer.location(counter.loc)} = {lower} to {upper}"
    if op.props["step"] != 1:
        text += f" step {op.props['step']}"
    text += show_carried(printer, op, "iter_args", "inits")
    return f"{text} {printer.region(op.regions[0], arguments=False)}"


def _parallel_operands(op: Operation) -> tuple[list[Value], list[Value]]:
    """Those of the lower bounds' map, and those of the upper bounds' map."""
    count = op.props["lowerBoundsMap"].input_count
    return op.operands[:count], op.operands[count:]


def _parse_bounds(parser: Parser, state: OpState, side: str, extreme: str) -> list[Ref]:
    inputs = InlineInputs(parser)

    def group() -> list[ir.AffineExpr]:
        if parser.accept(extreme):
            return parser.delimited("(", inputs.expression)
        return [inputs.expression()]

    groups = parser.delimited("(", group)
    state.props[f"{side}BoundsMap"] = inputs.map([expr for exprs in groups for expr in exprs])
    state.props[f"{side}BoundsGroups"] = tuple(map(len, groups))
    return inputs.refs()


def _show_bounds(texts: Sequence[str], sizes: Sequence[int], extreme: str) -> str:
    groups = split_groups(texts, sizes)
    return ", ".join(one[0] if len(one) == 1 else f"{extreme}({', '.join(one)})" for one in groups)


def _parse_parallel(parser: Parser, state: OpState) -> None:
    def reduction() -> str:
        start, kind = parser.start, parser.string()
        if kind not in ATOMIC_KINDS:
            raise parser.error(f"invalid reduction value: {kind}", start)
        return kind

    counters = parse_counters(parser)
    refs = []
    for keyword, side in zip(("=", "to"), _SIDES):
        parser.expect(keyword)
        refs += _parse_bounds(parser, state, *side)
    state.operands["mapOperands"] = refs
    state.props.update(steps=(1,) * len(counters), reductions=())
    if parser.accept("step"):
        state.props["steps"] = tuple(parser.delimited("(", lambda: parser.integer(64)))
    if parser.accept("reduce"):
        state.props["reductions"] = tuple(parser.delimited("(", reduction))
    state.types["results"] = parse_arrow(parser)
    state.regions["region"] = [parser.region(state, counters)]


def _show_parallel(printer: Printer, op: Operation) -> str:
    lower, upper = (
        _show_bounds(
            show_inline(printer, op.props[f"{side}BoundsMap"], values),
            op.props[f"{side}BoundsGroups"],
            extreme,
        )
        for (side, extreme), values in zip(_SIDES, _parallel_operands(op))
    )
    text = f"({printer.names(op.body.args)}) = ({lower}) to ({upper})"
    if any(step != 1 for step in op.props["steps"]):
        text += f" step ({', '.join(map(str, op.props['steps']))})"
    if op.results:
        kinds = ", ".join(f'"{kind}"' for kind in op.props["reductions"])
        text += f" reduce ({kinds}) -> ({printer.types_of(op.results)})"
    return f"{text} {printer.region(op.regions[0], arguments=False)}"


def _can_reduce(kind: str, type: ir.Type) -> bool:
    if kind == "assign" or kind.endswith("f"):
        return kind == "assign" or isinstance(type, ir.FloatType)
    # The kinds `maxs`, `minu` and the like ask for a type that says its signedness.
    return isinstance(type, ir.IntegerType) and kind[-1] in ("i", type.signedness)


def _for_counters(op: Operation) -> list[Counter]:
    lower, upper = (
        Extreme(op.props[f"{side}BoundMap"], op.group(f"{side}BoundOperands")) for side, _ in _SIDES
    )
    return [Counter(op.body.args[:1], lower, upper, op.props["step"])]


def _parallel_counters(op: Operation) -> list[Counter]:
    sides = []
    for (side, _), inputs in zip(_SIDES, _parallel_operands(op)):
        map = op.props[f"{side}BoundsMap"]
        groups = split_groups(map.results, op.props[f"{side}BoundsGroups"])
        maps = (ir.AffineMap(map.dim_count, map.symbol_count, group) for group in groups)
        sides.append([Extreme(part, inputs) for part in maps])
    return counting_arguments(op, sides[0], sides[1], op.props["steps"])


_GROUP_SIZES = props.dense_integers(ir.I32)
_FOR_PROPS = {
    "lowerBoundMap": props.AFFINE_MAP,
    "upperBoundMap": props.AFFINE_MAP,
    "step": props.INDEX,
}
_PARALLEL_PROPS = {
    "reductions": props.array_of(props.integer_enum(ATOMIC_KINDS)),
    "lowerBoundsMap": props.AFFINE_MAP,
    "lowerBoundsGroups": _GROUP_SIZES,
    "upperBoundsMap": props.AFFINE_MAP,
    "upperBoundsGroups": _GROUP_SIZES,
    "steps": props.array_of(props.I64),
}


@define(
    "affine.for",
    operands={"lowerBoundOperands": INDICES, "upperBoundOperands": INDICES, "inits": VALUES},
    results={"results": VALUES},
    props=_FOR_PROPS,
    regions={"region": _YIELDING},
    traits=[ir.PURE, ir.FOR_LOOP],
    format=[Directive(_parse_for, _show_for, list(_FOR_PROPS)), "attrs"],
    counters=_for_counters,
)
def _verify_for(op: Operation) -> None:
    if op.props["step"] <= 0:
        raise op.error(f"expected step to be a positive integer, got {op.props['step']}")
    if not op.body.args or op.body.args[0].type is not ir.INDEX:
        raise op.error("expected body to have an index argument for the induction variable")
    for side, _ in _SIDES:
        map = op.props[f"{side}BoundMap"]
        if not map.results:
            raise op.error(f"expected {side} bound map to have at least one result")
        verify_inputs(op, map, op.group(f"{side}BoundOperands"))
    verify_carried(op, op.group("inits"))


@define(
    "affine.if",
    operands={"operands": INDICES},
    results={"results": VALUES},
    props={"condition": props.attribute("integer set attribute", ir.IntegerSet)},
    regions={"thenRegion": _YIELDING, "elseRegion": _YIELDING._replace(blocks="at_most_one")},
    traits=[ir.PURE, ir.CONDITIONAL],
    format=[
        "$condition",
        map_inputs("condition", "operands"),
        arrow_results(parenthesized=False),
        "$thenRegion [[ else $elseRegion^ ]] attrs",
    ],
)
def _verify_if(op: Operation) -> None:
    verify_inputs(op, op.props["condition"], op.operands)
    verify_conditional(op)


@define(
    "affine.parallel",
    operands={"mapOperands": INDICES},
    results={"results": VALUES},
    props=_PARALLEL_PROPS,
    regions={"region": _YIELDING},
    traits=[ir.PURE, ir.PARALLEL_LOOP],
    format=[Directive(_parse_parallel, _show_parallel, list(_PARALLEL_PROPS)), "attrs"],
    counters=_parallel_counters,
)
def _verify_parallel(op: Operation) -> None:
    rank, steps = len(op.body.args), op.props["steps"]
    if any(argument.type is not ir.INDEX for argument in op.body.args):
        raise op.error("expects the induction variables to be of index type")
    for (side, _), values in zip(_SIDES, _parallel_operands(op)):
        map, sizes = op.props[f"{side}BoundsMap"], op.props[f"{side}BoundsGroups"]
        if not rank == len(sizes) == len(steps):
            raise op.error("needs as many region arguments as lower bounds, upper bounds and steps")
        if min(sizes, default=1) < 1 or sum(sizes) != len(map.results):
            raise op.error(f"expected each {side} bound to have results in the bounds' map")
        verify_inputs(op, map, values)
    if len(op.props["reductions"]) != len(op.results):
        raise op.error("a reduction must be specified for each output")
    for kind, result in zip(op.props["reductions"], op.results):
        if not _can_reduce(kind, result.type):
            raise op.error(f"result type '{result.type}' cannot match reduction '{kind}'")
    match_types(op, "yielded value", op.body.terminator.operands, "result", op.results)


define_yield("affine.yield", parents=["affine.for", "affine.if", "affine.parallel"])
