"""Which tensor an op's result may overwrite: an input that dies at the op.

The answer is only a request. Where bufferization finds the write unsafe it copies, and no value
changes. So each question looks at a bounded number of uses, and may err either way.
"""

from __future__ import annotations

from collections.abc import Container, Iterable

from ..dialects import func, linalg, tensor
from ..ir import CONDITIONAL, FOR_LOOP, INSERTION, SHAPE_QUERY, TRUE, Operation, Value
from ..ir.symbols import is_public

_MOST_USES = 8
_MOST_UPDATES = 32  # That are followed through one loop's body.


def dying_input(
    op: Operation, dest: Value, candidates: Iterable[Value], fused: Container[Operation] = ()
) -> Value | None:
    """The first that can take the place of `dest`. The caller vouches that the op reads each
    candidate only where it is about to write. The ops in `fused` are to run inside its loops."""
    for value in candidates:
        is_alike = value.type is dest.type and value.op not in fused
        if is_alike and not is_read_only(value) and dies_at(value, op, fused):
            return value
    return None


def dies_at(value: Value, op: Operation, fused: Container[Operation] = ()) -> bool:
    """Whether all other uses are reads that are over before `op` and the `fused` ops start."""
    return len(value.uses) <= _MOST_USES and all(
        user is op
        or user.has(SHAPE_QUERY)
        or (
            user.parent is op.parent
            and user.is_before(op)
            and user not in fused
            and linalg.is_structured(user)
            and position in user.span("inputs")
        )
        for user, position in value.uses
    )


def is_read_only(value: Value) -> bool:
    """A private function's caller decides for itself whether an argument may be overwritten."""
    if value.op is not None:
        return value.op.name == "arith.constant"
    function = func.function_taking(value)
    return function is not None and is_public(function) and not is_donated(value)


def is_donated(argument: Value) -> bool:
    function = func.function_taking(argument)
    if function is None or not function.props["arg_attrs"]:
        return False
    attributes = func.argument_attributes(function)[argument.index]
    return "tf.aliasing_output" in attributes or attributes.get("bufferization.writable") is TRUE


def has_own_storage(value: Value, user: Operation) -> bool:
    """Whether the value has storage that the user's result could keep."""
    if value.block is not user.parent:
        return False
    if value.op is None:
        loop = value.block.parent_op
        if loop is None or not loop.has(FOR_LOOP):
            return is_donated(value)
        return loop.body.terminator.operands[value.index - 1] is user.result
    while (op := value.op) is not None:
        if op.name == "tensor.concat" or linalg.is_structured(op):
            return True
        if op.name == "func.call" and not func.is_external(callee := func.callee(op)):
            return any(arg.type is value.type and is_donated(arg) for arg in callee.body.args)
        is_reshape = op.name in tensor.REASSOCIATIONS
        if (before := op.operands[0] if is_reshape else _updated(value)) is None:
            return False
        if not is_reshape and _is_given_storage(before):
            return True
        others = (user for user, _ in before.uses if user is not op)
        if before.block is not op.parent or len(before.uses) > _MOST_USES:
            return False
        if not all(user.has(SHAPE_QUERY) or user.name == "tensor.extract" for user in others):
            return False
        value = before
    return False


def _is_given_storage(dest: Value) -> bool:
    """Whether an update of it gets a new buffer, or a donated one."""
    return is_read_only(dest) or is_donated(dest) or bool(dest.defined_by("tensor.empty"))


def _updated(value: Value) -> Value | None:
    """The tensor of which this one is an update in place, as by a scatter's loop."""
    op = value.op
    if op is None or not op.has(FOR_LOOP):
        return op.operands[1] if op and op.has(INSERTION) else None
    carried, pending = op.body.args[value.index + 1], [op.body.terminator.operands[value.index]]
    for _ in range(_MOST_UPDATES):
        if (each := pending.pop()) is not carried:
            if (sources := _sources(each)) is None:
                return None
            pending += sources
        elif not pending:
            return op.operands[value.index - len(op.results)]
    return None


def _sources(value: Value) -> list[Value] | None:
    """The tensors whose storage this one takes over, or None if its op does not work in place."""
    if (op := value.op) is None:
        loop = value.block.owner
        is_carried = loop.has(FOR_LOOP) and value.index > 0
        return [loop.operands[value.index - 1 - len(loop.results)]] if is_carried else None
    if op.has(INSERTION):
        return [op.operands[1]]
    if op.has(FOR_LOOP) or op.has(CONDITIONAL):
        return [region.blocks[0].terminator.operands[value.index] for region in op.regions]
    return None
