"""Chooses which loops of a nest run in lockstep, and on how many lanes."""

from __future__ import annotations

from typing import NamedTuple

from ...analysis.dependences import Access, Dependences, accesses_in
from ...analysis.indices import Linear, trip_count
from ...dialects import linalg
from ...ir import INDEX, Operation
from ...ir.bodies import inner_ops
from ...schedule.nests.alignment import align, can_align
from ...schedule.nests.lockstep import Lockstep, Pattern, find_lockstep
from ...schedule.nests.widening import widen
from ...targets import Target
from . import estimates


class Widening(NamedTuple):
    lockstep: Lockstep
    order: list[Operation]
    widths: list[int]  # Each takes what trips it can from the loop, in turn.
    aligned: Access | None

    def apply(self, dependences: Dependences) -> None:
        if self.aligned:
            align(self.lockstep.loop, self.aligned, self.widths[-1], dependences)
        for width in self.widths:
            widen(self.lockstep, self.order, width)
        if trip_count(rest := self.lockstep.loop) == 0:
            rest.replace_with(rest.group("initArgs"))


def is_open(op: Operation) -> bool:
    """Whether it is a loop of which the dependences are known: none of it has been raised."""
    return op.name == "scf.for" and not any(map(linalg.is_structured, op.walk()))


class Aims(NamedTuple):
    target: Target
    strict_fp: bool
    aligns: bool  # Whether a loop's bounds may come to depend on addresses.


class LaneChooser:
    def __init__(self, dependences: Dependences, aims: Aims) -> None:
        self.dependences = dependences
        self.target, self.strict_fp, self.aligns = aims

    def best(self, op: Operation) -> tuple[float, list[Widening]]:
        """The least cycles for an op, and the loops to widen for that. None is inside another."""
        costs, dependences = self.target.costs, self.dependences
        if not op.regions:
            return estimates.op_cycles(op, costs), []
        found = list(map(self.best, inner_ops(op)))
        cycles = sum(each for each, _ in found)
        widenings = [widening for _, some in found for widening in some]
        if op.name == "scf.if":  # It is mispredicted now and then.
            return cycles + costs.latency, widenings
        if not is_open(op):
            return cycles, widenings
        trips = estimates.likely_trips(op, dependences)
        chain = estimates.chain_cycles(op, dependences, costs)
        cycles = trips * max(cycles + costs.loop_overhead, chain)
        if own := self.widening(op):
            width, folds = own.widths[0], len(own.widths) * len(op.results)
            step = estimates.step_cycles(op, own.lockstep, width, dependences, self.target)
            if (wide := step * trips / width + folds * costs.horizontal_reduction) < cycles:
                return wide, [own]
        return cycles, widenings

    def widening(self, loop: Operation) -> Widening | None:
        lockstep = find_lockstep(loop, self.dependences, self.strict_fp)
        if lockstep is None or (lanes := estimates.lane_count(lockstep, self.target)) < 2:
            return None
        costs, trips = self.target.costs, estimates.likely_trips(loop, self.dependences)
        work = sum(estimates.op_cycles(op, costs) for op in loop.walk()) * costs.issue_width
        # Several registers overlap their chains of dependent ops. Single lanes take more code.
        jumps = any(walk.pattern is Pattern.SCATTERED for walk in lockstep.walks.values())
        most = min(2 if jumps else costs.unroll, int(costs.interleaved_work / max(work, 1)) or 1)
        for width in (lanes << n for n in reversed(range(most.bit_length()))):
            if width <= trips and (order := lockstep.order(width, self.dependences)) is not None:
                lower, upper, _ = self.dependences.bounds(loop)
                aligned = self._access_to_align(lockstep, trips / lanes)
                is_whole = not (aligned or (upper - lower).terms) and trips % width < lanes
                widths = [width] if is_whole or width == lanes else [width, lanes]
                return Widening(lockstep, order, widths, aligned)
        return None

    def repays_unrolling(self, loop: Operation) -> bool:
        """For a loop that stays scalar: whether its counter and branch take a share of its time."""
        costs, ops = self.target.costs, inner_ops(loop)
        if any(op.regions for op in ops) or estimates.chain_cycles(loop, self.dependences, costs):
            return False
        work = sum(estimates.op_cycles(op, costs) for op in ops) * costs.issue_width
        trips = estimates.likely_trips(loop, self.dependences)
        is_long = loop.operands[0].type is INDEX and trips >= costs.unroll * costs.full_speed_row
        return is_long and work <= costs.in_flight and self.dependences.bounds(loop)[2] == Linear(1)

    def _access_to_align(self, lockstep: Lockstep, vectors: float) -> Access | None:
        """A vector that straddles two blocks of the cache takes two accesses."""
        loop, costs = lockstep.loop, self.target.costs
        if not self.aligns or vectors < costs.vectors_worth_aligning:
            return None
        # A function may round otherwise in a vector, and no result may depend on an address.
        if any(op.regions or op.name.startswith("math.") for op in loop.body.ops):
            return None
        forms, walks = self.dependences.forms, lockstep.walks
        rows = [each for each in accesses_in(loop) if walks[each.op].pattern is Pattern.FORWARDS]
        stores = [each for each in rows if each.writes]
        if not stores:
            return None
        chosen = stores[0]
        loads = [each for each in rows if not each.writes]
        # Where loads set the pace, one of them gains more. Arrays often start alike, so it is one
        # that keeps pace with the store, in its own buffer if there is such a one.
        if len(loads) > costs.load_ports * len(stores):
            alike = [each for each in loads if forms(each)[-1:] == forms(chosen)[-1:]]
            chosen = max(alike, key=lambda each: each.buffer is stores[0].buffer, default=chosen)
        return chosen if can_align(loop, chosen, self.dependences) else None
