"""Ops that combine elements: products, contractions, reductions and scans."""

from __future__ import annotations

from ... import ir
from ...ir import Derived, Operation, Type, define
from ...syntax import Directive, Parser, Printer
from ..common import props
from ..common.constraints import ANY, FLOAT, VECTOR, containing, optional
from ..common.control import parse_indexing
from ..common.elementwise import FASTMATH
from .types import (
    RANKED,
    Dimension,
    check_same_element,
    dimensions,
    is_scalable,
    scalar_of,
    vector_of,
    vector_or_scalar,
)

_INTEGER_KINDS = ("minui", "minsi", "maxui", "maxsi", "and", "or", "xor")
_FLOAT_KINDS = ("minnumf", "maxnumf", "minimumf", "maximumf")
KINDS = ("add", "mul", *_INTEGER_KINDS, *_FLOAT_KINDS)

_KIND = props.dialect_enum("vector.kind", KINDS)
_ITERATOR_TYPE = props.dialect_enum("vector.iterator_type", ("parallel", "reduction"))


def _check_kind(op: Operation, type: Type) -> None:
    kind, element = op.props["kind"], scalar_of(type)
    if not (
        (isinstance(element, ir.FloatType) and kind not in _INTEGER_KINDS)
        or (isinstance(element, ir.IntegerType | ir.IndexType) and kind not in _FLOAT_KINDS)
    ):
        raise op.error(f"cannot combine elements of type '{element}' with kind '{kind}'")


# Contractions.


def contraction_space(op: Operation) -> list[Dimension]:
    """The size of each iterator of a `vector.contract`, and whether it is scalable."""
    space: dict[int, Dimension] = {}
    for map, operand in zip(op.props["indexing_maps"], op.operands[:2]):
        space.update(zip(map.positions, dimensions(operand.type)))
    return [space[iterator] for iterator in range(len(space))]


def _show_contraction_traits(printer: Printer, op: Operation) -> str:
    return printer.dictionary(
        {
            "indexing_maps": ir.ArrayAttr(op.props["indexing_maps"]),
            "iterator_types": ir.ArrayAttr(map(ir.StringAttr, op.props["iterator_types"])),
            "kind": _KIND.encode(op.props["kind"]),
        }
    )


_CONTRACTION_PROPS = {
    "indexing_maps": props.array_of(props.attribute("affine maps", ir.AffineMap)),
    "iterator_types": props.array_of(_ITERATOR_TYPE),
    "kind": _KIND.defaulting_to("add"),
}


@define(
    "vector.contract",
    operands={"lhs": RANKED, "rhs": RANKED, "acc": ANY},
    results={"result": "acc"},
    props=_CONTRACTION_PROPS,
    traits=[ir.SPECULATABLE],
    format=[
        Directive(parse_indexing, _show_contraction_traits, tuple(_CONTRACTION_PROPS)),
        "$lhs , $rhs , $acc attrs : type($lhs) , type($rhs) into type($acc)",
    ],
)
def _verify_contract(op: Operation) -> None:
    lhs, rhs, acc = types = [operand.type for operand in op.operands]
    maps, iterators = op.props["indexing_maps"], op.props["iterator_types"]
    check_same_element(op, lhs, rhs)
    if isinstance(lhs.element, ir.IntegerType) and lhs.element.signedness:
        raise op.error("supports only signless integers")
    op.require(len(maps) == 3, "expects an indexing map for each operand")
    for number, (map, type) in enumerate(zip(maps, types)):
        if map.symbol_count or map.dim_count != len(iterators):
            raise op.error(f"indexing map {number} must have {len(iterators)} dims and no symbols")
        if len(map.results) != len(dimensions(type)):
            raise op.error(f"indexing map {number} must have {len(dimensions(type))} results")
        if map.positions is None:
            raise op.error(f"indexing map {number} must be a projected permutation")
    left, right = (dict(zip(map.positions, type.shape)) for map, type in zip(maps, (lhs, rhs)))
    shared = left.keys() & right.keys()
    if not any(iterators[iterator] == "reduction" for iterator in shared):
        raise op.error("expects at least one pair of contracting dimensions")
    if any(left[iterator] != right[iterator] for iterator in shared):
        raise op.error("the operands disagree on the size of a dimension that they share")
    if len(left.keys() | right.keys()) != len(iterators):
        raise op.error("expects each iterator to index the left or the right operand")
    sizes = left | right
    kept = [sizes[i] for i in sizes if i not in shared or iterators[i] == "parallel"]
    expected = tuple(sizes[iterator] for iterator in maps[2].positions)
    if isinstance(acc, ir.VectorType) != bool(kept) or acc.shape != expected:
        raise op.error(f"the accumulator must have the shape {list(expected or kept)}")
    _check_kind(op, acc)


def _outer_product_type(lhs: Type, rhs: Type) -> Type:
    """With a scalar on the right, the product is a scaled vector."""
    if not isinstance(lhs, ir.VectorType) or lhs.rank != 1:
        raise ValueError("expects a 1-D vector on the left")
    if isinstance(rhs, ir.VectorType) and rhs.rank != 1:
        raise ValueError("expects a 1-D vector or a scalar on the right")
    return vector_of(dimensions(lhs) + dimensions(rhs), lhs.element)


def _show_outer_product_attributes(printer: Printer, op: Operation) -> str:
    """The kind matters only with an accumulator, and is then always spelled."""
    if op.optional("acc") is None:
        return printer.attr_dict(op, ("kind",))
    return f" {printer.dictionary(op.attrs | {'kind': _KIND.encode(op.props['kind'])})}"


@define(
    "vector.outerproduct",
    operands={"lhs": RANKED, "rhs": ANY, "acc": optional(RANKED)},
    results={"result": RANKED},
    props={"kind": _KIND.defaulting_to("add")},
    types={"result": Derived(("lhs", "rhs"), _outer_product_type), "acc": "result"},
    traits=[ir.SPECULATABLE],
    format=[
        "$lhs , $rhs [[ , $acc^ ]]",
        Directive(Parser.attr_dict, _show_outer_product_attributes, spaced=False),
        ": type($lhs) , type($rhs)",
    ],
)
def _verify_outer_product(op: Operation) -> None:
    lhs, rhs = op.operands[0].type, op.operands[1].type
    check_same_element(op, lhs, rhs)
    if rhs.rank and is_scalable(lhs) and not is_scalable(rhs):
        raise op.error("the left operand may be scalable only if the right one is")
    _check_kind(op, lhs)


define(
    "vector.fma",
    operands=dict.fromkeys(("lhs", "rhs", "acc"), containing(VECTOR, FLOAT)),
    results={"result": VECTOR},
    types=dict.fromkeys(("rhs", "acc", "result"), "lhs"),
    traits=[ir.SPECULATABLE, ir.ELEMENTWISE],
    format="$lhs , $rhs , $acc attrs : type($lhs)",
)


# Reductions.


def _reduced_type(source: Type, axes: tuple[int, ...]) -> Type:
    if not all(0 <= axis < source.rank for axis in axes):
        raise ValueError(f"cannot reduce the dimensions {list(axes)} of {source}")
    kept = [dim for axis, dim in enumerate(dimensions(source)) if axis not in axes]
    return vector_or_scalar(kept, source.element)


@define(
    "vector.reduction",
    operands={"vector": VECTOR, "acc": optional(ANY)},
    results={"dest": ANY},
    props={"kind": _KIND, "fastmath": FASTMATH.prop},
    types={"dest": Derived(("vector",), scalar_of), "acc": "dest"},
    traits=[ir.SPECULATABLE],
    format="$kind , $vector [[ , $acc^ ]] [[ fastmath ~ $fastmath^ ]] attrs"
    " : type($vector) into type($dest)",
)
def _verify_reduction(op: Operation) -> None:
    type = op.operands[0].type
    if type.rank > 1:
        raise op.error(f"cannot reduce a vector of rank {type.rank}; use vector.multi_reduction")
    _check_kind(op, type)


define(
    "vector.multi_reduction",
    operands={"source": RANKED, "acc": "dest"},
    results={"dest": Derived(("source", "reduction_dims"), _reduced_type)},
    props={"kind": _KIND, "reduction_dims": props.I64_ARRAY},
    traits=[ir.SPECULATABLE],
    format="$kind , $source , $acc attrs $reduction_dims : type($source) to type($dest)",
)


@define(
    "vector.scan",
    operands={"source": RANKED, "initial_value": VECTOR},
    results={"dest": "source", "accumulated_value": "initial_value"},
    props={"kind": _KIND, "reduction_dim": props.I64, "inclusive": props.BOOL},
    traits=[ir.PURE],
    format="$kind , $source , $initial_value attrs : type($source) , type($initial_value)",
)
def _verify_scan(op: Operation) -> None:
    source, initial = (operand.type for operand in op.operands)
    axis = op.props["reduction_dim"]
    if not 0 <= axis < source.rank:
        raise op.error(f"reduction dimension {axis} must be less than {source.rank}")
    if initial.shape != source.shape[:axis] + source.shape[axis + 1 :]:
        raise op.error("the initial value must have the source's shape without that dimension")
    _check_kind(op, source)
