"""The math dialect."""

from __future__ import annotations

from .common.constraints import FLOAT_LIKE, INTEGER_OR_INDEX_LIKE
from .common.elementwise import (
    FASTMATH,
    bool_like,
    define_elementwise,
    define_uniform,
    verify_same_lanes,
)

_FLOAT_UNARY = (
    "absf ceil floor round roundeven trunc sqrt rsqrt cbrt erf erfc "
    "exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
for _name in _FLOAT_UNARY.split():
    define_uniform(f"math.{_name}", ("operand",), FLOAT_LIKE, [FASTMATH])
for _name in ("atan2", "copysign", "powf"):
    define_uniform(f"math.{_name}", ("lhs", "rhs"), FLOAT_LIKE, [FASTMATH])
for _name in ("absi", "ctlz", "cttz", "ctpop"):
    define_uniform(f"math.{_name}", ("operand",), INTEGER_OR_INDEX_LIKE)
define_uniform("math.ipowi", ("lhs", "rhs"), INTEGER_OR_INDEX_LIKE)
define_uniform("math.fma", ("a", "b", "c"), FLOAT_LIKE, [FASTMATH])
define_uniform(
    "math.clampf",
    ("value", "min", "max"),
    FLOAT_LIKE,
    [FASTMATH],
    head="$value to _ [ $min , $max ]",
)
for _name in ("isfinite", "isinf", "isnan", "isnormal"):
    define_elementwise(
        f"math.{_name}",
        "$operand",
        "type($operand)",
        operands={"operand": FLOAT_LIKE},
        results={"result": bool_like("operand")},
        props={"fastmath": FASTMATH.prop},
    )
define_elementwise(
    "math.sincos",
    "$operand",
    "type($operand)",
    [FASTMATH],
    operands={"operand": FLOAT_LIKE},
    results={"sin": "operand", "cos": "operand"},
)
define_elementwise(
    "math.fpowi",
    "$lhs , $rhs",
    "type($lhs) , type($rhs)",
    [FASTMATH],
    operands={"lhs": FLOAT_LIKE, "rhs": INTEGER_OR_INDEX_LIKE},
    results={"result": "lhs"},
    verify=verify_same_lanes,
)
