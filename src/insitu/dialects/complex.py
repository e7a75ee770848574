"""The complex dialect. Its ops take scalars; tensors of complex numbers go through linalg."""

from __future__ import annotations

import re

from .. import ir
from ..errors import CompileError
from ..ir import PURE, Builder, ComplexType, Constraint, Derived, Operation, Type, Value, define
from ..syntax import parse_attribute
from .common import props
from .common.constraints import ANY, BOOL, FLOAT, INTEGER
from .common.elementwise import FASTMATH, define_elementwise, define_uniform

COMPLEX = Constraint(
    "complex type with floating-point elements",
    lambda type: isinstance(type, ComplexType) and FLOAT.accepts(type.part),
)
_PART = Derived(("complex",), lambda type: props.require(type, ComplexType).part)
_UNARY = ("cos", "exp", "expm1", "log", "log1p", "rsqrt", "sin", "sqrt", "tan", "tanh")

# For an op on floats, the one that does the same to complex numbers.
COUNTERPARTS = {
    **{f"arith.{name}f": f"complex.{name}" for name in ("add", "sub", "mul", "div", "neg")},
    **{f"math.{name}": f"complex.{name}" for name in (*_UNARY, "atan2")},
    "math.powf": "complex.pow",
}


def is_complex(type: Type) -> bool:
    """Whether it is a complex number, or holds such."""
    return isinstance(type.element, ComplexType)


def part_of(element: Type) -> Type:
    """The type of a real or imaginary part. A real number is its own."""
    return element.part if isinstance(element, ComplexType) else element


def number_in(attribute: ir.Attribute) -> list[ir.FloatAttr]:
    """The parts of a `#complex.number<:f32 1.0, 0.0>`. Anything else raises a `ValueError`."""
    given = props.require(attribute, ir.DialectAttr)
    match = re.fullmatch(r"<\s*:\s*(\w+)\s([^,]+),([^,]+)>", given.body)
    if given.name != "complex.number" or match is None:
        raise ValueError
    try:
        parts = parse_attribute(f"[{match[2]} : {match[1]}, {match[3]} : {match[1]}]")
    except CompileError:
        raise ValueError from None
    return [props.require(x, ir.FloatAttr) for x in props.require(parts, ir.ArrayAttr).values]


def constant(builder: Builder, number: complex, type: Type) -> Value:
    parts = (ir.FloatAttr(part, part_of(type)) for part in (number.real, number.imag))
    return builder.value("complex.constant", (), type, value=ir.ArrayAttr(parts))


for _name in (*_UNARY, "conj", "neg", "sign"):
    define_uniform(f"complex.{_name}", ("complex",), COMPLEX, [FASTMATH])
for _name in ("add", "atan2", "div", "mul", "pow", "sub"):
    define_uniform(f"complex.{_name}", ("lhs", "rhs"), COMPLEX, [FASTMATH])
for _name in ("abs", "angle", "im", "re"):
    define_elementwise(
        f"complex.{_name}",
        "$complex",
        "type($complex)",
        [FASTMATH],
        operands={"complex": COMPLEX},
        results={"result": _PART},
    )
for _name in ("eq", "neq"):
    define_elementwise(
        f"complex.{_name}",
        "$lhs , $rhs",
        "type($lhs)",
        operands={"lhs": COMPLEX, "rhs": "lhs"},
        results={"result": BOOL},
    )
define_elementwise(
    "complex.powi",
    "$lhs , $rhs",
    "type($result) , type($rhs)",
    [FASTMATH],
    operands={"lhs": COMPLEX, "rhs": INTEGER},
    results={"result": COMPLEX},
    types={"lhs": "result", "result": "lhs"},
)
define_elementwise(
    "complex.create",
    "$real , $imaginary",
    "type($complex)",
    operands={"real": _PART, "imaginary": _PART},
    results={"complex": COMPLEX},
)


@define(
    "complex.constant",
    results={"complex": ANY},
    props={"value": props.attribute("array attribute", ir.ArrayAttr)},
    traits=[PURE],
    format="$value attrs : type($complex)",
    result_name="cst",
)
def _verify_constant(op: Operation) -> None:
    type, parts = op.result.type, op.props["value"].values
    op.require(isinstance(type, ComplexType), f"needs a complex type, but has '{type}'")
    are_numbers = all(isinstance(part, ir.FloatAttr | ir.IntegerAttr) for part in parts)
    if len(parts) != 2 or not are_numbers or any(p.type is not part_of(type) for p in parts):
        raise op.error(f"needs a value of two numbers of type '{part_of(type)}'")


@define(
    "complex.bitcast",
    operands={"operand": ANY},
    results={"result": ANY},
    traits=[PURE],
    format="$operand attrs : type($operand) to type($result)",
)
def _verify_bitcast(op: Operation) -> None:
    source, result = types = op.operands[0].type, op.result.type
    if source is result:
        return
    are_numbers = all(isinstance(t, ir.IntegerType | ir.FloatType | ComplexType) for t in types)
    op.require(are_numbers, "takes and gives only integers, floats and complex numbers")
    op.require(is_complex(source) != is_complex(result), "needs exactly one complex type")
    if ir.bit_width(source) != ir.bit_width(result):
        raise op.error(f"cannot cast '{source}' to '{result}', whose width differs")
