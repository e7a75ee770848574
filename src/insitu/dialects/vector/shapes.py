"""Ops that build vectors, take them apart and rearrange their elements."""

from __future__ import annotations

from typing import Any

from ... import ir
from ...ir import Derived, Operation, Type, define
from ..common import constraints, props
from ..common.constraints import ANY, INDICES, VALUES, VECTOR
from ..common.slices import Index, merge, mixed_list
from .types import (
    FIXED,
    RANKED,
    check_same_element,
    dimensions,
    vector_of,
    vector_or_scalar,
    vectors,
)

POISON_INDEX = -1  # As a position or in a shuffle's mask, it selects no element.

_CONVERSION = "$source attrs : type($source) to type($result)"
_INTEGERS = props.array_of(props.I64)


def position(op: Operation) -> tuple[Index, ...]:
    """Where a `vector.extract` reads or a `vector.insert` writes."""
    return merge(op.props["static_position"], op.group("dynamic_position"))


def _define_speculatable(name: str, **fields: Any) -> ir.OpDef:
    return define(f"vector.{name}", traits=[ir.SPECULATABLE], **fields)


# Making vectors.


def _one_for_each_element(type: Type) -> list[Type]:
    if not isinstance(type, ir.VectorType):
        raise ValueError(f"expects a vector, but got '{type}'")
    return [type.element] * type.element_count


@_define_speculatable(
    "broadcast",
    operands={"source": ANY},
    results={"vector": VECTOR},
    format="$source attrs : type($source) to type($vector)",
)
def _verify_broadcast(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    check_same_element(op, source, result)
    op.require(source.rank <= result.rank, "source rank is higher than the result's")
    for have, want in zip(reversed(dimensions(source)), reversed(dimensions(result))):
        if have not in (want, (1, False)):
            raise op.error(f"dimension mismatch: cannot stretch {source} to {result}")


_define_speculatable(
    "from_elements",
    operands={"elements": VALUES},
    results={"dest": FIXED},
    types={"elements": Derived(("dest",), _one_for_each_element)},
    format="$elements attrs : type($dest)",
)
_define_speculatable(
    "to_elements",
    operands={"source": VECTOR},
    results={"elements": VALUES},
    types={"elements": Derived(("source",), _one_for_each_element)},
    format="$source attrs : type($source)",
)
_define_speculatable(
    "step",
    results={
        "result": vectors("1-D vector of index", lambda t: t.rank == 1 and t.element is ir.INDEX)
    },
    format="attrs : type($result)",
)
_define_speculatable(
    "vscale", results={"res": constraints.INDEX}, format="attrs", result_name="vscale"
)


# Elements and subvectors.


def _part_at_position(op: Operation, whole: Type, part: Type) -> Type:
    """Check the position. Returns the type of what lies there."""
    static = op.props["static_position"]
    check_same_element(op, whole, part)
    if isinstance(part, ir.VectorType) and part.rank == 0:
        raise op.error("expects a scalar instead of a 0-d vector")
    if static.count(None) != len(op.span("dynamic_position")):
        raise op.error("needs one operand for each dynamic position")
    if len(static) > whole.rank:
        raise op.error(f"has {len(static)} positions for a vector of rank {whole.rank}")
    for axis, (index, size) in enumerate(zip(static, whole.static_shape)):
        if index not in (None, POISON_INDEX) and not 0 <= index < size:
            raise op.error(f"position #{axis + 1} must be below {size} and not negative, or poison")
    return vector_or_scalar(dimensions(whole)[len(static) :], whole.element)


_POSITION = mixed_list("dynamic_position", "static_position")


@define(
    "vector.extract",
    operands={"source": VECTOR, "dynamic_position": INDICES},
    results={"result": ANY},
    props={"static_position": props.STATIC_SIZES},
    traits=[ir.PURE],
    format=["$source ~", _POSITION, "attrs : type($result) from type($source)"],
)
def _verify_extract(op: Operation) -> None:
    result = op.result.type
    expected = _part_at_position(op, op.operands[0].type, result)
    # A vector of one element and that element may stand for each other.
    if result is not expected and not (
        result.rank + expected.rank == 1 == result.element_count and expected.element_count == 1
    ):
        raise op.error(f"result must have type {expected}, but has {result}")


@define(
    "vector.insert",
    operands={"valueToStore": ANY, "dest": VECTOR, "dynamic_position": INDICES},
    results={"result": "dest"},
    props={"static_position": props.STATIC_SIZES},
    traits=[ir.PURE],
    format=["$valueToStore , $dest", _POSITION, "attrs : type($valueToStore) into type($dest)"],
)
def _verify_insert(op: Operation) -> None:
    value = op.operands[0].type
    expected = _part_at_position(op, op.result.type, value)
    if value.rank != expected.rank:
        raise op.error("the positions and the value's rank must add up to the destination's rank")


def _check_scalable_part(op: Operation, whole: Type, part: Type) -> None:
    check_same_element(op, whole, part)
    if op.props["pos"] % 2**64 % part.element_count:
        raise op.error(f"position must be a multiple of the length of {part}")


_FLAT = vectors("1-D vector", lambda type: type.rank == 1)
_FLAT_SCALABLE = vectors("1-D scalable vector", lambda type: type.scalable == (True,))

define(
    "vector.scalable.extract",
    operands={"source": _FLAT_SCALABLE},
    results={"result": _FLAT},
    props={"pos": props.I64},
    traits=[ir.PURE],
    format="$source [ $pos ] attrs : type($result) from type($source)",
    verify=lambda op: _check_scalable_part(op, op.operands[0].type, op.result.type),
)
define(
    "vector.scalable.insert",
    operands={"valueToStore": _FLAT, "dest": _FLAT_SCALABLE},
    results={"result": "dest"},
    props={"pos": props.I64},
    traits=[ir.PURE],
    format="$valueToStore , $dest [ $pos ] attrs : type($valueToStore) into type($dest)",
    verify=lambda op: _check_scalable_part(op, op.result.type, op.operands[0].type),
)


def _check_window(op: Operation, whole: Type, sizes: tuple[int, ...]) -> None:
    if any(stride != 1 for stride in op.props["strides"]):
        raise op.error("expects all strides to be 1")
    for axis, (offset, size, limit) in enumerate(
        zip(op.props["offsets"], sizes, whole.static_shape)
    ):
        if offset < 0 or size < 1 or offset + size > limit:
            raise op.error(f"slice of {size} at {offset} does not fit dimension {axis} of {whole}")


@_define_speculatable(
    "extract_strided_slice",
    operands={"source": RANKED},
    results={"result": RANKED},
    props={"offsets": _INTEGERS, "sizes": _INTEGERS, "strides": _INTEGERS},
    format=_CONVERSION,
)
def _verify_extract_slice(op: Operation) -> None:
    source, sizes = op.operands[0].type, op.props["sizes"]
    if not len(op.props["offsets"]) == len(sizes) == len(op.props["strides"]) <= source.rank:
        raise op.error("expects as many offsets, sizes and strides, no more than the rank")
    _check_window(op, source, sizes)
    dims = dimensions(source)
    for axis, size in enumerate(sizes):
        full, scalable = dims[axis]
        if scalable and size != full:
            raise op.error(f"must take all of the scalable dimension {axis}")
        dims[axis] = (size, scalable)
    if op.result.type is not (expected := vector_of(dims, source.element)):
        raise op.error(f"result must have type {expected}")


@_define_speculatable(
    "insert_strided_slice",
    operands={"valueToStore": RANKED, "dest": RANKED},
    results={"result": "dest"},
    props={"offsets": _INTEGERS, "strides": _INTEGERS},
    format="$valueToStore , $dest attrs : type($valueToStore) into type($dest)",
)
def _verify_insert_slice(op: Operation) -> None:
    value, dest = (operand.type for operand in op.operands)
    check_same_element(op, value, dest)
    if len(op.props["offsets"]) != dest.rank:
        raise op.error("expects one offset for each dimension of the destination")
    if len(op.props["strides"]) != value.rank:
        raise op.error("expects one stride for each dimension of the value")
    op.require(value.rank <= dest.rank, "the value's rank is higher than the destination's")
    _check_window(op, dest, (1,) * (dest.rank - value.rank) + value.static_shape)
    for have, want in zip(reversed(dimensions(value)), reversed(dimensions(dest))):
        if (have[1] or want[1]) and have != want:
            raise op.error(f"scalable dimensions of {value} and {dest} must match")


# Rearranging.


def _shuffled(first: Type, mask: tuple[int, ...]) -> Type:
    if not isinstance(first, ir.VectorType) or not mask:
        raise ValueError("expects vectors, and a mask that is not empty")
    return first.with_shape((len(mask), *first.shape[1:]))


def _doubled(type: Type) -> Type:
    *leading, (size, scalable) = dimensions(type) or [(1, False)]
    return vector_of([*leading, (2 * size, scalable)], type.element)


def _halved(type: Type) -> Type:
    *leading, (size, scalable) = dimensions(type) or [(1, False)]
    if size % 2:
        raise ValueError("the last dimension of the source must be even")
    return vector_of([*leading, (size // 2, scalable)], type.element)


def _transposed(type: Type, permutation: tuple[int, ...]) -> Type:
    dims = dimensions(type)
    if sorted(permutation) != list(range(len(dims))):
        raise ValueError(f"{list(permutation)} is no permutation of the dimensions of {type}")
    return vector_of([dims[axis] for axis in permutation], type.element)


def _verify_shape_cast(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    check_same_element(op, source, result)
    if source.element_count != result.element_count:
        raise op.error("source and result have different numbers of elements")
    if len({sum(flag for _, flag in dimensions(type)) for type in (source, result)}) > 1:
        raise op.error("source and result have different numbers of scalable dimensions")


def _verify_bitcast(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    if source.rank != result.rank or source.shape[:-1] != result.shape[:-1]:
        raise op.error("source and result may differ only in their last dimension")
    if isinstance(source.element, ir.DialectType) or isinstance(result.element, ir.DialectType):
        raise op.error("needs elements of a known width")
    if len({type.element_count * ir.bit_width(type.element) for type in (source, result)}) > 1:
        raise op.error("the last dimensions of source and result must have as many bits")


@_define_speculatable(
    "shuffle",
    operands={"v1": FIXED, "v2": FIXED},
    results={"vector": Derived(("v1", "mask"), _shuffled)},
    props={"mask": props.I64_ARRAY},
    format="$v1 , $v2 $mask attrs : type($v1) , type($v2)",
)
def _verify_shuffle(op: Operation) -> None:
    first, second = (operand.type for operand in op.operands)
    check_same_element(op, first, second)
    if first.rank != second.rank or first.shape[1:] != second.shape[1:]:
        raise op.error("operands may differ only in the size of their first dimension")
    rows = first.static_shape[0] + second.static_shape[0] if first.rank else 2
    for number, index in enumerate(op.props["mask"], 1):
        if not POISON_INDEX <= index < rows:
            raise op.error(f"mask index #{number} is out of range")


_define_speculatable(
    "interleave",
    operands={"lhs": VECTOR, "rhs": "lhs"},
    results={"result": Derived(("lhs",), _doubled)},
    format="$lhs , $rhs attrs : type($lhs) -> type($result)",
)
_define_speculatable(
    "deinterleave",
    operands={"source": RANKED},
    results={"res1": Derived(("source",), _halved), "res2": "res1"},
    format="$source attrs : type($source) -> type($res1)",
)
_define_speculatable(
    "transpose",
    operands={"vector": VECTOR},
    results={"result": Derived(("vector", "permutation"), _transposed)},
    props={"permutation": props.I64_ARRAY},
    format="$vector , $permutation attrs : type($vector) to type($result)",
)
for _name, _verify in (("shape_cast", _verify_shape_cast), ("bitcast", _verify_bitcast)):
    _define_speculatable(
        _name,
        operands={"source": VECTOR},
        results={"result": VECTOR},
        format=_CONVERSION,
        verify=_verify,
    )
