"""The globals of the ml_program dialect. The mutable ones are a program's state."""

from __future__ import annotations

from .. import ir
from ..ir import Operation, define
from ..ir.attributes import scalar_from_bits, storage_bytes
from ..ir.symbols import lookup
from ..syntax import Directive, OpState, Parser, Printer
from .common import props
from .common.constraints import ANY

GLOBAL, STORE = "ml_program.global", "ml_program.global_store"
LOAD, LOAD_CONST = "ml_program.global_load", "ml_program.global_load_const"

Constant = ir.DenseAttr | ir.DenseResourceAttr | ir.IntegerAttr | ir.FloatAttr

_NUMBERS = (ir.IntegerType, ir.IndexType, ir.FloatType, ir.ComplexType)


def global_of(access: Operation) -> Operation:
    """The global that a load or a store names."""
    found = lookup(access, name := access.props["global"])
    if found is None or found.name != GLOBAL:
        raise access.error(f"refers to an undefined global: @{name}")
    return found


def initial_value(variable: Operation) -> Constant:
    """A mutable global that states none starts as zeros."""
    value, type = variable.props["value"], variable.props["type"]
    is_tensor = isinstance(type, ir.TensorType)
    if not isinstance(type.element if is_tensor else type, _NUMBERS):
        raise variable.error(
            f"has the type '{type}'; only numbers and ranked tensors are supported"
        )
    if value is None and type.is_static:
        zeros = ir.DenseAttr(bytes(storage_bytes(type.element)), type) if is_tensor else None
        return zeros or scalar_from_bits(0, type)
    if not isinstance(value, Constant):
        raise variable.error("needs its initial value in the program, as in (dense<0> : ...)")
    given = value.type
    fits = isinstance(given, ir.TensorType) == is_tensor and given.element is type.element
    sizes = zip(type.shape, given.shape)
    if not fits or given.rank != type.rank or any(n not in (None, m) for n, m in sizes):
        raise variable.error(f"has an initial value of type '{given}' for '{type}'")
    return value


def _parse_global(parser: Parser, state: OpState) -> None:
    if parser.token in props.VISIBILITIES:
        state.props["sym_visibility"] = parser.advance()
    if parser.accept("mutable"):
        state.props["is_mutable"] = True
    state.props["sym_name"] = parser.symbol_name()
    if parser.accept("("):
        state.props["value"] = parser.attribute()
        parser.expect(")")
    parser.expect(":")
    state.props["type"] = parser.type()


def _show_global(printer: Printer, op: Operation) -> str:
    kind = (op.props["sym_visibility"] or "public") + " mutable" * bool(op.props["is_mutable"])
    value = "" if op.props["value"] is None else f"({printer.show(op.props['value'])})"
    return f"{kind} {printer.prop(op, 'sym_name')}{value} : {printer.show(op.props['type'])}"


_GLOBAL_PROPS = {
    "sym_name": props.SYMBOL_NAME,
    "type": props.TYPE,
    "is_mutable": props.FLAG,
    "value": props.ATTRIBUTE.optional(),
    "sym_visibility": props.VISIBILITY,
}


@define(
    GLOBAL,
    props=_GLOBAL_PROPS,
    format=[Directive(_parse_global, _show_global, tuple(_GLOBAL_PROPS)), "attrs"],
)
def _verify_global(op: Operation) -> None:
    has_value = op.props["is_mutable"] or op.props["value"] is not None
    op.require(has_value, "is immutable, so it must have an initial value")


def _verify_access(op: Operation) -> None:
    variable, name = global_of(op), op.props["global"]
    (value,) = op.results or op.operands
    if value.type is not (type := variable.props["type"]):
        raise op.error(f"has type '{value.type}', but @{name} has type '{type}'")
    if variable.props["is_mutable"]:
        op.require(op.name != LOAD_CONST, f"cannot load the mutable global @{name} as a constant")
    else:
        op.require(op.name != STORE, f"cannot store to the immutable global @{name}")


for _name, _traits in ((LOAD, []), (LOAD_CONST, [ir.PURE])):
    define(
        _name,
        results={"result": ANY},
        props={"global": props.SYMBOL},
        traits=_traits,
        format="$global : type($result) attrs",
        verify=_verify_access,
    )
define(
    STORE,
    operands={"value": ANY},
    props={"global": props.SYMBOL},
    format="$global = $value : type($value) attrs",
    verify=_verify_access,
)
