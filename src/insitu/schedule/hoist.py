"""Hoisting: what a loop reads and writes back in every iteration becomes a value that it carries.

    scf.for ... iter_args(%t = %c) {          %r = scf.for ... iter_args(%v = read %c[i]) {
      %v = read %t[i]                   =>      scf.yield f(%v)
      scf.yield (write f(%v), %t[i])          }
    }                                         write %r, %c[i]

The place is then touched even if the loop does not run, so it has to exist, as that of a tile does.
"""

from __future__ import annotations

from ..analysis.effects import is_speculatable, own_effects
from ..ir import PURE, Operation, TensorType, Value
from .accesses import READS, WRITES, access
from .buffers import may_overlap
from .nest import Refusal

_MOST_DEPTH = 6


def hoist_transfers(loop: Operation) -> None:
    if loop.name != "scf.for":
        raise Refusal("hoist from", loop, "it is not an scf.for")
    for argument in loop.body.args[1:]:
        if isinstance(argument.type, TensorType):
            _hoist_from_tensor(loop, argument)
    for write in loop.body.ops:
        if write.name in WRITES and not write.results:
            _hoist_from_buffer(loop, write)


def _hoist_from_tensor(loop: Operation, argument: Value) -> None:
    position = argument.index - 1
    end, result = loop.body.terminator, loop.results[position]
    write = end.operands[position].op
    if write is None or write.name not in WRITES or write.operands[1] is not argument:
        return
    reads = [user for user in argument.users() if user is not write]
    if len(reads) != 1 or len(write.result.uses) != 1 or not _free_pair(loop, reads[0], write):
        return
    read, slot = reads[0], loop.span("initArgs")[position]
    initial = loop.operands[slot]
    read.result.replace_uses(argument)
    read.set_operand(0, initial)
    read.move_before(loop)
    loop.set_operand(slot, read.result)
    end.set_operand(position, write.operands[0])
    write.move_after(loop)
    result.replace_uses(write.result)
    write.set_operand(0, result)
    write.set_operand(1, initial)
    argument.type = result.type = read.result.type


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
    if loop.defines(buffer) or not _free_pair(loop, read, write):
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
    needed: dict[Operation, None] = {}
    operands = [*read.operands[1:], *write.operands[2:]]
    if not all(_is_invariant(loop, operand, needed, _MOST_DEPTH) for operand in operands):
        return False
    for op in needed:
        op.move_before(loop)
    return True


def _is_invariant(loop: Operation, value: Value, needed: dict[Operation, None], depth: int) -> bool:
    if value.block is not loop.body:
        return True
    op = value.op
    if op is None or not depth or op.regions or not op.has(PURE) or not is_speculatable(op):
        return False
    if not all(_is_invariant(loop, operand, needed, depth - 1) for operand in op.operands):
        return False
    needed[op] = None
    return True
