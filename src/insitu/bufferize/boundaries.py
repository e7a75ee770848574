"""Places the tensors that cross calls and returns."""

from __future__ import annotations

from ..analysis.parts import SOMEWHERE
from ..dialects import func
from ..ir import Operation
from .copies import layouts
from .donations import pair_donated, pair_expendable
from .operations import operand_places
from .options import Options
from .plan import Buffer, Place, distinct_storage
from .state import State
from .summaries import Result, Summary, is_exported


def place_call(state: State, op: Operation, callee: Summary) -> None:
    for position, parameter in callee.parameters.items():
        if not layouts.fits(state.type(op, position), parameter):
            if not layouts.fits(layouts.dense_type(parameter), parameter):
                raise op.error(f"cannot pass operand {position} in the layout '{parameter}'")
            state.copy(
                op,
                position,
                "the callee takes another layout",
                position in callee.reads,
                like=parameter,
            )
            state.ask_for_dense_parameter(state.place(op, position))
    passed = operand_places(state, op, callee.effects())
    for position in callee.parameters.keys() - passed.keys():
        copied = (op, position) in state.plan.copies
        new = Place(state.new_buffer(op.operands[position]))
        passed[position] = new if copied else state.place(op, position)
    for position in callee.exposes:
        state.freeze(passed[position], "a callee may have handed it out as a memref")
    made = {
        index: state.new_buffer(op.results[index], layouts.is_dense(result.type))
        for index, result in callee.results.items()
    }
    for index, result in callee.results.items():
        value = op.results[index]
        if result.argument is not None:
            type = state.type(op, result.argument)
            type = (
                layouts.cast_type(type, value.type) if state.options.whole_program else result.type
            )
            state.settle(value, passed[result.argument], type)
            continue
        targets = [passed[argument].within(SOMEWHERE) for argument in sorted(result.arguments)]
        targets += [Place(made[other], SOMEWHERE) for other in sorted(result.shared_with)]
        targets += [Place(state.constants, SOMEWHERE)] * result.constant
        place = Place(made[index])
        if targets or not result.new:
            targets += [Place(made[index], SOMEWHERE)] * result.new
            place = Place(state.pointer_to(value, distinct_storage(targets)))
        state.settle(value, place, result.type)


def summarize(state: State, function: Operation, known: Summary, is_recursive: bool) -> Summary:
    """Decide the returns. `known` is the summary so far."""
    ends = [end for end in func.returns(function) if end in state.liveness.start]
    results = {index: _result(state, ends, index, known, is_recursive) for index in known.results}
    delivered: dict[int, int | None] = {}
    if state.options.whole_program:
        delivered = _deliver(state, function, ends, results, known, is_recursive)
    else:
        _note_sharing(state, ends, results)
    args = function.body.args
    reads = frozenset(i for i in known.parameters if state.liveness.is_read(args[i]))
    parameters = {i: state.plan.types[args[i]] for i in known.parameters}
    writes = frozenset(state.written_parameters)
    exposes = frozenset(state.exposed_parameters)
    return Summary(
        parameters, results, reads, writes, tuple(delivered.items()), known.expendable, exposes
    )


def widened(known: Summary, found: Summary, options: Options) -> Summary:
    """What holds of a recursive function after one more analysis."""
    joined = known.joined(found)
    if not options.whole_program:
        return joined
    # A result that has become the caller's own no longer is anything else.
    own = {index: result for index, result in found.results.items() if result.new}
    return joined._replace(results=joined.results | own)


def _result(
    state: State, ends: list[Operation], index: int, known: Summary, is_recursive: bool
) -> Result:
    declared, options = known.results[index].type, state.options
    inferred = layouts.join(state.type(end, index) for end in ends) if ends else declared
    keeps_declared = options.boundary_layout != "infer-layout-map" or is_recursive
    keeps_declared &= not options.whole_program
    type = declared if inferred is None or keeps_declared else inferred
    result = Result(type)
    for end in ends:
        if not layouts.fits(state.type(end, index), type):
            state.copy(end, index, "the function returns another layout", like=type)
            result = result._replace(new=True)
            continue
        for buffer, path in state.place(end, index).storage():
            if buffer.is_parameter:  # Even a read-only one is no constant to the caller.
                here = Result(type, buffer.parameters, exact=not path)
            else:
                new, constant = buffer is not state.constants, buffer.refusal is not None
                here = Result(type, buffer.parameters, exact=False, new=new, constant=constant)
            result = result.joined(here)
    return result


def _note_sharing(state: State, ends: list[Operation], results: dict[int, Result]) -> None:
    for end in ends:
        holders: dict[Buffer, int] = {}
        for index in (i for i in results if (end, i) not in state.plan.copies):
            for buffer, _ in state.place(end, index).storage():
                is_new = not buffer.is_parameter and buffer is not state.constants
                if is_new and (first := holders.setdefault(buffer, index)) != index:
                    shared = results[index].shared_with | {first}
                    results[index] = results[index]._replace(shared_with=shared)


def _deliver(
    state: State,
    function: Operation,
    ends: list[Operation],
    results: dict[int, Result],
    known: Summary,
    is_recursive: bool,
) -> dict[int, int | None]:
    """Under our conventions a result is an argument, a borrowed view, or the caller's own."""
    exported = is_exported(function, state.options)
    if exported:
        donors = pair_donated(function, results, state)
    else:
        donors = {} if is_recursive else pair_expendable(function, results, state, known.expendable)
    delivered: dict[int, int | None] = {}
    returned: dict[Operation, set[Buffer]] = {end: set() for end in ends}
    for index, result in results.items():
        so_far, donor = known.results[index].joined(result), donors.get(index)
        if donor is not None:
            state.written_parameters.add(donor)
            results[index] = Result(known.parameters[donor], frozenset([donor]))
            if result.argument == donor:
                continue
        elif not exported and (so_far.is_unknown or so_far.argument is not None):
            results[index] = result._replace(type=known.results[index].type)
            continue
        elif not exported and not is_recursive and not result.new:
            continue
        else:
            results[index] = Result(layouts.dense_type(result.type), new=True)
        type = results[index].type
        if donor is not None or type.is_static:
            delivered[index] = donor
        for end in ends:
            place = state.place(end, index)
            if donor is not None:
                # Nothing may be copied out of a donated argument after another is copied in.
                is_safe = all(
                    not (p.buffer.parameters & set(donors.values()))
                    or (p.buffer.is_parameter and p.buffer.parameters == {donor} and not p.path)
                    for p in place.storage()
                )
            else:
                is_safe = type.is_static or (
                    state.can_hand_over(place, 0)
                    and place.buffer.dense
                    and state.type(end, index) is type
                    and not place.buffer.parameters
                    and place.buffer not in returned[end]
                )
                returned[end].add(place.buffer)
            if not is_safe:
                state.copy(end, index, "the caller gets a buffer of its own", like=type)
    return delivered
