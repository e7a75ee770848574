"""The schedule of a nest of `scf.for` loops over single elements. See docs/mlir/loops.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...analysis.dependences import Dependences
from ...ir import Operation
from ...schedule.loops import unroll
from ...schedule.nests.jamming import can_jam, jam, merge_loads, shared_loads
from ...schedule.nests.raising import Raising, find_raising
from ...schedule.nests.reordering import Distribution, can_interchange, interchange, sink_into
from ...schedule.nests.scalars import demote, promote
from ...schedule.nests.sums import add_recurrences_last
from ...simplify import hoist_invariants, remove_dead_code
from . import estimates
from .lanes import Aims, LaneChooser, is_open

__all__ = ["Aims", "NestSchedule"]

_SHARE_WORTH_JAMMING = 1 / 4  # Of the loads. It has to repay a second copy of the body.


class NestSchedule:
    """For the loops inside `root`. `dependences` reads them anew, after each change."""

    def __init__(self, root: Operation, dependences: Callable[[], Dependences], aims: Aims) -> None:
        self._root, self._dependences, self._aims = root, dependences, aims

    def run(self) -> bool:
        """Returns whether anything was gained. It leaves linalg ops to be scheduled."""
        for loop in self._loops():
            demote(loop, self._dependences())
        is_changed = False
        while any(map(self._raise, self._innermost())):
            is_changed = True
            remove_dead_code(self._root)
        for loop in self._innermost():
            is_changed |= self._interchange(loop)
            self._jam(loop)
        hoist_invariants(self._root)
        for loop in reversed(self._loops()):
            is_changed |= promote(loop, self._dependences())
        for loop in () if self._aims.strict_fp else self._innermost():
            is_changed |= add_recurrences_last(loop, self._dependences())
        remove_dead_code(self._root)
        chooser = LaneChooser(self._dependences(), self._aims)
        _, widenings = chooser.best(self._root)
        wide = {op for each in widenings for op in each.lockstep.loop.walk()}
        tight = [op for op in self._innermost() if op not in wide and chooser.repays_unrolling(op)]
        for loop in tight:
            unroll(loop, self._aims.target.costs.unroll)
        for widening in widenings:
            widening.apply(chooser.dependences)
        remove_dead_code(self._root)
        return is_changed or bool(widenings or tight)

    def _loops(self) -> list[Operation]:
        return list(filter(is_open, self._root.walk()))

    def _innermost(self) -> list[Operation]:
        return [op for op in self._loops() if all(each.name != "scf.for" for each in op.walk()[1:])]

    def _raise(self, innermost: Operation) -> bool:
        """With as many of the loops around it as can go. Only a contraction is worth the extra
        passes over memory that it takes to part it from its neighbours."""
        dependences = self._dependences()
        for loops in reversed(list(_nests_ending_in(innermost))):
            raising = find_raising(loops, dependences)
            if raising is None or not self._has_a_kernel(raising, dependences):
                continue
            parting = Distribution(loops)
            if (raising.is_contraction or not parting.is_needed) and parting.is_legal(dependences):
                parting.apply()
                raising.apply(dependences)
                return True
        return False

    def _has_a_kernel(self, raising: Raising, dependences: Dependences) -> bool:
        if raising.reductions:  # Lockstep knows more ways to reduce to one number.
            return bool(raising.parallels) and (raising.is_contraction or raising.folds_once)
        outer, row = raising.loops[0].parent_op, raising.loops[-1]
        if len(raising.loops) == 1 and outer and is_open(outer):
            return False  # The loop around it may have better lanes.
        # A kernel does not align its vectors, so long rows that it would only stream stay loops.
        if self._aims.target.is_scalable or estimates.jumps(row, row, dependences):
            return True
        widening = LaneChooser(dependences, self._aims).widening(row)
        return not (widening and widening.aligned)

    def _interchange(self, inner: Operation) -> bool:
        outer, dependences = inner.parent_op, self._dependences()
        if outer is None or not is_open(outer):
            return False
        if any(op.name == "cf.assert" for op in inner.walk()):
            return False
        jumps = [estimates.jumps(inner, along, dependences) for along in (outer, inner)]
        if jumps[0] >= jumps[1] or not can_interchange(outer, inner, dependences):
            return False
        interchange(outer, inner)
        return True

    def _jam(self, inner: Operation) -> None:
        """Where rows run on vectors, and their loads set the pace."""
        outer, dependences = inner.parent_op, self._dependences()
        if outer is None or not is_open(outer) or estimates.jumps(inner, inner, dependences):
            return
        costs = self._aims.target.costs
        rows = costs.unroll if costs.unroll * len(inner.body.ops) <= costs.merged_ops * 2 else 2
        if rows < 2 or shared_loads(outer, inner, dependences) < _SHARE_WORTH_JAMMING:
            return
        if estimates.likely_trips(outer, dependences) < rows:
            return
        widening = LaneChooser(dependences, self._aims).widening(inner)
        if widening and can_jam(outer, inner, rows, dependences):
            sink_into(outer, inner)
            jam(outer, inner, rows)
            merge_loads(inner, self._dependences())


def _nests_ending_in(loop: Operation) -> Iterator[list[Operation]]:
    loops = [loop]
    yield loops
    while (outer := loops[0].parent_op) and is_open(outer):
        yield (loops := [outer, *loops])
