"""From a module of buffer code to LLVM routines: those that the entry function can reach."""

from __future__ import annotations

from collections.abc import Collection

from ..analysis.calls import call_graph, is_recursive, strongly_connected
from ..dialects import func
from ..ir import BaseMemRefType, MemRefType, Operation
from ..targets import Target
from .calls import function_symbol, translate_function
from .entry import entry_routine
from .function import Function
from .heap import release_all_routine
from .output import Generated

_LEAST_MAX_RANK = 8  # For unranked values whose rank the program does not show.
_GUESSED_RECURSIVE_CALLS = 1000


def generate(
    module: Operation,
    entry: Operation,
    target: Target,
    strict_fp: bool = False,
    unaliased: Collection[int] = (),
) -> Generated:
    """`unaliased` has the positions of entry arguments that the caller keeps apart."""
    output = Generated(target, _max_rank(module))
    # The loader has to know every global that a returned memref may point into.
    inline_data = not any(
        isinstance(type, BaseMemRefType) for type in func.signature(entry).results
    )
    graph = call_graph(module)
    if any(entry in callees for callees in graph.values()):
        unaliased = ()
    functions = {function_symbol(function): function for function in graph}
    components = strongly_connected(graph)
    recursive = {f for group in components if is_recursive(group, graph) for f in group}

    calls: dict[Operation, list[tuple[str, float]]] = {}
    pending = [entry]
    while pending:
        function = pending.pop()
        if function not in calls:
            fn = Function(output, strict_fp, inline_data)
            apart = unaliased if function is entry else ()
            routine = translate_function(fn, function, apart, function in recursive)
            output.routines[routine.symbol], calls[function] = routine, fn.calls
            pending += [functions[symbol] for symbol, _ in fn.calls]

    runs = dict.fromkeys(functions, 0.0) | {function_symbol(entry): 1.0}
    for function in (f for group in reversed(components) for f in group if f in calls):
        symbol = function_symbol(function)
        count = max(runs[symbol], 1) * (_GUESSED_RECURSIVE_CALLS if function in recursive else 1)
        routine = output.routines[symbol]
        output.routines[symbol] = routine._replace(work=routine.work * count)
        for callee, trips in calls[function]:
            runs[callee] += count * trips

    extra = [entry_routine(Function(output, strict_fp), entry)]
    if "insitu.allocate" in output.entities:
        extra.append(release_all_routine(Function(output, strict_fp)))
    output.routines.update((routine.symbol, routine) for routine in extra)
    return output


def _max_rank(module: Operation) -> int:
    types = {value.type for op in module.walk() for value in (*op.operands, *op.results)}
    ranks = [type.rank for type in types if isinstance(type, MemRefType)]
    return max([_LEAST_MAX_RANK, *ranks])
