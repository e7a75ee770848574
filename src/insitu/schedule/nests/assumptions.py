"""What the fast version of a nest takes for granted, and the test that picks it at run time.

scf.if (%a and %b lie apart, and 0 <= %n <= dim %a) {
  <the nest without its checks, to be rearranged>
} else {
  <the nest as it was written>
}
"""

from __future__ import annotations

from itertools import combinations

from ...analysis.dependences import SMALL, Access, Dependences, SmallInputs, accesses_in
from ...analysis.indices import Linear, Prover, symbol
from ...analysis.indices.reading import arith_name
from ...analysis.indices.sizes import signed_range
from ...dialects import arith
from ...dialects.common.slices import constant_int, index_value
from ...ir import INDEX, Builder, MemRefType, Operation, Value
from ...ir.layouts import strided_layout
from ...ir.loops import Extent
from ...simplify.guards.guard import CHECKS_ELEMENT
from ..aliasing import comes_from_outside, may_overlap
from ..separate import are_disjoint
from .forms import can_compute, computed

_DEPTH = 24


class _CheckProver(Prover):
    """Takes the integers that come from outside the nest to be small, which the test confirms."""

    def __init__(self, nest: Operation) -> None:
        super().__init__(may_wrap=True, depth=_DEPTH)
        self.inputs: dict[Value, None] = {}
        self._nest = nest

    def _describe(self, name: Value | Extent) -> Linear | None:
        if isinstance(name, Extent):
            return None
        if self._nest.defines(name) or constant_int(name) is not None:
            return super()._describe(name)
        self.inputs[name] = None
        self.declare(name, -SMALL, SMALL)
        return None

    def _arithmetic(self, op: Operation) -> Linear | None:
        name, type = arith_name(op), op.result.type
        if type is INDEX or name not in ("addi", "subi", "muli"):
            return super()._arithmetic(op)
        left, right = self.results(op)
        form = left * right if name == "muli" else left + right * (1 if name == "addi" else -1)
        return form if self.fits(form, signed_range(type)) else None

    def fits(self, form: Linear, numbers: range) -> bool:
        return self.at_least(form, numbers[0]) and self.at_least(numbers[-1], form)


class Assumptions:
    """For a nest whose buffers are all made outside of it. It is to be rearranged within `root`."""

    def __init__(self, nest: Operation, root: Operation) -> None:
        self._small = SmallInputs(root, {})
        accesses = accesses_in(nest)
        buffers = dict.fromkeys(access.buffer for access in accesses)
        self.written = dict.fromkeys(access.buffer for access in accesses if access.writes)
        self._entangled: set[frozenset[Value]] = set()
        self.apart: list[tuple[Value, Value]] = []
        for pair in combinations(buffers, 2):
            if any(buffer in self.written for buffer in pair) and may_overlap(*pair):
                if all(map(comes_from_outside, pair)):
                    self.apart.append(pair)
                else:
                    self._entangled.add(frozenset(pair))
        self._prover = _CheckProver(nest)
        self._limits: dict[tuple[Linear, Extent | None], None] = {}  # Below the size, or 0.
        self._drop_checks(nest, accesses)

    def dependences(self) -> Dependences:
        """What they take for granted joins the test."""
        return Dependences(self._may_overlap, self._small)

    def _may_overlap(self, left: Value, right: Value) -> bool:
        """For two buffers of which the nest writes one."""
        return frozenset((left, right)) in self._entangled

    def _drop_checks(self, nest: Operation, accesses: list[Access]) -> None:
        """Those that no condition guards, if the test can stand in for them all."""
        checks = [op for op in nest.walk() if CHECKS_ELEMENT in op.attrs and _always(op, nest)]
        if checks and all(self._bound(each) for each in accesses if _always(each.op, nest)):
            for check in checks:
                check.erase()
        else:
            self._limits.clear()

    def _bound(self, access: Access) -> bool:
        prover = self._prover
        for axis, index in enumerate(access.indices):
            low, high = prover.bounds(prover.exact(index), lambda name: name in prover.inputs)
            for end in (low, high):
                if end is None or not can_compute(end) or not prover.fits(end, signed_range(INDEX)):
                    return False
            assert low is not None and high is not None
            size = access.buffer.type.shape[axis]
            if (low.as_constant or 0) < 0 or (size is not None and (high.as_constant or 0) >= size):
                return False  # The test would never pass.
            if low.terms:
                self._limits[-low - 1, None] = None
            self._limits[high, Extent(access.buffer, axis)] = None
        return True

    def test(self, builder: Builder) -> Value | None:
        """None if they always hold."""
        tests = [are_disjoint(builder, self.apart)] if self.apart else []
        for buffer in self.written:
            tests += _rows_lie_apart(builder, buffer)
        for name in (*(self._prover.inputs if self._limits else ()), *self._small.names):
            shifted = arith.combine(builder, "addi", computed(builder, symbol(name)), SMALL)
            tests.append(arith.compare(builder, "ule", shifted, 2 * SMALL))
        for form, size in self._limits:
            limit = computed(builder, symbol(size)) if size else 0
            tests.append(arith.compare(builder, "slt", computed(builder, form), limit))
        return arith.combine(builder, "andi", *tests) if tests else None


def _always(op: Operation, nest: Operation) -> bool:
    """Whether it runs in each trip of the loops around it."""
    while op is not nest and (outer := op.parent_op) and outer.name == "scf.for":
        op = outer
    return op is nest


def has_strides(buffer: Value) -> bool:
    return isinstance(buffer.type, MemRefType) and strided_layout(buffer.type) is not None


def _rows_lie_apart(builder: Builder, buffer: Value) -> list[Value]:
    """Tests that different indices are different elements: each stride spans the finer axes."""
    type = buffer.type
    assert isinstance(type, MemRefType)
    layout = strided_layout(type)
    assert layout is not None
    if type.layout is None or not type.rank:
        return []
    axes = list(range(type.rank))
    if None not in layout.strides:
        axes.sort(key=lambda axis: abs(layout.strides[axis] or 0))
        span = 1
        for axis in axes:
            stride, size = abs(layout.strides[axis] or 0), type.shape[axis]
            if stride < span or (size is None and axis != axes[-1]):
                break
            span = stride * (size or 1)
        else:
            return []
    elif layout.strides[0] != 1:  # Otherwise it is in Fortran's order.
        axes.reverse()
    metadata = builder.op("memref.extract_strided_metadata", [buffer]).results[2:]
    tests, reach = [], index_value(builder, 1)
    for axis in axes:
        extent, step = metadata[axis], metadata[type.rank + axis]
        step = arith.combine(builder, "maxsi", step, arith.combine(builder, "subi", 0, step))
        tests.append(arith.compare(builder, "sge", step, reach))
        reach = arith.combine(builder, "muli", step, extent)
    return tests
