"""Loops, branches, calls, tuples, and the ops that only pass their operands on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ... import ir
from ...dialects import arith, scf
from ...dialects.stablehlo.declaring import short_name
from ...dialects.stablehlo.elementwise import kind_of
from ...ir import INDEX, Block, Builder, Operation, Region, Value
from ...ir.symbols import lookup
from ..arrays import value_range
from ..known import known_integers
from .conversion import Site, changed, rule
from .scalars import Scalar, converted
from .sorting import top_k
from .types import held_types, members


@rule("optimization_barrier", "sharding_constraint", "reshard", "tuple", dynamic=True)
@rule("copy", "after_all", "create_token", "mesh", dynamic=True)
def _pass_on(site: Site) -> list[Value]:
    return site.operands


@rule("get_tuple_element", dynamic=True)
def _tuple_element(site: Site) -> list[Value]:
    type = site.op.operands[0].type
    assert isinstance(type, ir.TupleType)
    start = sum(len(members(member)) for member in type.types[: site.props["index"]])
    return site.operands[start : start + len(members(site.type))]


@rule("partition_id", "replica_id")
def _only_device(site: Site) -> Value:
    return arith.constant(site.builder, 0, ir.I32)


def _is_top_k(op: Operation) -> bool:
    """`jax.export` wraps that op in a composite, whose decomposition sorts the whole row."""
    types, attributes = [value.type for value in op.operands], op.attrs.get("composite_attributes")
    if op.props["name"] != "chlo.top_k" or len(types) != 1:
        return False
    count = dict(attributes.items).get("k") if isinstance(attributes, ir.DictAttr) else None
    if not isinstance(count, ir.IntegerAttr) or not (shape := types[0].shape):
        return False
    if count.value < 0 or (shape[-1] is not None and count.value > shape[-1]):
        return False
    values = types[0].with_shape((*shape[:-1], count.value))
    return [result.type for result in op.results] == [values, values.with_element(ir.I32)]


@rule("composite", dynamic=True, effects=True)
def _composite(site: Site) -> Value | Sequence[Value]:
    decomposition = lookup(site.op, site.props["decomposition"])
    assert decomposition is not None
    return top_k(site) if _is_top_k(site.op) else site.call(decomposition)


def _fill_branches(site: Site, regions: Sequence[Region]) -> None:
    for position, region in enumerate(regions):
        inner = site.builder.inside(region.blocks[0])
        results = site.apply(inner, [], position)
        inner.op("scf.yield", [changed(inner, results, held_types(site.op.results))])


def _if_else(site: Site, condition: Value) -> list[Value]:
    op = scf.build_if(site.builder, condition, held_types(site.op.results), with_else=True)
    _fill_branches(site, op.regions)
    return op.results


@rule("if", dynamic=True, effects=True)
def _if(site: Site) -> list[Value]:
    return _if_else(site, site.operands[0])


@rule("case", dynamic=True, effects=True)
def _case(site: Site) -> list[Value]:
    """An index that is out of range takes the last branch."""
    builder, count, types = site.builder, len(site.op.regions), held_types(site.op.results)
    if count == 1:
        return site.apply(builder, [])
    if count == 2:
        return _if_else(site, Scalar(builder, site.operands[0]).equals(0).value)
    index = converted(builder, site.operands[0], ir.I32, INDEX)
    regions = [Region([Block()]) for _ in range(count)]
    cases = tuple(range(count - 1))
    op = builder.op("scf.index_switch", [index], types, regions=regions, cases=cases)
    _fill_branches(site, [*regions[1:], regions[0]])
    return op.results


class _Counting(NamedTuple):
    """A `while` that runs `for (; carried[position] < bound; carried[position] += step)`."""

    position: int
    bound: Value
    step: int


def _made_by(value: Value, name: str) -> Operation | None:
    return value.op if value.op is not None and short_name(value.op) == name else None


def _counting(op: Operation, is_invariant: Sequence[bool]) -> _Counting | None:
    condition, body = (region.blocks[0] for region in op.regions)
    test = _made_by(condition.terminator.operands[0], "compare")
    if test is None or test.props["comparison_direction"] not in ("LT", "GT"):
        return None
    if any(other is not test and short_name(other) != "constant" for other in condition.ops[:-1]):
        return None
    counter, bound = test.operands[:: 1 if test.props["comparison_direction"] == "LT" else -1]
    if counter not in condition.args or kind_of(counter.type.element) != "s":
        return None
    if bound in condition.args and not is_invariant[bound.index]:
        return None
    increment = _made_by(body.terminator.operands[counter.index], "add")
    before = body.args[counter.index]
    if increment is None or before not in increment.operands:
        return None
    (step,) = known_integers(increment.operands[increment.operands[0] is before]) or [0]
    highest = value_range(counter.type.element).highest
    (limit,) = known_integers(bound) or [int(highest)]
    never_wraps = step > 0 and limit - 1 + step <= highest
    return _Counting(counter.index, bound, step) if never_wraps else None


class _Loop:
    """A `while` carries only what its body changes. JAX also threads its weights through."""

    def __init__(self, site: Site) -> None:
        body = site.op.regions[1].blocks[0]
        self.site = site
        self.is_invariant = [old is new for old, new in zip(body.args, body.terminator.operands)]
        flags = [f for f, arg in zip(self.is_invariant, body.args) for _ in members(arg.type)]
        self.carried = [position for position, flag in enumerate(flags) if not flag]
        self.starts = [site.operands[position] for position in self.carried]
        self.types = [start.type for start in self.starts]

    def everything(self, carried: Sequence[Value]) -> list[Value]:
        changes = dict(zip(self.carried, carried))
        return [changes.get(position, start) for position, start in enumerate(self.site.operands)]

    def emit_body(self, builder: Builder, arguments: Sequence[Value]) -> None:
        results = self.site.apply(builder, arguments, 1)
        builder.op("scf.yield", [changed(builder, [results[p] for p in self.carried], self.types)])

    def as_for(self, counting: _Counting) -> list[Value]:
        site, builder = self.site, self.site.builder
        site.apply(builder, site.operands)  # The bound may be a constant inside the condition.
        position = len(held_types(site.op.operands[: counting.position]))
        start, (bound,) = site.operands[position], site.held(counting.bound)
        lower, upper = (converted(builder, value, value.type, INDEX) for value in (start, bound))
        loop = scf.build_for(builder, lower, upper, counting.step, self.starts)
        inner, arguments = builder.inside(loop.body), self.everything(loop.body.args[1:])
        arguments[position] = converted(inner, loop.body.args[0], INDEX, start.type)
        self.emit_body(inner, arguments)
        return loop.results

    def as_while(self) -> list[Value]:
        before, after, builder = Block(self.types), Block(self.types), self.site.builder
        regions = [Region([before]), Region([after])]
        loop = builder.op("scf.while", [self.starts], self.types, regions=regions)
        (goes_on,) = self.site.apply(builder.inside(before), self.everything(before.args))
        builder.inside(before).op("scf.condition", [goes_on, before.args])
        self.emit_body(builder.inside(after), self.everything(after.args))
        return loop.results


@rule("while", dynamic=True, effects=True)
def _while(site: Site) -> list[Value]:
    loop = _Loop(site)
    counting = _counting(site.op, loop.is_invariant)
    return loop.everything(loop.as_for(counting) if counting else loop.as_while())
