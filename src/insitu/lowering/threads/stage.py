"""The stage as a whole: which functions it looks at, and in what order."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ...analysis.accesses import BufferAccesses
from ...analysis.calls import call_graph, calls_in, is_recursive, strongly_connected
from ...analysis.indices import static_trips
from ...autoschedule.cycles import Cycles
from ...dialects import func, linalg
from ...dialects.arm_sme import LOCALLY_STREAMING, NEW_ZA, STREAMING
from ...dialects.vector.lengths import holds_scalable, recorded_vscale
from ...ir import FOR_LOOP, PARALLEL_LOOP, Operation, byte_size, is_unranked
from ...ir.bodies import outer_values
from ...ir.rewrite import rewrite
from ...targets import Target
from .. import affine
from ..vectors.hardware import sets_length
from . import exposing
from .choosing import Chooser, has_open_trips, is_worth_splitting
from .independence import has_no_order, is_independent
from .outlining import is_remade, outline, unaliased

_KEPT_AFFINE = ("affine.apply", "affine.min", "affine.max")
_AFFINE_LOOPS = {name: rule for name, rule in affine.LOWERINGS.items() if name not in _KEPT_AFFINE}


class Threading(NamedTuple):
    target: Target
    threads: int
    strict_fp: bool
    saves_memory: bool
    check: bool


def spread_over_threads(module: Operation, settings: Threading) -> None:
    if settings.threads > 1 and not sets_length(module):  # A length is set for one thread only.
        _Stage(module, settings).run()


class _Stage:
    def __init__(self, module: Operation, settings: Threading) -> None:
        self._module, self._settings, self._threads = module, settings, settings.threads
        self._declared: set[Operation] = set()  # The loops that the program says are parallel.
        self._quiet: set[Operation] = set()  # Functions whose calls may run in any order.

    def run(self) -> None:
        graph = call_graph(self._module)
        components = strongly_connected(graph)
        functions = [f for group in components for f in group if not func.is_external(f)]
        for group in components:
            if not is_recursive(group, graph) and not func.is_external(function := group[0]):
                self._make_loops(function)
                if all(has_no_order(op, self._quiet) for op in function.walk()):
                    self._quiet.add(function)
        cycles = Cycles(self._settings.target)
        for function in functions:
            cycles(function)
        # Then a run would be over before a sleeping thread had woken.
        is_short = max(map(cycles, functions)) < self._settings.target.costs.thread_wake
        on_threads: set[Operation] = set()
        for function in reversed(functions):
            if function in on_threads:
                on_threads.update(graph[function])
            elif not has_vector_state(function) and not (is_short and _is_static(function)):
                for call in self._spread(function, cycles):
                    on_threads.update(map(func.callee, calls_in(func.callee(call))))

    def _make_loops(self, function: Operation) -> None:
        if any(op.name in ("affine.for", "affine.parallel") for op in function.walk()):
            rewrite(function, _AFFINE_LOOPS)
        for op in reversed(function.walk()):
            if op.has(PARALLEL_LOOP) and not op.results:
                self._declared.update(exposing.as_loops(op))

    def _spread(self, function: Operation, cycles: Cycles) -> list[Operation]:
        self._split_large_ops(function, cycles)
        accesses = functools.cache(lambda: BufferAccesses(function))

        def may_run(loop: Operation) -> bool:
            crosses = all(is_remade(v) or not holds_scalable(v.type) for v in outer_values(loop))
            is_declared = loop in self._declared
            return (
                crosses
                and (is_declared or self._has_room(loop))
                and is_independent(loop, accesses(), self._quiet, is_declared)
            )

        _, choices = Chooser(cycles, self._threads, self._declared, may_run).choose(function)
        if self._settings.check and choices:
            from ...bufferize.checker import check_trips

            loops = (loop for choice in choices for loop in choice.loops)
            check_trips(function, [loop for loop in loops if loop not in self._declared])
        apart = [unaliased(choice.loops[0], accesses()) for choice in choices]
        return [outline(c, function, own) for c, own in zip(choices, apart)]

    def _split_large_ops(self, function: Operation, cycles: Cycles) -> None:
        accesses = functools.cache(lambda: BufferAccesses(function))
        ops = function.walk()
        for op in ops:
            is_copy = op.name == "memref.copy" and not is_unranked(op.operands[0].type)
            if is_copy and is_worth_splitting(op, cycles):
                exposing.split_copy(op, accesses(), self._threads)
        for op in ops:
            if op.parent is None or not op.regions or not is_worth_splitting(op, cycles):
                continue
            if op.name == "scf.parallel" and op.results:
                if not any(outer in self._declared for outer in op.ancestors()):
                    self._declared.update(exposing.split_reduction(op, self._settings.strict_fp))
            elif linalg.is_structured(op):
                exposing.split_structured(op, self._threads)

    def _has_room(self, loop: Operation) -> bool:
        if not self._settings.saves_memory:
            return True
        types = [op.result.type for op in loop.walk() if op.name == "memref.alloc"]
        sizes = (type.element_count * byte_size(type.element) for type in types)
        most = self._settings.target.l1_bytes // 2
        return all(type.is_static for type in types) and sum(sizes) <= most


def has_vector_state(function: Operation) -> bool:
    """SME's state or a vector length, which a function outlined from it would lack."""
    has_state = any(name in function.attrs for name in (STREAMING, LOCALLY_STREAMING, NEW_ZA))
    return has_state or recorded_vscale(function) is not None


def _is_static(function: Operation) -> bool:
    if any(op.name == "scf.if" and has_open_trips(op) for op in function.body.ops):
        return False
    loops = (op for op in function.body.ops if op.has(FOR_LOOP) or op.has(PARALLEL_LOOP))
    return all(op.name == "scf.for" and static_trips(op) is not None for op in loops)
