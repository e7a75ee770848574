"""The memref ops that give another view of a buffer, or ask about one. None touches its data."""

from __future__ import annotations

from typing import Any

from ... import ir
from ...ir import Constraint, Derived, Operation, Type, Value, define
from ...ir.layouts import strided_layout
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.format import distribute_types
from ..common import props
from ..common.constraints import (
    INDEX,
    INDICES,
    INTEGER_OR_INDEX,
    MEMREF,
    RANKED_MEMREF,
    containing,
    exactly,
    of_rank,
    variadic,
)
from ..common.reshapes import define_reassociations, verify_reshape
from ..common.shapes import (
    SLICE_LISTS,
    SLICE_OPERANDS,
    SLICE_PROPS,
    define_shape_queries,
    verify_dynamic_sizes,
    verify_lists,
    verify_same_element,
    verify_slice,
)
from ..common.slices import Slice
from .layouts import can_cast, collapsed_type, expanded_type, has_identity_layout, subview_type

_STRIDED = Constraint(
    "strided memref", lambda type: isinstance(type, ir.MemRefType) and bool(strided_layout(type))
)


def ranked(value: Value) -> ir.MemRefType:
    return props.require(value.type, ir.MemRefType)


def _layout(value: Value) -> ir.StridedLayout:
    return props.require(strided_layout(ranked(value)), ir.StridedLayout)


def _space(value: Value) -> ir.Attribute | None:
    return props.require(value.type, ir.BaseMemRefType).space


def verify_same_space(op: Operation) -> None:
    source = op.operands[0]
    if _space(source) is not _space(op.result):
        raise op.error(f"requires the same memory space in '{source.type}' and '{op.result.type}'")


def verify_no_layouts(op: Operation) -> None:
    for type in (op.operands[0].type, op.result.type):
        if isinstance(type, ir.MemRefType) and not has_identity_layout(type):
            raise op.error(f"requires the identity layout, but got '{type}'")


def _view(name: str, format: Any, **fields: Any) -> ir.OpDef:
    usual = {"results": {"result": _STRIDED}, "traits": [ir.PURE], "result_name": name}
    return define(f"memref.{name}", format=format, **usual | fields)


# Casts.


def _verify_cast(op: Operation) -> None:
    source, dest = op.operands[0].type, op.result.type
    if op.name == "memref.cast":
        fits = can_cast(source, dest)
    elif isinstance(source, ir.MemRefType) and isinstance(dest, ir.MemRefType):
        fits = ir.MemRefType(source.shape, source.element, source.layout, dest.space) is dest
    else:
        fits = ir.is_unranked(source) and ir.is_unranked(dest) and source.element is dest.element
    if not fits:
        raise op.error(f"operand type '{source}' and result type '{dest}' are cast incompatible")


for _name, _result in (("cast", "cast"), ("memory_space_cast", "memspacecast")):
    _view(
        _name,
        "$source attrs : type($source) to type($dest)",
        operands={"source": MEMREF},
        results={"dest": MEMREF},
        verify=_verify_cast,
        result_name=_result,
        traits=[ir.PURE, ir.CAST if _name == "cast" else ir.VIEW],
    )


@_view(
    "reinterpret_cast",
    [
        *("$source to offset ~ :", SLICE_LISTS[0]),
        *("~ , sizes ~ :", SLICE_LISTS[1]),
        *("~ , strides ~ :", SLICE_LISTS[2]),
        "attrs : type($source) to type($result)",
    ],
    operands={"source": MEMREF, **SLICE_OPERANDS},
    props=SLICE_PROPS,
    traits=[ir.PURE, ir.VIEW],
)
def _verify_reinterpret_cast(op: Operation) -> None:
    result, layout = op.result.type, _layout(op.result)
    verify_lists(op, result.rank, 1)
    verify_same_space(op)
    verify_same_element(op, op.operands[0].type, result)
    for name, in_type in zip(Slice._fields, ((layout.offset,), result.shape, layout.strides)):
        given = op.props[f"static_{name}"]
        if any(known not in (None, entry) for known, entry in zip(in_type, given)):
            raise op.error(f"has {name} that disagree with its type '{result}'")


@_view(
    "view",
    "$source [ $byte_shift ] ~ [ $sizes ] attrs : type($source) to type($result)",
    operands={
        "source": of_rank(containing(RANKED_MEMREF, exactly(ir.I8)), 1),
        "byte_shift": INDEX,
        "sizes": INDICES,
    },
    traits=[ir.PURE, ir.VIEW],
)
def _verify_view(op: Operation) -> None:
    verify_no_layouts(op)
    verify_same_space(op)
    verify_dynamic_sizes(op, "sizes")


@_view(
    "assume_alignment",
    "$memref , $alignment attrs : type($memref)",
    operands={"memref": RANKED_MEMREF},
    results={"result": "memref"},
    props={"alignment": props.I32},
    result_name="assume_align",
    traits=[ir.PURE, ir.CAST],
)
def _verify_alignment(op: Operation) -> None:
    if op.props["alignment"] <= 0 or op.props["alignment"].bit_count() != 1:
        raise op.error("alignment must be a power of 2")


@_view(
    "distinct_objects",
    "$operands attrs : type($operands)",
    operands={"operands": variadic(RANKED_MEMREF)},
    results={"results": "operands"},
    result_name=None,
)
def _verify_distinct_objects(op: Operation) -> None:
    op.require(op.operands, "expected at least one operand")


# Slices, reshapes and transposes.


def _verify_reassociated_layout(op: Operation) -> None:
    source, result, groups = ranked(op.operands[0]), op.result.type, op.props["reassociation"]
    if op.name == "memref.expand_shape":
        expected = expanded_type(source, result.shape, groups)
    else:
        expected = collapsed_type(source, groups, assume_contiguous=True)
    if expected is None:
        raise op.error(f"cannot collapse dimensions of '{source}' that are not contiguous")
    if result is not expected:
        raise op.error(f"expected '{result}' to be '{expected}'")


def _parse_permutation(parser: Parser, state: OpState) -> None:
    """`(i, j) -> (j, i)`."""
    names = parser.delimited("(", parser.keyword)
    parser.expect("->")
    order = parser.delimited("(", parser.keyword)
    if sorted(order) != sorted(set(names)) or len(order) != len(names):
        raise state.error("expected a permutation of its dimensions")
    state.props["permutation"] = ir.AffineMap.projection(len(names), map(names.index, order))


def _show_permutation(printer: Printer, op: Operation) -> str:
    return str(op.props["permutation"]).removeprefix("affine_map<").removesuffix(">")


@_view(
    "subview",
    ["$source ~", *SLICE_LISTS, "attrs : type($source) to type($result)"],
    operands={"source": _STRIDED, **SLICE_OPERANDS},
    props=SLICE_PROPS,
    traits=[ir.SAFE_IF_STATIC, ir.SLICE],
)
def _verify_subview(op: Operation) -> None:
    source, result, layout = ranked(op.operands[0]), op.result.type, _layout(op.result)
    verify_same_space(op)
    verify_slice(op, source, result)
    full = subview_type(source, Slice.of(op))
    expected = props.require(full.layout, ir.StridedLayout)
    # Which of several unit dimensions were dropped shows only in the strides that remain.
    remaining = list(zip(result.shape, layout.strides))
    for dimension in zip(full.shape, expected.strides):
        if remaining[:1] == [dimension]:
            del remaining[0]
    if remaining or layout.offset != expected.offset:
        raise op.error(f"expected '{result}' to have the layout of '{full}'")


define_reassociations("memref", _STRIDED, _verify_reassociated_layout)


@_view(
    "reshape",
    "$source ( $shape ) attrs : signature($source, $shape -> $result)",
    operands={"source": MEMREF, "shape": of_rank(containing(RANKED_MEMREF, INTEGER_OR_INDEX), 1)},
    results={"result": MEMREF},
    traits=[ir.RESHAPE],
    effects=ir.MemoryEffects(reads=("shape",)),
)
def _verify_reshape(op: Operation) -> None:
    verify_reshape(op)
    verify_no_layouts(op)


@_view(
    "transpose",
    [
        "$in",
        Directive(_parse_permutation, _show_permutation, ("permutation",)),
        "attrs : type($in) to type($result)",
    ],
    operands={"in": _STRIDED},
    props={"permutation": props.AFFINE_MAP},
    traits=[ir.SPECULATABLE, ir.VIEW],
)
def _verify_transpose(op: Operation) -> None:
    source, permutation = ranked(op.operands[0]), op.props["permutation"]
    if not permutation.is_permutation or permutation.dim_count != source.rank:
        raise op.error(f"expected a permutation of {source.rank} dimensions")
    old = _layout(op.operands[0])
    new = ir.StridedLayout((old.strides[axis] for axis in permutation.positions), old.offset)
    expected = source.with_shape(source.shape[axis] for axis in permutation.positions)
    if ranked(op.result).with_layout(_layout(op.result)) is not expected.with_layout(new):
        raise op.error(f"expected '{op.result.type}' to be '{expected.with_layout(new)}'")


# Queries.


def _base_buffer(source: Type) -> Type:
    return ir.MemRefType((), source.element, None, props.require(source, ir.MemRefType).space)


def _parse_metadata_types(parser: Parser, state: OpState) -> None:
    distribute_types(state, list(state.definition.results), parser.types())


def _metadata_names(op: Operation) -> list[str]:
    rest = [""] * (op.operands[0].type.rank - 1)
    return ["base_buffer", "offset", "sizes", *rest, "strides"]


_ONE_FOR_EACH_DIMENSION = Derived(
    ("source",), lambda type: [ir.INDEX] * props.require(type, ir.MemRefType).rank
)
_view(
    "extract_strided_metadata",
    [
        "$source : type($source) ->",
        Directive(_parse_metadata_types, lambda printer, op: printer.types_of(op.results)),
        "attrs",
    ],
    operands={"source": _STRIDED},
    results={"base_buffer": _STRIDED, "offset": INDEX, "sizes": INDICES, "strides": INDICES},
    types={
        "base_buffer": Derived(("source",), _base_buffer),
        "sizes": _ONE_FOR_EACH_DIMENSION,
        "strides": _ONE_FOR_EACH_DIMENSION,
    },
    result_name=_metadata_names,
    traits=[ir.SPECULATABLE, ir.VIEW],
)
_view(
    "extract_aligned_pointer_as_index",
    "$source : type($source) -> type($aligned_pointer) attrs",
    operands={"source": MEMREF},
    results={"aligned_pointer": INDEX},
    result_name="intptr",
    traits=[ir.SPECULATABLE],
)
define_shape_queries("memref", MEMREF)
