"""Joins `affine.for` loops of equal bounds, and shrinks the buffers that only linked them.

Two loops become one when they share a buffer and

1. nothing between them conflicts with the first, which moves down to the second, and
2. whatever one writes and the other touches, the second reaches no earlier than the first.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ..analysis.effects import own_effects
from ..analysis.indices import Linear, LinearForms
from ..ir import PARALLEL_LOOP, AffineMap, Block, Builder, MemRefType, Operation, Value
from ..ir.bodies import move_body
from ..ir.layouts import is_contiguous
from .affine_accesses import ACCESSES, Storages


class _IndexRange(NamedTuple):
    """Indices `slope * counter + rest + c`, with the `c` of each access in `least..most`."""

    slope: int
    rest: Linear
    least: int
    most: int


class _Accesses(NamedTuple):
    """Where some accesses go in `buffer`, by dimension. Without ranges, they may go anywhere."""

    buffer: Value
    ranges: dict[int, _IndexRange]

    def pairs(self, other: _Accesses) -> Iterator[tuple[int, _IndexRange, _IndexRange]]:
        for axis, ours in self.ranges.items() if self.buffer is other.buffer else ():
            if (theirs := other.ranges.get(axis)) and ours[:2] == theirs[:2]:
                yield axis, ours, theirs

    def union(self, other: _Accesses) -> _Accesses:
        ranges = {
            axis: a._replace(least=min(a.least, b.least), most=max(a.most, b.most))
            for axis, a, b in self.pairs(other)
        }
        return _Accesses(self.buffer, ranges)

    def stays_ahead_of(self, later: _Accesses) -> bool:
        pairs = self.pairs(later)
        return any(b.most <= a.least if a.slope > 0 else b.least >= a.most for _, a, b in pairs)


# By storage, and by whether it is written.
_Footprint = dict[tuple[Hashable, bool], _Accesses]


def _add(footprint: _Footprint, key: tuple[Hashable, bool], touch: _Accesses) -> None:
    footprint[key] = footprint[key].union(touch) if key in footprint else touch


def _conflicts(first: _Footprint, second: _Footprint) -> Iterator[tuple[_Accesses, _Accesses]]:
    for (storage, writes), later in second.items():
        for also_writes in (True, False) if writes else (True,):
            if earlier := first.get((storage, also_writes)):
                yield earlier, later


class _Fusion:
    def __init__(self, distinct_arguments: bool) -> None:
        self._storages = Storages(distinct_arguments)
        self.linking: dict[Value, None] = {}  # Buffers that joined loops shared.

    def _footprint(self, op: Operation) -> _Footprint | None:
        """None if the op may touch anything."""
        footprint: _Footprint = {}
        for inner in op.walk():
            effects = own_effects(inner)
            if effects.unknown:
                return None
            for writes, buffers in ((False, effects.reads), (True, effects.writes + effects.frees)):
                for buffer in buffers:
                    if (storage := self._storages.of(buffer)) is None:
                        return None
                    is_indexed = op.name == "affine.for" and inner.name in ACCESSES
                    touch = _Accesses(buffer, _ranges(op, inner) if is_indexed else {})
                    _add(footprint, (storage, writes), touch)
        return footprint

    def visit(self, block: Block) -> None:
        loop: Operation | None = None
        ours: _Footprint = {}
        for op in block.ops:
            is_loop = op.name == "affine.for" and not op.results
            theirs = self._footprint(op) if loop or is_loop else None
            if theirs is None:
                loop = None
            elif loop and is_loop and _may_join(loop, ours, op, theirs):
                _join(loop, op)
                for key, touch in theirs.items():
                    _add(ours, key, touch)
                    self.linking[touch.buffer] = None
            elif is_loop:
                loop, ours = op, theirs
            elif any(_conflicts(ours, theirs)):
                loop = None
        for op in block.ops:
            for inner in (inner for region in op.regions for inner in region.blocks):
                self.visit(inner)


def _may_join(first: Operation, ours: _Footprint, second: Operation, theirs: _Footprint) -> bool:
    if first.props != second.props or first.operands != second.operands:
        return False
    shared = (ours.get((key[0], w)) for key in theirs for w in (False, True))
    buffers = {touch.buffer for touch in theirs.values()}
    if not any(touch and touch.buffer in buffers for touch in shared):
        return False
    return all(earlier.stays_ahead_of(later) for earlier, later in _conflicts(ours, theirs))


def _ranges(loop: Operation, access: Operation) -> dict[int, _IndexRange]:
    """The dimensions along which the access moves with the loop, and with nothing inside it."""
    buffer, map = access.operand("memref"), access.props["map"]
    assert isinstance(buffer.type, MemRefType)
    # In a view made inside the loop, or one that overlaps itself, indices do not name cells.
    if loop.defines(buffer) or not is_contiguous(buffer.type):
        return {}
    ranges = {}
    for axis, form in enumerate(LinearForms().of_map(map, access.group("indices"))):
        terms = dict(form.terms)
        slope = terms.pop(loop.body.args[0], 0)
        if slope and all(isinstance(term, Value) and not loop.defines(term) for term in terms):
            ranges[axis] = _IndexRange(slope, Linear(0, terms), form.constant, form.constant)
    return ranges


def _join(first: Operation, second: Operation) -> None:
    move_body(Builder.before(first.body.terminator), second.body, first.body.args)
    first.move_before(second)
    second.erase()


def _shrink(buffer: Value) -> None:
    """One element is enough if every access is to the one that a store has just set."""
    allocation, type = buffer.defined_by("memref.alloc", "memref.alloca"), buffer.type
    accesses = [user for user in buffer.users() if user.name != "memref.dealloc"]
    if allocation is None or not isinstance(type, MemRefType) or type.layout is not None:
        return
    if any(op.name not in ACCESSES or op.operand("memref") is not buffer for op in accesses):
        return
    if len({(op.props["map"], *op.group("indices")) for op in accesses}) != 1:
        return
    block = min(accesses, key=lambda op: sum(1 for _ in op.ancestors())).block
    tops = [top for op in accesses if (top := op.ancestor_in(block)) is not None]
    if len(tops) < len(accesses) or min(tops, key=lambda op: op.order).name != "affine.store":
        return
    if any(outer.has(PARALLEL_LOOP) for outer in tops[0].ancestors()):
        return
    allocation.set_group("dynamicSizes", [])
    buffer.type = type.with_shape([1] * type.rank)
    for op in accesses:
        op.set_group("indices", [])
        op.props["map"] = AffineMap(0, 0, [0] * type.rank)


def fuse_affine_loops(root: Operation, distinct_arguments: bool = False) -> None:
    """Memref arguments may overlap, unless marked `llvm.noalias` or `distinct_arguments` is set."""
    fusion = _Fusion(distinct_arguments)
    for block in (block for region in root.regions for block in region.blocks):
        fusion.visit(block)
    for buffer in fusion.linking:
        _shrink(buffer)
