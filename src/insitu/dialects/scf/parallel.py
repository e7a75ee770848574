"""scf's parallel loops, and the terminators that combine their iterations."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import Block, Operation, define
from ...ir.loops import counting_arguments
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import INDICES, RANKED_TENSOR, VALUES, variadic
from ..common.control import (
    define_single_yield,
    match_types,
    parse_arrow,
    parse_carried,
    parse_counters,
    show_arrow,
    show_carried,
)
from ..common.slices import Index, constant_int, merge, mixed_list

_BOUNDS = [(f"dynamic{name}", f"static{name}") for name in ("LowerBound", "UpperBound", "Step")]
_RANGES = ("lowerBound", "upperBound", "step")
_LISTS = _LOWER, _UPPER, _STEP = [mixed_list(*names, "(") for names in _BOUNDS]


def forall_bounds(op: Operation) -> tuple[Sequence[Index], Sequence[Index], Sequence[Index]]:
    """The lower bounds, upper bounds and steps."""
    lower, upper, step = (merge(op.props[static], op.group(group)) for group, static in _BOUNDS)
    return lower, upper, step


def _verify_counters(op: Operation, rank: int, others: int) -> None:
    arguments = op.body.args
    if len(arguments) != rank + others:
        raise op.error(f"region expects {rank + others} arguments, but has {len(arguments)}")
    if any(argument.type is not ir.INDEX for argument in arguments[:rank]):
        raise op.error("expects the induction variables to be of index type")


def _parse_forall(parser: Parser, state: OpState) -> None:
    counters = parse_counters(parser)
    if parser.accept("in"):
        _UPPER.parse(parser, state)
        state.props.update(staticLowerBound=(0,) * len(counters), staticStep=(1,) * len(counters))
    else:
        for keyword, bounds in (("=", _LOWER), ("to", _UPPER), ("step", _STEP)):
            parser.expect(keyword)
            bounds.parse(parser, state)
    shared = parse_carried(parser, state, "shared_outs", "outputs")
    region = parser.region(state, [*counters, *shared])
    block = region.blocks[-1] if region.blocks else region.append(Block())
    if not block.is_terminated:
        block.insert(
            ir.create("scf.forall.in_parallel", regions=[ir.Region([Block()])], loc=state.loc)
        )
    state.regions["region"] = [region]


def _show_forall(printer: Printer, op: Operation) -> str:
    lower, _, step = forall_bounds(op)
    text = f"({printer.names(op.body.args[: len(step)])})"
    if set(lower) <= {0} and set(step) <= {1}:
        text += f" in {_UPPER.show(printer, op)}"
    else:
        text += " = {} to {} step {}".format(*(side.show(printer, op) for side in _LISTS))
    text += show_carried(printer, op, "shared_outs", "outputs")
    return f"{text} {printer.region(op.regions[0], False, terminator=bool(op.results))}"


def _verify_mapping(op: Operation, rank: int) -> None:
    mapping = op.props["mapping"]
    if not mapping:
        return
    masks = sum(entry.name == "gpu.mask" for entry in mapping)
    op.require(masks <= 1, "supports at most one device masking attribute")
    op.require(len(mapping) - masks == rank, "mapping attribute size must match op rank")


def _parse_parallel(parser: Parser, state: OpState) -> None:
    counters = parse_counters(parser)
    for keyword, name in zip(("=", "to", "step"), _RANGES):
        parser.expect(keyword)
        state.operands[name] = parser.delimited("(", parser.operand)
    if parser.accept("init"):
        state.operands["initVals"] = parser.delimited("(", parser.operand)
    types = parse_arrow(parser)
    state.types.update(initVals=types, results=types)
    state.regions["region"] = [parser.region(state, counters)]


def _show_parallel(printer: Printer, op: Operation) -> str:
    lower, upper, step, inits = (printer.names(op.group(name)) for name in op.definition.operands)
    text = f"({printer.names(op.body.args)}) = ({lower}) to ({upper}) step ({step})"
    if op.results:
        text += f" init ({inits}){show_arrow(printer, op)}"
    return f"{text} {printer.region(op.regions[0], arguments=False, terminator=True)}"


@define(
    "scf.forall",
    operands={group: INDICES for group, _ in _BOUNDS} | {"outputs": variadic(RANKED_TENSOR)},
    results={"results": VALUES},
    props={static: props.STATIC_SIZES for _, static in _BOUNDS}
    | {"mapping": props.array_of(props.attribute("device mapping", ir.DialectAttr)).optional()},
    regions={"region": ir.RegionSpec(terminator="scf.forall.in_parallel")},
    traits=[ir.PURE, ir.PARALLEL_LOOP],
    format=[Directive(_parse_forall, _show_forall, [static for _, static in _BOUNDS]), "attrs"],
    counters=lambda op: counting_arguments(op, *forall_bounds(op)),
)
def _verify_forall(op: Operation) -> None:
    rank = len(op.props["staticUpperBound"])
    for group, static in _BOUNDS:
        if len(op.props[static]) != rank or op.props[static].count(None) != len(op.span(group)):
            raise op.error(f"expects {rank} entries in '{static}', with one operand for each '?'")
    outputs = op.group("outputs")
    match_types(op, "output", outputs, "result", op.results)
    _verify_counters(op, rank, len(outputs))
    match_types(op, "output", outputs, "shared argument", op.body.args[rank:])
    _verify_mapping(op, rank)


@define(
    "scf.forall.in_parallel",
    regions={"region": ir.RegionSpec("graph")},
    traits=[ir.PURE, ir.TERMINATOR, ir.RUNS_ONCE, ir.WRAPPER],
    parents=["scf.forall"],
    format="$region attrs",
)
def _verify_in_parallel(op: Operation) -> None:
    forall = op.parent_op
    assert forall is not None
    shared = set(forall.body.args[len(forall.props["staticUpperBound"]) :])
    for insertion in op.body.ops:
        if insertion.name != "tensor.parallel_insert_slice":
            raise op.error(f"expected only tensor.parallel_insert_slice, found '{insertion.name}'")
        if insertion.operand("dest") not in shared:
            raise insertion.error("may only insert into an output block argument")


@define(
    "scf.parallel",
    operands=dict.fromkeys(_RANGES, INDICES) | {"initVals": VALUES},
    results={"results": VALUES},
    regions={"region": ir.RegionSpec(terminator="scf.reduce", implicit_terminator=True)},
    traits=[ir.PURE, ir.PARALLEL_LOOP],
    format=[Directive(_parse_parallel, _show_parallel), "attrs"],
    counters=lambda op: counting_arguments(op, *map(op.group, _RANGES)),
)
def _verify_parallel(op: Operation) -> None:
    steps = op.group("step")
    if not steps or not len(steps) == len(op.span("lowerBound")) == len(op.span("upperBound")):
        raise op.error("needs equally many lower bounds, upper bounds and steps, at least one")
    if any(step is not None and step <= 0 for step in map(constant_int, steps)):
        raise op.error("constant step operand must be positive")
    _verify_counters(op, len(steps), 0)
    match_types(op, "initial value", op.group("initVals"), "result", op.results)
    match_types(op, "reduced value", op.body.terminator.operands, "result", op.results)


@define(
    "scf.reduce",
    operands={"operands": VALUES},
    regions={"reductions": ir.RegionSpec(terminator="scf.reduce.return", variadic=True)},
    traits=[ir.PURE, ir.TERMINATOR],
    parents=["scf.parallel"],
    format="[[ ( $operands^ : type($operands) ) ]] $reductions attrs",
)
def _verify_reduce(op: Operation) -> None:
    if len(op.regions) != len(op.operands):
        raise op.error(f"has {len(op.regions)} reduction regions for {len(op.operands)} operands")
    for operand, region in zip(op.operands, op.regions):
        (block,) = region.blocks
        if [argument.type for argument in block.args] != [operand.type] * 2:
            raise op.error(f"expected two block arguments of type '{operand.type}' in its region")
        if block.terminator.operands[0].type is not operand.type:
            raise block.terminator.error(f"must have type '{operand.type}', that of the reduction")


define_single_yield("scf.reduce.return", "result", ir.PURE, "scf.reduce")
