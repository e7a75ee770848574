"""What `jax.export` adds to a program with symbolic sizes.

The entry reads its sizes, asserts how they are related, and calls the function that was exported.
That takes each size variable as an argument, under its name in `jax.global_constant`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ... import ir
from ...analysis.indices.arguments import axis_names, name_axes
from ...dialects import func
from ...dialects.stablehlo.declaring import short_name
from ...ir import Builder, Operation, StringAttr, Value
from ..known import known_integers
from .scalars import Scalar

_VARIABLE = "jax.global_constant"
_DEEPEST = 8
# Only the message of its assertion has the formula of a size that no variable is solved from.
_SPECIFIED = re.compile(r"\(= \{0\}\) and the specification '([^']+)'")

# The functions with which sizes are divided, and what they compute of "x" and "y".
_QUOTIENT, _DIVISOR = ("divide", "x", "y"), ("select", ("EQ", "y", 0), 1, "y")
_REST = "remainder", "x", _DIVISOR
_ROUNDS_UP = "and", ("NE", ("sign", "x"), ("sign", "y")), ("NE", ("remainder", "x", "y"), 0)
_HAS_OTHER_SIGN = "and", ("NE", ("LT", _REST, 0), ("LT", _DIVISOR, 0)), ("NE", _REST, 0)
_DIVISIONS = {
    "floor_divide": ("select", _ROUNDS_UP, ("subtract", _QUOTIENT, 1), _QUOTIENT),
    "remainder": ("select", _HAS_OTHER_SIGN, ("add", _REST, _DIVISOR), _REST),
}
_MOST_OPS = 32  # In such a function.


def prepare(module: Operation) -> None:
    if "jax.uses_shape_polymorphism" not in module.attrs:
        return
    for op in module.walk():
        if op.name == "stablehlo.dynamic_broadcast_in_dim":
            # JAX repeats only an axis whose size is the constant 1.
            shape = op.operands[0].type.shape
            kept = tuple(axis for axis, size in enumerate(shape) if size is None)
            op.attrs["known_nonexpanding_dimensions"] = ir.DenseArrayAttr(ir.I64, kept)
        elif op.name == "func.call" and op.props["callee"].startswith("_wrapped_jax_export_main"):
            _name_sizes(op)
        elif op.name == "stablehlo.custom_call":
            _name_checked_size(op)
    for function in func.functions(module):
        _divide_plainly(function)


def _name_sizes(call: Operation) -> None:
    for value, attributes in zip(call.operands, func.argument_attributes(func.callee(call))):
        variable, times = attributes.get(_VARIABLE), 1
        division = value.defined_by("func.call")
        if division and division.props["callee"].startswith("divmod") and not value.index:
            value, (times,) = division.operands[0], known_integers(division.operands[-1]) or [0]
        read, shift = _shifted_size(value)
        if isinstance(variable, StringAttr) and read and times > 0:
            name = f"{times}*{variable.value}" if times > 1 else variable.value
            name += f" {'+' if shift < 0 else '-'} {abs(shift)}" if shift else ""
            _name_axis(read, name)


def _name_checked_size(call: Operation) -> None:
    message = call.attrs.get("error_message")
    found = _SPECIFIED.search(message.value) if isinstance(message, StringAttr) else None
    if found and len(call.operands) > 1:
        read, shift = _shifted_size(call.operands[1])
        if read and not shift:
            _name_axis(read, found[1])


def _name_axis(read: Operation, name: str) -> None:
    """The one whose size `read` gives, if it is an argument's and has no name yet."""
    if entry := func.function_taking(argument := read.operands[0]):
        names, axis = axis_names(entry, argument.index), read.props["dimension"]
        names[axis] = names[axis] or name
        name_axes(entry, {argument.index: names})


def _shifted_size(value: Value) -> tuple[Operation | None, int]:
    """The op that reads a size, if `value` is that plus a constant."""
    shift = 0
    for _ in range(_DEEPEST):
        if read := value.defined_by("stablehlo.get_dimension_size"):
            return read, shift
        if (op := value.defined_by("stablehlo.add", "stablehlo.convert")) is None:
            break
        value, *others = sorted(op.operands, key=lambda part: known_integers(part) is not None)
        if others and (known := known_integers(others[0])) is None:
            break
        shift += known[0] if others and known else 0
    return None, 0


def _formulas(function: Operation, arguments: Sequence[object], calls: int = 1) -> list[object]:
    """Its results as trees of the ops' names. `calls` is how deep those are followed."""
    if len(function.regions[0].blocks) != 1 or len(ops := function.body.ops) > _MOST_OPS:
        return []
    found = dict(zip(function.body.args, arguments))
    for op in ops:
        parts = list(map(found.get, op.operands))
        if op.name == "func.call" and calls:
            parts = _formulas(func.callee(op), parts, calls - 1)
        elif op.name == "stablehlo.constant":
            parts = [*(known_integers(op.result) or ())]
        elif op.name.startswith("stablehlo."):
            name = op.props.get("comparison_direction", short_name(op))
            if name != "convert" or op.result.type is not op.operands[0].type:
                parts = [(name, *parts)]
        elif op.name != "func.return":
            parts = []
        found.update(zip(op.results, parts))
    return parts


def _divide_plainly(function: Operation) -> None:
    """Python's `//` and `%` come as a dozen ops, in which no quotient can be seen."""
    name, signature = re.sub(r"_\d+$", "", function.props["sym_name"]), func.signature(function)
    if name not in _DIVISIONS or func.is_external(function) or len(signature.inputs) != 2:
        return
    types, end = {*signature.inputs, *signature.results}, function.body.terminator
    are_sizes = all(_VARIABLE in attributes for attributes in func.argument_attributes(function))
    is_scalar = types in ({ir.TensorType((), ir.I32)}, {ir.TensorType((), ir.I64)})
    if not (are_sizes and is_scalar and _formulas(function, "xy") == [_DIVISIONS[name]]):
        return
    builder, (type,) = Builder.before(end), types
    x, y, written = (
        Scalar(builder, builder.value("tensor.extract", [value], type.element))
        for value in (*function.body.args, *end.operands)
    )
    quotient = x.op("arith.floordivsi", y.maximum(1))
    plain = quotient if name == "floor_divide" else x - quotient * y
    chosen = (y > 0).select(plain, written).value
    end.set_operands([builder.value("tensor.from_elements", [chosen], type)])
