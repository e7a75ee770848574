"""Which argument's buffer each result of a function has to be left in."""

from __future__ import annotations

from ..analysis.calls import calls_in
from ..analysis.dying import is_donated
from ..dialects import func, linalg
from ..errors import CompileError
from ..ir import ELEMENTWISE, FOR_LOOP, PARALLEL_LOOP, SHAPE_QUERY, Operation, Value
from .effects import is_tensor
from .state import State
from .summaries import Result, donations


def pair_donated(function: Operation, results: dict[int, Result], state: State) -> dict[int, int]:
    """From result to argument: as the program says, or in place, or else by type and order."""
    signature, given = func.signature(function), donations(function, state.options)
    donors: dict[int, int] = {}
    # Sorted so that arguments with a better claim choose first.
    in_place = {result.argument for result in results.values()}
    for argument in sorted(given, key=lambda i: (given[i] is None, i not in in_place, i)):
        type = signature.inputs[argument] if 0 <= argument < len(signature.inputs) else None
        free = [i for i in results if i not in donors and signature.results[i] is type]
        if given[argument] is not None:
            free = [i for i in free if i == given[argument]]
        if not free:
            lack = "no tensor result of its type is left for it"
            raise CompileError(f"argument {argument} is donated, but {lack}", function.loc)
        derived = _results_computed_from(function, argument) if len(free) > 1 else set()
        best = min(free, key=lambda i: (results[i].argument != argument, i not in derived))
        donors[best] = argument
    return donors


def _results_computed_from(function: Operation, argument: int) -> set[int]:
    """Those that ops on tensors of the argument's own type lead to."""
    start = function.body.args[argument]
    found, seen, pending = set(), {start}, [start]
    while pending:
        for user, position in pending.pop().uses:
            if user.name == "func.return":
                found.add(position)
            onward = [v for v in user.results if v.type is start.type and v not in seen]
            seen.update(onward)
            pending += onward
    return found


def pair_expendable(
    function: Operation, results: dict[int, Result], state: State, expendable: frozenset[int]
) -> dict[int, int]:
    """From result to argument, in a private function. An argument that dies at every call counts
    as donated to a new result that ops compute from it elementwise, which then costs no copy.
    One that is marked as writable takes any new result of its type."""
    donors: dict[int, int] = {}
    if len(func.returns(function)) != 1:
        return donors  # Another return may give another shape.
    lent = {argument for result in results.values() for argument in result.arguments}
    for argument in sorted(expendable - lent):
        value = function.body.args[argument]
        if state.plan.places[value].buffer.refusal is None:
            index = _returned_as(state, value)
            if index is None and is_donated(value) and value.type.is_static:
                types = func.signature(function).results
                free = (i for i in results if results[i].new and i not in donors)
                index = next((i for i in free if types[i] is value.type), None)
            if index is not None and results[index].new:
                donors.setdefault(index, argument)
    return donors


def _returned_as(state: State, value: Value) -> int | None:
    """Follows the last use of a tensor, for as long as its result could stay in the same buffer."""
    while uses := [use for use in value.uses if not use[0].has(SHAPE_QUERY)]:
        op, position = max(uses, key=lambda use: state.liveness.start.get(use[0], -1))
        if op.name == "func.return":
            return position
        if (effects := state.plan.effects.get(op)) is None:
            break
        updated = [u.result for u in effects.updates if u.operand in effects.in_step_with(position)]
        results = [r for r in op.results if op.has(ELEMENTWISE) or r.index in updated]
        if not results or results[0].type is not value.type:
            break
        value = results[0]
    return None


def expendable_arguments(module: Operation) -> dict[Operation, frozenset[int]]:
    """For each function that is called, the tensors that die at every call, and are the caller's
    to give."""
    found: dict[Operation, frozenset[int]] = {}
    for call in calls_in(module):
        dying = frozenset(i for i, v in enumerate(call.operands) if _is_given_up(v, call))
        callee = func.callee(call)
        found[callee] = found.get(callee, dying) & dying
    return found


def _is_given_up(value: Value, call: Operation) -> bool:
    owner = value.op or value.block.owner
    if not is_tensor(value) or len(value.uses) > 1 or value.block is not call.parent:
        return False
    is_computed = any(map(owner.has, (ELEMENTWISE, FOR_LOOP, PARALLEL_LOOP)))
    return is_computed or linalg.is_structured(owner) or owner.name == "func.call"
