"""Chooses the destinations of ops that are about to be tiled.

    %r = linalg.add ins(%t, %y) outs(%empty)     =>    %r = linalg.generic ins(%y) outs(%t)

Once an op is a loop over tiles, bufferization cannot tell that it reads an input only where it
writes. So it is given the input that `analysis/dying.py` finds, before it is tiled.
"""

from __future__ import annotations

from collections.abc import Callable, Container

from ..analysis.dying import dies_at, dying_input, has_own_storage, is_read_only
from ..dialects import arith, linalg
from ..dialects.common.slices import Slice
from ..ir import Builder, Operation, Value
from ..ir.bodies import copy_body
from ..ir.dominance import is_available
from ..schedule.fuse import compute_before
from ..schedule.fuse_elementwise import computes_nothing, is_elementwise, splat_of
from ..schedule.nest import Nest, axes, plain_axes, with_operands
from ..schedule.shaped import empty_like, erase_unused, have_one_shape, replace
from .footprint import may_reach, size_in_bytes, storage_of
from .groups import Group, Member
from .registers import MOST_PROMOTED_BYTES
from .traits import is_vectorizable


def choose_destination(nest: Nest, fused: Container[Operation] = ()) -> Operation:
    """Let an elementwise op overwrite an input that dies at it, or else storage of its own.

    The ops in `fused` are to run inside its loops. Returns what stands for the op.
    """
    op, position = nest.op, nest.input_count
    if len(op.results) != 1 or nest.reads(position) or not nest.covers(position):
        return op
    output = op.operands[position]
    is_undefined = bool(output.defined_by("tensor.empty"))
    is_free = not is_undefined and output not in nest.inputs and not is_read_only(output)
    if is_free and dies_at(output, op, fused):
        return op
    replaced = None if fused else _replaced_slice(nest)
    reads = list(zip(nest.inputs, nest.maps))
    candidates = (
        value
        for value in sorted(nest.inputs, key=lambda value: value is not replaced)
        if all(map is nest.maps[position] for other, map in reads if other is value)
        if value is output or (is_undefined and (value is replaced or is_temporary(value, op)))
    )
    if dying := dying_input(op, output, candidates, fused):
        return in_place(nest, nest.inputs.index(dying))
    if not is_undefined:
        op.set_operand(position, empty_like(Builder.before(op), output))
        erase_unused([output])
    return op


def is_temporary(value: Value, user: Operation) -> bool:
    """Whether the user's result had better keep the value's storage."""
    maker = storage_of(value).op
    is_assembled = maker is not None and not linalg.is_structured(maker)
    stays_in_registers = is_assembled and size_in_bytes(value) <= MOST_PROMOTED_BYTES
    return not stays_in_registers and has_own_storage(value, user)


def _replaced_slice(nest: Nest) -> Value | None:
    """The input `x[box]` of `x[box] = f(x[box])`, if no other input is a part of `x`."""
    if len(uses := list(nest.op.result.uses)) != 1:
        return None
    if nest.op.body.terminator.operands[0].defined_by("arith.select"):
        return None  # In place, LLVM makes a masked store of it, which may cost more than a copy.
    insertion, position = uses[0]
    if insertion.name != "tensor.insert_slice" or position:
        return None
    slices = filter(None, (value.defined_by("tensor.extract_slice") for value in nest.inputs))
    parts = {op for op in slices if op.operands[0] is insertion.operands[1]}
    if len(parts) != 1 or (part := parts.pop()).parent is not nest.op.parent:
        return None
    is_same = Slice.of(part) == Slice.of(insertion)
    return part.result if is_same and not is_read_only(part.operands[0]) else None


def tile_rows(
    group: Group, rows: list[int], tile: Callable[[Group], list[Group]], long_bytes: int
) -> list[Group]:
    """Tile a chain of ops along `rows`, with a destination that spares it the most storage."""
    if Nest(group[-1].op).reductions:
        return tile(group)
    op = choose_destination(Nest(group[-1].op), {member.op for member in group})
    group = [*group[:-1], group[-1]._replace(op=op)]
    reads = _reuse_input(group, rows)
    pieces = tile(group)
    for piece in pieces:
        if reads:
            _read_from_destination(piece, reads)
        else:
            _compute_in_destination(piece, long_bytes)
    return pieces


def _reuse_input(group: Group, rows: list[int]) -> list[tuple[int, int]]:
    """Make the destination an input that dies in the chain, if each row needs only its own row of
    that. Returns where the members read it."""
    root, ops = group[-1], [member.op for member in group]
    dest = root.op.operands[-1]
    if not dest.defined_by("tensor.empty"):
        return []

    def row_axes(member: Member, position: int) -> list[int | None]:
        found = plain_axes(Nest(member.op).maps[position])
        return [found.get(member.loops[row]) for row in rows]

    def reads_of(value: Value) -> list[tuple[int, int]]:
        return [
            (place, i)
            for place, op in enumerate(ops)
            for i, v in enumerate(op.operands)
            if v is value
        ]

    candidates = (
        value
        for value in dict.fromkeys(value for op in ops for value in op.operands)
        if value.type is dest.type and value.op not in ops and is_temporary(value, root.op)
        if have_one_shape(value, dest)
        if all(row_axes(group[place], i) == row_axes(root, -1) for place, i in reads_of(value))
    )
    if (dying := dying_input(root.op, dest, candidates)) is None:
        return []
    reads = reads_of(dying)
    root.op.set_operand(len(root.op.operands) - 1, dying)
    erase_unused([dest])
    return reads


def _read_from_destination(piece: Group, reads: list[tuple[int, int]]) -> None:
    """The rows that the loop has yet to write still hold the input."""
    dest = piece[-1].op.operands[-1]
    views = [piece[place].op.operands[position] for place, position in reads]
    ops = [view.op for view in (*views, dest) if view.op]
    first = min(ops, key=lambda op: op.order)
    compute_before([dest], first)
    for view in dict.fromkeys(views):
        view.replace_uses(dest)
    erase_unused(views)


def _compute_in_destination(piece: Group, long_bytes: int) -> None:
    """A long row that the last op only finishes, as a softmax divides, needs no other storage."""
    root = Nest(piece[-1].op)
    dest, ops = root.outputs[0], [member.op for member in piece]
    is_short = not may_reach(dest, long_bytes)
    if root.reads(-1) or dest.op is None or is_short:
        return
    for index, (operand, map) in enumerate(zip(root.inputs, root.maps)):
        op = operand.op
        if op not in ops or operand.type is not dest.type or map is not root.maps[-1]:
            continue
        blank = op.operands[-1]
        is_ready = all(is_available(value, op) for value in dest.op.operands)
        if is_ready and blank.defined_by("tensor.empty") and root.inputs.count(operand) == 1:
            if op.is_before(dest.op):
                dest.op.move_before(op)
            op.set_operand(len(op.operands) - 1, dest)
            erase_unused([blank])
            piece[-1] = piece[-1]._replace(op=in_place(root, index))
            return


def own_accumulators(op: Operation) -> list[Operation]:
    """Give a reduction a fill or broadcast of its own for each that it shares, and for a splat."""
    builder, made = Builder.before(op), []
    for position in op.span("outputs"):
        initial = op.operands[position]
        is_shared = len(initial.uses) > 1 or initial.block is not op.parent
        if splat := splat_of(initial):
            scalar = arith.constant(builder, splat.splat())
            own = linalg.fill(builder, scalar, empty_like(builder, initial))
        elif is_shared and (filler := filler_of(initial)):
            dest = empty_like(builder, initial)
            own = with_operands(builder, filler.op, [*filler.inputs, dest])
        else:
            continue
        op.set_operand(position, own.result)
        erase_unused([initial])
        made.append(own)
    return made


def filler_of(value: Value) -> Nest | None:
    """The fill, broadcast or copy that makes a tensor."""
    op = value.op
    if op is None or not linalg.is_structured(op) or not computes_nothing(op):
        return None
    nest = Nest(op)
    is_plain = is_elementwise(nest) and is_vectorizable(nest) and None not in map(axes, nest.maps)
    return nest if is_plain and not nest.reads(nest.input_count) else None


def in_place(nest: Nest, index: int) -> Operation:
    """The op with one input as its destination, read through the body's output argument."""
    op, source = nest.op, (nest.inputs[index], nest.maps[index])
    kept = [i for i, read in enumerate(zip(nest.inputs, nest.maps)) if read != source]

    def body(inside: Builder, arguments: list[Value]) -> list[Value]:
        mapping = dict.fromkeys(op.body.args[: nest.input_count], arguments[-1])
        mapping.update(zip((op.body.args[i] for i in kept), arguments))
        return copy_body(inside, op.body, mapping)

    inputs, maps = [op.operands[i] for i in kept], [nest.maps[i] for i in (*kept, index)]
    updated = linalg.build_generic(
        Builder.before(op), inputs, [op.operands[index]], maps, nest.iterators, body
    )
    replace(op, updated.results)
    return updated
