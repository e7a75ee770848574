"""Bufferization from end to end."""

from __future__ import annotations

from ..analysis import calls
from ..analysis.accesses import is_buffer
from ..analysis.indices import Prover
from ..dialects import func
from ..dialects.insitu import DENSE_RESULTS, strip_witnesses
from ..ir import UNIT, BaseTensorType, Block, FunctionType, Operation, Value
from .analysis import Summaries, analyse_module
from .copies import layouts, views
from .copies.fills import fill_instead_of_copying
from .copies.forwarding import forward_copies, forward_through_elementwise
from .copies.leftovers import remove_leftovers
from .copies.results import Deliveries, Delivery, deliver_results, receive_results
from .copies.reuse import reuse_buffers
from .copies.rotation import hoist_allocations, recycle_carried_buffers
from .copies.shifts import expand_shifts
from .copies.signatures import narrow_parameters
from .normalize import drop_fixed_carriers, normalize
from .options import Options
from .rewrite import Originals, Rewriter, retype_signature
from .site import ConstantPool
from .summaries import Result, Summary, declared_summary, is_exported, writable_arguments

_SMALLEST_COMPILED_FILL = (
    256  # Elements. A copy of fewer is a few moves, and is quicker to compile.
)


def bufferize(
    module: Operation, options: Options, for_arena: bool = False
) -> dict[Operation, Deliveries]:
    """Turn tensors into buffers. Says how each function's results now reach its callers.

    `for_arena` leaves it to an arena to overlay temporaries and to keep them out of loops.
    """
    for inner in module.body.ops:
        if inner.name == "builtin.module":
            bufferize(inner, options, for_arena)
    functions, summaries = func.functions(module), Summaries()
    read_only = {f: _read_only_arguments(f, options) for f in functions} if options.check else {}
    for function in functions:
        normalize(function, options)
    if options.converts_signatures:
        _refuse_indirect_calls(module)
    originals = _untouched_copy(module) if options.check else None
    constants = ConstantPool(module, options.alignment)
    deliveries: dict[Operation, Deliveries] = {}
    for plans in analyse_module(module, options, summaries):
        # The user's own allocations are left alone.
        theirs = {op for function in plans for op in function.walk() if op.name == "memref.alloc"}
        for function, plan in plans.items():
            Rewriter(plan, options, summaries, constants, originals).function(function)
        if options.whole_program:
            deliveries.update({f: _deliveries(f, summaries[f], options) for f in plans})
        for f, plan in plans.items():
            _remove_copies(f, theirs, plan.rotating, summaries, deliveries, options, for_arena)
    for function in filter(func.is_external, functions) if options.converts_signatures else ():
        retype_signature(function, declared_summary(function, options))
    if options.whole_program:
        exported = {function for function in functions if is_exported(function, options)}
        narrow_parameters(module, exported | calls.addressed_functions(module))
    if options.check:
        from .checker import check_clones, check_values

        check_clones(module)
        check_values(module, read_only)
        strip_witnesses(module)
    for function in functions:
        remove_leftovers(function)
    if options.whole_program:
        expand_shifts(module)
        fill_instead_of_copying(module, _SMALLEST_COMPILED_FILL if for_arena else 0)
    return deliveries


def _remove_copies(
    op: Operation,
    theirs: set[Operation],
    owned: set[Value],
    summaries: Summaries,
    deliveries: dict[Operation, Deliveries],
    options: Options,
    for_arena: bool,
) -> None:
    """`owned` are the buffers that loops carry."""

    def is_ours(allocation: Operation) -> bool:
        return allocation.name == "memref.alloc" and allocation not in theirs

    summary = summaries[op]
    parameters = [op.body.args[i] for i in summary.parameters if options.converts_signatures]
    outputs = []
    if options.whole_program:
        _mark_distinct(op, parameters)
        receive_results(op, deliveries, options.alignment)
        outputs = deliver_results(op, deliveries[op], {})
        parameters += _own_results(op, summaries)
    if not any(map(is_ours, op.walk())):
        forward_copies(op, is_ours, parameters)
        return
    drop_fixed_carriers(op)
    forward_copies(op, is_ours, {*parameters, *owned}, outputs, options.whole_program)
    if owned and recycle_carried_buffers(op, is_ours, owned):
        drop_fixed_carriers(op)
        forward_copies(op, is_ours, {*parameters, *owned}, outputs, options.whole_program)
    forward_through_elementwise(op, is_ours, parameters, outputs)
    reuse_buffers(op, is_ours, parameters, outputs, across_gaps=not for_arena)
    prover = Prover()

    def may_hoist(inner: Operation) -> bool:
        if not is_ours(inner) or (for_arena and inner.result.type.is_static):
            return False
        # A size may be negative just when its loop or its branch does not run.
        return all(prover.at_least(prover.form(size), 0) for size in inner.operands)

    hoist_allocations(op, may_hoist)


def _own_results(function: Operation, summaries: Summaries) -> list[Value]:
    """The buffers that calls return, if each is a new one that nothing else reaches."""
    found = []
    for call in calls.calls_in(function):
        summary, callee = summaries[func.callee(call)], func.callee(call)
        results = [result for result in summary.results.values() if result.argument is None]
        is_new = all(result == Result(result.type, new=True) for result in results)
        returned = list(filter(is_buffer, call.results))
        is_only = len(returned) == sum(not result.type.is_static for result in results)
        if is_new and is_only and not summary.exposes and not func.is_external(callee):
            found += returned
    return found


def _mark_distinct(function: Operation, parameters: list[Value]) -> None:
    """Callers see to it that a tensor which the callee writes overlaps no other argument."""
    inputs = func.typed_arguments(function)
    for parameter in parameters:
        type, attributes = inputs[parameter.index]
        inputs[parameter.index] = type, {**attributes, "llvm.noalias": UNIT}
    func.set_signature(function, inputs, func.typed_results(function))


def _deliveries(function: Operation, summary: Summary, options: Options) -> Deliveries:
    found = {
        index: Delivery(argument=result.argument, is_there=True)
        for index, result in summary.results.items()
        if result.argument is not None
    }
    for index, donor in summary.delivered:
        type = summary.results[index].type
        if donor is not None:
            found[index] = Delivery(argument=donor)
        elif not is_exported(function, options) and _takes_any_destination(function, index):
            found[index] = Delivery(layouts.general_type(type))
        else:
            found[index] = Delivery(type)
    return found


def _takes_any_destination(function: Operation, index: int) -> bool:
    """Whether the result could be computed straight into a slice of the caller's."""
    buffers = [end.operands[index] for end in func.returns(function)]
    return DENSE_RESULTS not in function.attrs and all(
        (buffer.defined_by("memref.alloc") or buffer.defined_by("func.call"))
        and views.retyping(buffer, layouts.general_type(buffer.type), ["func.return"])
        for buffer in buffers
    )


def _read_only_arguments(function: Operation, options: Options) -> set[int]:
    tensors = declared_summary(function, options).parameters if options.converts_signatures else {}
    return tensors.keys() - writable_arguments(function, options)


def _refuse_indirect_calls(module: Operation) -> None:
    for op in module.walk():
        type = op.result.type if op.name == "func.constant" else None
        parts = (*type.inputs, *type.results) if isinstance(type, FunctionType) else ()
        if any(isinstance(part, BaseTensorType) for part in parts):
            raise op.error("takes the address of a function on tensors, which is not supported")


def _untouched_copy(module: Operation) -> Originals:
    def parts(root: Operation) -> list[Operation | Block]:
        ops = root.walk()
        return [*ops, *(block for op in ops for region in op.regions for block in region.blocks)]

    return dict(zip(parts(module), parts(module.clone()), strict=True))
