"""Finds the loops whose carried buffers keep their dynamic shapes from trip to trip.

Sizes are equal if they are passed on unchanged, or if a `cf.assert` says so. A cast to 32 bits
counts as keeping its value, so whoever relies on the answer also checks it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from ...analysis.accesses import is_buffer
from ...analysis.channels import channels_of
from ...dialects.common.slices import constant_int, merge
from ...ir import I32, I64, INDEX, Block, MemRefType, Operation, Value, is_unranked

_CASTS = ("arith.index_cast", "arith.extsi", "arith.trunci")
_WIDE = frozenset({INDEX, I32, I64})
_Size = Hashable  # A number, an integer value, or a buffer and one of its axes.


def steady_loops(function: Operation) -> set[Operation]:
    finder = _Finder()
    finder.visit_regions(function)
    return set(finder.steady)


def _sizes(buffer: Value) -> list[_Size]:
    return [(buffer, axis) if n is None else n for axis, n in enumerate(buffer.type.shape)]


def _is_dynamic(value: Value) -> bool:
    return is_buffer(value) and not value.type.is_static


class _Finder:
    """Classes of equal sizes. What a region adds to them is undone where it ends."""

    def __init__(self) -> None:
        self.steady: list[Operation] = []
        self._parents: dict[_Size, _Size] = {}  # In the order in which they were joined.
        self._counts: dict[_Size, int] = {}

    def _find(self, size: _Size) -> _Size:
        while size in self._parents:
            size = self._parents[size]
        return size

    def _equate(self, lefts: Iterable[_Size], rights: Iterable[_Size]) -> None:
        for pair in zip(lefts, rights):
            small, large = sorted(map(self._find, pair), key=lambda s: self._counts.get(s, 1))
            if small != large:
                self._parents[small] = large
                self._counts[large] = self._counts.get(large, 1) + self._counts.get(small, 1)

    @contextmanager
    def _scope(self) -> Iterator[list[tuple[_Size, _Size]]]:
        """The list gets each size that was joined inside, with the one that it was joined to."""
        start, undone = len(self._parents), list[tuple[_Size, _Size]]()
        yield undone
        while len(self._parents) > start:
            undone.append(self._parents.popitem())
            small, large = undone[-1]
            self._counts[large] -= self._counts.get(small, 1)

    def visit_regions(self, op: Operation) -> None:
        for block in (block for region in op.regions for block in region.blocks):
            with self._scope():
                self._visit_block(block)

    def _visit_block(self, block: Block) -> None:
        for op in block.ops:
            if op.name in ("scf.for", "affine.for", "scf.while"):
                self._visit_loop(op)
            elif op.name in ("scf.if", "scf.index_switch") and any(map(_is_dynamic, op.results)):
                self._visit_choice(op)
            elif op.regions:
                self.visit_regions(op)
            else:
                self._visit_plain(op)

    def _visit_plain(self, op: Operation) -> None:
        if op.name == "cf.assert":
            test = op.operands[0].defined_by("arith.cmpi")
            if test and test.props["predicate"] == "eq":
                self._equate(test.operands[:1], test.operands[1:])
        elif op.name in _CASTS and _WIDE.issuperset(v.type for v in (op.result, *op.operands)):
            self._equate(op.results, op.operands)
        elif op.name == "arith.constant" and (number := constant_int(op.result)) is not None:
            self._equate(op.results, [number])
        elif op.name == "memref.alloc":
            self._equate(_sizes(op.result), merge(op.result.type.shape, op.group("dynamicSizes")))
        elif op.name == "memref.dim" and isinstance(op.operands[0].type, MemRefType):
            if (axis := constant_int(op.operands[1])) is not None:
                self._equate(op.results, _sizes(op.operands[0])[axis:])
        elif op.name == "memref.cast" and not any(
            is_unranked(value.type) for value in (op.result, *op.operands)
        ):
            self._equate(_sizes(op.result), _sizes(op.operands[0]))

    def _visit_choice(self, op: Operation) -> None:
        """A size of a result equals whatever it equals in every branch."""
        results = [r for r in op.results if _is_dynamic(r) and not is_unranked(r.type)]
        common: dict[_Size, set[_Size]] = {}
        for block in (region.blocks[0] for region in op.regions):
            with self._scope() as undone:
                self._visit_block(block)
                found = [
                    (size, self._find(yielded))
                    for result in results
                    for size, yielded in zip(
                        _sizes(result), _sizes(block.terminator.operands[result.index])
                    )
                ]
            classes = {root: {root} for _, root in found}
            roots = {root: root for root in classes}
            for small, large in undone:  # The latest first, so `large` has its root by now.
                if large in roots:
                    roots[small] = roots[large]
                    classes[roots[large]].add(small)
            for size, root in found:
                common[size] = common[size] & classes[root] if size in common else classes[root]
        for size, equals in common.items():
            self._equate([size] * len(equals), equals)

    def _visit_loop(self, loop: Operation) -> None:
        """By induction: if a trip starts with the first shapes, it must end with them."""
        channels = [channel for channel in channels_of(loop) if _is_dynamic(channel.values[0])]
        if any(is_unranked(channel.values[0].type) for channel in channels):
            self.visit_regions(loop)
            return
        starts: dict[Value, Value] = {}
        ends: list[tuple[Value, Value]] = []
        is_steady, known = True, len(self.steady)
        for values, sources in channels:
            first, *later = (user.operands[position] for user, position in sources)
            if not later:  # What the condition of a `while` passes on.
                is_steady &= first.op is None and first.block is loop.body
                first = starts.get(first, first)
            starts.update(dict.fromkeys(values, first))
            ends += [(first, value) for value in later]
        with self._scope():
            for value, start in starts.items():
                self._equate(_sizes(value), _sizes(start))
            for region in loop.regions:
                self._visit_block(region.blocks[0])
            is_steady &= all(
                self._find(before) == self._find(after)
                for start, end in ends
                for before, after in zip(_sizes(start), _sizes(end))
            )
        if not is_steady:
            del self.steady[known:]  # These may have rested on the assumption.
            return
        self.steady.append(loop)
        for result in filter(_is_dynamic, loop.results):
            self._equate(_sizes(result), _sizes(starts[result]))
