"""Takes the functions callees first, and finds what each caller has to know of them."""

from __future__ import annotations

from ...analysis import calls
from ...analysis.accesses import is_buffer
from ...dialects import func, scf
from ...ir import CALL, I1, ON_HEAP, BaseMemRefType, Builder, Operation, Value
from ...ir.symbols import is_public
from .flow import STORES, Flow, Summary
from .joins import Join
from .placement import Placement

_FREES = ("memref.dealloc", "bufferization.dealloc")


def deallocate(module: Operation) -> None:
    for op in module.body.ops:
        if op.name == "builtin.module":
            deallocate(op)
    graph = calls.call_graph(module)
    addressed = calls.addressed_functions(module)
    summaries: dict[Operation, Summary] = {}
    for component in calls.strongly_connected(graph):
        functions = [f for f in component if not func.is_external(f)]
        if not any(_needs_work(f, summaries) for f in functions):
            continue
        choices = [choice for function in functions for choice in _prepare(function)]
        for function in functions:
            types = func.signature(function).results
            positions = [i for i, type in enumerate(types) if isinstance(type, BaseMemRefType)]
            is_ours = not is_public(function) and function not in addressed
            summaries[function] = Summary(Join(positions) if is_ours else None)
        placements = _summarize(functions, graph, summaries)
        for function, (flow, _) in placements.items():
            _note_identities(flow, summaries[function])
        for function, (_, placement) in placements.items():
            placement.emit()
            _declare_flags(function, summaries[function])
        for choice in choices:
            _restore_select(choice)


def _needs_work(function: Operation, summaries: dict[Operation, Summary]) -> bool:
    for op in function.walk():
        gives_buffer = op.has(CALL) and any(map(is_buffer, op.results))
        if gives_buffer or op.has(ON_HEAP) or op.name in _FREES:
            return True
        if op.name == "func.call":
            summary = summaries.get(func.callee(op))
            if summary and (summary.frees or summary.keeps):
                return True
        elif op.name == "func.return":
            if any(map(is_buffer, op.operands)):
                return True
        elif op.name in STORES and is_buffer(op.operands[0]):
            return True
    return False


def _prepare(function: Operation) -> list[Operation]:
    """Drop unreachable blocks, and turn selects into branches that can free the other buffer."""
    for region in (r for op in function.walk() for r in op.regions if len(r.blocks) > 1):
        from ...simplify.dead_code import remove_unreachable_blocks  # Slow to import.

        remove_unreachable_blocks(region)
    choices = []
    for op in function.walk():
        if op.name == "arith.select" and is_buffer(op.result):
            builder = Builder.before(op)
            choice = scf.build_if(builder, op.operands[0], [op.result.type])
            for region, value in zip(choice.regions, op.operands[1:]):
                builder.inside(region.blocks[0]).op("scf.yield", [value])
            op.replace_with(choice.results)
            choices.append(choice)
    return choices


def _restore_select(choice: Operation) -> None:
    arms = [region.blocks[0] for region in choice.regions]
    if all(arm.first is arm.last for arm in arms):
        builder, pairs = Builder.before(choice), zip(*(arm.terminator.operands for arm in arms))
        choice.replace_with(
            [builder.value("arith.select", [choice.operands[0], *p], p[0].type) for p in pairs]
        )


def _summarize(
    functions: list[Operation], graph: calls.CallGraph, summaries: dict[Operation, Summary]
) -> dict[Operation, tuple[Flow, Placement]]:
    """Find the summaries of functions that call each other."""
    callers: dict[Operation, list[Operation]] = {function: [] for function in functions}
    for function in functions:
        for callee in graph[function]:
            if callee in callers:
                callers[callee].append(function)
    placements = {}
    pending = dict.fromkeys(functions)
    while pending:
        function, _ = pending.popitem()
        summary, flow = summaries[function], Flow(function, summaries)
        placement = Placement(flow, summary.results)
        placements[function] = flow, placement
        frees = {value.index for value in function.body.args if value in flow.freed}
        keeps = {value.index for value in function.body.args if value in flow.kept}
        if placement.dry_run() or not (frees <= summary.frees and keeps <= summary.keeps):
            summary.frees |= frees
            summary.keeps |= keeps
            pending.update(dict.fromkeys(callers[function]))
    return placements


def _note_identities(flow: Flow, summary: Summary) -> None:
    """Record the results that are always an argument's buffer, or an earlier result's."""
    ends = func.returns(flow.function)
    join = summary.results or Join(())
    seen: dict[tuple[Value, ...], int] = {}
    for position, owns in zip(join.positions, join.owns):
        roots = tuple(flow.root(end.operands[position]) for end in ends)
        if owns is not False:
            seen.setdefault(roots, position)
        elif len(set(roots)) == 1 and func.function_taking(roots[0]):
            summary.same_as_argument[position] = roots[0].index
        elif seen.setdefault(roots, position) != position:
            summary.same_as_result[position] = seen[roots]


def _declare_flags(function: Operation, summary: Summary) -> None:
    if summary.results is not None and (varying := summary.results.varying):
        inputs, results = func.typed_arguments(function), func.typed_results(function)
        func.set_signature(function, inputs, [*results, *((I1, {}) for _ in varying)])
