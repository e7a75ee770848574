"""Casts between tensors and buffers, clones, and `bufferization.dealloc`.

Folds only go forwards: none turns an op on a buffer back into an op on a tensor.
A cast or clone takes a snapshot, so it goes only where no write could tell the difference.
"""

from __future__ import annotations

from ...analysis.accesses import Location
from ...analysis.hazards import Hazards, usage_of
from ...dialects import arith, memref
from ...dialects.arith import uniform_int
from ...dialects.common.slices import constant_int, index_value
from ...ir import I1, Builder, MemRefType, Operation, TensorType, Type, Value, is_unranked
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import is_at_least_as_static

RULES = RuleSet()

TO_TENSOR, TO_BUFFER, CLONE = (f"bufferization.{n}" for n in ("to_tensor", "to_buffer", "clone"))


@RULES.on_pair("tensor.dim", producer=TO_TENSOR)
def _size_of_cast(rewriter: Rewriter, op: Operation, cast: Operation) -> Outcome:
    """The size is read at the cast, where the buffer surely has not been freed."""
    source, axis = op.operands[0], constant_int(op.operands[1])
    if is_unranked(source.type) or axis is None or axis not in range(source.type.rank):
        return None
    rewriter.block, rewriter.anchor = cast.block, cast
    return rewriter.value("memref.dim", [cast.operands[0], index_value(rewriter, axis)])


@RULES.on_pair(TO_BUFFER, producer="tensor.cast")
def _cast_afterwards(rewriter: Rewriter, op: Operation, cast: Operation) -> Outcome:
    """`to_buffer(tensor.cast(%t))` => `memref.cast(to_buffer(%t))`."""
    source, type = cast.operands[0], op.result.type
    if is_unranked(source.type) or not isinstance(type, MemRefType):
        return None
    inner = type.with_shape(source.type.shape)
    if not memref.can_cast(inner, type):
        return None
    return rewriter.cast(rewriter.value(TO_BUFFER, [source], inner, **op.props), type)


@RULES.on("bufferization.dealloc")
def _fewer_candidates(rewriter: Rewriter, op: Operation) -> Outcome:
    """Drop the buffers that are surely not owned, and name each of the others once."""
    owned: dict[Value, Value] = {}
    for buffer, condition in zip(op.group("memrefs"), op.group("conditions")):
        if uniform_int(condition) != 0:
            base = buffer.defined_by("memref.extract_strided_metadata")
            if base is not None and base.operands[0].defined_by("memref.alloc"):
                buffer = base.operands[0]
            if buffer in owned:
                condition = rewriter.value("arith.ori", [owned[buffer], condition])
            owned[buffer] = condition
    if not owned:
        return [arith.constant(rewriter, 0, I1) for _ in op.results]
    retained = op.group("retained")
    distinct = list(dict.fromkeys(retained))
    if list(owned) == op.group("memrefs") and distinct == retained:
        return None
    new = rewriter.op(op.name, [list(owned), list(owned.values()), distinct])
    flags = dict(zip(distinct, new.results))
    return [flags[buffer] for buffer in retained]


def already_bufferized(root: Operation) -> set[str]:
    """What folds could bring back, but a partly bufferized program no longer has on tensors."""
    names, has_constants = set(), False
    for op in root.walk():
        names.add(op.name)
        has_constants |= op.name == "arith.constant" and isinstance(op.result.type, TensorType)
    if names.isdisjoint((TO_TENSOR, TO_BUFFER)):
        return set()
    # A parallel insertion is bufferized together with its loop.
    has_tensor_ops = any(n.startswith("tensor.") for n in names - {"tensor.parallel_insert_slice"})
    present = {"tensor": has_tensor_ops, "arith.constant": has_constants}
    return {name for name, is_present in present.items() if not is_present}


def fold_snapshots(root: Operation) -> bool:
    """Remove the pairs of casts and the clones that no write makes necessary."""
    ops = root.walk()
    if not any(map(_is_candidate, ops)):
        return False
    changed = False
    for function in (op for op in ops if op.name == "func.func"):
        if candidates := list(filter(_is_candidate, function.walk())):
            hazards = Hazards(function)
            # Blocks may be written in any order, and those that nothing reaches have no place.
            candidates = [op for op in candidates if op in hazards.start]
            candidates.sort(key=hazards.start.__getitem__)
            changed |= any([_FOLDS[op.name](hazards, op) for op in candidates])  # noqa: C419
            changed |= _take_over_sources(hazards, candidates)
    return changed


def _is_candidate(op: Operation) -> bool:
    if op.name not in _FOLDS:
        return False
    return op.name == CLONE or op.operands[0].defined_by(TO_TENSOR, TO_BUFFER) is not None


def _can_stand_for(buffer: Value, type: Type) -> bool:
    if buffer.type is type:
        return True
    return is_at_least_as_static(buffer.type, type) and memref.can_cast(buffer.type, type)


def _share(hazards: Hazards, op: Operation, source: Value) -> None:
    """Have the readers of the op's result read `source`."""
    place = hazards.locate(source)
    view = memref.cast(Builder.before(op), source, op.result.type)
    hazards.add_view(view, place)
    hazards.relocate(op.result, place)
    op.replace_with([view])


def _tensor_round_trip(hazards: Hazards, op: Operation) -> bool:
    """`to_tensor(to_buffer(%t))` => `%t`, if the buffer is not written in between."""
    first = op.operands[0].defined_by(TO_BUFFER)
    if first is None or (source := first.operands[0]).type is not op.result.type:
        return False
    if not (first.props["read_only"] or hazards.is_kept(first.result, first, [op])):
        return False
    op.replace_with([source])
    return True


def _buffer_round_trip(hazards: Hazards, op: Operation) -> bool:
    """`to_buffer(to_tensor(%m))` => `%m`, if that is not written while the result is read."""
    first = op.operands[0].defined_by(TO_TENSOR)
    if first is None or not _can_stand_for(source := first.operands[0], op.result.type):
        return False
    usage = usage_of(op.result)
    # Another user of a writable tensor may yet be given the buffer to write.
    if usage.frees or (first.props["writable"] and len(first.result.uses) > 1):
        return False
    if not usage.others:
        is_safe = hazards.is_kept(source, first, [op, *usage.reads, *usage.returns])
    else:
        is_safe = op.props["read_only"] and hazards.is_kept_for_good(source, first)
    if is_safe:
        _share(hazards, op, source)
    return bool(is_safe)


def _clone_that_dies_first(hazards: Hazards, op: Operation) -> bool:
    """`%c = clone %m; read %c; dealloc %c` => `read %m`, if `%m` lives on unchanged."""
    source, usage = op.operands[0], usage_of(op.result)
    if usage.others or usage.returns or not _can_stand_for(source, op.result.type):
        return False
    if not hazards.is_kept(source, op, usage.reads):
        return False
    for free in usage.frees:
        free.erase()
    _share(hazards, op, source)
    return True


def _take_over_sources(hazards: Hazards, candidates: list[Operation]) -> bool:
    """A clone whose source dies with it becomes that source. All are decided before any edit."""
    clones = [op for op in candidates if op.name == CLONE and op.parent is not None]
    decided = [
        (op, frees) for op in clones if (frees := _frees_of_dying_source(hazards, op)) is not None
    ]
    for op, frees in decided:
        for free in frees:
            free.erase()
        op.replace_with([memref.cast(Builder.before(op), op.operands[0], op.result.type)])
    return bool(decided)


def _frees_of_dying_source(hazards: Hazards, clone: Operation) -> list[Operation] | None:
    """The source's `dealloc`, if any, or None unless the clone is the last to need the source."""
    source, block, here = clone.operands[0], clone.block, hazards.start[clone]
    root, path = hazards.locate(source)
    if root is None or path or not _can_stand_for(source, clone.result.type):
        return None
    later = [access for access in hazards.of(root) if access.position > here]
    frees = [access.op for access in later if access.op.name == "memref.dealloc"]
    if len(frees) == 1 and frees[0].parent is block:
        between = hazards.touching(Location(root), here + 1, hazards.start[frees[0]] - 1)
        return frees if between == [] else None
    is_ours = root.defined_by("memref.alloc", CLONE) and root.block is block
    return [] if is_ours and not later and root not in hazards.handed_on else None


_FOLDS = {
    TO_TENSOR: _tensor_round_trip,
    TO_BUFFER: _buffer_round_trip,
    CLONE: _clone_that_dies_first,
}
