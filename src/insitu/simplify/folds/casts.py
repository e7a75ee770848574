"""Removes casts and chains of them, moving static knowledge to where it is used."""

from __future__ import annotations

from ...dialects import memref
from ...dialects.common.slices import Slice, merge, split
from ...dialects.insitu import FFT, fft_settings, fft_types
from ...ir import MemRefType, Operation, compatible_shapes
from ...ir.rewrite import Outcome, Rewriter, RuleSet, verifies
from .matching import before_cast, is_at_least_as_static
from .slices import with_static_sizes

RULES = RuleSet()

_ACCESSES = ("load", "store", "dealloc", "prefetch", "atomic_rmw")
# Ops that take an operand of a more static type just as well, and give the same results for it.
_ABSORBERS = {
    **{f"memref.{name}": ("memref",) for name in _ACCESSES},
    **{f"affine.{name}": ("memref",) for name in ("load", "store", "vector_load", "vector_store")},
    **{f"vector.{name}": ("base",) for name in ("load", "store", "transfer_read")},
    **{f"tensor.{name}": ("source",) for name in ("extract_slice", "pad", "reshape")},
    "memref.copy": ("source", "target"),
    "memref.reinterpret_cast": ("source",),
    "memref.extract_aligned_pointer_as_index": ("source",),
    "memref.extract_strided_metadata": ("source",),
    "tensor.extract": ("tensor",),
}
# Ops whose result, if they have one, has the type of this operand.
_UPDATERS = {
    "tensor.insert": "dest",
    "tensor.insert_slice": "dest",
    "vector.transfer_write": "base",
}
_BITCASTS = ("arith.bitcast", "tensor.bitcast", "vector.bitcast")
_CASTS = ("tensor.cast", "memref.cast", "memref.memory_space_cast")
_VECTOR_CASTS = ("vector.broadcast", "vector.shape_cast")


@RULES.on(*_BITCASTS, *_CASTS, *_VECTOR_CASTS, "vector.extract_strided_slice", "vector.extract")
def _same_type(rewriter: Rewriter, op: Operation) -> Outcome:
    return op.operands[0] if op.operands[0].type is op.result.type else None


@RULES.on_pair(*_CASTS, "arith.negf")
def _round_trip(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    return inner.operands[0] if inner.operands[0].type is op.result.type else None


@RULES.on_pair(*_BITCASTS, *_VECTOR_CASTS, "tensor.reshape")
def _twice(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    return rewriter.update(op, {next(iter(op.definition.operands)): inner.operands[:1]})


@RULES.on_pair("tensor.cast", "memref.cast")
def _two_casts(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    is_possible = memref.can_cast if op.name == "memref.cast" else compatible_shapes
    first = inner.operands[0]
    return is_possible(first.type, op.result.type) and rewriter.update(op, {"source": [first]})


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


@RULES.on(FFT)
def _absorb_in_transform(rewriter: Rewriter, op: Operation) -> Outcome:
    planes = list(map(before_cast, op.operands))
    types = fft_types(planes[0].type, **fft_settings(op))
    return planes[0] is not op.operands[0] and rewriter.update(op, {"planes": planes}, types)


@RULES.on_pair("tensor.cast", producer=("tensor.empty", "tensor.extract_slice"))
def _sharpen_producer(rewriter: Rewriter, op: Operation, producer: Operation) -> Outcome:
    """An empty tensor or a slice that is cast to static sizes can have them from the start."""
    source, type = op.operands[0], op.result.type
    if not is_at_least_as_static(type, source.type):
        return None
    if producer.name == "tensor.empty":
        sizes = merge(source.type.shape, producer.operands)
        dynamic = split(size if known is None else known for size, known in zip(sizes, type.shape))
        return rewriter.value("tensor.empty", [dynamic[1]], type)
    box = with_static_sizes(Slice.of(producer), source.type, type)
    operands = [producer.operands[:1], *box.operands()]
    sharper = rewriter.op(producer.name, operands, [type], **box.props())
    return sharper.result if verifies(sharper) else None
