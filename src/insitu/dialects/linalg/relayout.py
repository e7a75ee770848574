"""`linalg.pack` and `linalg.unpack`, which move a tensor into tiles and out of them."""

from __future__ import annotations

from ...ir import PURE, Operation, Shape, Type, define
from ..common import props
from ..common.constraints import ANY, INDICES, RANKED_TENSOR, optional
from ..common.shapes import is_permutation, verify_mixed_list, verify_same_element
from ..common.slices import constant_int, merge, mixed_list


def _tile_sizes(op: Operation) -> Shape:
    """Constant operands count as known."""
    return tuple(map(constant_int, merge(op.props["static_inner_tiles"], op.group("inner_tiles"))))


def _verify_tiling(op: Operation, plain: Type, packed: Type) -> None:
    tiled, order = op.props["inner_dims_pos"], op.props["outer_dims_perm"]
    verify_same_element(op, plain, packed)
    if len(set(tiled)) != len(tiled) or not all(0 <= axis < plain.rank for axis in tiled):
        raise op.error(f"expected inner_dims_pos to be distinct dimensions of '{plain}'")
    if order and (len(order) != plain.rank or not is_permutation(order)):
        raise op.error(f"expected outer_dims_perm to be a permutation of {plain.rank} dimensions")
    verify_mixed_list(op, "inner_tiles", "static_inner_tiles", len(tiled))
    if any(tile is not None and tile <= 0 for tile in _tile_sizes(op)):
        raise op.error("expected tile sizes to be positive")
    tiles = op.props["static_inner_tiles"]
    if packed.rank != plain.rank + len(tiled):
        raise op.error(f"expected '{packed}' to have rank {plain.rank + len(tiled)}")
    outer = list(plain.shape)
    for axis, tile in zip(tiled, tiles):
        size = outer[axis]
        outer[axis] = None if size is None or tile is None else -(-size // tile)
    expected = [*([outer[axis] for axis in order] if order else outer), *tiles]
    for axis, (size, wanted) in enumerate(zip(packed.shape, expected)):
        if size != wanted and (axis >= plain.rank or None not in (size, wanted)):
            raise op.error(f"expected '{packed}' to be '{packed.with_shape(expected)}'")


_TILING = (
    "[[ outer_dims_perm = $outer_dims_perm^ ]] inner_dims_pos = $inner_dims_pos inner_tiles =",
    mixed_list("inner_tiles", "static_inner_tiles"),
    "into $dest attrs : type($source) -> type($dest)",
)
_SHARED = {
    "results": {"result": RANKED_TENSOR},
    "props": {
        "outer_dims_perm": props.I64_ARRAY.optional(),
        "inner_dims_pos": props.I64_ARRAY,
        "static_inner_tiles": props.STATIC_SIZES,
    },
    "types": {"result": "dest"},
    "traits": [PURE],
}


@define(
    "linalg.pack",
    operands={
        "source": RANKED_TENSOR,
        "dest": RANKED_TENSOR,
        "padding_value": optional(ANY),
        "inner_tiles": INDICES,
    },
    format=["$source [[ padding_value ( $padding_value^ : type($padding_value) ) ]]", *_TILING],
    result_name="pack",
    **_SHARED,
)
def _verify_pack(op: Operation) -> None:
    source, dest = op.operand("source").type, op.operand("dest").type
    _verify_tiling(op, source, dest)
    if padding := op.optional("padding_value"):
        if padding.type is not source.element:
            raise op.error(f"expected padding_value to have type '{source.element}'")
        return
    order = op.props["outer_dims_perm"] or range(source.rank)
    for axis, tile in zip(op.props["inner_dims_pos"], _tile_sizes(op)):
        size, divisor = source.shape[axis], tile or dest.shape[order.index(axis)]
        if size is not None and divisor and size % divisor:
            raise op.error(f"needs a padding_value, as the tiles do not fill dimension {axis}")


define(
    "linalg.unpack",
    operands={"source": RANKED_TENSOR, "dest": RANKED_TENSOR, "inner_tiles": INDICES},
    format=["$source", *_TILING],
    verify=lambda op: _verify_tiling(op, op.operand("dest").type, op.operand("source").type),
    result_name="unpack",
    **_SHARED,
)
