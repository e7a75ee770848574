"""The shape dialect. Its own types can hold an error; `index` and extent tensors cannot."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import ir
from ..ir import Constraint, Operation, define
from ..syntax import Directive, OpState, Parser, Printer
from .common import props
from .common.constraints import (
    ANY_INTEGER,
    BOOL,
    INDEX,
    RANKED_TENSOR,
    SHAPED,
    TENSOR,
    VALUES,
    containing,
    exactly,
    of_rank,
    one_of,
    variadic,
)
from .common.control import (
    arrow_results,
    define_yield,
    match_types,
    parse_arrow,
    show_arrow,
    verify_branches,
)
from .common.functions import define_function

SHAPE, SIZE, VALUE_SHAPE, WITNESS = (
    ir.DialectType(f"shape.{name}") for name in ("shape", "size", "value_shape", "witness")
)

_EXTENTS = containing(of_rank(RANKED_TENSOR, 1), INDEX)
_SHAPE = one_of(exactly(SHAPE), _EXTENTS)
_SIZE = one_of(exactly(SIZE), INDEX)
_SHAPE_OR_SIZE = one_of(exactly(SHAPE), exactly(SIZE))
_VALUE = one_of(SHAPED, exactly(VALUE_SHAPE))
_SHAPES = {"shapes": variadic(_SHAPE)}
_WITNESS = {"result": exactly(WITNESS)}
_ERROR = {"error": props.STRING.optional()}


def _propagates_errors(op: Operation) -> None:
    fallible = (SHAPE, SIZE, VALUE_SHAPE)
    if op.result.type not in fallible and any(value.type in fallible for value in op.operands):
        raise op.error("has an operand that can hold an error, so its result must be able to")


def _needs_operands(count: int) -> Callable[[Operation], None]:
    return lambda op: op.require(len(op.operands) >= count, f"requires at least {count} operands")


def _define(
    name: str,
    operands: Mapping[str, Constraint],
    results: Mapping[str, Constraint],
    traits: Sequence[str] = (ir.PURE,),
    extra: str = "",
    **fields: Any,
) -> None:
    """An op written `operands : types -> type`, less the types that have no alternative."""
    (result, kind), *_ = results.items()
    types = " , ".join(f"type(${key})" for key, group in operands.items() if group.only is None)
    if kind.only is None:
        types += f"{' -> ' if types else ''}type(${result})"
    names = " , ".join(f"${key}" for key in operands)
    format = f"{names} {extra} attrs {':' * bool(types)} {types}"
    define(
        f"shape.{name}", operands=operands, results=results, traits=traits, format=format, **fields
    )


for _name, _kind, _traits, _verify in (
    ("add", _SIZE, [ir.PURE, ir.COMMUTATIVE], _propagates_errors),
    ("mul", _SIZE, [ir.PURE, ir.COMMUTATIVE], _propagates_errors),
    ("div", _SIZE, [ir.PURE], _propagates_errors),
    ("max", _SHAPE_OR_SIZE, [ir.PURE, ir.COMMUTATIVE], None),
    ("min", _SHAPE_OR_SIZE, [ir.PURE, ir.COMMUTATIVE], None),
    ("concat", _SHAPE, [ir.PURE], None),
):
    _define(_name, {"lhs": _kind, "rhs": _kind}, {"result": _kind}, _traits, verify=_verify)
_define("broadcast", _SHAPES, {"result": _SHAPE}, props=_ERROR, verify=_propagates_errors)
_define("any", {"inputs": variadic(_SHAPE)}, {"result": _SHAPE})
_define("shape_eq", _SHAPES, {"result": BOOL})
_define("is_broadcastable", _SHAPES, {"result": BOOL})
_define("from_extents", {"extents": variadic(_SIZE)}, {"shape": exactly(SHAPE)})
_define("from_extent_tensor", {"input": _EXTENTS}, {"result": exactly(SHAPE)})
_define("to_extent_tensor", {"input": _SHAPE}, {"result": containing(TENSOR, INDEX)})
_define("rank", {"shape": _SHAPE}, {"rank": _SIZE}, verify=_propagates_errors)
_define("num_elements", {"shape": _SHAPE}, {"result": _SIZE}, verify=_propagates_errors)
_define("get_extent", {"shape": _SHAPE, "dim": _SIZE}, {"extent": _SIZE}, verify=_propagates_errors)
_define("dim", {"value": SHAPED, "index": _SIZE}, {"extent": _SIZE})
_define("index_to_size", {"arg": INDEX}, {"result": exactly(SIZE)})
_define("size_to_index", {"arg": _SIZE}, {"result": INDEX})
_define(
    "shape_of",
    {"arg": _VALUE},
    {"result": _SHAPE},
    [ir.PURE, ir.SHAPE_QUERY],
    verify=_propagates_errors,
)
_define("value_of", {"arg": exactly(VALUE_SHAPE)}, {"result": SHAPED})
_define("with_shape", {"operand": _VALUE, "shape": _SHAPE}, {"result": exactly(VALUE_SHAPE)})
_INTEGERS = containing(of_rank(RANKED_TENSOR, 1), one_of(ANY_INTEGER, INDEX))
_define("value_as_shape", {"arg": one_of(_INTEGERS, exactly(VALUE_SHAPE))}, {"result": _SHAPE})
_EITHER = one_of(_SHAPE, _SIZE)
_define(
    "meet",
    {"arg0": _EITHER, "arg1": _EITHER},
    {"result": _EITHER},
    [ir.COMMUTATIVE],
    "[[ , error = $error^ ]]",
    props=_ERROR,
)
_define("assuming_all", {"inputs": variadic(exactly(WITNESS))}, _WITNESS, verify=_needs_operands(1))
_define("cstr_broadcastable", _SHAPES, _WITNESS, [ir.COMMUTATIVE], verify=_needs_operands(2))
_define("cstr_eq", _SHAPES, _WITNESS, [ir.COMMUTATIVE])
_define("cstr_require", {"pred": BOOL}, _WITNESS, [], ", $msg", props={"msg": props.STRING})
_define("const_witness", {}, _WITNESS, extra="$passing", props={"passing": props.BOOL})
_define(
    "const_size",
    {},
    {"result": exactly(SIZE)},
    extra="$value",
    props={"value": props.INDEX},
    result_name=lambda op: f"c{op.props['value']}",
)
define("shape.debug_print", operands={"input": _SHAPE_OR_SIZE}, results={"output": _SHAPE_OR_SIZE})
define(
    "shape.split_at",
    operands={"operand": _SHAPE, "index": _SIZE},
    results={"head": _SHAPE, "tail": _SHAPE},
    traits=[ir.PURE],
)


@define(
    "shape.const_shape",
    results={"result": _SHAPE},
    props={"shape": props.dense_integers(ir.INDEX)},
    traits=[ir.PURE],
    format="attrs _ $shape : type($result)",
)
def _verify_const_shape(op: Operation) -> None:
    if op.result.type.shape not in ((), (None,), (len(op.props["shape"]),)):
        raise op.error(f"has {len(op.props['shape'])} extents, but type '{op.result.type}'")


def _parse_reduce(parser: Parser, state: OpState) -> None:
    refs = parser.delimited("(", parser.operand)
    parser.expect(":")
    state.operands.update(shape=refs[:1], initVals=refs[1:])
    state.types["shape"] = [parser.type()]
    types = parse_arrow(parser)
    state.types.update(initVals=types, result=types)


def _show_reduce(printer: Printer, op: Operation) -> str:
    text = f"({printer.names(op.operands)}) : {printer.show(op.operands[0].type)}"
    return text + show_arrow(printer, op)


@define(
    "shape.reduce",
    operands={"shape": _SHAPE, "initVals": VALUES},
    results={"result": VALUES},
    regions={"region": ir.RegionSpec(terminator="shape.yield")},
    traits=[ir.PURE],
    format=[Directive(_parse_reduce, _show_reduce, spaced=False), "$region attrs"],
)
def _verify_reduce(op: Operation) -> None:
    arguments = op.body.args
    extent = SIZE if op.operands[0].type is SHAPE else ir.INDEX
    if [argument.type for argument in arguments[:2]] != [ir.INDEX, extent]:
        raise op.error(f"expects its body to take an index and then an extent of type '{extent}'")
    match_types(op, "initial value", op.operands[1:], "accumulator", arguments[2:])
    match_types(op, "yielded value", op.body.terminator.operands, "result", op.results)


define(
    "shape.assuming",
    operands={"witness": exactly(WITNESS)},
    results={"results": VALUES},
    regions={
        "doRegion": ir.RegionSpec(terminator="shape.assuming_yield", implicit_terminator=True)
    },
    traits=[ir.PURE],
    format=["$witness", arrow_results(parenthesized=True), "$doRegion attrs"],
    verify=verify_branches,
)
define(
    "shape.function_library",
    props={
        "sym_name": props.SYMBOL_NAME,
        "sym_visibility": props.VISIBILITY,
        "mapping": props.DICTIONARY,
    },
    regions={"body": ir.RegionSpec("graph")},
    traits=[ir.ISOLATED, ir.SYMBOL_TABLE],
    format="$sym_name keyword_attrs $body mapping $mapping",
    default_dialect="shape",
)
define_function("shape.func")
for _name, _parent in (("yield", "reduce"), ("assuming_yield", "assuming"), ("return", "func")):
    define_yield(f"shape.{_name}", parents=[f"shape.{_parent}"])
