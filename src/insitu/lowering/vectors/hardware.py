"""Settles the vector length for a target: `vscale` is fixed, or left to the machine."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.calls import call_graph, strongly_connected
from ...dialects import func
from ...dialects.vector.lengths import holds_scalable, recorded_vscale
from ...ir import I32, Block, FunctionType, Operation, Value, VectorType
from ...targets import Target
from .active_length import lower_vector_length
from .fixing import fix_lengths, fix_vscale
from .matching import escaping, outline
from .sme import needs_length, recover_tiles, replace_tile_ops

_SETTERS = ("setArmVLBits", "setArmSVLBits")


def settle_lengths(
    module: Operation, entries: Sequence[Operation], target: Target, vscale: int | None
) -> None:
    replace_tile_ops(module, target)
    if not target.is_scalable:
        fix_lengths(module, vscale)
        return
    passing = [entry for entry in entries if holds_scalable(func.signature(entry))]
    if vscale and (passing or _needs_fixing(module, target)):
        fix_vscale([module], vscale)
    elif passing:
        message = "takes or returns scalable vectors, so the vector length must be given"
        raise passing[0].error(message)
    lower_vector_length(module)
    for function in func.functions(module):
        own = recorded_vscale(function)
        if own and target.vscale not in (None, own):
            raise function.error(f"assumes a vscale of {own}, not {target.vscale}")
        # The length is checked where specialized code is called.
        for call in (op for op in function.walk() if op.name == "func.call"):
            if recorded_vscale(func.callee(call)) not in (None, own or target.vscale):
                call.props["no_inline"] = True
    if target.has("sme"):
        recover_tiles(module, entries)
    _isolate_setters(module)


def _needs_fixing(module: Operation, target: Target) -> bool:
    """Whether the target cannot keep the code scalable. Only SME holds two scalable dimensions."""
    if target.has("sme") and any(map(needs_length, module.walk())):
        return True
    types = {result.type for op in module.walk() for result in op.results}
    refused = (t for t in types if isinstance(t, VectorType) and not target.keeps_scalable(t))
    return any(sum(type.scalable) == 1 or not target.has("sme") for type in refused)


def is_setter(function: Operation) -> bool:
    """Whether this is the runner's function that sets the length of Arm's vectors."""
    return (
        function.props["sym_name"] in _SETTERS
        and func.is_external(function)
        and func.signature(function) is FunctionType([I32], [])
    )


def sets_length(module: Operation) -> bool:
    return any(map(is_setter, func.functions(module)))


def _isolate_setters(module: Operation) -> None:
    """LLVM takes `vscale`, and so the size of the frame, to be constant within a function.

    So a function during which the length may change keeps only its calls and its control flow.
    The ops between those are outlined.
    """
    changing = set(filter(is_setter, func.functions(module)))
    if not changing:
        return
    graph = call_graph(module)
    for group in strongly_connected(graph):
        if any(callee in changing for function in group for callee in graph[function]):
            changing.update(group)
    signatures = set(map(func.signature, changing))
    for function in [f for f in func.functions(module) if f in changing and not is_setter(f)]:
        calls = [op for op in function.walk() if _may_call(op, changing, signatures)]
        kept = {outer for call in calls for outer in (call, *call.ancestors())}
        for op in [op for op in function.walk() if op in kept]:
            for block in (block for region in op.regions for block in region.blocks):
                _outline_between(function, block, kept)


def _may_call(op: Operation, functions: set[Operation], signatures: set[FunctionType]) -> bool:
    if op.name == "func.call_indirect":
        return op.operands[0].type in signatures
    return op.name == "func.call" and func.callee(op) in functions


def _outline_between(function: Operation, block: Block, kept: set[Operation]) -> None:
    stretch: list[Operation] = []
    _refuse_scalable(block.args, block.parent_op or function)
    for op in block.ops:
        # Stack memory lasts only as long as the function that takes it.
        if op in kept or op.next is None or op.name == "memref.alloca":
            if stretch:
                _refuse_scalable(escaping(stretch), function)
                outline(function, stretch, "part", lambda value: value.defined_by("arith.constant"))
            stretch = []
        elif op.name != "arith.constant":  # Each stretch gets its own copy of a constant.
            stretch.append(op)


def _refuse_scalable(values: Sequence[Value], op: Operation) -> None:
    for value in values:
        if isinstance(value.type, VectorType) and holds_scalable(value.type):
            raise (value.op or op).error(
                "has a scalable vector that lives across a change of the vector length"
            )
