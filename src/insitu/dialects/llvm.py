"""As much of the llvm dialect as programs use to print strings.

llvm.mlir.global internal constant @format("%d\\0A\\00")
llvm.func @printf(!llvm.ptr, ...) -> i32

%0 = llvm.mlir.addressof @format : !llvm.ptr
%1 = llvm.getelementptr %0[0, 0] : (!llvm.ptr) -> !llvm.ptr, !llvm.array<4 x i8>
%2 = llvm.call @printf(%1, %x) vararg(!llvm.func<i32 (ptr, ...)>) : (!llvm.ptr, i32) -> i32
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from .. import ir
from ..errors import CompileError
from ..ir import PURE, DialectType, FunctionType, Operation, RegionSpec, Type, Value, define
from ..ir.attributes import wrap_integer
from ..ir.symbols import lookup
from ..syntax import Directive, OpState, Parser, Printer, parse_type
from .common import props
from .common.constraints import ANY, ANY_INTEGER, VALUES, optional, variadic
from .common.slices import constant_int

GLOBAL = "llvm.mlir.global"
POINTER = DialectType("llvm.ptr")

_POINTER = ir.Constraint("!llvm.ptr", lambda type: type is POINTER, POINTER)
_DYNAMIC = -(2**31)  # How `rawConstantIndices` spells an index that is an operand.
_LINKAGES = ("private", "internal", "external")
_LINKAGE = props.dialect_enum("llvm.linkage", _LINKAGES).defaulting_to("external")
_BYTE_ARRAY = re.compile(r"<\s*(\d{1,18})\s*x\s*i8\s*>")
_FUNCTION = re.compile(r"<([^()]+)\(([^()]*)\)\s*>")
_NO_BODY = {"body": RegionSpec("any")}
# What upstream's generic form always has.
_C_CONVENTION = props.dialect_enum("llvm.cconv", ["ccc"]).optional()
_VISIBILITY = props.I64.optional()


def content(definition: Operation) -> bytes:
    text: str = definition.props["value"]
    return text.encode(errors="surrogateescape")


def _bytes_in(type: Type) -> int | None:
    if isinstance(type, DialectType) and type.name == "llvm.array":
        return int(match[1]) if (match := _BYTE_ARRAY.fullmatch(type.body)) else None
    return 1 if type is ir.I8 else None


def _parse_linkage(parser: Parser, state: OpState) -> None:
    state.props["linkage"] = parser.advance() if parser.token in _LINKAGES else "external"
    if parser.token in ("unnamed_addr", "local_unnamed_addr"):
        state.props["unnamed_addr"] = 1 + (parser.advance() == "unnamed_addr")


def _show_linkage(printer: Printer, op: Operation) -> str:
    address = ("", " local_unnamed_addr", " unnamed_addr")[op.props["unnamed_addr"] or 0]
    return f"{op.props['linkage']}{address}"


def _parse_global_type(parser: Parser, state: OpState) -> None:
    size = len(state.props["value"].encode(errors="surrogateescape"))
    implied = DialectType("llvm.array", f"<{size} x i8>")
    state.props["global_type"] = parser.type() if parser.accept(":") else implied


@define(
    GLOBAL,
    props={
        "sym_name": props.SYMBOL_NAME,
        "global_type": props.TYPE,
        "constant": props.FLAG,
        "linkage": _LINKAGE._replace(required=True, default=None),
        "value": props.STRING._replace(description="string, the only global that is supported"),
        "alignment": props.ALIGNMENT,
        "addr_space": props.restricted(props.I32, "of 0", lambda n: n == 0).optional(),
        "unnamed_addr": props.restricted(props.I64, "up to 2", range(3).__contains__).optional(),
        "visibility_": _VISIBILITY,
    },
    regions=_NO_BODY,
    format=[
        Directive(_parse_linkage, _show_linkage, ("linkage", "unnamed_addr")),
        "[[ constant $constant^ ]] $sym_name ( $value ) attrs",
        Directive(_parse_global_type, lambda printer, op: "", ("global_type",), spaced=False),
    ],
)
def _verify_global(op: Operation) -> None:
    op.require(not op.regions[0].blocks, "has both a value and a body")
    is_right = _bytes_in(op.props["global_type"]) == len(content(op))
    op.require(is_right, "needs the type of an array of as many i8 as its string has")


@define(
    "llvm.mlir.addressof",
    results={"res": _POINTER},
    props={"global_name": props.SYMBOL},
    traits=[PURE],
    format="$global_name attrs : type($res)",
)
def _verify_address(op: Operation) -> None:
    target = lookup(op, op.props["global_name"])
    op.require(target and target.name in (GLOBAL, "llvm.func"), f"must reference an {GLOBAL}")


@define(
    "llvm.mlir.constant",
    results={"res": ANY},
    props={"value": props.attribute("number", ir.IntegerAttr, ir.FloatAttr)},
    traits=[PURE],
    format="( $value ) attrs : type($res)",
)
def _verify_constant(op: Operation) -> None:
    value, type = op.props["value"], op.result.type
    is_integer = isinstance(value, ir.IntegerAttr) and isinstance(type, ir.IntegerType)
    op.require(is_integer or value.type is type, "has a value of another type")


def integer_of(index: int | Value) -> int | None:
    if isinstance(index, Value) and (op := index.defined_by("llvm.mlir.constant")):
        return wrap_integer(op.props["value"].value, index.type)
    return constant_int(index)


def as_arith(op: Operation) -> ir.TypedAttr:
    """The value of an `llvm.mlir.constant`, with the type of its result."""
    value, type = op.props["value"], op.result.type
    if isinstance(value, ir.IntegerAttr):
        return ir.IntegerAttr(wrap_integer(value.value, type), type)
    return props.require(value, ir.FloatAttr)


def _parse_indices(parser: Parser, state: OpState) -> None:
    operands = []

    def index() -> int:
        if not parser.at_operand():
            return parser.integer(32)
        operands.append(parser.operand())
        return _DYNAMIC

    state.props["rawConstantIndices"] = tuple(parser.delimited("[", index))
    state.operands["dynamicIndices"] = operands


def _indices(op: Operation) -> list[int | Value]:
    dynamic = iter(op.operands[1:])
    return [next(dynamic) if n == _DYNAMIC else n for n in op.props["rawConstantIndices"]]


def _show_indices(printer: Printer, op: Operation) -> str:
    shown = (str(i) if isinstance(i, int) else printer.names([i]) for i in _indices(op))
    return f"[{', '.join(shown)}]"


def steps(op: Operation) -> list[tuple[int | Value, int]]:
    """Each index of a `getelementptr`, with the bytes that one unit of it moves."""
    return list(zip(_indices(op), (_bytes_in(op.props["elem_type"]) or 0, 1)))


def _parse_no_wrap(parser: Parser, state: OpState) -> None:
    state.props["noWrapFlags"] = 3 * parser.accept("inbounds")


@define(
    "llvm.getelementptr",
    operands={"base": _POINTER, "dynamicIndices": variadic(ANY_INTEGER)},
    results={"res": _POINTER},
    props={
        "rawConstantIndices": props.I32_ARRAY,
        "elem_type": props.TYPE,
        "noWrapFlags": props.I32.optional(),
    },
    traits=[PURE],
    format=[
        Directive(
            _parse_no_wrap,
            lambda printer, op: "inbounds" * (op.props["noWrapFlags"] == 3),
            ("noWrapFlags",),
        ),
        "$base",
        Directive(_parse_indices, _show_indices, ("rawConstantIndices",), spaced=False),
        "attrs : signature($base, $dynamicIndices -> $res) , $elem_type",
    ],
)
def _verify_element_pointer(op: Operation) -> None:
    indices, type = op.props["rawConstantIndices"], op.props["elem_type"]
    op.require(indices.count(_DYNAMIC) == len(op.operands) - 1, "has the wrong number of operands")
    op.require(_bytes_in(type) is not None, "is supported only on i8 and on arrays of it")
    op.require(len(indices) <= (1 if type is ir.I8 else 2), "has too many indices")


def _function_type(inputs: Sequence[object], results: Sequence[Type]) -> DialectType:
    types = results[0] if results else "void", *inputs
    result, *listed = (str(type).removeprefix("!llvm.") for type in types)
    return DialectType("llvm.func", f"<{result} ({', '.join(listed)})>")


def signature(function: Operation) -> tuple[FunctionType, bool]:
    """Of an `llvm.func`, and whether it is variadic."""
    type = function.props["function_type"]
    match = _FUNCTION.fullmatch(type.body) if isinstance(type, DialectType) else None
    try:
        if match:
            result, *inputs = (word.strip() for word in (match[1], *match[2].split(",")))
            is_variadic = inputs[-1] == "..."
            sides = inputs[: len(inputs) - is_variadic], [result] * (result != "void")
            types = [[POINTER if w == "ptr" else parse_type(w) for w in s if w] for s in sides]
            return FunctionType(*types), is_variadic
    except CompileError:
        pass
    raise function.error("is supported only with numbers and pointers as arguments and result")


def _parse_signature(parser: Parser, state: OpState) -> None:
    def parameter() -> object:
        if parser.at_operand():
            raise parser.error("an llvm.func with a body is not supported; write a func.func")
        return "..." if parser.accept("...") else parser.type()

    inputs = parser.delimited("(", parameter)
    results = [parser.type()] if parser.accept("->") else []
    state.props["function_type"] = _function_type(inputs, results)


def _show_signature(printer: Printer, op: Operation) -> str:
    type, is_variadic = signature(op)
    inputs = ", ".join([*map(str, type.inputs), *["..."] * is_variadic])
    return f"({inputs})" + "".join(f" -> {result}" for result in type.results)


@define(
    "llvm.func",
    props={
        "sym_name": props.SYMBOL_NAME,
        "function_type": props.TYPE,
        "linkage": _LINKAGE,
        "CConv": _C_CONVENTION,
        "unnamed_addr": props.I64.optional(),
        "visibility_": _VISIBILITY,
    },
    regions=_NO_BODY,
    format=[
        "$sym_name",
        Directive(_parse_signature, _show_signature, ("function_type",), spaced=False),
        "keyword_attrs",
    ],
)
def _verify_function(op: Operation) -> None:
    op.require(not op.regions[0].blocks, "is supported only without a body; write a func.func")
    signature(op)


@define(
    "llvm.call",
    operands={"callee_operands": VALUES, "op_bundle_operands": VALUES},
    results={"result": optional(ANY)},
    props={
        "callee": props.SYMBOL,
        "var_callee_type": props.TYPE.optional(),
        "op_bundle_sizes": props.I32_ARRAY,
        "CConv": _C_CONVENTION,
        "TailCallKind": props.ATTRIBUTE.optional(),
        "fastmathFlags": props.ATTRIBUTE.optional(),
    },
    format=[
        Directive(
            lambda parser, state: state.props.update(op_bundle_sizes=()),
            lambda printer, op: "",
            ("op_bundle_sizes",),
            spaced=False,
        ),
        "$callee ( $callee_operands ) [[ vararg ( $var_callee_type^ ) ]] attrs",
        ": signature($callee_operands -> $result)",
    ],
)
def _verify_call(op: Operation) -> None:
    function = lookup(op, op.props["callee"])
    if function is None or function.name != "llvm.func":
        raise op.error(f"'{op.props['callee']}' does not reference an llvm.func")
    (type, is_variadic), given = signature(function), [value.type for value in op.operands]
    fixed = given[: len(type.inputs)] if is_variadic else given
    is_right = FunctionType(fixed, [result.type for result in op.results]) is type
    op.require(is_right, f"does not have the type of @{op.props['callee']}")
