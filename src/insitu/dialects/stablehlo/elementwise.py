"""Constants, and the ops that apply to each element on its own."""

from __future__ import annotations

import re

from ... import ir
from ...ir import Constraint, Derived, Operation, Type
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..complex import part_of
from ..quant import is_quantized
from . import check
from .attributes import comparison_props
from .check import common_shape
from .declaring import (
    BOOLS,
    ONE_TYPE,
    OPERANDS,
    SIGNATURE,
    TENSOR,
    declare,
    parse_signature,
    set_types,
    show_signature,
    usual_form,
)

_KINDS = {"b": "boolean", "s": "signed integer", "u": "unsigned integer"}
_KINDS |= {"f": "floating-point", "c": "complex"}


def kind_of(element: Type) -> str:
    """A key of `_KINDS`; or nothing, for a type such as a quantized one."""
    if isinstance(element, ir.IntegerType):
        return "b" if element is ir.I1 else element.signedness or "s"
    if isinstance(element, ir.ComplexType):
        return "c"
    return "f" if isinstance(element, ir.FloatType) else "s" * (element is ir.INDEX)


def tensor_of(kinds: str) -> Constraint:
    """Types of no kind pass, so that the lowering can refuse them by name."""
    return Constraint(
        f"ranked tensor of {' or '.join(_KINDS[kind] for kind in kinds)} values",
        lambda type: TENSOR.accepts(type) and kind_of(type.element) in kinds,
    )


def verify_uniform(op: Operation) -> None:
    common_shape(op, [*op.operands, *op.results])
    if kind_of(element := op.operands[0].type.element) or is_quantized(element):
        check.same_element(op, [*op.operands, *op.results])


def verify_same_shape(op: Operation) -> None:
    common_shape(op, [*op.operands, *op.results])
    check.same_element(op, op.operands)


_UNARY, _BINARY = ("operand",), ("lhs", "rhs")
for _operands, _kinds, _names in (
    (_UNARY, "f", "ceil floor round_nearest_afz round_nearest_even"),
    (_UNARY, "fc", "cbrt cosine exp2 exponential exponential_minus_one log log2 log_plus_one"),
    (_UNARY, "fc", "logistic rsqrt sine sqrt tan tanh"),
    (_UNARY, "sfc", "sign"),
    (_UNARY, "sufc", "negate"),
    (_UNARY, "su", "count_leading_zeros popcnt"),
    (_UNARY, "bsu", "not"),
    (_BINARY, "fc", "atan2"),
    (("a", "b", "c"), "f", "fma"),
    (_BINARY, "bsufc", "add maximum minimum multiply"),
    (_BINARY, "sufc", "divide power subtract"),
    (_BINARY, "suf", "remainder"),
    (_BINARY, "bsu", "and or xor"),
    (_BINARY, "su", "shift_left shift_right_arithmetic shift_right_logical"),
):
    for _name in _names.split():
        declare(
            _name,
            operands=dict.fromkeys(_operands, tensor_of(_kinds)),
            format=usual_form(ONE_TYPE),
            verify=verify_uniform,
        )
declare(
    "is_finite",
    operands={"x": tensor_of("f")},
    results={"y": BOOLS},
    format=usual_form(),
    verify=verify_same_shape,
)
declare(
    "convert", operands={"operand": TENSOR}, format=usual_form(ONE_TYPE), verify=verify_same_shape
)


def _verify_quantization(op: Operation) -> None:
    common_shape(op, [*op.operands, *op.results])
    source, result = op.operands[0].type.element, op.result.type.element
    coded, other = (source, result) if "dequantize" in op.name else (result, source)
    fits = kind_of(other) == "f" or (is_quantized(other) and other is source)
    op.require(is_quantized(coded) and fits, f"cannot convert '{source}' to '{result}'")


for _name in ("uniform_quantize", "uniform_dequantize"):
    declare(
        _name,
        operands={"operand": TENSOR},
        format=usual_form(ONE_TYPE),
        verify=_verify_quantization,
    )


def _verify_real_result(op: Operation) -> None:
    if kind_of(element := op.operands[0].type.element):
        check.result(op, common_shape(op, [*op.operands, *op.results]), part_of(element))


for _name, _kinds in (("abs", "sfc"), ("real", "fc"), ("imag", "fc")):
    declare(
        _name,
        operands={"operand": tensor_of(_kinds)},
        format=usual_form(ONE_TYPE),
        verify=_verify_real_result,
    )


def _parse_complex_type(parser: Parser, state: OpState) -> None:
    if parser.token == "(":
        parse_signature(parser, state)
    else:
        type = parser.type()
        set_types(state, [type.with_element(part_of(type.element))] * 2, [type])


def _show_complex_type(printer: Printer, op: Operation) -> str:
    if all(operand.type.shape == op.result.type.shape for operand in op.operands):
        return printer.show(op.result.type)
    return show_signature(printer, op)


@declare(
    "complex",
    operands=dict.fromkeys(_BINARY, tensor_of("f")),
    format=usual_form(Directive(_parse_complex_type, _show_complex_type)),
)
def _verify_complex(op: Operation) -> None:
    verify_same_shape(op)
    check.result(op, op.result.type.shape, ir.ComplexType(op.operands[0].type.element))


CONSTANT = {
    "results": {"output": TENSOR},
    "props": {"value": props.attribute("dense elements", ir.DenseAttr, ir.DenseResourceAttr)},
    "types": {"output": Derived(("value",), lambda value: value.type)},
    "format": "attrs $value",
    "result_name": lambda op: "c" if isinstance(op.result.type.element, ir.IntegerType) else "cst",
}


def _parse_constant(parser: Parser, state: OpState) -> None:
    """One of a quantized type is written as in generic form, but for the quotes."""
    if not parser.accept("("):
        parser.prop(state, "value")
        state.types["output"] = [state.props["value"].type]
        return
    parser.expect(")")
    if parser.accept("<"):
        state.add_attributes(parser.dictionary())
        parser.expect(">")
    parser.attr_dict(state)
    parser.expect(":")
    parse_signature(parser, state)


def _verify_constant(op: Operation) -> None:
    given, type = op.props["value"].type, op.result.type
    wanted = given.with_element(type.element) if is_quantized(type.element) else given
    op.require(type is wanted, f"'output' must have type ({wanted}), but has ({type})")


declare(
    "constant",
    **{key: CONSTANT[key] for key in ("results", "props", "result_name")},
    format=["attrs", Directive(_parse_constant, lambda out, op: out.prop(op, "value"), ("value",))],
    fits_format=lambda op: op.result.type is op.props["value"].type,
    verify=_verify_constant,
)


def check_compare_type(op: Operation) -> None:
    written, element = op.props["compare_type"], op.operands[0].type.element
    fitting = {"FLOAT": "fc", "TOTALORDER": "f", "SIGNED": "s", "UNSIGNED": "ub"}.get(written)
    if fitting is not None and kind_of(element) not in fitting:
        raise op.error(f"cannot compare '{element}' values as {written}")


@declare(
    "compare",
    operands={"lhs": TENSOR, "rhs": TENSOR},
    results={"result": BOOLS},
    props=comparison_props("stablehlo"),
    format=["$comparison_direction ,", OPERANDS, "[[ , $compare_type^ ]] attrs :", SIGNATURE],
)
def _verify_compare(op: Operation) -> None:
    verify_same_shape(op)
    check_compare_type(op)


def _parse_select_types(parser: Parser, state: OpState) -> None:
    if parser.token == "(":
        parse_signature(parser, state)
        return
    predicate = parser.type()
    parser.expect(",")
    type = parser.type()
    set_types(state, [predicate, type, type], [type])


def _show_select_types(printer: Printer, op: Operation) -> str:
    if all(operand.type is op.result.type for operand in op.operands[1:]):
        return printer.types_of(op.operands[:2])
    return show_signature(printer, op)


@declare(
    "select",
    operands={"pred": BOOLS, "on_true": TENSOR, "on_false": TENSOR},
    format=usual_form(Directive(_parse_select_types, _show_select_types)),
)
def _verify_select(op: Operation) -> None:
    predicate, *choices = op.operands
    check.same_element(op, [*choices, op.result])
    common_shape(op, [*choices, op.result, *[predicate] * bool(predicate.type.rank)])


@declare(
    "clamp", operands=dict.fromkeys(("min", "operand", "max"), TENSOR), format=usual_form(ONE_TYPE)
)
def _verify_clamp(op: Operation) -> None:
    check.same_element(op, [*op.operands, op.result])
    common_shape(op, [op.operands[1], op.result, *(v for v in op.operands if v.type.rank)])


@declare("bitcast_convert", operands={"operand": TENSOR}, format=usual_form())
def _verify_bitcast(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    if not (kind_of(source.element) and kind_of(result.element)):
        return
    is_mixed = (kind_of(source.element) == "c") != (kind_of(result.element) == "c")
    op.require(not is_mixed, "cannot convert between real and complex types")
    before, after = ir.bit_width(source.element), ir.bit_width(result.element)
    shape = source.shape
    if after < before:
        shape += (before // after,)
    elif after > before:
        parts = after // before
        op.require(shape[-1:] == (parts,), f"needs an operand whose last size is {parts}")
        shape = shape[:-1]
    check.result(op, shape, result.element)


def _parse_precision(parser: Parser, state: OpState) -> None:
    match = re.fullmatch(r"e(\d{1,9})m(\d{1,9})", parser.token)
    if match is None:
        raise parser.expected("a format such as 'e8m7'")
    parser.advance()
    state.props.update(exponent_bits=int(match[1]), mantissa_bits=int(match[2]))


@declare(
    "reduce_precision",
    operands={"operand": tensor_of("f")},
    props={"exponent_bits": props.I32, "mantissa_bits": props.I32},
    format=[
        "$operand , format =",
        Directive(
            _parse_precision,
            lambda _, op: "e{exponent_bits}m{mantissa_bits}".format(**op.props),
            ("exponent_bits", "mantissa_bits"),
        ),
        "attrs :",
        ONE_TYPE,
    ],
)
def _verify_precision(op: Operation) -> None:
    verify_uniform(op)
    op.require(op.props["exponent_bits"] > 0, "needs at least one exponent bit")
    op.require(op.props["mantissa_bits"] >= 0, "cannot have fewer than 0 mantissa bits")
