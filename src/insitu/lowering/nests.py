"""Finds the program's own loops over single elements of memrefs, and has each nest scheduled.

A copy of the nest is brought into one form, `scf.for` and `scf.if` around loads and stores, and
rearranged. The nest as it was written runs where that copy's assumptions fail.
"""

from __future__ import annotations

from collections.abc import Collection

from ..analysis.dependences import accesses_in
from ..analysis.effects import is_pure
from ..analysis.indices import trip_count
from ..autoschedule.budget import below_their_price
from ..autoschedule.cycles import trips
from ..autoschedule.nests import Aims, NestSchedule
from ..dialects import arith, scf
from ..dialects.common.slices import constant_int, index_value
from ..ir import (
    CONDITIONAL,
    I1,
    LOAD,
    LOOP,
    PARALLEL_LOOP,
    STORE,
    TERMINATOR,
    Block,
    Builder,
    MemRefType,
    Operation,
    ShapedType,
)
from ..ir.bodies import inner_ops, move_body
from ..ir.loops import counters_of
from ..ir.rewrite import rewrite, rewrite_op
from ..schedule.combiners import COMBINERS
from ..schedule.nests.assumptions import Assumptions, has_strides
from ..simplify import cse, hoist_invariants
from ..simplify.guards.guard import CHECKS_ELEMENT
from ..targets import Target
from . import affine, branches

# These bound the work for one nest, which compares its accesses in pairs. Of a larger one, the
# inner nests are scheduled.
_MOST_OPS, _MOST_ACCESSES, _MOST_DEPTH = 512, 64, 8
_MOST_CYCLES = 1e15
# Trips of a parallel loop that one thread runs in order: the fewer if each has loops of its own.
_PIECE, _SHORT_PIECE = 1024, 64
# Those that have a rule that makes them `scf.for` or `scf.if`.
_CONTROL_FLOW = {f"scf.{name}" for name in ("for", "if", "parallel", "forall", "reduce")}
_CONTROL_FLOW |= {f"affine.{name}" for name in ("for", "if", "parallel")}


def loops_over_memrefs(module: Operation) -> set[Operation]:
    """The loops that load or store elements. Before bufferization, all are the program's own."""
    found: set[Operation] = set()
    for op in module.walk():
        if op.has(LOAD) or op.has(STORE):
            outer = op.parent_op
            while outer and outer.name in _CONTROL_FLOW and outer not in found:
                found.add(outer)
                outer = outer.parent_op
    return {op for op in found if op.has(LOOP)}


def schedule_nests(
    module: Operation, loops: Collection[Operation], target: Target, strict_fp: bool, threads: int
) -> None:
    if not loops or not target.has_vectors:
        return
    cycles = plain_nests(module)
    nests = _outermost(module, cycles, loops)
    cheap = set(
        below_their_price(module, {op: cycles[op] for op in nests}, target.costs.code_price)
    )
    pending = [op for op in nests if op not in cheap]
    while pending:
        nest = pending.pop()
        if threads > 1 and any(op.has(PARALLEL_LOOP) for op in nest.walk()):
            nest = _with_sequential_pieces(nest, strict_fp)
        elif _schedule(nest, target, strict_fp, threads):
            continue
        inside = {op for op in nest.walk()[1:] if op.has(LOOP)}
        pending += _outermost(nest, inside, inside)


def plain_nests(module: Operation) -> dict[Operation, float]:
    """The ops with regions that are small enough and only compute, check, load and store. For
    each, about how many ops it runs."""
    found: dict[Operation, float] = {}
    sizes: dict[Operation, tuple[int, int, int]] = {}
    for op in reversed(module.walk()):
        if op.name not in _CONTROL_FLOW or (op.has(LOOP) and not counters_of(op)):
            continue
        inner = inner_ops(op)
        if not _has_scalar_results(op) or not all(
            each in found or _is_plain(each) for each in inner
        ):
            continue
        parts = [sizes.get(each, (1, each.has(LOAD) or each.has(STORE), 0)) for each in inner]
        counts, accesses, depths = zip((1, 0, 0), *parts)
        sizes[op] = size = sum(counts), sum(accesses), 1 + max(depths)
        if all(n <= most for n, most in zip(size, (_MOST_OPS, _MOST_ACCESSES, _MOST_DEPTH))):
            count = trip_count(op)
            count = 1 if op.has(CONDITIONAL) else trips(op) if count is None else count
            found[op] = min(count * sum(found.get(each, 1) for each in inner), _MOST_CYCLES)
    return found


def _has_scalar_results(op: Operation) -> bool:
    return not any(isinstance(result.type, ShapedType) for result in op.results)


def _is_plain(op: Operation) -> bool:
    if op.has(LOAD) or op.has(STORE):
        return has_strides(op.operands[op.has(STORE)]) and _has_scalar_results(op)
    if op.has(TERMINATOR) and not inner_ops(op) and not op.successors:
        return True
    is_view = all(isinstance(result.type, MemRefType) for result in op.results)
    is_value = not op.regions and is_pure(op) and (_has_scalar_results(op) or is_view)
    return is_value or CHECKS_ELEMENT in op.attrs  # Any other assertion has to fail in its turn.


def _outermost(
    root: Operation, plain: Collection[Operation], wanted: Collection[Operation]
) -> list[Operation]:
    found, pending = [], inner_ops(root)
    while pending:
        op = pending.pop()
        if op in plain and op in wanted:
            found.append(op)
        elif op.regions:
            pending += inner_ops(op)
    return found


def _with_sequential_pieces(loop: Operation, strict_fp: bool) -> Operation:
    """Threads share out a parallel loop. To give each vectors, its last counter takes long steps:

    parallel %i in 0 to %n { A }  =>  parallel %p in 0 to %n step 1024 { for %i in piece %p { A } }
    """
    if not loop.has(PARALLEL_LOOP) or loop.name == "scf.forall":
        return loop
    has_inner = any(op.has(LOOP) for op in loop.walk()[1:])
    if has_inner and len(loop.body.args) == 1:
        return loop
    if loop.name == "affine.parallel":
        *_, loop = rewrite_op(loop, affine.LOWERINGS) or [loop]
    end = loop.body.terminator
    folds = [_only_op(region.blocks[0]) for region in end.regions]
    if loop.name != "scf.parallel" or not (step := constant_int(loop.group("step")[-1])):
        return loop
    if not all(fold and fold.name in COMBINERS for fold in folds):
        return loop
    names = [fold.name.removeprefix("arith.") for fold in folds if fold]
    if strict_fp and not {"addf", "mulf"}.isdisjoint(names):
        return loop
    builder, counter, ops = Builder.before(loop), loop.body.args[-1], loop.body.ops[:-1]
    long_step = index_value(builder, step * (_SHORT_PIECE if has_inner else _PIECE))
    uses, inside = list(counter.uses), builder.inside(loop.body)
    left = arith.combine(inside, "subi", loop.group("upperBound")[-1], counter)
    last = arith.combine(inside, "addi", counter, arith.combine(inside, "minsi", left, long_step))
    types = [result.type for result in loop.results]
    inits = [arith.constant(builder, arith.neutral(n, t), t) for n, t in zip(names, types)]
    piece = scf.build_for(inside, counter, last, step, inits)
    for op in ops:
        op.detach()
        piece.body.insert(op)
    for user, position in uses:
        user.set_operand(position, piece.body.args[0])
    inside, terms = inside.inside(piece.body), zip(names, piece.body.args[1:], end.operands)
    inside.op("scf.yield", [[arith.combine(inside, *each) for each in terms]])
    end.set_operands(piece.results)
    loop.set_group("step", [*loop.group("step")[:-1], long_step])
    return loop


def _only_op(fold: Block) -> Operation | None:
    """If all that a reduction does is to apply one op to its two arguments."""
    op = fold.terminator.operands[0].op
    return op if op and len(fold.ops) == 2 and set(op.operands) == set(fold.args) else None


def _schedule(nest: Operation, target: Target, strict_fp: bool, threads: int) -> bool:
    """Returns False, with the nest as it was, if its inner nests may do better alone."""
    builder, types = Builder.before(nest), [result.type for result in nest.results]
    undecided = builder.op("ub.poison", (), [I1])  # Until the test is known.
    branch = scf.build_if(builder, undecided.result, types, True)
    fast, slow = (region.blocks[0] for region in branch.regions)
    end = builder.inside(fast).op("scf.yield", [builder.inside(fast).insert(nest.clone()).results])
    rewrite(branch, affine.LOWERINGS)
    rewrite(branch, branches.IN_ORDER)
    hoist_invariants(branch)
    cse(branch)
    loop = end.prev
    if not loop or loop.name != "scf.for" or any(loop.defines(a.buffer) for a in accesses_in(loop)):
        branch.erase()
        undecided.erase()
        return False
    for op in (hoisted := fast.ops[:-2]):
        op.move_before(branch)
    assumptions = Assumptions(loop, branch)
    # Trips are not proved independent, for threads, once their bounds follow an address.
    aligns = threads == 1 or bool(assumptions.apart)
    if not NestSchedule(branch, assumptions.dependences, Aims(target, strict_fp, aligns)).run():
        for op in (branch, *reversed(hoisted), undecided):
            op.erase()
        return True
    if (test := assumptions.test(Builder.before(branch))) is None:
        nest.replace_with(move_body(Builder.before(branch), fast, []))
        branch.erase()
    else:
        branch.set_operand(0, test)
        for result, merged in zip(nest.results, branch.results):
            result.replace_uses(merged)
        nest.detach()
        slow.insert(nest)
        builder.inside(slow).op("scf.yield", [nest.results])
    undecided.erase()
    return True
