"""Hoisting: what a loop reads and writes back in every iteration becomes a value that it carries.

    scf.for ... iter_args(%t = %c) {          %r = scf.for ... iter_args(%v = read %c[i]) {
      %v = read %t[i]                   =>      scf.yield f(%v)
      scf.yield (write f(%v), %t[i])          }
    }                                         write %r, %c[i]

The place is then touched even if the loop does not run, so it has to exist, as that of a tile does.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence

from ..analysis.effects import effects_of, is_speculatable, own_effects
from ..analysis.indices import Prover
from ..dialects.common.slices import Slice, folded
from ..dialects.vector.building import combine
from ..ir import PURE, Builder, Operation, TensorType, Value, VectorType
from .accesses import READS, WRITES, access
from .aliasing import may_overlap
from .combiners import Combiner
from .loops import is_scf_for
from .nest import Refusal
from .shaped import erase_unused

_MOST_DEPTH = 6


def hoist_transfers(loop: Operation) -> None:
    if not is_scf_for(loop):
        raise Refusal("hoist from", loop, "it is not an scf.for")
    for argument in loop.body.args[1:]:
        if isinstance(argument.type, TensorType):
            _hoist_from_tensor(loop, argument)
    for write in loop.body.ops:
        if write.name in WRITES and not write.results:
            _hoist_from_buffer(loop, write)


def hoist_subsets(loop: Operation, buffers: bool = True) -> None:
    """As `hoist_transfers`, after doing the same for slices that are taken and put back."""
    for argument in loop.body.args[1:]:
        while isinstance(argument.type, TensorType) and _hoist_slice(loop, argument):
            pass
        if isinstance(argument.type, TensorType):
            _hoist_from_tensor(loop, argument)
    if buffers:
        hoist_transfers(loop)


def always_runs(loop: Operation) -> bool:
    prover = Prover()
    lower, upper = map(prover.form, loop.operands[:2])
    return not loop.props["unsignedCmp"] and prover.at_least(upper, lower + 1)


def hoist_reads(loop: Operation) -> None:
    """Reads of one place that nothing in the loop may write."""
    effects = effects_of(loop)
    written = {*effects.writes, *effects.frees}
    for read in loop.body.ops if not effects.unknown else ():
        if read.name == "vector.transfer_read":
            base = read.operands[0]
            buffers = () if isinstance(base.type, TensorType) else written
            if not any(may_overlap(base, w) for w in buffers) and _move_out(loop, read.operands):
                read.move_before(loop)


def hoist_broadcasts(loop: Operation) -> None:
    """Carry the part that each iteration extracts, instead of the broadcast that it yields."""
    end = loop.body.terminator
    for position, argument in enumerate(loop.body.args[1:]):
        spread, users = end.operands[position].defined_by("vector.broadcast"), argument.users()
        if spread is None or len(users) != 1 or users[0].name != "vector.extract":
            continue
        part, slot, result = users[0], loop.span("initArgs")[position], loop.results[position]
        if part.parent is not loop.body or part.result.type is not spread.operands[0].type:
            continue
        if not _move_out(loop, part.operands[1:]):
            continue
        initial, builder, uses = loop.operands[slot], Builder.after(loop), list(result.uses)
        _carry(loop, argument, part, spread.operands[0])
        whole = builder.value("vector.broadcast", [result], initial.type)
        if not always_runs(loop):
            predicate = "ult" if loop.props["unsignedCmp"] else "slt"
            ran = builder.value("arith.cmpi", loop.operands[:2], predicate=predicate)
            whole = builder.value("arith.select", [ran, whole, initial])
        for user, operand in uses:
            user.set_operand(operand, whole)
        erase_unused(spread.results)


def reduce_after(loop: Operation, folds: Iterable[Combiner]) -> None:
    """A loop that folds a vector into what it carries in each step carries the vector instead.

    for { %s = reduce(%v, %s) }   =>   for { %w = add(%w, %v) };  %s = reduce(%w, %s)
    """
    neutral_of, end = {fold.kind: fold.neutral for fold in folds}, loop.body.terminator
    for position, carried in enumerate(loop.body.args[1:]):
        fold = end.operands[position].defined_by("vector.multi_reduction")
        if not fold or fold.parent is not loop.body or fold.operands[1] is not carried:
            continue
        if len(carried.uses) != 1 or len(fold.result.uses) != 1:
            continue
        terms, kind, result = fold.operands[0], fold.props["kind"], loop.results[position]
        assert isinstance(terms.type, VectorType)
        slot = loop.span("initArgs")[position]
        initial: Value = loop.operands[slot]
        loop.set_operand(slot, neutral_of[kind](Builder.before(loop), terms.type))
        carried.type = result.type = terms.type
        end.set_operand(position, combine(Builder.before(fold), kind, carried, terms))
        result.replace_uses(fold.result)
        fold.set_operands([result, initial])
        fold.move_after(loop)


def _hoist_slice(loop: Operation, argument: Value) -> bool:
    insert = loop.body.terminator.operands[argument.index - 1].defined_by("tensor.insert_slice")
    view = insert and _sole_reader(argument, insert)
    if not (insert and view and view.name == "tensor.extract_slice" and view.parent is loop.body):
        return False
    boxes = ([*map(folded, itertools.chain(*Slice.of(op)))] for op in (view, insert))
    if not operator.eq(*boxes) or view.result.type is not insert.operands[0].type:
        return False
    if not _move_out(loop, [*view.operands[1:], *insert.operands[2:]]):
        return False
    _carry_between(loop, argument, view, insert)
    return True


def _sole_reader(argument: Value, write: Operation) -> Operation | None:
    """The one other user of an argument that `write` updates for the next iteration alone."""
    if write.operands[1] is not argument or len(write.result.uses) != 1:
        return None
    reads = [user for user in argument.users() if user is not write]
    return reads[0] if len(reads) == 1 and len(argument.uses) == 2 else None


def _carry(loop: Operation, argument: Value, read: Operation, yielded: Value) -> None:
    """Make the loop carry what `read` takes from its argument."""
    position = argument.index - 1
    slot = loop.span("initArgs")[position]
    loop.body.terminator.set_operand(position, yielded)
    read.set_operand(0, loop.operands[slot])
    read.result.replace_uses(argument)
    read.move_before(loop)
    loop.set_operand(slot, read.result)
    argument.type = loop.results[position].type = read.result.type


def _carry_between(loop: Operation, argument: Value, read: Operation, write: Operation) -> None:
    result = loop.results[argument.index - 1]
    _carry(loop, argument, read, write.operands[0])
    write.move_after(loop)
    result.replace_uses(write.result)
    write.set_operand(0, result)
    write.set_operand(1, read.operands[0])


def _hoist_from_tensor(loop: Operation, argument: Value) -> None:
    write = loop.body.terminator.operands[argument.index - 1].defined_by(*WRITES)
    read = write and _sole_reader(argument, write)
    if write and read and _free_pair(loop, read, write):
        _carry_between(loop, argument, read, write)


def _hoist_from_buffer(loop: Operation, write: Operation) -> None:
    buffer, touching = write.operands[1], []
    for op in loop.walk()[1:]:
        effects = own_effects(op)
        touched = (*effects.reads, *effects.writes, *effects.frees)
        if effects.unknown or any(may_overlap(buffer, other) for other in touched):
            touching.append(op)
    if len(touching) != 2 or touching[1] is not write or touching[0].operands[:1] != [buffer]:
        return
    read, end = touching[0], loop.body.terminator
    if not _free_pair(loop, read, write):
        return
    read.result.replace_uses(loop.body.add_arg(read.result.type))
    read.move_before(loop)
    loop.set_operands([*loop.operands, read.result])
    end.set_operands([*end.operands, write.operands[0]])
    write.move_after(loop)
    write.set_operand(0, loop.add_result(read.result.type))


def _free_pair(loop: Operation, read: Operation, write: Operation) -> bool:
    """If the two access one place that the loop does not vary, move its definition out."""
    if read.name not in READS or read.parent is not loop.body or write.parent is not loop.body:
        return False
    first, second = access(read), access(write)
    if first is None or second is None or first.place != second.place:
        return False
    is_carried = isinstance(first.base.type, TensorType)
    return _move_out(loop, [*read.operands[is_carried:], *write.operands[2:]])


def _move_out(loop: Operation, operands: Sequence[Value]) -> bool:
    """If the loop varies none of these values, move what computes them in front of it."""
    needed: dict[Operation, None] = {}
    if not all(_is_invariant(loop, operand, needed, _MOST_DEPTH) for operand in operands):
        return False
    for op in needed:
        op.move_before(loop)
    return True


def _is_invariant(loop: Operation, value: Value, needed: dict[Operation, None], depth: int) -> bool:
    if value.block is not loop.body:
        return True
    op = value.op
    if op is None or not depth or op.regions or not op.has(PURE):
        return False
    if op.name != "memref.subview" and not is_speculatable(op):
        return False
    if not all(_is_invariant(loop, operand, needed, depth - 1) for operand in op.operands):
        return False
    needed[op] = None
    return True
