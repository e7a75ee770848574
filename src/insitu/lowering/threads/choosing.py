"""Chooses the loops to run on threads: in each nest, the level with the lowest estimate of time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container
from itertools import islice
from typing import NamedTuple

from ...analysis.effects import is_pure
from ...analysis.indices import static_trips, upper_bound
from ...autoschedule.cycles import Cycles, trips
from ...dialects.common.slices import constant_int
from ...ir import INDEX, Operation
from ...ir.bodies import inner_ops

_MOST_COLLAPSED = 3  # Bounds the work of choosing.
_MOST_TESTS = 2


class Choice(NamedTuple):
    """Perfectly nested loops, which are collapsed into one parallel loop."""

    loops: list[Operation]
    threads: int
    least_trips: int  # The fewest trips that are worth a thread.


def is_worth_splitting(op: Operation, cycles: Cycles) -> bool:
    """No thread is given less work than it takes to start it."""
    return cycles(op) >= 2 * cycles.target.costs.thread_start


class Chooser:
    def __init__(
        self,
        cycles: Cycles,
        threads: int,
        declared: Container[Operation],
        may_run: Callable[[Operation], bool],
    ) -> None:
        self._cycles, self._threads, self._declared = cycles, threads, declared
        self._may_run = functools.cache(may_run)

    def choose(self, op: Operation) -> tuple[float, list[Choice]]:
        """The cycles that the op will take, and what is to run on threads in it."""
        serial = self._cycles(op)
        if not op.regions or not (is_worth_splitting(op, self._cycles) or _is_open_ended(op)):
            return serial, []
        inner = [] if self._beats_inner(op, serial) else list(map(self.choose, inner_ops(op)))
        best = trips(op) * (1 + sum(time for time, _ in inner)) if inner else serial
        choices = [choice for _, found in inner for choice in found]
        loops = [op] if _is_plain(op) else []
        # A loop that the program calls parallel has only to beat one thread.
        bar = serial if op in self._declared else best
        while 0 < len(loops) <= _MOST_COLLAPSED:
            time, choice = self._collapsed(loops, serial)
            is_better = time < bar or (not choices and _is_open_ended(op))
            if is_better and choice.threads > 1 and all(map(self._may_run, loops)):
                bar, best, choices = min(time, bar), min(time, serial), [choice]
            following = _only_loop_in(loops[-1], op)
            loops = [*loops, following] if following else []
        return best, choices

    def _beats_inner(self, op: Operation, serial: float) -> bool:
        """Loops inside would join their threads in every trip, so they need not be looked at."""
        if not _is_plain(op):
            return False
        time, choice = self._collapsed([op], serial)
        ideal = serial / self._threads + trips(op) * self._cycles.target.costs.thread_join
        return time < min(ideal, serial) and choice.threads > 1 and self._may_run(op)

    def _collapsed(self, loops: list[Operation], serial: float) -> tuple[float, Choice]:
        count = max(math.prod(map(trips, loops)), 1)
        each, costs = max(serial / count, 1), self._cycles.target.costs
        start = costs.thread_start
        # Threads are started in turn, so the best number grows as the square root of the work.
        least = math.ceil(max(start, math.sqrt(serial * start) / 2) / each)
        threads = min(self._threads, max(count // least, 1))
        delinearizing = costs.scalar_division * (len(loops) - 1)
        time = -(-count // threads) * (each + delinearizing) + costs.thread_join
        if any(static_trips(loop) is None for loop in loops):
            threads = self._threads  # The pool takes only as many as the trips turn out to need.
        return time, Choice(loops, threads, least)


def _is_plain(op: Operation) -> bool:
    return (
        op.name == "scf.for"
        and not op.results
        and op.operands[0].type is INDEX
        and not op.props["unsignedCmp"]
        and (constant_int(op.operands[2]) or 0) > 0
    )


def _is_open_ended(op: Operation) -> bool:
    """A function, or one of its outermost loops whose trips may be far more than is guessed.
    Such a loop may stand behind tests: that it has trips, and that its indices are in bounds."""
    if op.name == "func.func":
        return True
    outer = (each.name for each in islice(op.ancestors(), _MOST_TESTS + 1))
    is_outermost = next((name for name in outer if name != "scf.if"), None) == "func.func"
    return is_outermost and has_open_trips(op)


def has_open_trips(op: Operation, tests: int = _MOST_TESTS) -> bool:
    """For a loop, or for the tests in front of one."""
    if op.name == "scf.if":
        return tests > 0 and any(has_open_trips(each, tests - 1) for each in op.body.ops)
    return _is_plain(op) and upper_bound(op.operands[1]) is None


def _only_loop_in(loop: Operation, outermost: Operation) -> Operation | None:
    inner, *others = [op for op in loop.body.ops if op.regions or not is_pure(op)] or [loop]
    if inner is loop or others or not _is_plain(inner):
        return None
    bounds = inner.operands[:2]
    is_fixed = all(constant_int(v) is not None or not outermost.defines(v) for v in bounds)
    return inner if is_fixed else None
