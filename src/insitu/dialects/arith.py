"""The arith dialect."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from .. import ir
from ..ir import Builder, Constraint, Derived, Operation, Type, Value, define
from ..syntax import Directive, OpState, Parser, Printer
from .common import props
from .common.constraints import (
    ANY,
    BOOL_LIKE,
    FLOAT,
    FLOAT_LIKE,
    INTEGER,
    INTEGER_LIKE,
    INTEGER_OR_INDEX,
    INTEGER_OR_INDEX_LIKE,
    RANKED_MEMREF,
    containing,
    one_of,
)
from .common.elementwise import (
    FASTMATH,
    OPTIONAL_FASTMATH,
    Modifier,
    bool_like,
    define_elementwise,
    define_uniform,
    same_lanes,
    verify_same_lanes,
)
from .common.slices import Index, index_value
from .complex import constant as complex_constant

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu"),
    *("minimumf", "minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)
ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
INTEGER_EXTENSIONS = ("arith.extsi", "arith.extui")
FLOAT_CASTS = ("arith.extf", "arith.truncf")

_OVERFLOW = Modifier(
    "overflowFlags",
    props.dialect_flags("arith.overflow", ("nsw", "nuw"), ", ").defaulting_to(frozenset()),
    "[[ overflow ~ $overflowFlags^ ]]",
)
_EXACT = Modifier("isExact", props.FLAG, "[[ exact $isExact^ ]]")
_ROUNDING = Modifier(
    "roundingmode", props.integer_enum(ROUNDING_MODES, ir.I32).optional(), "[[ $roundingmode^ ]]"
)


_NEUTRAL = {
    **dict.fromkeys(("addi", "ori", "xori", "maxui"), 0),
    **dict.fromkeys(("muli", "mulf"), 1),
    **dict.fromkeys(("andi", "minui"), -1),
    **dict.fromkeys(("maxnumf", "minnumf"), math.nan),
    "addf": -0.0,
    "maximumf": -math.inf,
    "minimumf": math.inf,
}


def neutral(name: str, type: Type) -> float:
    """The identity element of an associative op, such as "addi", on this type."""
    if name in ("maxsi", "minsi"):
        half = 1 << ir.bit_width(type.element) - 1
        return -half if name == "maxsi" else half - 1
    return _NEUTRAL[name]


def constant(
    builder: Builder, value: int | float | ir.TypedAttr, type: Type | None = None
) -> Value:
    """A number or scalar attribute is repeated to fill a vector or tensor type."""
    if not isinstance(value, ir.TypedAttr):
        assert type is not None
        if isinstance(type, ir.ComplexType):
            return complex_constant(builder, value, type)
        if isinstance(type.element, ir.FloatType):
            value = ir.FloatAttr(float(value), type.element)
        else:
            value = ir.IntegerAttr(int(value), type.element)
    if isinstance(type, ir.ShapedType):
        if isinstance(value, ir.FloatAttr):
            value = ir.DenseAttr.from_bits([value.bits], type)
        elif isinstance(value, ir.IntegerAttr):
            value = ir.DenseAttr.from_values([value.value], type)
    return builder.value("arith.constant", (), value.type, value=value)


def combine(builder: Builder, name: str, *operands: Index) -> Value:
    """A binary op such as "addi", applied from left to right. A number is an index."""
    first, *rest = (index_value(builder, operand) for operand in operands)
    return reduce(lambda left, right: builder.value(f"arith.{name}", [left, right]), rest, first)


def compare(builder: Builder, predicate: str, left: Index, right: Index) -> Value:
    operands = [index_value(builder, left), index_value(builder, right)]
    return builder.value("arith.cmpi", operands, predicate=predicate)


def constant_attr(value: Value) -> ir.TypedAttr | None:
    op = value.op
    return op.props["value"] if op is not None and op.name == "arith.constant" else None


def uniform(value: Value) -> ir.IntegerAttr | ir.FloatAttr | None:
    """The number that a scalar constant is, or that fills a vector or tensor constant."""
    attribute = constant_attr(value)
    if isinstance(attribute, ir.DenseAttr):
        is_number = not isinstance(attribute.type.element, ir.ComplexType)
        return attribute.splat() if attribute.is_splat and is_number else None
    return attribute if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr) else None


def uniform_int(value: Value) -> int | None:
    attribute = uniform(value)
    return attribute.value if isinstance(attribute, ir.IntegerAttr) else None


def _constant_name(op: Operation) -> str:
    value = op.props["value"]
    if not isinstance(value, ir.IntegerAttr):
        return "cst"
    if value.type is ir.I1:
        return "true" if value.value else "false"
    return f"c{value.value}" if value.type is ir.INDEX else f"c{value.value}_{value.type}"


@define(
    "arith.constant",
    results={"result": Derived(("value",), lambda value: value.type)},
    props={"value": props.TYPED},
    traits=[ir.PURE],
    format="attrs $value",
    result_name=_constant_name,
)
def _verify_constant(op: Operation) -> None:
    value, type = op.props["value"], op.result.type
    if isinstance(type, ir.IntegerType) and type.signedness:
        raise op.error("integer return type must be signless")
    is_scalable = isinstance(type, ir.VectorType) and any(type.scalable)
    if is_scalable and not (isinstance(value, ir.DenseAttr) and value.is_splat):
        raise op.error("can only fill a scalable vector with one repeated value")


def _product_name(op: Operation) -> str:
    """A multiple of the vector scale is named like a constant."""
    for scale, factor in (op.operands, op.operands[::-1]):
        if scale.defined_by("vector.vscale") and (source := factor.defined_by("arith.constant")):
            return f"{_constant_name(source)}_vscale"
    return ""


_COMMUTATIVE = (
    "addi muli andi ori xori maxsi maxui minsi minui addf mulf maximumf maxnumf minimumf minnumf"
)
_BINARY: list[tuple[str, Constraint, list[Modifier]]] = [
    ("addi subi muli shli", INTEGER_OR_INDEX_LIKE, [_OVERFLOW]),
    ("divui divsi shrui shrsi", INTEGER_OR_INDEX_LIKE, [_EXACT]),
    ("ceildivui ceildivsi floordivsi remui remsi", INTEGER_OR_INDEX_LIKE, []),
    ("andi ori xori maxsi maxui minsi minui", INTEGER_OR_INDEX_LIKE, []),
    ("addf subf mulf divf remf maximumf maxnumf minimumf minnumf", FLOAT_LIKE, [FASTMATH]),
]
for _names, _kind, _modifiers in _BINARY:
    for _name in _names.split():
        _traits = [ir.COMMUTATIVE] * (_name in _COMMUTATIVE.split())
        _namer = _product_name if _name == "muli" else None
        define_uniform(
            f"arith.{_name}", ("lhs", "rhs"), _kind, _modifiers, _traits, result_name=_namer
        )
define_uniform("arith.negf", ("operand",), FLOAT_LIKE, [FASTMATH])

_INTEGER_PAIR = dict.fromkeys(("lhs", "rhs"), INTEGER_OR_INDEX_LIKE)
define_elementwise(
    "arith.addui_extended",
    "$lhs , $rhs",
    "type($sum) , type($overflow)",
    traits=[ir.COMMUTATIVE],
    operands=_INTEGER_PAIR,
    results={"sum": INTEGER_OR_INDEX_LIKE, "overflow": BOOL_LIKE},
    types={"lhs": "sum", "rhs": "sum", "sum": "lhs", "overflow": bool_like("sum")},
)
for _name in ("mulsi_extended", "mului_extended"):
    define_elementwise(
        f"arith.{_name}",
        "$lhs , $rhs",
        "type($lhs)",
        traits=[ir.COMMUTATIVE],
        operands=_INTEGER_PAIR,
        results=dict.fromkeys(("low", "high"), INTEGER_OR_INDEX_LIKE),
        types=dict.fromkeys(("rhs", "low", "high"), "lhs"),
    )

for _name, _kind, _predicates, _modifiers in (
    ("cmpi", INTEGER_OR_INDEX_LIKE, INTEGER_PREDICATES, []),
    ("cmpf", FLOAT_LIKE, FLOAT_PREDICATES, [FASTMATH]),
):
    define_elementwise(
        f"arith.{_name}",
        "$predicate , $lhs , $rhs",
        "type($lhs)",
        _modifiers,
        operands={"lhs": _kind, "rhs": "lhs"},
        results={"result": bool_like("lhs")},
        props={"predicate": props.integer_enum(_predicates)},
    )


# Casts.

Check = Callable[[Operation], None]


def _incompatible(op: Operation, reason: str) -> Exception:
    return op.error(f"cannot cast '{op.operands[0].type}' to '{op.result.type}': {reason}")


def _widths(relation: Callable[[int, int], bool], wording: str) -> Check:
    def check(op: Operation) -> None:
        source, result = op.operands[0].type.element, op.result.type.element
        if not relation(ir.bit_width(result), ir.bit_width(source)):
            raise _incompatible(op, f"the result must be {wording} the operand")

    return check


def _check_one_index(op: Operation) -> None:
    if (op.operands[0].type.element is ir.INDEX) == (op.result.type.element is ir.INDEX):
        raise _incompatible(op, "exactly one of them must be of index")


def _define_cast(
    name: str,
    source: Constraint,
    result: Constraint,
    check: Check | None = None,
    modifiers: Sequence[Modifier] = (),
    operands: Sequence[str] = ("in",),
) -> None:
    def verify(op: Operation) -> None:
        types = op.operands[0].type, op.result.type
        if all(isinstance(type, ir.MemRefType) for type in types):
            if not ir.compatible_shapes(*types):
                raise _incompatible(op, "the shapes differ")
        else:
            verify_same_lanes(op)
        if check is not None:
            check(op)

    define_elementwise(
        f"arith.{name}",
        " , ".join(f"${operand}" for operand in operands),
        " , ".join(f"type(${operand})" for operand in operands) + " to type($out)",
        modifiers,
        operands=dict.fromkeys(operands, source),
        results={"out": result},
        verify=verify,
    )


_WIDER, _NARROWER = _widths(operator.gt, "wider than"), _widths(operator.lt, "narrower than")
_INDEX_CASTABLE = one_of(INTEGER_OR_INDEX_LIKE, containing(RANKED_MEMREF, INTEGER_OR_INDEX))
_BITS = one_of(INTEGER_LIKE, FLOAT_LIKE, containing(RANKED_MEMREF, one_of(INTEGER, FLOAT)))
_TRUNCATING = [_ROUNDING, OPTIONAL_FASTMATH]

_define_cast("extui", INTEGER_LIKE, INTEGER_LIKE, _WIDER)
_define_cast("extsi", INTEGER_LIKE, INTEGER_LIKE, _WIDER)
_define_cast("trunci", INTEGER_LIKE, INTEGER_LIKE, _NARROWER, [_OVERFLOW])
_define_cast("extf", FLOAT_LIKE, FLOAT_LIKE, _WIDER, [OPTIONAL_FASTMATH])
_define_cast("truncf", FLOAT_LIKE, FLOAT_LIKE, _NARROWER, _TRUNCATING)
_define_cast("scaling_extf", FLOAT_LIKE, FLOAT_LIKE, _WIDER, [OPTIONAL_FASTMATH], ("in", "scale"))
_define_cast("scaling_truncf", FLOAT_LIKE, FLOAT_LIKE, _NARROWER, _TRUNCATING, ("in", "scale"))
_define_cast("uitofp", INTEGER_LIKE, FLOAT_LIKE)
_define_cast("sitofp", INTEGER_LIKE, FLOAT_LIKE)
_define_cast("fptoui", FLOAT_LIKE, INTEGER_LIKE)
_define_cast("fptosi", FLOAT_LIKE, INTEGER_LIKE)
_define_cast("index_cast", _INDEX_CASTABLE, _INDEX_CASTABLE, _check_one_index)
_define_cast("index_castui", _INDEX_CASTABLE, _INDEX_CASTABLE, _check_one_index)
_define_cast("bitcast", _BITS, _BITS, _widths(operator.eq, "as wide as"))


def _parse_select_types(parser: Parser, state: OpState) -> None:
    result = parser.type()
    state.types["condition"] = [result if parser.token == "," else ir.I1]
    state.types["result"] = [parser.type() if parser.accept(",") else result]


def _show_select_types(printer: Printer, op: Operation) -> str:
    condition = op.operands[0]
    return printer.types_of(op.results if condition.type is ir.I1 else [condition, op.result])


@define(
    "arith.select",
    operands={"condition": BOOL_LIKE, "true_value": ANY, "false_value": ANY},
    results={"result": ANY},
    types={"true_value": "result", "false_value": "result", "result": "true_value"},
    traits=[ir.PURE, ir.ELEMENTWISE],
    format=[
        "$condition , $true_value , $false_value attrs :",
        Directive(_parse_select_types, _show_select_types),
    ],
)
def _verify_select(op: Operation) -> None:
    condition = op.operands[0].type
    if condition is not ir.I1 and not same_lanes(condition, op.result.type):
        raise op.error(f"expects an i1 condition, or one of the result's shape, not '{condition}'")
