"""Transfers between a vector and a window of a tensor or memref.

Result `i` of the permutation map is the dimension of the base along which dimension `i` of the
vector runs, or 0 if the vector repeats along it. A mask is laid out like the base: it has one
dimension for each that the map uses, in the base's order.
"""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import Builder, Operation, Type, Value, define
from ...ir.affine import constant
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import ANY, INDICES, RANKED_TENSOR, VECTOR, instance_of, optional
from .types import MASK, dimensions, vector_of

_BASE = instance_of("memref or ranked tensor", ir.MemRefType, ir.TensorType)
_ELEMENTS = (ir.VectorType, ir.IntegerType, ir.IndexType, ir.FloatType, ir.DialectType)
_PROPS = {"permutation_map": props.AFFINE_MAP, "in_bounds": props.array_of(props.BOOL)}


def transferred_type(op: Operation) -> ir.VectorType:
    """The vector that a transfer reads or writes."""
    type = (op.result if op.name == "vector.transfer_read" else op.operands[0]).type
    assert isinstance(type, ir.VectorType)
    return type


def minor_identity(base: Type, vector: Type) -> ir.AffineMap:
    """The default permutation map, which runs along the last dimensions of `base`."""
    rank = vector.rank - base.element.rank
    if not 0 <= rank <= base.rank:
        raise ValueError(f"needs a permutation_map to transfer {vector} with {base}")
    return ir.AffineMap.projection(base.rank, range(base.rank - rank, base.rank))


def base_axes(op: Operation, vector: Type) -> Sequence[int]:
    """The base's axis for each of the vector's, in an access that does not broadcast.
    A masked load or store may have more axes than its base: those are negative."""
    if "permutation_map" in op.props:
        return tuple(op.props["permutation_map"].positions)
    rank = op.operand("base").type.rank
    return range(rank - vector.rank, rank)


def moving_axes(permutation_map: ir.AffineMap) -> dict[int, int]:
    """The base's axis for each of the vector's that does not repeat, in the base's order."""
    results = enumerate(permutation_map.results)
    pairs = sorted((result.value, axis) for axis, result in results if result.kind == "dim")
    return {axis: base_axis for base_axis, axis in pairs}


def transfer_mask_type(vector: Type, permutation_map: ir.AffineMap) -> ir.VectorType:
    dims = dimensions(vector)
    return vector_of([dims[axis] for axis in moving_axes(permutation_map)] or [(1, False)], ir.I1)


def transfer_read(
    builder: Builder,
    source: Value,
    indices: Sequence[Value],
    type: Type,
    padding: Value,
    permutation_map: ir.AffineMap | None = None,
    in_bounds: Sequence[bool] | None = None,
    mask: Value | None = None,
) -> Value:
    chosen = _with_defaults(source.type, type, permutation_map, in_bounds)
    return builder.value("vector.transfer_read", [source, indices, padding, mask], type, **chosen)


def transfer_write(
    builder: Builder,
    vector: Value,
    dest: Value,
    indices: Sequence[Value],
    permutation_map: ir.AffineMap | None = None,
    in_bounds: Sequence[bool] | None = None,
    mask: Value | None = None,
) -> Operation:
    chosen = _with_defaults(dest.type, vector.type, permutation_map, in_bounds)
    types = _written_types(dest.type)
    return builder.op("vector.transfer_write", [vector, dest, indices, mask], types, **chosen)


def _with_defaults(
    base: Type, vector: Type, map: ir.AffineMap | None, in_bounds: Sequence[bool] | None
) -> dict[str, object]:
    map = map or minor_identity(base, vector)
    flags = (False,) * len(map.results) if in_bounds is None else tuple(in_bounds)
    return {"permutation_map": map, "in_bounds": flags}


def _written_types(base: Type) -> list[Type]:
    return [base] if isinstance(base, ir.TensorType) else []


# Syntax.


def _types(first: str, second: str, vector_name: str) -> Directive:
    """The two written types, from which the defaults and all other types follow."""

    def parse(parser: Parser, state: OpState) -> None:
        state.types[first] = [parser.type()]
        parser.expect(",")
        state.types[second] = [parser.type()]
        (base,), (vector,) = state.types["base"], state.types[vector_name]
        if not _BASE.accepts(base) or not isinstance(vector, ir.VectorType):
            raise state.error("requires a memref or ranked tensor type, and a vector type")
        try:
            state.props |= _with_defaults(base, vector, *(state.props[name] for name in _PROPS))
        except ValueError as error:
            raise state.error(str(error)) from None
        if state.operands.get("mask"):
            state.types["mask"] = [transfer_mask_type(vector, state.props["permutation_map"])]
        if vector_name == "vector":
            state.types["padding"] = [base.element]
        else:
            state.types["result"] = _written_types(base)

    def show(printer: Printer, op: Operation) -> str:
        types = {"base": op.operand("base").type, vector_name: transferred_type(op)}
        return printer.types([types[first], types[second]])

    return Directive(parse, show)


def _show_attributes(printer: Printer, op: Operation) -> str:
    map = op.props["permutation_map"]
    implied = [] if any(op.props["in_bounds"]) else ["in_bounds"]
    if map.positions == tuple(range(map.dim_count - len(map.results), map.dim_count)):
        implied.append("permutation_map")
    return printer.attr_dict(op, implied)


_ATTRIBUTES = Directive(Parser.attr_dict, _show_attributes, spaced=False)


# Verification.


def _row_bits(op: Operation, type: Type) -> int:
    if isinstance(type.element, ir.DialectType | ir.MemRefType):
        raise op.error(f"cannot transfer elements of type '{type.element}'")
    return ir.bit_width(type.element) * (type.static_shape[-1] if type.rank else 1)


def _check_elements(op: Operation, element: Type, vector: Type) -> None:
    """The base may hold vectors, which then make up the last dimensions of the transfer."""
    if element is not vector.element and _row_bits(op, vector) % _row_bits(op, element):
        raise op.error(f"a row of {vector} must be a whole number of rows of {element}")
    if isinstance(element, ir.VectorType):
        if element.rank > vector.rank:
            raise op.error("the base's elements have a higher rank than the vector")
        if op.optional("mask"):
            raise op.error("does not support masks on a base of vectors")


def _verify_transfer(op: Operation) -> None:
    base, vector, map = op.operand("base").type, transferred_type(op), op.props["permutation_map"]
    if len(op.span("indices")) != base.rank:
        raise op.error(f"requires {base.rank} indices")
    if "masked" in op.attrs:
        raise op.error("has no 'masked' attribute; use in_bounds")
    _check_elements(op, base.element, vector)
    if map.symbol_count or map.dim_count != base.rank:
        raise op.error(f"requires a permutation_map with {base.rank} dims and no symbols")
    if len(map.results) != (rank := vector.rank - base.element.rank):
        raise op.error(f"requires a permutation_map with {rank} results")
    used = [result for result in map.results if result is not constant(0)]
    if ir.AffineMap(base.rank, 0, used).positions is None:
        raise op.error("each result of the permutation_map must be 0 or a dim that is used once")
    if len(op.props["in_bounds"]) != rank:
        raise op.error(f"requires {rank} entries in in_bounds")
    mask = op.optional("mask")
    if mask and mask.type is not (expected := transfer_mask_type(vector, map)):
        raise op.error(f"the mask must have type {expected}, but has {mask.type}")


@define(
    "vector.transfer_read",
    operands={"base": _BASE, "indices": INDICES, "padding": ANY, "mask": optional(MASK)},
    results={"vector": VECTOR},
    props=_PROPS,
    effects=ir.MemoryEffects(reads=("base",)),
    format=[
        "$base [ $indices ] , $padding [[ , $mask^ ]]",
        _ATTRIBUTES,
        ":",
        _types("base", "vector", "vector"),
    ],
)
def _verify_read(op: Operation) -> None:
    _verify_transfer(op)
    if op.operand("padding").type is not (element := op.operand("base").type.element):
        raise op.error(f"the padding must have the base's element type, {element}")
    if not isinstance(element, _ELEMENTS):
        raise op.error(f"a vector cannot hold elements of type {element}")


@define(
    "vector.transfer_write",
    operands={"valueToStore": VECTOR, "base": _BASE, "indices": INDICES, "mask": optional(MASK)},
    results={"result": optional(RANKED_TENSOR)},
    props=_PROPS,
    effects=ir.MemoryEffects(writes=("base",)),
    format=[
        "$valueToStore , $base [ $indices ] [[ , $mask^ ]]",
        _ATTRIBUTES,
        ":",
        _types("valueToStore", "base", "valueToStore"),
    ],
)
def _verify_write(op: Operation) -> None:
    _verify_transfer(op)
    if op.props["permutation_map"].positions is None:
        raise op.error("cannot have broadcast dimensions")
    if [result.type for result in op.results] != _written_types(op.operand("base").type):
        raise op.error("must return the type of a tensor base, and nothing for a memref")
