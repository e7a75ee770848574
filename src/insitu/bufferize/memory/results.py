"""Moves returned buffers into the caller's memory, where the caller can work out their shapes.

    func @f(%x: memref<?xf32>) -> memref<?xf32>     =>     func @f(%x, %out: memref<?xf32>)

Bufferization has done so for tensors of static shape. This does it for dynamic ones, and for the
program's own memrefs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

from ...analysis import calls
from ...analysis.accesses import BufferAccesses, is_buffer
from ...analysis.indices import FunctionFacts, Size, folded, join
from ...dialects import func, memref
from ...ir import CARRIER, Builder, MemRefType, Operation, ShapedType, Value
from ..copies import layouts
from ..copies.forwarding import forward_copies
from ..copies.leftovers import remove_leftovers
from ..copies.results import Delivery, deliver_results
from .bounding import own_intervals
from .computing import from_arguments, is_size_of_argument, require, start_of

Shapes = dict[int, tuple[Size, ...]]  # By result, in the order of the new parameters.


def place_results(module: Operation, entries: Collection[Operation]) -> dict[Operation, Shapes]:
    """Returns the shapes of the results that each entry now takes buffers for."""
    if not any(map(_returns_buffers, func.functions(module))):
        return {entry: {} for entry in entries}
    graph, fixed = calls.call_graph(module), calls.addressed_functions(module)
    placed: dict[Operation, Shapes] = {}
    for component in calls.strongly_connected(graph):
        for function in (f for f in component if not func.is_external(f)):
            for call in calls.calls_in(function):
                _pass_buffers(call, placed.get(func.callee(call), {}))
            is_free = function not in fixed and not calls.is_recursive(component, graph)
            if is_free and _returns_buffers(function):
                placed[function] = _take_buffers(function, function in entries)
    return {entry: placed.get(entry, {}) for entry in entries}


def _returns_buffers(function: Operation) -> bool:
    return any(isinstance(type, MemRefType) for type in func.signature(function).results)


def _take_buffers(function: Operation, is_entry: bool) -> Shapes:
    ends, types = func.returns(function), func.signature(function).results
    facts = FunctionFacts(function, own_intervals(function, knows_integers=not is_entry))
    accesses, shapes = BufferAccesses(function), Shapes()
    origins = {
        (end, index): accesses.reaching([accesses.locate(value).root or value])
        for end in ends
        for index, value in enumerate(end.operands)
        if is_buffer(value) and end in accesses.start
    }
    holders = Counter((end, root) for (end, _), roots in origins.items() for root in roots)
    ends = [end for end in ends if end in accesses.start]
    for index, type in enumerate(types) if ends else ():
        if not isinstance(type, MemRefType) or isinstance(type.element, ShapedType):
            continue
        returned = [facts.intervals(end.operands[index]) for end in ends]
        sizes = [join(column).exact for column in zip(*returned)]
        # An entry's caller gets a copy anyway. Any other would notice one, unless it is the owner.
        may_move = is_entry or (
            type.layout is None
            and all(
                _is_made_inside(root, function) and holders[end, root] == 1
                for end in ends
                for root in origins[end, index]
            )
        )
        if may_move and None not in sizes:
            shapes[index] = tuple(folded(size) for size in sizes if size is not None)
    if shapes:
        moving = {
            root for (_, index), roots in origins.items() if index in shapes for root in roots
        }
        _check_sizes(function, facts, moving)
        deliveries = {index: Delivery(layouts.dense_type(types[index])) for index in shapes}
        outputs = deliver_results(function, deliveries, {})
        forward_copies(function, lambda op: op.name == "memref.alloc", (), outputs, True)
        remove_leftovers(function)
    return shapes


def _is_made_inside(root: Value, function: Operation) -> bool:
    if root.op is None:
        return root.block is not function.body
    return root.op.has(CARRIER) or root.op.name in ("memref.alloc", "arith.select")


def _check_sizes(function: Operation, facts: FunctionFacts, roots: set[Value]) -> None:
    """These may be computed right in the caller's buffer, which has the planned size."""
    writer = from_arguments(start_of(function), function.body.args)
    for op in function.walk():
        if op.name == "memref.alloc" and op.result in roots:
            dynamic = [
                b for b, n in zip(facts.intervals(op.result), op.result.type.shape) if n is None
            ]
            for size, bounds in zip(op.group("dynamicSizes"), dynamic):
                if bounds.exact is not None and not is_size_of_argument(size, function):
                    require(op, size, "eq", writer.value(bounds.exact))


def _pass_buffers(call: Operation, shapes: Mapping[int, tuple[Size, ...]]) -> None:
    if not shapes:
        return
    builder, writer, buffers = Builder.before(call), from_arguments(call, call.operands), []
    for index, shape in shapes.items():
        result = call.results[index]
        sizes = [writer.value(size) for size, n in zip(shape, result.type.shape) if n is None]
        buffers.append(memref.alloc(builder, result.type, sizes))
        result.replace_uses(buffers[-1])
    call.set_operands([*call.operands, *buffers])
    call.erase_results(shapes)
    call.props.update(arg_attrs=None, res_attrs=None)
