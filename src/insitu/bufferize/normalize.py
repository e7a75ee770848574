"""Rewrites on tensors that keep every value and leave fewer conflicts."""

from __future__ import annotations

from ..analysis.accesses import is_buffer, repeats
from ..analysis.channels import branch_channels, channels_of, remove_channels
from ..analysis.dying import dying_input
from ..analysis.effects import is_pure
from ..analysis.indices import LinearForms
from ..dialects import linalg, scf, tensor
from ..dialects.common.slices import Slice, constant_int, dim_query, index_value, merge
from ..ir import (
    CARRIER,
    FOR_LOOP,
    PURE,
    SHAPE_QUERY,
    SLICE,
    VIEW,
    WRAPPER,
    Block,
    Builder,
    Operation,
    Region,
    Value,
    is_unranked,
)
from ..ir.dominance import is_available, reverse_postorder
from ..ir.rewrite import rewrite
from .copies.guards import FARTHEST_MOVE, holds_between
from .effects import Effects, effects_on_tensors, is_shaped, is_tensor, updated_operand
from .options import Options
from .scope import is_sequential_loop

_MOST_USES = 64  # Bounds the work for each read that is moved.
# Ops that have no form on buffers.
COMPOSITES = ("linalg.pack", "linalg.unpack", "tensor.bitcast", "tensor.gather", "tensor.scatter")


def normalize(function: Operation, options: Options) -> None:
    composites = set(filter(options.selects, COMPOSITES)) & {op.name for op in function.walk()}
    if composites:
        from ..lowering.stages import decompose_only  # Slow to import.

        decompose_only(function, composites)
    drop_unreachable_blocks(function)
    ops = function.walk()
    rewrite(function, _REWRITES)
    for op in ops:
        if op.name == "linalg.fill" and op.parent is not None:
            _fill_early(op)
    drop_fixed_carriers(function)


def drop_unreachable_blocks(function: Operation) -> None:
    for op in function.walk():
        for region in op.regions if op.parent or op is function else ():
            if len(region.blocks) > 1:
                from ..simplify.dead_code import remove_unreachable_blocks  # Slow to import.

                remove_unreachable_blocks(region)


def select_to_if(select: Operation) -> Operation:
    builder = Builder.before(select)
    choice = scf.build_if(builder, select.operands[0], [select.result.type])
    for region, value in zip(choice.regions, select.operands[1:]):
        builder.inside(region.blocks[0]).op("scf.yield", [value])
    select.replace_with(choice.results)
    return choice


def drop_fixed_carriers(parent: Operation) -> None:
    """Stop loops and branches from carrying a tensor or buffer that is always the same."""
    for region in parent.regions:
        for op in (op for block in region.blocks for op in block.ops if op.regions):
            drop_fixed_carriers(op)
            if is_sequential_loop(op):
                _drop_unchanged(op)
            if op.has(CARRIER):
                _drop_outer(op)
        if len(region.blocks) > 1:
            _forward_fixed_arguments(region)


def _split_empty(_: Builder, op: Operation) -> None:
    """Give each op that writes an undefined tensor its own, made where it is needed."""
    for user, position in list(op.result.uses):
        is_sliced = user.has(SLICE) or (user.name in tensor.SLICE_INSERTIONS and position)
        if is_sliced or user.has(SHAPE_QUERY):
            continue
        if dying := _dying_input(user, position):
            user.set_operand(position, dying)
            continue
        anchor = user
        for outer in user.ancestors():
            if outer.body is op.block or outer.defines(op.result):
                break
            # An allocation of dynamic size is on the heap, so it stays out of loops.
            if outer.has(WRAPPER) or (op.operands and repeats(outer)):
                anchor = outer
        if anchor is not op.next or len(op.result.uses) > 1:
            user.set_operand(position, Builder.before(anchor).insert(op.clone()).result)
    if not op.result.uses:
        op.erase()


def _dying_input(op: Operation, position: int) -> Value | None:
    """An input that a taught op can overwrite elementwise, in place of its empty destination.

    A linalg op keeps its destination, since `copies/forwarding/` can later move the input there.
    """
    effects = Effects() if linalg.is_structured(op) else effects_on_tensors(op)
    if (update := effects.update_of(position)) is None or update.part:
        return None
    in_step = [i for i in effects.in_step_with(position) if not effects.update_of(i)]
    others = [value for i, value in enumerate(op.operands) if i not in in_step]
    candidates = (
        value
        for value in (op.operands[i] for i in in_step)
        if value.op and value.block is op.block and value not in others
        if not (value.op.has(VIEW) or effects_on_tensors(value.op).constant)
    )
    return dying_input(op, op.operands[position], candidates)


def _drop_unchanged(op: Operation) -> None:
    """A loop does not need to own a tensor that it passes on as it came."""
    channels = list(channels_of(op))
    unchanged = []
    for channel in channels[: len(op.operands)] if op.name == "scf.while" else channels:
        argument, ((_, position), (end, index)) = channel.values[-1], channel.sources
        passed = end.operands[index]
        if op.name == "scf.while" and passed.op is None and passed.block is end.block:
            passed = op.body.terminator.operands[passed.index + 1]
        if is_shaped(argument) and passed is argument:
            for value in channel.values:
                value.replace_uses(op.operands[position])
            unchanged.append(channel)
    remove_channels(unchanged)


def _drop_outer(op: Operation) -> None:
    """Nor does a result pass through an op if it is always one buffer from outside."""
    fixed = []
    for channel in channels_of(op):
        passed, *others = {user.operands[position] for user, position in channel.sources} or [None]
        if passed and is_buffer(passed) and not others and not op.defines(passed):
            for value in channel.values:
                value.replace_uses(passed)
            fixed.append(channel)
    remove_channels(fixed)


def _measure_outside(_: Builder, op: Operation) -> None:
    """A size of a loop's argument that every trip keeps is that of its operand.

    scf.for iter_args(%a = %x) {            %n = tensor.dim %x
      %n = tensor.dim %a              =>    scf.for iter_args(%a = %x) {
      scf.yield tensor.empty(%n) }            scf.yield tensor.empty(%n) }
    """
    argument, axis = op.operands[0], constant_int(op.operands[1])
    loop = argument.block.owner
    is_carried = argument.op is None and loop.has(FOR_LOOP)
    if not is_carried or is_unranked(argument.type) or axis not in range(argument.type.rank):
        return
    made = _first_producer(loop.body.terminator.operands[argument.index - 1])
    if made is None or made.name not in ("tensor.empty", "tensor.generate"):
        return
    size = merge(made.result.type.shape, made.operands)[axis or 0]
    if dim_query(size) == (argument, axis):
        builder, init = Builder.before(loop), loop.operands[argument.index - len(loop.body.args)]
        outside = builder.value("tensor.dim", [init, index_value(builder, axis or 0)])
        for user in argument.users():
            if user.name == "tensor.dim" and constant_int(user.operands[1]) == axis:
                user.replace_with([outside])


def _read_own_tile(_: Builder, insertion: Operation) -> None:
    """A thread that reads its own tile of a shared tensor's initial value may read it there.

    scf.forall shared_outs(%o = %x) {             scf.forall shared_outs(%o = %x) {
      %t = extract_slice %x[%i]             =>      %t = extract_slice %o[%i]
      parallel_insert_slice f(%t) into %o[%i] }     parallel_insert_slice f(%t) into %o[%i] }
    """
    shared, slice = insertion.operands[1], Slice.of(insertion)
    loop = shared.block.owner
    initial = loop.operands[shared.index - len(loop.body.args)]
    for op in loop.body.ops if _is_one_for_each_thread(slice, loop) else ():
        if op.name == "tensor.extract_slice" and (op.operands[0], Slice.of(op)) == (initial, slice):
            op.set_operand(0, shared)


def _is_one_for_each_thread(slice: Slice, loop: Operation) -> bool:
    """Whether each counter moves the slice along an axis by at least its own width."""
    forms = LinearForms()
    widths = {
        counter: (factor, constant_int(size))
        for offset, size, stride in zip(*slice)
        if len(terms := forms(offset).terms) == 1 and constant_int(stride) == 1
        for counter, factor in terms.items()
    }
    for counter, step in zip(loop.body.args, scf.forall_bounds(loop)[2]):
        factor, width = widths.get(counter, (0, None))
        if width is None or factor * (constant_int(step) or 0) < max(width, 1):
            return False
    return True


def _read_early(_: Builder, op: Operation) -> None:
    """Read an element before the update that would otherwise have to preserve it."""
    source, block = op.operands[0], op.block
    if len(source.uses) > _MOST_USES:
        return
    updates = [
        user
        for user, position in source.uses
        if user.parent is block
        and user.is_before(op)
        and effects_on_tensors(user).update_of(position)
    ]
    first = min(updates, key=lambda user: user.order, default=None)
    is_ready = first is not None and all(is_available(value, first) for value in op.operands)
    if first and is_ready and holds_between(first, op, _cannot_stop):
        op.move_before(first)


def _cannot_stop(op: Operation) -> bool:
    """Whether it surely does not end the program, as a check of the indices would."""
    return all(inner.has(PURE) or inner.definition.effects for inner in op.walk())


def _fill_early(op: Operation) -> None:
    """Fill a tensor before the parts that go into it are computed, so that they can be there.

    %part = linalg.add ...                  %whole = linalg.fill ...
    %whole = linalg.fill ...          =>    %part = linalg.add ...
    insert_slice %part into %whole          insert_slice %part into %whole
    """
    if not op.results or not (empty := op.operands[1].defined_by("tensor.empty")):
        return
    first, whole = op, op.result
    while len(whole.uses) == 1:
        ((user, position),) = whole.uses
        if user.name != "tensor.insert_slice" or not position or user.parent is not op.parent:
            break
        start, whole = _first_producer(user.operands[0]), user.result
        if start and start.parent is op.parent and start.is_before(first):
            needed = (op.operands[0], *empty.operands)
            first = start if all(is_available(value, start) for value in needed) else first
    if first is not op and len(empty.result.uses) == 1 and empty.parent is op.parent:
        empty.move_before(first)
        op.move_before(first)


def _first_producer(value: Value) -> Operation | None:
    """The op that makes the buffer of `value`, if every update on the way is in place."""
    for _ in range(FARTHEST_MOVE):
        if value.op is None or (position := updated_operand(value)) is None:
            break
        value = value.op.operands[position]
    return value.op


def _update_conditionally(_: Builder, op: Operation) -> None:
    """`select(c, update(t), t)` becomes `if c then update(t) else t`."""
    condition, *values = op.operands
    if is_tensor(condition) or not is_tensor(op.result):
        return
    for side in (0, 1):
        if chain := _updates_between(values[1 - side], values[side], op.block):
            end = select_to_if(op).regions[side].blocks[0].terminator
            for update in chain:
                update.move_before(end)
            return


def _updates_between(old: Value, new: Value, block: Block) -> list[Operation]:
    """The ops that turn `old` into `new` and serve nothing else, in order."""
    chain = []
    while new is not old:
        op = new.op
        if op is None or op.parent is not block or len(new.uses) > 1 or len(op.results) > 1:
            return []
        updates = effects_on_tensors(op).updates
        if len(updates) != 1 or updates[0].required or not is_pure(op):
            return []
        chain.append(op)
        new = op.operands[updates[0].operand]
    return chain[::-1]


def _unwrap_masked_write(_: Builder, op: Operation) -> None:
    """A masked write to a tensor becomes a write with a mask operand, which has no region."""
    write = op.body.first
    if write is None or not any(map(is_tensor, op.results)):
        return
    end = op.body.terminator
    if write.name == "vector.transfer_write" and write.optional("mask") is None:
        write.set_group("mask", [op.operands[0]])
        write.move_before(op)
    if op.body.first is end:
        op.replace_with(list(end.operands))


def _forward_fixed_arguments(region: Region) -> None:
    """Drop the block arguments that are the same tensor or buffer on every edge."""
    channels = {c.values[0]: c for c in branch_channels(region) if is_shaped(c.values[0])}
    fed = {use: channel.values[0] for channel in channels.values() for use in channel.sources}
    # Earlier blocks first, so that no use is moved along a chain of arguments.
    order = (argument for block in reverse_postorder(region) for argument in block.args)
    pending, fixed = [argument for argument in order if argument in channels][::-1], []
    while pending:
        argument = pending.pop()
        if argument in channels:
            passed = {op.operands[i] for op, i in channels[argument].sources} - {argument}
            if len(passed) == 1:
                pending += [fed[use] for use in argument.uses if use in fed]
                argument.replace_uses(passed.pop())
                fixed.append(channels.pop(argument))
    remove_channels(fixed)


_REWRITES = {
    "tensor.empty": _split_empty,
    "tensor.parallel_insert_slice": _read_own_tile,
    "tensor.dim": _measure_outside,
    "tensor.extract": _read_early,
    "arith.select": _update_conditionally,
    "vector.mask": _unwrap_masked_write,
}
