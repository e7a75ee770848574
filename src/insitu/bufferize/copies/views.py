"""Putting one buffer in the place of another whose layout differs."""

from __future__ import annotations

import math
from collections.abc import Collection
from itertools import accumulate, islice, pairwise
from operator import mul
from typing import NamedTuple

from ...analysis import parts
from ...analysis.accesses import Access, BufferAccesses, Location
from ...analysis.effects import is_speculatable
from ...dialects import linalg, memref
from ...dialects.common.reshapes import Reassociation, grouping
from ...dialects.insitu import PREFETCH, WITNESS
from ...ir import (
    PURE,
    UNINITIALIZED,
    VIEW,
    WRAPPER,
    Builder,
    MemRefType,
    Operation,
    Type,
    Use,
    Value,
    is_unranked,
)
from ...ir.dominance import is_available
from ...ir.layouts import strided_layout
from . import layouts

Reshaping = list[tuple[MemRefType, Reassociation]]  # Each step's type and groups.

_TAKE_ANY_LAYOUT = frozenset(
    """
    memref.load memref.store memref.copy memref.dim memref.rank memref.dealloc affine.load
    affine.store linalg.softmax shape.shape_of vector.transfer_read vector.transfer_write
    """.split()  # noqa: SIM905
) | {WITNESS, PREFETCH}
_MOST_OPS_HOISTED = 64
MOST_COMPARISONS = 256  # Bounds the work for one buffer that is replaced.


def _view_type(user: Operation, source: Type) -> Type | None:
    """What `user` gives for another type of its source, if it is a view that can follow."""
    if not user.has(VIEW) or not isinstance(source, MemRefType) or not strided_layout(source):
        return None
    # What is unranked may be taken for dense again further on.
    is_bound = is_unranked(user.results[0].type) or user.props.get("alignment")
    return None if is_bound else layouts.view_type(user, source)


class Retyping(NamedTuple):
    types: dict[Value, Type]
    casts: list[tuple[Use, Type]]  # Users that need the type that they had.


def retyping(buffer: Value, type: Type, ignored: Collection[str] = ()) -> Retyping | None:
    """What follows if `buffer` gets another layout, or None if some user cannot take that."""
    found, pending = Retyping({}, []), [(buffer, type)]
    while pending:
        value, type = pending.pop()
        if value.type is type:
            continue
        found.types[value] = type
        for user, position in value.uses:
            if not position and (view := _view_type(user, type)) is not None:
                pending.append((user.result, view))
            elif (
                user.name in _TAKE_ANY_LAYOUT or user.name in ignored or linalg.is_structured(user)
            ):
                continue
            elif layouts.fits(type, value.type):
                found.casts.append(((user, position), value.type))
            else:
                return None
    return found


def retype(changes: Retyping) -> None:
    for value, type in changes.types.items():
        value.type = type
    for (user, position), type in changes.casts:
        builder = Builder.before(passing_point(user))
        user.set_operand(position, memref.cast(builder, user.operands[position], type))


def nearby(accesses: BufferAccesses, place: Location, first: int, last: int) -> list[Access] | None:
    """The accesses at these positions that have to be compared with `place`, unless too many."""
    found = list(islice(accesses.between(place.root, first, last, place.path), MOST_COMPARISONS))
    return found if len(found) < MOST_COMPARISONS else None


def place_of(accesses: BufferAccesses, temporary: Value, seen: Value, target: Location) -> Location:
    """Where `temporary` is if `seen`, which is all of it in any shape, is at `target`."""
    steps = parts.reshape_path(seen, temporary) if accesses.locate(seen).path else parts.WHOLE
    return Location(target.root, parts.extend(target.path, steps))


def substitute(
    accesses: BufferAccesses, temporary: Value, seen: Value, view: Value, place: Location
) -> Value | None:
    """Replace `temporary` such that `seen` becomes `view`, if its users allow that. Returns what
    stands for it, which is at `place`. Its frees go, and so does its allocation."""
    old, maker = temporary.type, temporary.op
    if not (maker and isinstance(view.type, MemRefType) and isinstance(old, MemRefType)):
        return None
    steps: Reshaping | None = []
    if accesses.locate(seen).path:
        is_static = view.type.is_static and old.is_static
        if is_static:
            steps = _reshaping(view.type, old.static_shape)
        else:
            steps = _open_reshaping(view.type, old) if maker.name == "memref.alloc" else None
    if steps is None or view.type.space is not old.space:
        return None
    type = steps[-1][0] if steps else view.type
    if type.rank != old.rank:
        return None
    type = type.with_shape(old.shape)
    changes, hoisted = retyping(temporary, type), ops_to_hoist(view, maker)
    if changes is None or hoisted is None:
        return None
    for op in hoisted:
        op.move_before(maker)
    builder = Builder.before(maker)
    view = memref.cast(builder, _reshape(builder, view, steps, maker), type)
    for access in accesses.of(temporary):
        if access.op.name == "memref.dealloc":
            access.op.erase()
    retype(changes)
    temporary.replace_uses(view)
    accesses.add_view(view, place)
    accesses.relocate(temporary, place)
    if maker.has(UNINITIALIZED):
        maker.erase()
    return view


def users_through_views(buffer: Value) -> list[Operation]:
    """Each view comes before its own users."""
    users = buffer.users()
    for user in users:
        if user.has(VIEW):
            users += user.results[0].users()
    return users


def relies_on_address(buffer: Value) -> bool:
    """Whether an op promises an alignment of it, which its replacement need not have."""
    return any(user.props.get("alignment") for user in users_through_views(buffer))


def passing_point(op: Operation) -> Operation:
    """Where code that prepares the op's operands goes: in front of the op and of its witness."""
    if op.block.owner.has(WRAPPER):
        op = op.block.owner
    prev = op.prev
    return prev if prev and prev.name == WITNESS and prev.props["role"] == "before" else op


def pass_instead(op: Operation, old: Value, new: Value) -> None:
    """Have a terminator and its witness pass `new`, which has the contents of `old`."""
    for user in {op, passing_point(op)}:
        for position, operand in enumerate(user.operands):
            if operand is old:
                user.set_operand(position, new)


def _reshaping(view: MemRefType, shape: tuple[int, ...]) -> Reshaping | None:
    """A collapse and then an expansion that give a static `view` another shape, where needed."""
    old, steps = view.static_shape, []
    if not math.prod(shape):
        return None
    # The finest shape of which both are expansions.
    products = sorted({*accumulate(old, mul)} & {*accumulate(shape, mul)})
    common = [upper // lower for lower, upper in pairwise([1, *products])]
    merged, split = grouping(common, old), grouping(common, shape)
    if merged is None or split is None:
        return None
    if len(merged) < len(old):
        if (collapsed := memref.collapsed_type(view, merged)) is None:
            return None
        steps.append((view := collapsed, merged))
    if len(split) < len(shape):
        if (expanded := memref.expanded_type(view, shape, split)) is None:
            return None
        steps.append((expanded, split))
    return steps


def _open_reshaping(view: MemRefType, old: MemRefType) -> Reshaping | None:
    """Through a single row, since the types do not tell which open sizes belong together."""
    if view.is_static or old.is_static or 0 in (*view.shape, *old.shape):
        return None
    if not layouts.is_dense(view) or not layouts.is_dense(old):
        return None
    steps = [(view.with_shape([None]), (tuple(range(view.rank)),))] * (view.rank > 1)
    return [*steps, *[(old, (tuple(range(old.rank)),))] * (old.rank > 1)]


def _reshape(builder: Builder, view: Value, steps: Reshaping, allocation: Operation) -> Value:
    for type, groups in steps:
        if type.rank < view.type.rank:
            view = builder.value("memref.collapse_shape", [view], type, reassociation=groups)
        else:
            props = {"reassociation": groups, "static_output_shape": type.shape}
            sizes = [] if type.is_static else allocation.group("dynamicSizes")
            view = builder.value("memref.expand_shape", [view, sizes], type, **props)
    return view


def ops_to_hoist(value: Value, above: Operation) -> list[Operation] | None:
    """What has to move in front of `above` for `value` to exist there, in order."""
    found: dict[Operation, None] = {}
    pending = [value]
    while pending:
        needed = pending.pop()
        op = needed.op
        if op in found or is_available(needed, above):
            continue
        if op is None or op is above or op.parent is not above.parent or not _can_run_earlier(op):
            return None
        found[op] = None
        pending += op.operands
        if len(found) > _MOST_OPS_HOISTED:
            return None
    return sorted(found, key=lambda op: op.order)


def _can_run_earlier(op: Operation) -> bool:
    if op.has(UNINITIALIZED):
        return True
    is_view = op.name.startswith("memref.")
    return op.has(PURE) and not op.regions and (is_view or is_speculatable(op))
