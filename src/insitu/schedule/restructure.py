"""Changing the form of loops, but not the order of each one's iterations."""

from __future__ import annotations

from itertools import product, takewhile

from ..analysis.effects import effects_of, is_pure
from ..analysis.indices import count_trips, trip_count
from ..dialects import affine, scf, tensor
from ..dialects.common.slices import Slice, folded, index_value
from ..dialects.scf.nests import build_nest
from ..ir import INDEX, TERMINATOR, Block, Builder, Operation, Region, Value
from ..ir.affine import dim
from ..ir.bodies import move_body
from ..ir.symbols import nearest_table
from ..simplify.outlining import outline_ops
from .aliasing import may_overlap
from .loops import is_scf_for
from .nest import Refusal
from .shaped import replace


def _inline_forall(
    builder: Builder, loop: Operation, point: list[Value], outputs: list[Value]
) -> list[Value]:
    """One iteration. Returns the outputs with its slices inserted."""
    end = Builder.before(loop.body.terminator)
    values = {shared: shared for shared in loop.body.args[len(point) :]}
    for insert in loop.body.terminator.body.ops:
        source, shared = insert.operands[:2]
        values[shared] = tensor.insert_slice(end, source, values[shared], Slice.of(insert))
    loop.body.terminator.erase()
    builder.inside(loop.body).op("scf.yield", list(values.values()))
    return move_body(builder, loop.body, [*point, *outputs])


def forall_to_for(loop: Operation) -> list[Operation]:
    """The new loops, outermost first."""
    if loop.name != "scf.forall":
        raise Refusal("run in order", loop, "it is not an scf.forall")
    loops: list[Operation] = []

    def body(builder: Builder, point: list[Value], carried: list[Value]) -> list[Value]:
        loops.extend(op for counter in point if (op := counter.block.parent_op))
        return _inline_forall(builder, loop, point, carried)

    bounds = scf.forall_bounds(loop)
    replace(loop, build_nest(Builder.before(loop), *bounds, loop.group("outputs"), body))
    return loops


def forall_to_parallel(loop: Operation) -> Operation:
    if loop.name != "scf.forall" or loop.results:
        raise Refusal("convert", loop, "it is not an scf.forall without shared outputs")
    builder = Builder.before(loop)
    bounds = [[index_value(builder, n) for n in group] for group in scf.forall_bounds(loop)]
    loop.body.terminator.erase()
    builder.inside(loop.body).op("scf.reduce")
    parallel = builder.op("scf.parallel", bounds, [], regions=[loop.regions[0].take()])
    loop.erase()
    return parallel


def promote_if_one_iteration(loop: Operation) -> None:
    builder = Builder.before(loop)
    if is_scf_for(loop) and trip_count(loop) == 1:
        replace(loop, move_body(builder, loop.body, [loop.operands[0], *loop.operands[3:]]))
    elif loop.name == "scf.forall":
        lowers, uppers, steps = scf.forall_bounds(loop)
        if all(count_trips(*bounds) == 1 for bounds in zip(lowers, uppers, steps)):
            point = [index_value(builder, lower) for lower in lowers]
            replace(loop, _inline_forall(builder, loop, point, loop.group("outputs")))


def coalesce(outer: Operation) -> Operation:
    """One loop for the perfect nest that starts at `outer`."""
    loops = [outer] if is_scf_for(outer) else []
    while loops and (inner := _only_loop_in(loops[-1])):
        if any(outer.defines(bound) for bound in inner.operands[:3]):
            break
        loops.append(inner)
    if len(loops) < 2 or any(
        x.operands[0].type is not INDEX or x.props["unsignedCmp"] for x in loops
    ):
        raise Refusal("coalesce", outer, "it does not start a perfect nest of scf.for over indices")
    builder = Builder.before(outer)
    counts = [affine.count_trips(builder, *loop.operands[:3]) for loop in loops]
    flat = scf.build_for(builder, 0, affine.multiply(builder, *counts), 1, outer.operands[3:])
    inside, rest = builder.inside(flat.body), flat.body.args[0]
    for loop, count in reversed(list(zip(loops, counts))):
        operands = [rest, count or 1, loop.operands[0], loop.operands[2]]
        counter = affine.apply(inside, dim(2) + dim(0) % dim(1) * dim(3), operands)
        loop.body.args[0].replace_uses(index_value(inside, counter))
        rest = index_value(inside, affine.apply(inside, dim(0) // dim(1), operands))
    inside.op("scf.yield", move_body(inside, loops[-1].body, flat.body.args))
    replace(outer, flat.results)
    return flat


def _only_loop_in(loop: Operation) -> Operation | None:
    """The loop that is all of a body, apart from constants, which are moved out."""
    for op in loop.body.ops:
        if op.name == "arith.constant":
            op.move_before(next(reversed([loop, *takewhile(is_scf_for, loop.ancestors())])))
    inner, *rest = loop.body.ops
    carried = loop.body.args[1:]
    is_only = is_scf_for(inner) and len(rest) == 1 and rest[0].operands == inner.results
    passes_on = inner.operands[3:] == carried and all(len(value.uses) == 1 for value in carried)
    return inner if is_only and passes_on else None


def fuse_siblings(target: Operation, source: Operation) -> Operation:
    """One loop that runs the body of `target` and then that of `source`, where the later stands."""
    if target.name != source.name or not (is_scf_for(target) or target.name == "scf.forall"):
        raise Refusal("fuse", target, "the two are not both scf.for, or both scf.forall")
    if target is source or target.parent is not source.parent or _range(target) != _range(source):
        raise Refusal("fuse", target, "the two are not loops of one block over one range")
    first, last = (target, source) if target.is_before(source) else (source, target)
    between = [op for op in first.block.ops if first.is_before(op) and not last.is_before(op)]
    users = {user.ancestor_in(first.block) for v in first.results for user in v.users()}
    if not users.isdisjoint(between) or any(_interfere(first, op) for op in between):
        raise Refusal("fuse", first, "the other loop, or an op before that, depends on it")

    builder, count = Builder.before(last), len(target.results)
    counters = len(target.body.args) - count
    initial = [v for x in (target, source) for v in x.operands[len(x.operands) - len(x.results) :]]
    types = [value.type for value in initial]
    block = Block([*(value.type for value in target.body.args[:counters]), *types])
    bounds = [target.group(name) for name in list(target.definition.operands)[:3]]
    fused = builder.op(
        target.name, [*bounds, initial], types, regions=[Region([block])], **target.props
    )
    ends = [loop.body.terminator for loop in (target, source)]
    for loop, part in ((target, slice(count)), (source, slice(count, None))):
        for old, new in zip(loop.body.args, block.args[:counters] + block.args[counters:][part]):
            old.replace_uses(new)
        loop.body.move_ops_to(block, None)
        loop.replace_with(fused.results[part])
    if is_scf_for(fused):
        ends[1].set_operands([*ends[0].operands, *ends[1].operands])
    else:
        ends[0].body.move_ops_to(ends[1].body, ends[1].body.first)
    ends[0].erase()
    return fused


def _range(loop: Operation) -> object:
    bounds = [loop.operands[:3]] if is_scf_for(loop) else scf.forall_bounds(loop)
    how = loop.props.get("unsignedCmp"), loop.props.get("mapping"), loop.body.args[0].type
    return [list(map(folded, group)) for group in bounds], how


def _interfere(left: Operation, right: Operation) -> bool:
    if is_pure(left) or is_pure(right):
        return False
    pair = effects_of(left), effects_of(right)
    return any(
        one.unknown or any(may_overlap(changed, used) for changed, used in product(changes, uses))
        for one, other in (pair, pair[::-1])
        for changes, uses in [(one.writes + one.frees, other.reads + other.writes + other.frees)]
    )


def outline(op: Operation, name: str) -> tuple[Operation, Operation]:
    """A new function that runs `op`, and the call that takes its place."""
    module = nearest_table(op.parent_op) if op.parent_op else None
    host = op.ancestor_in(module.body) if module else None
    if host is None or host is op or op.has(TERMINATOR):
        raise Refusal("outline", op, "it is not an op of a function's body")
    return outline_ops([op], op.results, host, name, lambda v: v.defined_by("arith.constant"))
