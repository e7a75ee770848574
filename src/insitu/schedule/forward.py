"""Forwarding: values that vectorized ops pass through tensors go from op to op instead.

read(write(%v, %t[i]), [i])                       =>  %v
write(%w, write(%v, %t[i]), [i])                  =>  write(%w, %t[i])
read(slice(%t, o), [i])                           =>  read(%t, [o + i])
insert(write(%v, slice(%t, o), [i]) into %t, o)   =>  write(%v, %t[o + i])
"""

from __future__ import annotations

from ..dialects import affine
from ..dialects.common.slices import Index, Slice, constant_int, index_value
from ..ir import SLICE, Builder, Operation, Value
from .accesses import READS, WRITES, Access, access, redirect
from .shaped import erase_unused, keeps_rank, replace


def forward_transfers(root: Operation) -> None:
    ops = root.walk()
    for op in ops:
        if op.parent is not None and (op.name in READS or op.name in WRITES):
            _forward(op)
    # Only now, since an access through a slice no longer matches one that goes past it.
    for op in ops:
        if op.parent is None:
            continue
        if op.name in READS:
            _read_past_slices(op)
        elif op.name == "tensor.insert_slice":
            _write_past_slice(op)


def _forward(op: Operation) -> None:
    this = access(op)
    write = this and this.base.defined_by(*WRITES)
    earlier = write and access(write)
    if not this or not earlier or earlier.place != this.place:
        return
    if op.name in READS:
        replace(op, [earlier.value])
    elif len(this.base.uses) == 1:
        redirect(op, earlier.base, this.indices)
        erase_unused([this.base])


def _plain_slice(value: Value, user: Operation) -> Operation | None:
    """Slices in outer blocks stay: they tell the bufferizer which region a whole loop touches."""
    view = value.defined_as(SLICE)
    if view is None or view.parent is not user.parent or not keeps_rank(view):
        return None
    return view if all(stride == 1 for stride in view.props["static_strides"]) else None


def _move_past(op: Operation, this: Access, view: Operation) -> None:
    builder = Builder.before(op)
    indices = [_sum(builder, *terms) for terms in zip(Slice.of(view).offsets, this.indices)]
    redirect(op, view.operands[0], indices)
    erase_unused([this.base, *this.indices])


def _sum(builder: Builder, offset: Index, index: Value) -> Value:
    if offset == 0:
        return index
    if constant_int(index) == 0:
        return index_value(builder, offset)
    return index_value(builder, affine.add(builder, offset, index))


def _read_past_slices(op: Operation) -> None:
    while (view := _plain_slice(op.operands[0], op)) and (this := access(op)):
        _move_past(op, this, view)


def _write_past_slice(insert: Operation) -> None:
    source, dest = insert.operands[:2]
    write = source.op
    if write is None or write.name not in WRITES or len(source.uses) != 1:
        return
    this = access(write)
    view = _plain_slice(this.base, insert) if this else None
    if this and view and view.operands[0] is dest and Slice.of(view) == Slice.of(insert):
        write.move_before(insert)
        _move_past(write, this, view)
        replace(insert, write.results)
