"""The signatures of lowered functions."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from ...dialects import func
from ...ir import Attribute, Builder, IntegerAttr, Operation, TensorType, Type, Value
from ...ir.symbols import nearest_table
from ...ir.types import signless
from .types import change_type, held_as, members

_DONATION = "tf.aliasing_output"


def passed_as(type: Type, is_exposed: bool) -> list[Type]:
    """What stands for a type in a signature. Outside code may call an exposed function."""
    return [member if is_exposed else held_as(member) for member in members(type)]


def lower_signature(function: Operation, is_exposed: bool) -> None:
    signature = func.signature(function)
    starts = [0, *accumulate(len(members(type)) for type in signature.results)]

    def kept(attributes: dict[str, Attribute], type: Type) -> dict[str, Attribute]:
        found = {key: value for key, value in attributes.items() if not key.startswith("sdy.")}
        result = found.pop(_DONATION, None)
        if isinstance(result, IntegerAttr) and isinstance(type, TensorType):
            position = starts[result.value] if 0 <= result.value < len(starts) else result.value
            found[_DONATION] = IntegerAttr(position, result.type)
        return found

    inputs, results = (
        [
            (member, kept(dict(attributes), member))
            for type, attributes in zip(types, all_attributes)
            for member in passed_as(type, is_exposed)
        ]
        for types, all_attributes in (
            (signature.inputs, func.argument_attributes(function)),
            (signature.results, func.result_attributes(function)),
        )
    )
    func.set_signature(function, inputs, results)


def _signless_tensor(type: Type) -> Type:
    return signless(type) if isinstance(type, TensorType) else type


def _retype(values: Sequence[Value]) -> None:
    """Make the values signless where they are defined. Other users see what they saw before."""
    for value in values:
        written, uses = value.type, list(value.uses)
        value.type = _signless_tensor(written)
        if value.type is written:
            continue
        block = value.block
        builder = Builder.after(value.op) if value.op else Builder(block, block.first, value.loc)
        restored = change_type(builder, value, written)
        assert restored.op is not None
        for user, position in uses:
            if user.name == "tensor.bitcast" and user.result.type is value.type:
                user.replace_with([value])
            else:
                user.set_operand(position, restored)
        if not restored.uses:
            restored.op.erase()


def _pass_signless(op: Operation) -> None:
    for position, value in enumerate(op.operands):
        type, cast = _signless_tensor(value.type), value.defined_by("tensor.bitcast")
        if cast is not None and cast.operands[0].type is type:
            op.set_operand(position, cast.operands[0])
            if not value.uses:
                cast.erase()
        else:
            op.set_operand(position, change_type(Builder.before(op), value, type))


def make_signless(function: Operation) -> None:
    signature, module = func.signature(function), nearest_table(function)
    inputs = list(map(_signless_tensor, signature.inputs))
    results = list(map(_signless_tensor, signature.results))
    if (*inputs, *results) == (*signature.inputs, *signature.results):
        return
    func.set_signature(
        function,
        list(zip(inputs, func.argument_attributes(function))),
        list(zip(results, func.result_attributes(function))),
    )
    _retype(function.body.args)
    for end in func.returns(function):
        _pass_signless(end)
    for op in module.walk() if module else ():
        if op.name == "func.call" and func.callee(op) is function:
            _pass_signless(op)
            _retype(op.results)
