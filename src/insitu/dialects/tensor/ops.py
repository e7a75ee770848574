"""The declarations of the tensor dialect."""

from __future__ import annotations

from itertools import repeat
from typing import Any

from ... import ir
from ...ir import Constraint, Operation, Type, define
from ...ir.loops import Counter, counting_arguments
from ..common import props
from ..common.constraints import (
    ANY_INTEGER,
    FLOAT,
    INDICES,
    INTEGER_OR_INDEX,
    RANKED_TENSOR,
    TENSOR,
    VALUES,
    containing,
    of_rank,
    one_of,
    variadic,
)
from ..common.control import define_single_yield
from ..common.reshapes import define_reassociations, verify_reshape
from ..common.shapes import (
    SLICE_LISTS,
    SLICE_OPERANDS,
    SLICE_PROPS,
    define_shape_queries,
    element_of,
    verify_dynamic_sizes,
    verify_indices,
    verify_mixed_list,
    verify_same_element,
    verify_slice,
)
from ..common.slices import merge, mixed_list

_NUMERIC = containing(TENSOR, one_of(ANY_INTEGER, FLOAT))
_COORDINATES = containing(RANKED_TENSOR, INTEGER_OR_INDEX)
_STATIC = Constraint(
    "statically shaped tensor", lambda type: RANKED_TENSOR.accepts(type) and type.is_static
)
_ELEMENT_REGION = ir.RegionSpec(terminator="tensor.yield")


def _declare(name: str, **fields: Any) -> ir.OpDef:
    """By default it is pure, and gives a ranked tensor that is named after it."""
    usual = {"results": {"result": RANKED_TENSOR}, "traits": [ir.PURE], "result_name": name}
    return define(f"tensor.{name}", **usual | fields)


# Whole tensors.


def _verify_cast(op: Operation) -> None:
    source, dest = op.operands[0].type, op.result.type
    if op.name == "tensor.bitcast":
        fits = ir.bit_width(source.element) == ir.bit_width(dest.element)
    else:
        fits = source.element is dest.element
    if not fits or not ir.compatible_shapes(source, dest):
        raise op.error(f"operand type '{source}' and result type '{dest}' are cast incompatible")


for _name, _type in (("cast", TENSOR), ("bitcast", _NUMERIC)):
    define(
        f"tensor.{_name}",
        operands={"source": _type},
        results={"dest": _type},
        traits=[ir.PURE, ir.CAST] if _name == "cast" else [ir.SPECULATABLE],
        format="$source attrs : type($source) to type($dest)",
        verify=_verify_cast,
        result_name="cast" if _name == "cast" else None,
    )
define_reassociations("tensor", RANKED_TENSOR)


@_declare(
    "reshape",
    operands={"source": TENSOR, "shape": of_rank(_COORDINATES, 1)},
    results={"result": TENSOR},
    traits=[ir.PURE, ir.RESHAPE],
    format="$source ( $shape ) attrs : signature($source, $shape -> $result)",
)
def _verify_reshape(op: Operation) -> None:
    verify_reshape(op)
    source, result = op.operands[0].type, op.result.type
    if source.is_static and result.is_static and source.element_count != result.element_count:
        raise op.error(f"requires the same number of elements in '{source}' and '{result}'")


@_declare(
    "concat",
    operands={"inputs": variadic(RANKED_TENSOR)},
    props={"dim": props.I64},
    traits=[ir.SAFE_IF_STATIC],
    format="dim ( $dim ) $inputs attrs : signature($inputs -> $result)",
)
def _verify_concat(op: Operation) -> None:
    result, joined = op.result.type, op.props["dim"]
    types = [value.type for value in op.operands]
    op.require(types, "requires at least one input")
    for type in types:
        verify_same_element(op, type, result)
        if type.rank != result.rank:
            raise op.error(f"requires the same rank in '{type}' and '{result}'")
    if not 0 <= joined < result.rank:
        raise op.error(f"cannot concatenate along dimension {joined} at rank {result.rank}")
    for axis, size in enumerate(result.shape):
        sizes = [type.shape[axis] for type in types]
        if axis == joined:
            sizes = [] if None in sizes else [sum(filter(None, sizes))]
        if len({*sizes, size} - {None}) > 1:
            raise op.error(f"has inputs and a result whose sizes disagree in dimension {axis}")


define_shape_queries("tensor", TENSOR)


# New tensors.


def _verify_element_region(op: Operation) -> None:
    """The region maps the indices of an element of the result to its value."""
    type = op.result.type
    if [arg.type for arg in op.body.args] != [ir.INDEX] * type.rank:
        raise op.error(f"expected the body to have {type.rank} arguments of type index")
    if op.body.terminator.operands[0].type is not type.element:
        raise op.error(f"expected the body to yield the element type '{type.element}'")


_declare(
    "empty",
    operands={"dynamicSizes": INDICES},
    format="( $dynamicSizes ) attrs : type($result)",
    verify=lambda op: verify_dynamic_sizes(op, "dynamicSizes"),
    result_name=None,
)
_declare(
    "splat",
    operands={"input": element_of("aggregate"), "dynamicSizes": INDICES},
    results={"aggregate": RANKED_TENSOR},
    format="$input [[ [ $dynamicSizes^ ] ]] attrs : type($aggregate)",
    verify=lambda op: verify_dynamic_sizes(op, "dynamicSizes"),
)


@_declare(
    "from_elements",
    operands={"elements": VALUES},
    results={"result": _STATIC},
    types={"elements": element_of("result")},
    traits=[ir.SPECULATABLE],
    format="$elements attrs : type($result)",
)
def _verify_from_elements(op: Operation) -> None:
    type = op.result.type
    if len(op.operands) != type.element_count:
        raise op.error(f"has {len(op.operands)} elements, but '{type}' has {type.element_count}")


def _generated_indices(op: Operation) -> list[Counter]:
    sizes = merge(op.result.type.shape, op.operands)
    return counting_arguments(op, repeat(0), sizes, repeat(1))


@_declare(
    "generate",
    operands={"dynamicExtents": INDICES},
    regions={"body": _ELEMENT_REGION},
    format="$dynamicExtents $body attrs : type($result)",
    result_name="generated",
    counters=_generated_indices,
)
def _verify_generate(op: Operation) -> None:
    verify_dynamic_sizes(op, "dynamicExtents")
    _verify_element_region(op)


@_declare(
    "pad",
    operands={"source": RANKED_TENSOR, "low": INDICES, "high": INDICES},
    props={
        "static_low": props.STATIC_SIZES,
        "static_high": props.STATIC_SIZES,
        "nofold": props.FLAG,
    },
    regions={"region": _ELEMENT_REGION},
    format=[
        "$source [[ nofold $nofold^ ]] low ~",
        mixed_list("low", "static_low"),
        "high ~",
        mixed_list("high", "static_high"),
        "$region attrs : type($source) to type($result)",
    ],
    result_name="padded",
)
def _verify_pad(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    for side in ("low", "high"):
        verify_mixed_list(op, side, f"static_{side}", source.rank)
    verify_same_element(op, source, result)
    # Where the operands leave a size open, the result may know it.
    known = result.shape if result.rank == source.rank else (None,) * source.rank
    parts = zip(source.shape, op.props["static_low"], op.props["static_high"])
    shape = tuple(
        size if None in part else sum(filter(None, part)) for part, size in zip(parts, known)
    )
    if shape != result.shape:
        raise op.error(f"has type '{result}', but its padding gives '{source.with_shape(shape)}'")
    _verify_element_region(op)


define_single_yield("tensor.yield", "value", ir.SPECULATABLE, "tensor.generate", "tensor.pad")


# Elements and slices.


_declare(
    "extract",
    operands={"tensor": RANKED_TENSOR, "indices": INDICES},
    results={"result": element_of("tensor")},
    format="$tensor [ $indices ] attrs : type($tensor)",
    verify=lambda op: verify_indices(op, "tensor"),
    result_name="extracted",
)
_declare(
    "insert",
    operands={"scalar": element_of("dest"), "dest": RANKED_TENSOR, "indices": INDICES},
    results={"result": "dest"},
    format="$scalar into $dest [ $indices ] attrs : type($dest)",
    verify=lambda op: verify_indices(op, "dest"),
    traits=[ir.PURE, ir.INSERTION],
    result_name="inserted",
)
_declare(
    "extract_slice",
    operands={"source": RANKED_TENSOR, **SLICE_OPERANDS},
    props=SLICE_PROPS,
    traits=[ir.SAFE_IF_STATIC, ir.SLICE],
    format=["$source ~", *SLICE_LISTS, "attrs : type($source) to type($result)"],
    verify=lambda op: verify_slice(op, op.operands[0].type, op.result.type),
    result_name="extracted_slice",
)
_INSERTION = {
    "operands": {"source": RANKED_TENSOR, "dest": RANKED_TENSOR, **SLICE_OPERANDS},
    "props": SLICE_PROPS,
    "format": ["$source into $dest ~", *SLICE_LISTS, "attrs : type($source) into type($dest)"],
    "verify": lambda op: verify_slice(op, op.operands[1].type, op.operands[0].type),
}
_declare(
    "insert_slice",
    types={"result": "dest"},
    traits=[ir.SAFE_IF_STATIC, ir.INSERTION],
    result_name="inserted_slice",
    **_INSERTION,
)
# Not pure: it has no result, and is what gives the loop around it its value.
define("tensor.parallel_insert_slice", parents=["scf.forall.in_parallel"], **_INSERTION)


# Gathers and scatters.


def _verify_coordinates(op: Operation, name: str, whole: Type, parts: Type) -> None:
    """`parts` stacks one slice of `whole` for each coordinate, with or without its unit sizes."""
    axes, indices = op.props[name], op.operand("indices").type
    if not axes:
        raise op.error(f"{name} must not be empty")
    if list(axes) != sorted(set(axes)) or axes[0] < 0 or axes[-1] >= whole.rank:
        raise op.error(f"{name} must be strictly increasing dimensions of '{whole}'")
    if indices.shape[-1:] != (len(axes),):
        raise op.error(f"{name} must have as many entries as the last dimension of the indices")
    kept = [1 if axis in axes else size for axis, size in enumerate(whole.shape)]
    dropped = [size for axis, size in enumerate(whole.shape) if axis not in axes]
    full, reduced = (whole.with_shape([*indices.shape[:-1], *rest]) for rest in (kept, dropped))
    if parts is not full and parts is not reduced:
        raise op.error(f"expected '{parts}' to be '{full}' or '{reduced}'")


_declare(
    "gather",
    operands={"source": RANKED_TENSOR, "indices": _COORDINATES},
    props={"gather_dims": props.I64_ARRAY, "unique": props.FLAG},
    format="$source [ $indices ] gather_dims ( $gather_dims ) [[ unique $unique^ ]] attrs"
    " : signature($source, $indices -> $result)",
    verify=lambda op: _verify_coordinates(op, "gather_dims", op.operands[0].type, op.result.type),
)


@_declare(
    "scatter",
    operands={"source": RANKED_TENSOR, "dest": RANKED_TENSOR, "indices": _COORDINATES},
    results={"result": "dest"},
    props={"scatter_dims": props.I64_ARRAY, "unique": props.FLAG},
    format="$source into $dest [ $indices ] scatter_dims ( $scatter_dims ) [[ unique $unique^ ]]"
    " attrs : signature($source, $dest, $indices -> $result)",
)
def _verify_scatter(op: Operation) -> None:
    _verify_coordinates(op, "scatter_dims", op.operand("dest").type, op.operand("source").type)
    op.require(op.props["unique"], "requires the 'unique' attribute")
