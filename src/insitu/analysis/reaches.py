"""Which elements of a tensor or memref an op addresses by index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dialects.arm_sme import tile_type
from ..dialects.common.slices import Index, Slice
from ..dialects.memref.transfers import dma_parts
from ..dialects.vector import mask_of, transferred_type
from ..dialects.vector.types import dimensions
from ..ir import SLICE, AffineMap, MemRefType, Operation, Type, Value, VectorType


class Span(NamedTuple):
    """The indices `start + i * stride` for `i` below `length`, times `vscale` if scalable."""

    start: Index
    length: Index = 1
    stride: Index = 1
    is_scalable: bool = False
    mask_axis: int | None = None  # The dimension of the mask that runs along it.
    is_clipped: bool = False  # Whether the op leaves out what lies past the end.


class Reach(NamedTuple):
    """One span for each dimension of `whole`."""

    whole: Value
    spans: Sequence[Span]
    is_slice: bool = False
    mask: Value | None = None
    wraps: bool = False  # Whether lanes that pass the end of a row go on in the next one.
    steps: Value | None = None  # A vector that is added to the start of the last span.
    is_packed: bool = False  # Whether the active lanes lie side by side.
    map: AffineMap | None = None  # If given, each start is added to its result for `inputs`.
    inputs: Sequence[Value] = ()


def reach_of(op: Operation) -> Reach | None:
    describe = _slice(0) if op.has(SLICE) else _REACHES.get(op.name)
    return describe(op) if describe else None


def _element(group: str) -> Callable[[Operation], Reach]:
    return lambda op: Reach(op.operand(group), list(map(Span, op.group("indices"))))


def _slice(position: int) -> Callable[[Operation], Reach]:
    return lambda op: Reach(op.operands[position], list(map(Span, *Slice.of(op))), is_slice=True)


def _transfer(op: Operation) -> Reach:
    spans, map = [Span(start) for start in op.group("indices")], op.props["permutation_map"]
    used = sorted(result.value for result in map.results if not result.is_constant)
    lanes = zip(map.results, dimensions(transferred_type(op)), op.props["in_bounds"])
    for result, (count, is_scalable), in_bounds in lanes:
        if not result.is_constant:
            start, axis = spans[result.value].start, used.index(result.value)
            spans[result.value] = Span(start, count, 1, is_scalable, axis, not in_bounds)
    return Reach(op.operand("base"), spans, mask=op.optional("mask") or mask_of(op))


def _block(whole: Value, starts: Sequence[Index], vector: Type) -> Reach:
    """The vector lies along the last dimensions."""
    lanes = [] if isinstance(whole.type.element, VectorType) else dimensions(vector)
    spans = [Span(start) for start in starts]
    for axis, (count, is_scalable) in enumerate(lanes if len(lanes) <= len(spans) else ()):
        place = axis - len(lanes)
        spans[place] = Span(starts[place], count, 1, is_scalable, axis)
    return Reach(whole, spans, wraps=bool(lanes) and _is_dense(whole.type))


def _is_dense(type: Type) -> bool:
    return not isinstance(type, MemRefType) or type.layout is None


def _contiguous(op: Operation) -> Reach:
    return _block(op.operand("base"), op.group("indices"), (*op.results, *op.operands)[0].type)


def reaches_of_dma(op: Operation) -> list[Reach]:
    source, target, (count,), *_ = dma_parts(op)
    reaches = []
    for whole, *starts in (source, target):
        spans = [*map(Span, starts[:-1]), *(Span(start, count) for start in starts[-1:])]
        reaches.append(Reach(whole, spans, wraps=_is_dense(whole.type)))
    return reaches


def _tile(op: Operation) -> Reach:
    mask = op.optional("mask")
    lanes = mask.type if mask else tile_type(op)
    return _block(op.operand("base"), op.group("indices"), lanes)._replace(mask=mask)


def _masked(op: Operation) -> Reach:
    mask, is_packed = op.operand("mask"), op.name in ("vector.expandload", "vector.compressstore")
    reach = _block(op.operand("base"), op.group("indices"), mask.type)
    return reach._replace(mask=mask, is_packed=is_packed)


def _indexed(op: Operation) -> Reach:
    whole, spans = op.operand("base"), list(map(Span, op.group("offsets")))
    mask, steps = mask_of(op) or op.operand("mask"), op.operand("indices")
    return Reach(whole, spans, mask=mask, wraps=_is_dense(whole.type), steps=steps)


def _affine(op: Operation) -> Reach:
    whole = op.operand("memref")
    starts = [0] * whole.type.rank
    if op.name in ("affine.vector_store", "affine.vector_load"):
        reach = _block(whole, starts, (*op.results, *op.operands)[0].type)
    else:
        reach = Reach(whole, list(map(Span, starts)))
    return reach._replace(map=op.props["map"], inputs=op.group("indices"))


_REACHES: dict[str, Callable[[Operation], Reach]] = {
    "tensor.extract": _element("tensor"),
    "tensor.insert": _element("dest"),
    **{
        f"memref.{name}": _element("memref")
        for name in ("load", "store", "atomic_rmw", "generic_atomic_rmw")
    },
    **{f"affine.{name}": _affine for name in ("load", "store", "vector_load", "vector_store")},
    "tensor.insert_slice": _slice(1),
    "tensor.parallel_insert_slice": _slice(1),
    "vector.transfer_read": _transfer,
    "vector.transfer_write": _transfer,
    "vector.load": _contiguous,
    "vector.store": _contiguous,
    **{
        f"vector.{name}": _masked
        for name in ("maskedload", "maskedstore", "expandload", "compressstore")
    },
    **{
        f"arm_sme.{name}": _tile
        for name in ("tile_load", "tile_store", "load_tile_slice", "store_tile_slice")
    },
    "vector.gather": _indexed,
    "vector.scatter": _indexed,
}
