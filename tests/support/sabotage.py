"""Ways of breaking the optimizer, and a run that asks both the checker and the interpreter."""

import contextlib
from typing import NamedTuple
from unittest import mock

import numpy as np

from insitu import bufferize, interpret
from insitu.analysis import accesses, parts
from insitu.analysis.indices.sizes import evaluate
from insitu.bufferize import analysis, checker, liveness, memory, state, summaries
from insitu.bufferize.copies.forwarding import copies, elementwise
from insitu.bufferize.memory import frames
from insitu.errors import CompileError, ExecutionError
from insitu.ir import verify
from insitu.ir.symbols import lookup
from insitu.syntax import parse_module

from .differential import assert_same, read_only, reference


def _returning(value):
    return lambda *_, **__: value


def _without_writes(summary, effects=summaries.Summary.effects):
    return effects(summary._replace(writes=frozenset()))


def _unread_arguments(summary, effects=summaries.Summary.effects):
    return effects(summary._replace(reads=frozenset()))


def _outside_threads(self, *args, conflict=state.State.conflict, **keywords):
    self.options = self.options._replace(check_parallel_regions=False)
    return conflict(self, *args, **keywords)


def _ending_early(self, root, lifetime=accesses.BufferAccesses.lifetime):
    found = lifetime(self, root)
    return found._replace(last=found.last - 1)


def _within_one_trip(self, root, lifetime=accesses.BufferAccesses.lifetime):
    return lifetime(self, root)._replace(outlives_trip=False)


SABOTAGES = {
    "no conflicts": (state.State, "conflict", _returning(None)),
    "all parts are disjoint": (parts, "may_overlap", _returning(False)),
    "a hole hides every write": (parts, "contains", _returning(True)),
    "loops run once": (liveness, "repeats", _returning(False)),
    "arguments are writable": (analysis, "writable_arguments", _returning(range(99))),
    "callees write nothing": (summaries.Summary, "effects", _without_writes),
    "callees read nothing": (summaries.Summary, "effects", _unread_arguments),
    "threads share freely": (state.State, "conflict", _outside_threads),
    "every copy can be forwarded": (copies._Forwarder, "is_safe", _returning(True)),
    "any op can work in place": (elementwise, "may_overwrite", _returning(True)),
    "all temporaries at offset 0": (frames, "plan_with_gaps", lambda _, spans: [0] * len(spans)),
    "temporaries die early": (accesses.BufferAccesses, "lifetime", _ending_early),
    "nothing outlives its trip": (accesses.BufferAccesses, "lifetime", _within_one_trip),
}


class Verdict(NamedTuple):
    alarm: CompileError | None
    is_wrong: bool


def judge(program, sabotage=None):
    """None if the broken optimizer gives no valid program at all."""
    alarms, module, check_values = [], parse_module(program.text), checker.check_values
    entry = lookup(module, "main")

    def noting(check, *arguments):
        try:
            check(*arguments)
        except CompileError as error:
            alarms.append(error)

    with contextlib.ExitStack() as stack:
        stack.enter_context(
            mock.patch.object(checker, "check_values", lambda *a: noting(check_values, *a))
        )
        if sabotage is not None:
            stack.enter_context(mock.patch.object(*SABOTAGES[sabotage]))
        try:
            options = bufferize.Options(whole_program=True, check=True)
            deliveries = bufferize.bufferize(module, options, for_arena=True)[entry]
            arena = memory.assign_arena(module, {entry: ()})
            verify(module)
        except (CompileError, AssertionError):
            if sabotage is None:
                raise
            return None

    def dim(argument, axis):
        return program.inputs[argument].shape[axis]

    (arena_bytes,) = evaluate([arena.size], dim)
    noting(checker.check_arena, module, arena_bytes, dim)

    expected = reference(program.text, program.inputs)
    outputs = {i: np.full_like(expected[i], 77) for i in sorted(deliveries)}
    arguments = [*read_only(program.inputs), *outputs.values(), np.full(arena_bytes, 99, np.int8)]
    try:
        returned = iter(interpret.run(module, "main", arguments))
        assert_same(
            [outputs[i] if i in outputs else next(returned) for i in range(len(expected))], expected
        )
    except (AssertionError, ExecutionError):
        return Verdict(next(iter(alarms), None), True)
    return Verdict(next(iter(alarms), None), False)
