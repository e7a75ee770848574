"""Keeps loops from allocating on every trip.

    scf.for iter_args(%a = %x) {             scf.for iter_args(%a = %x, %b = %spare) {
      %b = memref.alloc()              =>      step ins(%a) outs(%b)
      step ins(%a) outs(%b)                    scf.yield %b, %a
      scf.yield %b                           }
    }

The buffers that such a loop carries are distinct and its own, as the bufferizer leaves them. An
argument that is not yielded is then free at the end of the trip. It takes the new value itself
if it dies soon enough, and otherwise becomes the next trip's spare.
"""

from __future__ import annotations

from itertools import islice

from ...analysis.accesses import BufferAccesses, Location, is_buffer, repeats
from ...analysis.channels import channels_of, incoming_edges, passed_span
from ...analysis.indices import FunctionFacts
from ...dialects import linalg, memref
from ...dialects.insitu import WITNESS
from ...ir import FOR_LOOP, LOOP, SHAPE_QUERY, Block, Builder, Operation, Region, Value, is_unranked
from ...ir.dominance import is_available
from ..scope import is_parallel, is_sequential_loop
from . import layouts, views
from .forwarding import Replaceable
from .forwarding.vacancy import may_overwrite
from .guards import assert_same_shape

_MOST_CHOICES = 8


def recycle_carried_buffers(
    function: Operation, replaceable: Replaceable, owned: set[Value]
) -> bool:
    """`owned` has the arguments and results of the loops that own their buffers, and gains the
    new ones. Says whether anything changed."""
    levels: dict[int, list[Operation]] = {}
    for op in function.walk():
        if is_sequential_loop(op) and any(argument in owned for argument in op.body.args):
            levels.setdefault(len(list(op.ancestors())), []).append(op)
    changed = False
    # An inner loop's spare is allocated in the outer loop's body, so inner loops go first.
    for depth in sorted(levels, reverse=True):
        accesses = BufferAccesses(function, owned)
        arguments = (value for loop in levels[depth] for value in loop.body.args if value in owned)
        is_static = all(value.type.is_static for value in arguments)
        steady = set() if is_static else _steady_loops(function)
        for loop in levels[depth]:
            known = len(loop.body.args)
            inside = (op.result for op in loop.walk() if replaceable(op) and op in accesses.start)
            if escaping := {buffer for buffer in inside if accesses.lifetime(buffer).outlives_trip}:
                changed = True
                _carry_inner_spares(accesses, loop, escaping, owned)
            if escaping:
                spares = set(loop.body.args[known:])
                _recycle(accesses, loop, replaceable, owned, spares, loop in steady)
    regions = [r for op in function.walk() for r in op.regions if len(r.blocks) > 1]
    for region in regions:
        carried = [value for block in region.blocks for value in block.args if value in owned]
        changed |= bool(carried) and _recycle_on_back_edges(function, region, replaceable, owned)
        if carried and all(argument.type.is_static for argument in carried):
            changed |= _pin_carried_buffers(function, region, replaceable, owned)
    return changed


def _steady_loops(function: Operation) -> set[Operation]:
    """Those whose buffers keep their shapes. That has to be asserted: see `FunctionFacts`."""
    facts = FunctionFacts(function)
    return {op for op in function.walk() if op.has(LOOP) and _is_steady(op, facts)}


def _is_steady(loop: Operation, facts: FunctionFacts) -> bool:
    for values, sources in channels_of(loop):
        if not is_buffer(argument := values[-1]) or argument.type.is_static:
            continue
        if is_unranked(argument.type) or not facts.is_unchanged(argument):
            return False
        # The condition of a `while` may pass on only what it is given.
        first, *later = (user.operands[position] for user, position in sources)
        if not later and (first.op is not None or first.block is not loop.body):
            return False
    return True


def _last_block(loop: Operation) -> Block:
    return loop.regions[-1].blocks[0]


def _seen_at_end(loop: Operation, argument: Value) -> Value:
    """The argument in the block that yields. A `while` may have to start passing it on."""
    if loop.name != "scf.while":
        return argument
    condition, last = loop.body.terminator, _last_block(loop)
    if argument not in condition.operands:
        condition.set_operands([*condition.operands, argument])
        loop.add_result(argument.type)
        last.add_arg(argument.type)
    return last.args[condition.operands.index(argument) - 1]


def _carry_inner_spares(
    accesses: BufferAccesses, loop: Operation, escaping: set[Value], owned: set[Value]
) -> None:
    """An inner loop takes a new buffer and leaves an unused one. The outer loop carries the unused
    one into its next trip, in place of the allocation."""
    for inner in loop.body.ops if loop.has(FOR_LOOP) else ():
        if inner.has(FOR_LOOP):
            left_over = [r for r in inner.results if r in owned and r not in accesses.handed_on]
            for taken in [v for v in inner.operands if v in escaping and v.block is loop.body]:
                freed = next((v for v in left_over if v.type is taken.type), None)
                if freed is not None and taken.op is not None and taken.type.is_static:
                    left_over.remove(freed)
                    escaping.remove(taken)
                    taken.op.replace_with([_add_spare(loop, taken, freed, owned)])


def _recycle(
    accesses: BufferAccesses,
    loop: Operation,
    replaceable: Replaceable,
    owned: set[Value],
    spares: set[Value],
    is_steady: bool,
) -> None:
    """`spares` are arguments that are newer than `accesses`, which knows none of their uses."""
    end = _last_block(loop).terminator
    count = len(end.operands)
    arguments = loop.body.args[-count:]
    carried = [
        (position, _seen_at_end(loop, argument), init)
        for position, (argument, init) in enumerate(zip(arguments, loop.operands[-count:]))
        if argument in owned
    ]
    shapes = {argument: layouts.shape_key(init) or init for _, argument, init in carried}
    # A type of dynamic shape takes part only if each trip passes on the shapes that it was given.
    varying = set()
    for position, argument, _ in carried:
        passed = end.operands[position]
        is_alike = (shapes.get(passed) or layouts.shape_key(passed)) == shapes[argument]
        if not is_alike and (passed in shapes or not is_steady):
            varying.add(argument.type)
    carried = [entry for entry in carried if entry[1].type not in varying]
    positions = {position for position, _, _ in carried}
    others = (v for i, v in enumerate(end.operands) if i not in positions and is_buffer(v))
    passed_on = accesses.reaching(root for v in others if (root := accesses.locate(v).root))
    if any(arguments[position] in passed_on for position in positions):
        return  # Under another type, an argument goes on to one that takes no part here.
    yielded = set(end.operands)
    free: dict[object, dict[Value, Value]] = {}
    for _, argument, init in carried:
        if argument not in yielded:
            free.setdefault(shapes[argument], {})[argument] = init
    for position, argument, _ in carried:
        passed = made = end.operands[position]
        if passed in shapes:
            continue
        if passed.op is None and passed.block is end.block and loop.name == "scf.while":
            made = loop.body.terminator.operands[passed.index + 1]
        is_own = made.op is not None and replaceable(made.op) and made.op.parent_op is loop
        pool = free[shapes[argument]]
        choices = [*[argument] * (argument in pool), *islice(pool, _MOST_CHOICES)]
        known = [v for v in choices if v not in spares]
        dead = [v for v in known if is_own and made is passed and _dies_before(accesses, v, made)]
        init = pool.pop(chosen := (dead or choices)[0])
        spare = None if dead else _add_spare(loop, init, chosen, owned)
        if made.op is not None and is_own and made is not passed:
            made.op.replace_with([spare or chosen])
            continue
        target = _seen_at_end(loop, spare) if spare else chosen
        if layouts.shape_key(passed) != shapes[argument]:
            # The assertion that keeps the loop's shapes equal may come after the first write.
            place = made.op if made.op and is_own else views.passing_point(end)
            message = "the sizes of two trips of a loop disagree"
            assert_same_shape(Builder.before(place), passed, target, message)
        if made.op is not None and is_own:
            made.op.replace_with([target])
        else:
            Builder.before(views.passing_point(end)).op("memref.copy", [passed, target])
            views.pass_instead(end, passed, target)


def _dies_before(accesses: BufferAccesses, argument: Value, new: Value) -> bool:
    loop = new.block.owner
    if new not in accesses.first_use:
        return False
    if loop.name == "scf.while":
        # The condition may forward the same buffer, or a view of it, a second time.
        forwarded = loop.body.terminator.operands[1:]
        roots = [accesses.locate(value).root for value in forwarded if is_buffer(value)]
        if roots.count(forwarded[argument.index]) > 1 or not all(map(accesses.is_object, roots)):
            return False
    return _is_over(accesses, argument, accesses.lifetime(argument).last, new)


def _is_over(accesses: BufferAccesses, argument: Value, last: int, new: Value) -> bool:
    """Whether `new` can have the buffer of an argument that is needed up to position `last`."""
    if not accesses.start[new.block] <= last <= accesses.end[new.block]:
        return last < accesses.start[new.block]
    op, first = (accesses.op_in(new.block, p) for p in (last, accesses.first_use[new]))
    if op is not first:
        return op.is_before(first)
    own = [access for access in accesses.of(new) if access.position <= accesses.end[op]]
    is_one_write = len(own) == 1 and own[0].op is op
    return is_one_write and may_overwrite(accesses, own[0], argument, Location(new))


def _add_spare(loop: Operation, like: Value, freed: Value, owned: set[Value]) -> Value:
    builder = Builder.before(views.passing_point(loop))
    alignment = like.op.props.get("alignment") if like.op else None
    spare = layouts.allocate_like(builder, like, layouts.dense_type(like.type), alignment)
    spare = memref.cast(builder, spare, like.type)
    inits = list(loop.definition.operands)[-1]
    loop.set_group(inits, [*loop.group(inits), spare])
    end, argument = _last_block(loop).terminator, loop.body.add_arg(spare.type)
    end.set_operands([*end.operands, freed])
    owned.add(argument)
    if loop.name != "scf.while":
        owned.add(loop.add_result(spare.type))
    return argument


def _recycle_on_back_edges(
    function: Operation, region: Region, replaceable: Replaceable, owned: set[Value]
) -> bool:
    """In loops made of branches, a new value is computed in the argument that it replaces."""
    accesses, changed = BufferAccesses(function, owned), False
    for header, edges in incoming_edges(region).items():
        for argument in (a for a in header.args if a in owned and _has_no_alias(accesses, a)):
            uses: dict[Operation, int] = {}  # The last in each block, by its terminator.
            for access in accesses.of(argument):
                around = (op for op in (access.op, *access.op.ancestors()) if op.parent)
                block = next(op.block for op in around if op.block.parent is region)
                uses[block.terminator] = access.position
            for branch, edge in (entry for entry in edges if entry[0] in uses):
                new = branch.operands[passed_span(branch, edge)[argument.index]]
                # No path from the branch reads the argument before it is given its next value.
                dies = len(branch.successors) == 1 or (branch.parent is header and len(uses) == 1)
                if (
                    dies
                    and new.op is not None
                    and replaceable(new.op)
                    and new.block is branch.parent
                    and new.type is argument.type
                    and _is_over(accesses, argument, uses[branch], new)
                    and (new.type.is_static or uses[branch] == accesses.first_use[new])
                ):
                    new.op.replace_with([argument])
                    changed = True
    return changed


def _has_no_alias(accesses: BufferAccesses, buffer: Value) -> bool:
    return buffer not in accesses.handed_on or all(
        user.name in ("func.return", WITNESS) or user.has(SHAPE_QUERY) or linalg.is_structured(user)
        for user in buffer.users()
    )


def _pin_carried_buffers(
    function: Operation, region: Region, replaceable: Replaceable, owned: set[Value]
) -> bool:
    """In loops made of branches, each carried tensor gets one buffer, into which edges copy."""
    accesses = BufferAccesses(function, owned)
    inside = (op for block in region.blocks[1:] for top in block.ops for op in top.walk())
    if not any(replaceable(op) and accesses.lifetime(op.result).outlives_trip for op in inside):
        return False
    entry = region.blocks[0]
    for block, edges in incoming_edges(region).items():
        arguments = [a for a in block.args if a in owned]
        pinned = {
            a.index: memref.alloc(Builder(entry, entry.first, function.loc), a.type)
            for a in arguments
        }
        for branch, edge in edges if arguments else ():
            _copy_on_edge(region, branch, edge, pinned)
    return True


def _copy_on_edge(region: Region, branch: Operation, edge: int, pinned: dict[int, Value]) -> None:
    successor = branch.successors[edge]
    detour = region.append(Block(argument.type for argument in successor.args))
    branch.successors = [*branch.successors[:edge], detour, *branch.successors[edge + 1 :]]
    builder, passed = Builder(detour, None, branch.loc), list(detour.args)
    # One of the buffers may hold what another is to get.
    for index in list(pinned)[1:]:
        staged = memref.alloc(builder, passed[index].type)
        builder.op("memref.copy", [passed[index], staged])
        passed[index] = staged
    for index, buffer in pinned.items():
        builder.op("memref.copy", [passed[index], buffer])
        passed[index] = buffer
    builder.op("cf.br", passed, successors=[successor])


def hoist_allocations(function: Operation, replaceable: Replaceable) -> None:
    """Allocate once, outside sequential loops, what no trip hands on to the next."""
    nested = [op for op in function.walk() if replaceable(op) and op.parent_op is not function]
    if not nested:
        return
    accesses = BufferAccesses(function)
    for op in nested:
        lifetime, outermost = accesses.lifetime(op.result), None
        for outer in op.ancestors() if not lifetime.outlives_trip else ():
            if outer is function or is_parallel(outer):
                break
            if not all(is_available(size, outer) for size in op.operands):
                break
            outermost = outer if repeats(outer) else outermost
        if outermost is not None:
            op.move_before(views.passing_point(outermost))
