"""Takes the functions callees first, and finds what each caller has to know of them."""

from __future__ import annotations

from ...analysis import calls
from ...analysis.accesses import is_buffer
from ...dialects import func
from ...ir import CALL, I1, ON_HEAP, STORE, BaseMemRefType, Builder, Operation, Value
from ...ir.symbols import is_public
from ..normalize import drop_unreachable_blocks, select_to_if
from .flow import Flow, Summary
from .joins import Join
from .placement import Placement


def deallocate(module: Operation) -> None:
    for op in module.body.ops:
        if op.name == "builtin.module":
            deallocate(op)
    graph = calls.call_graph(module)
    addressed = calls.addressed_functions(module)
    summaries: dict[Operation, Summary] = {}
    for component in calls.strongly_connected(graph):
        functions = [f for f in component if not func.is_external(f)]
        if not any(_moves_ownership(op, summaries) for f in functions for op in f.walk()):
            continue
        choices = []
        for function in functions:
            drop_unreachable_blocks(function)
            # Unlike a select, a branch can free the buffer that it does not choose.
            selects = (op for op in function.walk() if op.name == "arith.select")
            choices += [select_to_if(op) for op in selects if is_buffer(op.result)]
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


def _moves_ownership(op: Operation, summaries: dict[Operation, Summary]) -> bool:
    if op.has(CALL):
        summary = summaries.get(func.callee(op)) if op.name == "func.call" else None
        return any(map(is_buffer, op.results)) or bool(summary and (summary.frees or summary.keeps))
    if op.name == "func.return":
        return any(map(is_buffer, op.operands))
    frees = op.definition.effects is not None and bool(op.definition.effects.frees)
    return op.has(ON_HEAP) or frees or (op.has(STORE) and is_buffer(op.operands[0]))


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
    callers = calls.callers_among(functions, graph)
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
