"""The func dialect."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import CALL, PURE, Derived, FunctionType, Operation, Type, Value, define
from ..ir.symbols import lookup
from .common import props
from .common.constraints import VALUES
from .common.control import define_yield
from .common.functions import FUNCTION, VALUE_ATTRIBUTES, define_function
from .common.functions import Attributes as Attributes
from .common.functions import argument_attributes as argument_attributes
from .common.functions import is_external as is_external
from .common.functions import result_attributes as result_attributes
from .common.functions import set_signature as set_signature
from .common.functions import signature as signature


def functions(module: Operation) -> list[Operation]:
    return [op for op in module.body.ops if op.name == "func.func"]


def returns(function: Operation) -> list[Operation]:
    ends = (block.terminator for block in function.regions[0].blocks)
    return [op for op in ends if op.name == "func.return"]


def function_taking(value: Value) -> Operation | None:
    """The function of which the value is an argument."""
    owner = None if value.op else value.block.parent_op
    return owner if owner and owner.name == "func.func" and value.block is owner.body else None


def typed_arguments(function: Operation) -> list[tuple[Type, Attributes]]:
    return list(zip(signature(function).inputs, argument_attributes(function)))


def typed_results(function: Operation) -> list[tuple[Type, Attributes]]:
    return list(zip(signature(function).results, result_attributes(function)))


def callee(call: Operation) -> Operation:
    function = lookup(call, call.props["callee"])
    assert function is not None
    return function


def _match(op: Operation, noun: str, values: Sequence[Value], types: Sequence[Type]) -> None:
    if len(values) != len(types):
        raise op.error(f"has {len(values)} {noun}s, but the function's type has {len(types)}")
    for position, (value, type) in enumerate(zip(values, types)):
        if value.type is not type:
            raise op.error(f"{noun} {position} has type '{value.type}', but must have '{type}'")


def _verify_return(op: Operation) -> None:
    assert op.parent_op is not None
    _match(op, "operand", op.operands, signature(op.parent_op).results)


def _referenced_type(op: Operation, name: str) -> FunctionType:
    function = lookup(op, name)
    if function is None or function.name != "func.func":
        raise op.error(f"'{name}' does not reference a valid function")
    return signature(function)


define_function("func.func", no_inline=props.FLAG)
define_yield("func.return", parents=["func.func"], verify=_verify_return)


@define(
    "func.call",
    operands={"operands": VALUES},
    results={"results": VALUES},
    props={"callee": props.SYMBOL, **VALUE_ATTRIBUTES, "no_inline": props.FLAG},
    format="$callee ( $operands ) attrs : signature($operands -> $results)",
    traits=[CALL],
)
def _verify_call(op: Operation) -> None:
    type = _referenced_type(op, op.props["callee"])
    _match(op, "operand", op.operands, type.inputs)
    _match(op, "result", op.results, type.results)


define(
    "func.call_indirect",
    operands={"callee": FUNCTION, "callee_operands": VALUES},
    results={"results": VALUES},
    props=VALUE_ATTRIBUTES,
    types={
        "callee_operands": Derived(
            ("callee",), lambda type: props.require(type, FunctionType).inputs
        ),
        "results": Derived(("callee",), lambda type: props.require(type, FunctionType).results),
    },
    format="$callee ( $callee_operands ) attrs : type($callee)",
    traits=[CALL],
)


@define(
    "func.constant",
    results={"result": FUNCTION},
    props={"value": props.SYMBOL},
    traits=[PURE],
    format="attrs $value : type($result)",
    result_name="f",
)
def _verify_constant(op: Operation) -> None:
    if _referenced_type(op, op.props["value"]) is not op.result.type:
        raise op.error("reference to function with mismatched type")
