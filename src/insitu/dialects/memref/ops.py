"""The memref ops that make, free, read and write buffers."""

from __future__ import annotations

from ... import ir
from ...ir import Operation, define
from ...ir.symbols import lookup
from ...syntax import Directive, OpState, Parser, Printer, literals
from ..arith import ATOMIC_KINDS
from ..common import props
from ..common.constraints import (
    FLOAT,
    INDEX,
    INDICES,
    INTEGER,
    MEMREF,
    RANKED_MEMREF,
    VALUES,
    of_rank,
    one_of,
    optional,
)
from ..common.control import arrow_results, define_single_yield, define_yield
from ..common.shapes import (
    element_of,
    verify_compatible,
    verify_dynamic_sizes,
    verify_indices,
    verify_same_element,
)
from .views import ranked, verify_no_layouts, verify_same_space

# Allocation.


def _verify_alloc(op: Operation) -> None:
    verify_dynamic_sizes(op, "dynamicSizes")
    layout, expected = ranked(op.result).layout, 0
    if isinstance(layout, ir.AffineMap):
        expected = layout.symbol_count
    elif isinstance(layout, ir.StridedLayout):
        expected = (*layout.strides, layout.offset).count(None)
    if (count := len(op.span("symbolOperands"))) != expected:
        raise op.error(f"has {count} symbol operands, but its layout needs {expected}")
    if op.name == "memref.alloca" and all(o.name == "builtin.module" for o in op.ancestors()):
        raise op.error("must stand in a function or another allocation scope")


for _name in ("alloc", "alloca"):
    define(
        f"memref.{_name}",
        operands={"dynamicSizes": INDICES, "symbolOperands": INDICES},
        results={"memref": RANKED_MEMREF},
        props={"alignment": props.ALIGNMENT},
        effects=ir.MemoryEffects(allocates=("memref",)),
        format="( $dynamicSizes ) [[ ~ [ $symbolOperands^ ] ]] attrs : type($memref)",
        verify=_verify_alloc,
        result_name=_name,
        traits=[ir.UNINITIALIZED, *[ir.ON_HEAP] * (_name == "alloc")],
    )


@define(
    "memref.realloc",
    operands={"source": of_rank(RANKED_MEMREF, 1), "dynamicResultSize": optional(INDEX)},
    results={"result": of_rank(RANKED_MEMREF, 1)},
    props={"alignment": props.ALIGNMENT},
    effects=ir.MemoryEffects(reads=("source",), allocates=("result",), frees=("source",)),
    format="$source [[ ( $dynamicResultSize^ ) ]] attrs : type($source) to type($result)",
    traits=[ir.ON_HEAP],
)
def _verify_realloc(op: Operation) -> None:
    verify_no_layouts(op)
    verify_same_space(op)
    verify_same_element(op, op.operands[0].type, op.result.type)
    verify_dynamic_sizes(op, "dynamicResultSize")


define(
    "memref.dealloc",
    operands={"memref": MEMREF},
    effects=ir.MemoryEffects(frees=("memref",)),
    format="$memref attrs : type($memref)",
)


@define(
    "memref.alloca_scope",
    results={"results": VALUES},
    regions={
        "bodyRegion": ir.RegionSpec(
            terminator="memref.alloca_scope.return", implicit_terminator=True
        )
    },
    traits=[ir.PURE, ir.RUNS_ONCE, ir.CARRIER, ir.STACK_SCOPE],
    format=[arrow_results(parenthesized=True)._replace(spaced=True), "$bodyRegion attrs"],
)
def _verify_alloca_scope(op: Operation) -> None:
    returned = [value.type for value in op.body.terminator.operands]
    if op.body.args or returned != [result.type for result in op.results]:
        raise op.error("expected a body without arguments that returns the types of its results")


define_yield("memref.alloca_scope.return", "results", parents=["memref.alloca_scope"])


# Globals. An `initial_value` is a tensor, UNIT if uninitialized, or None if defined elsewhere.


def _initial_value(parser: Parser, type: ir.TensorType) -> ir.Attribute:
    """Elements are written without their type."""
    if parser.token == "dense":
        return literals.dense(parser, type)
    if parser.accept("dense_resource"):
        parser.expect("<")
        resource = parser.resource(parser.keyword_or_string())
        parser.expect(">")
        return ir.DenseResourceAttr(resource, type)
    return ir.UNIT if parser.accept("uninitialized") else parser.attribute(type)


def _parse_global_value(parser: Parser, state: OpState) -> None:
    start, type = parser.start, parser.type()
    if not isinstance(type, ir.MemRefType) or not type.is_static:
        raise parser.error(f"expected a memref of static shape, but got '{type}'", start)
    state.props["type"] = type
    if parser.accept("="):
        state.props["initial_value"] = _initial_value(
            parser, ir.TensorType(type.shape, type.element)
        )


def _show_global_value(printer: Printer, op: Operation) -> str:
    text, value = printer.show(op.props["type"]), op.props["initial_value"]
    if value is None:
        return text
    if value is ir.UNIT:
        return f"{text} = uninitialized"
    return f"{text} = {printer.show(value).removesuffix(f' : {printer.show(value.type)}')}"


@define(
    "memref.global",
    props={
        "sym_name": props.SYMBOL_NAME,
        "sym_visibility": props.STRING.optional(),
        "type": props.TYPE,
        "initial_value": props.ATTRIBUTE.optional(),
        "constant": props.FLAG,
        "alignment": props.ALIGNMENT,
    },
    format=[
        "[[ $sym_visibility^ ]] [[ constant $constant^ ]] $sym_name :",
        Directive(_parse_global_value, _show_global_value, ("type", "initial_value")),
        "attrs",
    ],
)
def _verify_global(op: Operation) -> None:
    type, value = op.props["type"], op.props["initial_value"]
    if not isinstance(type, ir.MemRefType) or not type.is_static:
        raise op.error(f"expected a memref of static shape, but got '{type}'")
    if op.props["sym_visibility"] not in (None, "public", "private", "nested"):
        raise op.error("visibility must be one of public, private, nested")
    if value is None or value is ir.UNIT:
        return
    if not isinstance(value, ir.TypedAttr) or not isinstance(value.type, ir.ShapedType):
        raise op.error("expected the initial value to be elements or 'uninitialized'")
    if (value.type.shape, value.type.element) != (type.shape, type.element):
        raise op.error(f"has an initial value of type '{value.type}' for '{type}'")


@define(
    "memref.get_global",
    results={"result": RANKED_MEMREF},
    props={"name": props.SYMBOL},
    traits=[ir.SPECULATABLE],
    format="$name : type($result) attrs",
)
def _verify_get_global(op: Operation) -> None:
    name = op.props["name"]
    target = lookup(op, name)
    if target is None or target.name != "memref.global":
        raise op.error(f"'{name}' does not reference a valid global memref")
    if (type := target.props["type"]) is not op.result.type:
        raise op.error(f"has type '{op.result.type}', but @{name} has type '{type}'")


# Reading and writing.


def _verify_access(op: Operation) -> None:
    verify_indices(op, "memref")


_ELEMENT = {"memref": RANKED_MEMREF, "indices": INDICES}
_ACCESS_PROPS = {"nontemporal": props.BOOL.optional(), "alignment": props.ALIGNMENT}
define(
    "memref.load",
    traits=[ir.LOAD],
    operands=_ELEMENT,
    results={"result": element_of("memref")},
    props=_ACCESS_PROPS,
    effects=ir.MemoryEffects(reads=("memref",)),
    format="$memref [ $indices ] attrs : type($memref)",
    verify=_verify_access,
)
define(
    "memref.store",
    traits=[ir.STORE],
    operands={"value": element_of("memref"), **_ELEMENT},
    props=_ACCESS_PROPS,
    effects=ir.MemoryEffects(writes=("memref",)),
    format="$value , $memref [ $indices ] attrs : type($memref)",
    verify=_verify_access,
)
define(
    "memref.copy",
    operands={"source": MEMREF, "target": MEMREF},
    effects=ir.MemoryEffects(reads=("source",), writes=("target",)),
    format="$source , $target attrs : type($source) to type($target)",
    verify=lambda op: verify_compatible(op, op.operands[0].type, op.operands[1].type),
)


# Atomics.

_NUMBER = one_of(INTEGER, FLOAT)
_UPDATE = ir.MemoryEffects(reads=("memref",), writes=("memref",))


@define(
    "memref.atomic_rmw",
    operands={"value": _NUMBER, **_ELEMENT},
    results={"result": _NUMBER},
    props={"kind": props.integer_enum(ATOMIC_KINDS)},
    types={"value": element_of("memref"), "result": "value"},
    effects=_UPDATE,
    format="$kind $value , $memref [ $indices ] attrs : signature($value, $memref -> $result)",
)
def _verify_atomic_rmw(op: Operation) -> None:
    _verify_access(op)
    kind = op.props["kind"]
    wanted = FLOAT if kind.endswith("f") else INTEGER
    if kind != "assign" and not wanted.accepts(op.result.type):
        raise op.error(f"with kind '{kind}' expects a {wanted.description} type")


@define(
    "memref.generic_atomic_rmw",
    operands=_ELEMENT,
    results={"result": _NUMBER},
    regions={"atomic_body": ir.RegionSpec(terminator="memref.atomic_yield")},
    types={"result": element_of("memref")},
    effects=_UPDATE,
    format="$memref [ $indices ] : type($memref) $atomic_body attrs",
)
def _verify_generic_atomic_rmw(op: Operation) -> None:
    _verify_access(op)
    values = (*op.body.args, *op.body.terminator.operands)
    if [value.type for value in values] != [op.result.type] * 2:
        raise op.error(f"expected a body that takes and yields one '{op.result.type}'")
    for inner in op.walk()[1:]:
        if not inner.has(ir.PURE):
            raise inner.error("may not stand in an atomic body, as it has effects")


define_single_yield("memref.atomic_yield", "result", ir.PURE, "memref.generic_atomic_rmw")
