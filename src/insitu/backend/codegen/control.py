"""Rules for structured and unstructured control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ...analysis.indices import Prover
from ...analysis.indices.sizes import signed_range
from ...analysis.ranges import value_range
from ...dialects import cf
from ...dialects.insitu import IN_BOUNDS, WALKS
from ...ir import INDEX, Block, IndexType, Operation, Region, Value
from ...ir.dominance import reverse_postorder
from .arithmetic import elementwise
from .emitter import FALSE, Join
from .function import Function, rule
from .pieces import run_block
from .predicates import where_live
from .stack import scoped_stack
from .values import Reg, as_term
from .walks import walks_of

_GUESSED_TRIPS = 1000  # Enough that LLVM optimizes such a loop in full.


def translate_region(fn: Function, region: Region, leave: Callable[[list[Reg]], None]) -> None:
    """The entry block's arguments are bound already. `leave` ends each block that yields."""
    order = reverse_postorder(region)
    position = {block: i for i, block in enumerate(order)}
    loops = any(position[after] <= position[b] for b in order for after in b.successors)
    joins: dict[Block, Join] = {}
    with _repeating(fn, _GUESSED_TRIPS if loops else 1):
        for block in order:
            if block is not order[0]:
                fn.bind(block.args, fn.enter(joins[block]))
            end = run_block(fn, block)
            if end.name == "ub.unreachable":
                fn.location = end.loc
                fn.check(FALSE, "reached code that is marked unreachable")
                fn.do("unreachable")
            elif end.successors:
                _branch(fn, end, joins)
            else:
                leave(fn.flatten(end.operands))


def _branch(fn: Function, op: Operation, joins: dict[Block, Join]) -> None:
    # Each edge gets a block, since two may lead to one successor with different values.
    edges = [fn.join() for _ in op.successors]
    if op.name == "cf.br":
        fn.jump(edges[0])
    elif op.name == "cf.cond_br":
        fn.branch(fn.scalar(op.operands[0]), edges[0], edges[1])
    elif op.name == "cf.switch":
        _switch(fn, fn.scalar(op.operands[0]), cf.case_values(op), edges)
    else:
        raise op.error("cannot be compiled to native code")
    assert op.definition.successor_operands is not None
    for position, (edge, successor) in enumerate(zip(edges, op.successors)):
        fn.enter(edge)
        passed = [op.operands[i] for i in op.definition.successor_operands(op, position)]
        if successor not in joins:
            joins[successor] = fn.join_for(passed)
        fn.jump(joins[successor], fn.flatten(passed))


def _switch(fn: Function, flag: Reg, cases: Sequence[int], targets: Sequence[Join]) -> None:
    """The default comes first among the targets. Of equal cases, the first counts."""
    labels: dict[str, str] = {}
    for case, target in zip(cases, targets[1:]):
        labels.setdefault(str(flag.like(case)), target.label)
    listed = " ".join(f"{case}, label %{label}" for case, label in labels.items())
    fn.do(f"switch {flag}, label %{targets[0].label} [{listed}]")


@contextmanager
def _repeating(fn: Function, trips: int) -> Iterator[None]:
    outer = fn.trips
    fn.trips *= max(trips, 1)
    fn.most_trips = max(fn.most_trips, fn.trips)
    yield
    fn.trips = outer


@rule("cf.assert")
def _assert(fn: Function, op: Operation) -> None:
    fn.check(fn.scalar(op.operands[0]), f"assertion failed: {op.props['msg']}")


def _in_bounds(fn: Function, op: Operation, index: Reg, last: Reg) -> Reg:
    live_index, last = (where_live(fn, row, row.like(0)) for row in (index, last))
    count = fn.intrinsic("smax", fn.binary("add", last, 1), last.like(0))  # LLVM hoists this.
    is_inside = fn.compare("ult", live_index, count)
    fn.check(fn.every_lane(is_inside), op.props["msg"])
    return index


elementwise(IN_BOUNDS, _in_bounds)


@rule("scf.for")
def _for(fn: Function, op: Operation) -> None:
    lower, upper, step = map(fn.scalar, op.operands[:3])
    less = "ult" if op.props.get("unsignedCmp") else "slt"
    if step.known is None or step.known <= 0:
        fn.check(fn.compare(less, step.like(0), step), "the step of a loop must be positive")
    bounds = [bound for bound in map(as_term, (lower, upper, step)) if isinstance(bound, int)]
    trips = (bounds[1] - bounds[0]) // (bounds[2] or 1) if len(bounds) == 3 else _GUESSED_TRIPS
    walks = walks_of(fn, op) if WALKS in op.attrs and fn.target.is_bare_metal else []
    pointers, kinds = [walk.start for walk in walks], fn.kinds(arg.type for arg in op.body.args)
    body, end = fn.join([*(pointer.kind for pointer in pointers), *kinds]), fn.join_for(op.results)
    initial = fn.flatten(op.operands[3:])
    fn.branch(fn.compare(less, lower, upper), body, end, [*pointers, lower, *initial], initial)
    carried = fn.enter(body)
    fn.bind(op.body.args, carried[len(walks) :])
    for walk, pointer in zip(walks, carried):
        walk.enter(fn, pointer)
    with _repeating(fn, trips), scoped_stack(fn):
        yielded = fn.flatten(run_block(fn, op.body).operands)
    counter = fn.scalar(op.body.args[0])
    if isinstance(op.operands[0].type, IndexType) and less == "slt":
        following = fn.binary("add nsw", counter, step)
        if step.known == 1 or not _may_overflow(*op.operands[1:3]):
            again = fn.compare(less, following, upper)
        else:
            again = fn.compare(less, counter, fn.intrinsic("ssub.sat", upper, step))
    else:  # Any other counter may wrap around in its last step.
        following = fn.binary("add", counter, step)
        again = fn.compare("ult", step, fn.binary("sub", upper, counter))
    pointers = [walk.advanced(fn, pointer) for walk, pointer in zip(walks, carried)]
    if _fills_the_registers(fn, yielded):
        # LLVM takes all loops to be short, and so spills these to keep the constants of later code.
        again = fn.intrinsic("expect", again, "i1 true")
    fn.branch(again, body, end, [*pointers, following, *yielded], yielded)
    fn.bind(op.results, fn.enter(end))


def _fills_the_registers(fn: Function, carried: Sequence[Reg]) -> bool:
    target = fn.target
    rows = [reg for reg in carried if reg.lanes and reg.element != "ptr"]
    registers = sum(-(-reg.lanes * reg.bits // target.vector_bits) for reg in rows)
    return not target.is_bare_metal and registers > target.vector_registers // 2


def _may_overflow(upper: Value, step: Value) -> bool:
    """Whether a counter's last step may take it past the greatest index."""
    if upper.type is not INDEX:  # It is narrower, and so nothing that a `Prover` reads.
        ends = value_range(upper)[-1] + value_range(step)[-1]
        return ends > signed_range(upper.type).stop
    prover = Prover(may_wrap=True)
    return not prover.at_least(signed_range(INDEX).stop, prover.exact(upper) + prover.exact(step))


@rule("scf.while")
def _while(fn: Function, op: Operation) -> None:
    before, after = (region.blocks[0] for region in op.regions)
    head, body, end = fn.join_for(before.args), fn.join_for(after.args), fn.join_for(op.results)
    fn.jump(head, fn.flatten(op.operands))
    with _repeating(fn, _GUESSED_TRIPS):
        fn.bind(before.args, fn.enter(head))
        condition, *passed = fn.flatten(run_block(fn, before).operands)
        fn.branch(condition, body, end, passed, passed)
        fn.bind(after.args, fn.enter(body))
        yielded = fn.flatten(run_block(fn, after).operands)
        fn.jump(head, yielded)
    fn.bind(op.results, fn.enter(end))


@rule("scf.if", "scf.index_switch", "scf.execute_region")
def _one_of_the_regions(fn: Function, op: Operation) -> None:
    starts, end = [fn.join() for _ in op.regions], fn.join_for(op.results)
    if op.name == "scf.if":
        fn.branch(fn.scalar(op.operands[0]), starts[0], starts[1])
    elif op.name == "scf.index_switch":
        _switch(fn, fn.scalar(op.operands[0]), op.props["cases"], starts)
    else:
        fn.jump(starts[0])
    for start, region in zip(starts, op.regions):
        fn.enter(start)
        if region.blocks:
            translate_region(fn, region, lambda regs: fn.jump(end, regs))
        else:
            fn.jump(end)
    fn.bind(op.results, fn.enter(end))


@rule("memref.alloca_scope")
def _alloca_scope(fn: Function, op: Operation) -> None:
    with scoped_stack(fn):
        yielded = fn.flatten(run_block(fn, op.body).operands)
    fn.bind(op.results, yielded)
