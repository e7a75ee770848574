"""Decides where every tensor of a module lives. The IR is not changed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping

from ..analysis import calls
from ..analysis.accesses import is_buffer
from ..analysis.channels import incoming_edges, passed_span
from ..dialects import func
from ..ir import TERMINATOR, BaseMemRefType, Block, Operation, Region, Value, is_unranked
from ..ir.dominance import reverse_postorder
from . import boundaries, control_flow, operations
from .copies import layouts
from .donations import expendable_arguments
from .effects import Effects, is_tensor, rule_for, tensor_positions
from .liveness import Liveness
from .options import Options
from .plan import READ_ONLY_ARGUMENT, Place, Plan, Reason
from .scope import Kind, classify, converts_branches, is_sequential_loop
from .snapshots import Snapshots
from .state import LateDecisions, State
from .summaries import Summary, boundary_type, declared_summary, is_exported, writable_arguments

Summaries = dict[Operation, Summary]


def analyse_module(
    module: Operation, options: Options, summaries: Summaries
) -> Iterator[dict[Operation, Plan]]:
    """The plans for each set of functions that call each other, callees first."""
    graph = calls.call_graph(module)
    expendable = expendable_arguments(module) if options.whole_program else {}
    for component in calls.strongly_connected(graph):
        for function in component:
            dying = expendable.get(function, frozenset())
            summaries[function] = declared_summary(function, options)._replace(expendable=dying)
        if calls.is_recursive(component, graph):
            yield _fixed_point(component, graph, options, summaries)
        elif not func.is_external(function := component[0]):
            plan, summaries[function] = analyse(function, options, summaries, False)
            yield {function: plan}


def _fixed_point(
    component: list[Operation], graph: calls.CallGraph, options: Options, summaries: Summaries
) -> dict[Operation, Plan]:
    """Start from functions that touch nothing, and widen until no summary changes."""
    callers = calls.callers_among(component, graph)
    plans: dict[Operation, Plan] = {}
    pending = OrderedDict.fromkeys(reversed(component))

    def widen(function: Operation, summary: Summary) -> None:
        if summary != summaries[function]:
            summaries[function] = summary
            pending.update(dict.fromkeys([*callers[function], function]))

    for settles_unknown_results in (False, True):
        for function in component if settles_unknown_results else ():
            # Only a function that never returns has any left.
            results = summaries[function].results
            settled = {i: r._replace(new=r.new or r.is_unknown) for i, r in results.items()}
            widen(function, summaries[function]._replace(results=settled))
        while pending:
            function, _ = pending.popitem(last=False)
            plans[function], found = analyse(function, options, summaries, True)
            widen(function, boundaries.widened(summaries[function], found, options))
    return plans


def analyse(
    function: Operation,
    options: Options,
    summaries: Mapping[Operation, Summary],
    is_recursive: bool,
) -> tuple[Plan, Summary]:
    kinds: dict[Operation, Kind] = {}
    effects: dict[Operation, Effects] = {}
    for op in function.walk()[1:]:
        if (kind := classify(op, options)) is not None:
            kinds[op] = kind
            if kind is Kind.CALL:
                effects[op] = summaries[func.callee(op)].effects()
            elif kind is Kind.PLAIN and (rule := rule_for(op.name)):
                effects[op] = rule.effects(op)
    liveness, late = Liveness(function, kinds, effects), LateDecisions(set(), set(), set())
    enabled = not options.copy_before_write
    enabled &= function.props["sym_name"] not in options.unanalysed_functions
    while True:
        decided = late.count_all()
        state = State(Plan(kinds, effects), liveness, late, options, enabled)
        _Walk(state, summaries).function(function)
        if late.count_all() == decided:
            break
    known = summaries[function]
    if options.converts_signatures:
        known = boundaries.summarize(state, function, known, is_recursive)
    return state.plan, known


class _Walk:
    """Visits ops in an order in which definitions come before uses."""

    def __init__(self, state: State, summaries: Mapping[Operation, Summary]) -> None:
        self.state = state
        self.summaries = summaries
        self.snapshots = Snapshots(state)

    def function(self, function: Operation) -> None:
        state, options = self.state, self.state.options
        if options.converts_signatures:
            writable = writable_arguments(function, options)
            flexible = options.whole_program and not is_exported(function, options)
            for index, type in self.summaries[function].parameters.items():
                if flexible and index in state.late.dense_parameters:
                    type = layouts.dense_type(type)
                is_dense = layouts.is_dense(type) or (
                    is_unranked(type) and not flexible and options.whole_program
                )
                buffer = state.new_buffer(function.body.args[index], is_dense)
                buffer.born, buffer.parameters = -1, frozenset([index])
                buffer.refusal = None if index in writable else READ_ONLY_ARGUMENT
                state.settle(function.body.args[index], Place(buffer), type)
        self.region(function.regions[0])

    def foreign(self, values: list[Value]) -> None:
        """Tensors from ops that stay on tensors can only be read."""
        state = self.state
        for value in values:
            if is_tensor(value) and value not in state.plan.places:
                type = boundary_type(value.type, state.options.unknown_layout, state.options)
                buffer = state.new_buffer(value, layouts.is_dense(type))
                buffer.refusal = "it comes from an op that is not bufferized"
                state.plan.foreign.add(value)
                state.settle(value, Place(buffer), type)

    def region(self, region: Region) -> None:
        if len(region.blocks) == 1:
            self.block(region.blocks[0])
        elif region.blocks:
            self.blocks(region)

    def block(self, block: Block) -> None:
        state = self.state
        self.foreign(block.args)
        for op in block.ops:
            state.position = state.liveness.start[op]
            self.snapshots.note_writes(op)
            kind = state.plan.kinds.get(op)
            if kind is not None:
                getattr(self, f"visit_{kind}")(op)
            elif op.name == "scf.forall.in_parallel" and not any(
                state.plan.kinds[inner] is Kind.OPAQUE for inner in op.body.ops
            ):
                control_flow.insert_in_parallel(state, op)
            elif op.regions:
                self.regions(op)

    def regions(self, op: Operation) -> None:
        state = self.state
        with state.entering(op):
            for region in op.regions:
                self.region(region)
        state.position = state.liveness.start[op]

    def blocks(self, region: Region) -> None:
        state, start, end = self.state, self.state.liveness.start, self.state.liveness.end
        order, edges = reverse_postorder(region), incoming_edges(region)
        converts = converts_branches(region, state.options)
        # Each block that a later one branches back to, and the position where that loop ends.
        loop_ends = {
            block: max(backward)
            for block in order
            if (backward := [end[b] for b, _ in edges[block] if start.get(b, -1) >= start[block]])
        }
        headers: dict[Block, set[int]] = {block: set() for block in loop_ends}
        outer_start, open_loops = state.loop_start, []
        for block in order:
            state.position = start[block]
            open_loops += [block] if block in headers else []
            while open_loops and loop_ends[open_loops[-1]] < state.position:
                open_loops.pop()
            state.loop_start = start[open_loops[-1]] if open_loops else outer_start
            if converts and block in headers:
                for argument in filter(is_tensor, block.args):
                    buffer = state.new_buffer(argument)
                    buffer.carried, buffer.parameters = True, frozenset(headers[block])
                    state.settle(argument, Place(buffer), state.plan.types[argument])
                    state.plan.rotating.add(argument)
            elif converts and edges[block]:
                arriving = [(b, passed_span(b, edge)) for b, edge in edges[block] if b in start]
                incoming = [
                    (argument, [(branch, span[argument.index]) for branch, span in arriving])
                    for argument in filter(is_tensor, block.args)
                ]
                control_flow.merge(state, incoming)
            self.block(block)
            if converts:
                control_flow.branch_to_loops(state, block.terminator, headers)
        state.loop_start = outer_start

    def visit_plain(self, op: Operation) -> None:
        state, effects = self.state, self.state.plan.effects[op]
        if op.name == "bufferization.to_tensor":
            self.snapshots.place(op)
            return
        exposes = op.name == "bufferization.to_buffer"
        if exposes and not layouts.fits(state.type(op, 0), op.result.type):
            if not layouts.fits(layouts.dense_type(op.result.type), op.result.type):
                raise op.error(f"cannot give the tensor the layout of '{op.result.type}'")
            assert isinstance(op.result.type, BaseMemRefType)
            state.copy(op, 0, Reason("another layout is asked for"), like=op.result.type)
        elif exposes and state.loop_start >= 0 and _is_handed_on(op.result):
            # On a later trip, a write that has already been placed would change it.
            state.copy(op, 0, Reason("its memref may outlive this trip of the loop"))
        chosen = operations.operand_places(state, op, effects)
        if exposes and (op, 0) not in state.plan.copies:
            state.freeze(state.place(op, 0), "the program holds it as a memref")
            self.snapshots.note_exposure(op, state.place(op, 0))
        if op.regions:
            with state.updating(chosen.values()):
                self.regions(op)
        operations.place_results(state, op, effects, chosen)

    def visit_loop(self, op: Operation) -> None:
        state = self.state
        carried = control_flow.enter_loop(state, op)
        with state.entering(op), state.updating(entry.outside for entry in carried):
            for entry in carried:
                entry.inside.born, entry.inside.depth = state.loop_start, state.depth
                state.settle(entry.argument, Place(entry.inside), state.type(op, entry.position))
            self.block(last := op.body)
            if op.name == "scf.while":
                condition, last = last.terminator, op.regions[1].blocks[0]
                for argument in filter(is_tensor, last.args):
                    use = (condition, argument.index + 1)
                    state.settle(argument, state.place(*use), state.type(*use))
                self.block(last)
            if op.name == "scf.forall":
                state.plan.staying.update(entry.argument for entry in carried)
            else:
                control_flow.yield_to_loop(state, op, last.terminator, carried)
        control_flow.leave_loop(state, op, carried)

    def visit_choice(self, op: Operation) -> None:
        self.regions(op)
        reachable = self.state.liveness.start
        ends = [block.terminator for region in op.regions for block in region.blocks]
        exits = [end for end in ends if not end.successors and end in reachable]
        if not exits:
            raise op.error("never yields its tensors")
        incoming = [(r, [(end, r.index) for end in exits]) for r in filter(is_tensor, op.results)]
        self.state.position = self.state.liveness.end[op]
        control_flow.merge(self.state, incoming, op)

    def visit_select(self, op: Operation) -> None:
        control_flow.merge(self.state, [(op.result, [(op, 1), (op, 2)])], op)

    def visit_call(self, op: Operation) -> None:
        boundaries.place_call(self.state, op, self.summaries[func.callee(op)])

    def visit_edge(self, op: Operation) -> None:
        """Its parent, or the block that it goes to, decides."""

    def visit_opaque(self, op: Operation) -> None:
        if op.name == "func.return":
            return
        for position in tensor_positions(op.operands):
            self.state.freeze(self.state.place(op, position), "an op that is not bufferized has it")
        self.regions(op)
        self.foreign(op.results)

    def visit_return(self, op: Operation) -> None:
        self.snapshots.note_return(op)


def _is_handed_on(buffer: Value) -> bool:
    pending = [buffer]
    while pending:
        for user in pending.pop().users():
            if user.has(TERMINATOR) or is_sequential_loop(user):
                return True
            pending += [result for result in user.results if is_buffer(result)]
    return False
