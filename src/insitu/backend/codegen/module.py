"""From a module of buffer code to LLVM routines: those that the entry functions can reach."""

from __future__ import annotations

from ... import progress
from ...analysis.calls import addressed_functions, call_graph, is_recursive, strongly_connected
from ...dialects import func
from ...ir import BaseMemRefType, MemRefType, Operation
from ..lowered import Lowered
from ..shared_kernels import share_kernels
from .calls import function_symbol, translate_function
from .constants import equal_constants
from .entry import add_entry_point, guard_entry_point
from .function import Function
from .heap import ALLOCATE, add_release_all
from .output import Generated
from .pool import assign_threads
from .stack import checks_at_start, plan_stack

_LEAST_MAX_RANK = 8  # For unranked values whose rank the program does not show.
_GUESSED_RECURSIVE_CALLS = 1000


def generate(lowered: Lowered, weights_apart: bool = False) -> Generated:
    """In the module, equal kernels become calls of one function."""
    progress.stage("Generating LLVM IR")
    share_kernels(lowered)
    module, strict_fp = lowered.module, lowered.strict_fp
    entries = {entry.function: entry for entry in lowered.entries}
    output = Generated(lowered.target, max_rank(module), allowed_externs=lowered.externs)
    output.apart = {} if weights_apart else None
    output.first_equal = equal_constants(module, lowered.target.alignment)
    output.state, output.alignment = lowered.state, lowered.arena.alignment
    # The loader has to know every global that a returned memref may point into.
    returned = (type for function in entries for type in func.signature(function).results)
    inline_data = not any(isinstance(type, BaseMemRefType) for type in returned)
    graph = call_graph(module)
    called = {callee for callees in graph.values() for callee in callees}
    functions = {function_symbol(function): function for function in graph}
    components = strongly_connected(graph)
    recursive = {f for group in components if is_recursive(group, graph) for f in group}
    too_deep = checks_at_start(graph, addressed_functions(module))

    translated: dict[Operation, tuple[list[str], list[tuple[str, float]]]] = {}
    pending = list(entries)
    while pending:
        function = pending.pop()
        if function not in translated:
            fn = Function(output, strict_fp, inline_data)
            is_only_entry = function in entries and function not in called
            apart = entries[function].unaliased if is_only_entry else ()
            routine = translate_function(fn, function, apart, too_deep.get(function))
            output.routines[routine.symbol] = routine
            translated[function] = [routine.symbol, *fn.pieces], fn.calls
            pending += [functions[symbol] for symbol, _ in fn.calls]

    # Estimate how often each function runs, callers first. LLVM optimizes the hot ones.
    runs = dict.fromkeys(functions, 0.0)
    for function in (f for group in reversed(components) for f in group if f in translated):
        symbols, calls = translated[function]
        count = max(runs[symbols[0]], 1)
        count *= _GUESSED_RECURSIVE_CALLS if function in recursive else 1
        for routine in [output.routines[symbol] for symbol in symbols]:
            output.routines[routine.symbol] = routine._replace(work=routine.work * count)
        for callee, trips in calls:
            runs[callee] += count * trips

    for entry in lowered.entries:
        add_entry_point(Function(output, strict_fp), entry)
    assign_threads(output, plan_stack(output))
    if (reserve := output.stack_reserve) is not None:
        for function, point in zip(entries, output.entry_points):
            guard_entry_point(Function(output, strict_fp), function, point.symbol, reserve)
    if ALLOCATE in output.entities:
        add_release_all(Function(output, strict_fp))
    return output


def max_rank(module: Operation) -> int:
    types = {value.type for op in module.walk() for value in (*op.operands, *op.results)}
    ranks = [type.rank for type in types if isinstance(type, MemRefType)]
    return max([_LEAST_MAX_RANK, *ranks])
