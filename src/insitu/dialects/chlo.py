"""CHLO: special functions, `top_k`, and elementwise ops that broadcast their operands."""

from __future__ import annotations

from typing import Any

from .. import ir
from ..ir import PURE, Operation, define
from ..syntax import Directive, OpState, Parser
from .common import props
from .common.control import show_arrow
from .complex import number_in
from .stablehlo import check, declaring
from .stablehlo.attributes import OPTIONAL_AXES, comparison_props
from .stablehlo.check import listed
from .stablehlo.declaring import BOOLS, TENSOR, clause, parse_signature, set_types, usual_form
from .stablehlo.elementwise import (
    CONSTANT,
    check_compare_type,
    tensor_of,
    verify_same_shape,
    verify_uniform,
)

DECLARATIONS: dict[str, dict[str, Any]] = {}


def _declare(name: str, **fields: Any) -> ir.OpDef:
    DECLARATIONS[name] = {"results": {"result": TENSOR}, "traits": [PURE]} | fields
    return define(f"chlo.{name}", **DECLARATIONS[name])


def _parse_arrow(parser: Parser, state: OpState) -> None:
    if parser.token == "(":
        parse_signature(parser, state)
        return
    operands = parser.types()
    set_types(state, operands, parser.result_types() if parser.accept("->") else operands[:1])


_ARROW = Directive(_parse_arrow, lambda p, op: p.types_of(op.operands) + show_arrow(p, op))
_UNARY, _BINARY = ("operand",), ("lhs", "rhs")
for _operands, _kinds, _names in (
    (_UNARY, "fc", "acos acosh asin asinh atan atanh conj cosh sinh tan"),
    (_UNARY, "f", "bessel_i1e digamma erf erf_inv erfc lgamma"),
    (_UNARY, "sufc", "square"),
    (_BINARY, "f", "next_after polygamma zeta"),
    (_BINARY, "su", "mulhi"),
):
    for _name in _names.split():
        _declare(
            _name,
            operands=dict.fromkeys(_operands, tensor_of(_kinds)),
            format=usual_form(_ARROW),
            verify=verify_uniform,
        )
for _name in ("is_inf", "is_neg_inf", "is_pos_inf"):
    _declare(
        _name,
        operands={"operand": tensor_of("f")},
        results={"result": BOOLS},
        format=usual_form(_ARROW),
        verify=verify_same_shape,
    )
_declare("constant", **CONSTANT)


def _number(value: ir.Attribute) -> ir.Attribute:
    if not isinstance(value, ir.IntegerAttr | ir.FloatAttr):
        number_in(value)
    return value


@_declare(
    "constant_like",
    operands={"operand": TENSOR},
    props={"value": props.attribute("number")._replace(decode=_number)},
)
def _verify_constant_like(op: Operation) -> None:
    is_real = isinstance(value := op.props["value"], ir.TypedAttr)
    element = value.type if is_real else ir.ComplexType(number_in(value)[0].type)
    check.result(op, op.operands[0].type.shape, element)


@_declare(
    "top_k",
    operands={"operand": TENSOR},
    results={"values": TENSOR, "indices": TENSOR},
    props={"k": props.I64, "is_stable": props.BOOL.optional()},
    format=["( $operand , k = $k", clause("is_stable", "is_stable"), ") attrs :", _ARROW],
)
def _verify_top_k(op: Operation) -> None:
    type, count = op.operands[0].type, op.props["k"]
    last = type.shape[-1] if type.rank else -1
    op.require(count >= 0 and (last is None or count <= last), f"cannot take {count} of '{type}'")
    op.require(op.results[0].type.shape[-1:] == (count,), f"needs results with rows of {count}")
    values = type.with_shape((*type.shape[:-1], count))
    check.has_types(op, "the results", op.results, [values, values.with_element(ir.I32)])


def broadcast_axes(op: Operation) -> list[tuple[int, ...]]:
    """For each operand of a broadcasting op, the axes of the result that its own stand for."""
    rank, is_given = op.result.type.rank, op.props.get("broadcast_dimensions")
    return [
        listed(op, "broadcast_dimensions", value.type.rank)
        if is_given and value.type.rank < rank
        else tuple(range(rank - value.type.rank, rank))
        for value in op.operands
    ]


def _verify_broadcasting(op: Operation) -> None:
    rank = max(value.type.rank for value in op.operands)
    op.require(op.result.type.rank == rank, f"needs a result of rank {rank}")
    shape: list[int | None] = [1] * rank
    for value, axes in zip(op.operands, broadcast_axes(op)):
        check.distinct_axes(op, "'broadcast_dimensions'", axes, rank)
        for size, axis in zip(value.type.shape, axes):
            if shape[axis] == 1 or (shape[axis] is None and size != 1):
                shape[axis] = size
            elif size not in (1, None, shape[axis]):
                raise op.error(f"cannot broadcast sizes {shape[axis]} and {size} together")
    check.same_element(op, op.operands[-2:])
    if compares := "compare_type" in op.props:
        check_compare_type(op)
    element = ir.I1 if compares else op.operands[-1].type.element
    check.result(op, shape, ir.ComplexType(element) if op.name.endswith("complex") else element)


BROADCASTING = (
    *("add", "and", "atan2", "compare", "divide", "maximum", "minimum", "multiply", "next_after"),
    *("or", "polygamma", "power", "remainder", "select", "shift_left", "shift_right_arithmetic"),
    *("shift_right_logical", "subtract", "xor", "zeta", "complex"),
)
for _name in BROADCASTING:
    _declare(
        f"broadcast_{_name}",
        operands=(DECLARATIONS | declaring.DECLARATIONS)[_name]["operands"],
        props={"broadcast_dimensions": OPTIONAL_AXES}
        | (comparison_props("chlo") if _name == "compare" else {}),
        format=usual_form(),
        verify=_verify_broadcasting,
    )
