"""Removes `tensor.cast` and `memref.cast`, moving static knowledge to where it is used."""

from __future__ import annotations

from ...dialects import memref
from ...dialects.common.slices import Slice, merge, split
from ...ir import MemRefType, Operation, compatible_shapes
from ...ir.rewrite import Outcome, Rewriter, RuleSet, verifies
from .matching import before_cast, is_at_least_as_static
from .slices import with_static_sizes

RULES = RuleSet()

# Ops that take an operand of a more static type just as well, and give the same results for it.
_ABSORBERS = {
    **dict.fromkeys(
        """
        memref.load memref.store memref.dealloc memref.prefetch memref.atomic_rmw affine.load
        affine.store affine.vector_load affine.vector_store
        """.split(),  # noqa: SIM905
        ("memref",),
    ),
    **dict.fromkeys(("vector.load", "vector.store", "vector.transfer_read"), ("base",)),
    "memref.copy": ("source", "target"),
    "memref.reinterpret_cast": ("source",),
    "memref.extract_aligned_pointer_as_index": ("source",),
    "tensor.extract": ("tensor",),
    "tensor.extract_slice": ("source",),
    "tensor.pad": ("source",),
    "tensor.reshape": ("source",),
}
# Ops whose result, if they have one, has the type of this operand.
_UPDATERS = {
    "tensor.insert": "dest",
    "tensor.insert_slice": "dest",
    "vector.transfer_write": "base",
}


@RULES.on("tensor.cast", "memref.cast")
def _needless_cast(rewriter: Rewriter, op: Operation) -> Outcome:
    source, type = op.operands[0], op.result.type
    if source.type is type:
        return source
    inner = source.defined_by(op.name)
    if inner is None:
        return None
    first = inner.operands[0]
    is_possible = memref.can_cast if op.name == "memref.cast" else compatible_shapes
    if first.type is type:
        return first
    return is_possible(first.type, type) and rewriter.update(op, {"source": [first]})


@RULES.on(*_ABSORBERS)
def _absorb(rewriter: Rewriter, op: Operation) -> Outcome:
    """`load(cast(%m))` => `load(%m)`, if the cast only makes sizes dynamic."""
    for name in _ABSORBERS[op.name]:
        operand = op.operand(name)
        source = before_cast(operand)
        if source is not operand and rewriter.update(op, {name: [source]}):
            return True
    return None


@RULES.on(*_UPDATERS)
def _absorb_in_destination(rewriter: Rewriter, op: Operation) -> Outcome:
    """`insert(%x, cast(%t))` => `cast(insert(%x, %t))`."""
    name = _UPDATERS[op.name]
    source = before_cast(op.operand(name))
    types = [] if isinstance(source.type, MemRefType) else [source.type]
    return source is not op.operand(name) and rewriter.update(op, {name: [source]}, types)


@RULES.on("tensor.cast")
def _sharpen_producer(rewriter: Rewriter, op: Operation) -> Outcome:
    """An empty tensor or a slice that is cast to static sizes can have them from the start."""
    source, type = op.operands[0], op.result.type
    producer = source.defined_by("tensor.empty", "tensor.extract_slice")
    if producer is None or not is_at_least_as_static(type, source.type):
        return None
    if producer.name == "tensor.empty":
        sizes = merge(source.type.shape, producer.operands)
        dynamic = split(size if known is None else known for size, known in zip(sizes, type.shape))
        return rewriter.value("tensor.empty", [dynamic[1]], type)
    box = with_static_sizes(Slice.of(producer), source.type, type)
    operands = [producer.operands[:1], *box.operands()]
    sharper = rewriter.op(producer.name, operands, [type], **box.props())
    return sharper.result if verifies(sharper) else None
