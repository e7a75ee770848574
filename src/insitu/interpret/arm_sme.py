"""SME tiles as square arrays. `vscale` is the streaming length."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dialects import arm_sme
from ..ir import FloatType, Operation
from .arith import CASTS, combine
from .lanes import grid
from .machine import Frame
from .rounding import fused_multiply_add
from .rules import returns_operands, rule
from .values import Array, check_indices, dtype_of, poison
from .vector.memory import read_block, write_block


def _shape(op: Operation, frame: Frame) -> tuple[int, ...]:
    return frame.static_shape(arm_sme.tile_type(op))


def _zeros(op: Operation, frame: Frame) -> Array:
    return np.zeros(_shape(op, frame), dtype_of(arm_sme.tile_type(op)))


def _oriented(op: Operation, tile: Array) -> Array:
    """A view in which the op's slices are rows."""
    return tile.T if op.props["layout"] == "vertical" else tile


def _slice(op: Operation, frame: Frame, tile: Array | None = None) -> Any:
    """A view of the op's row or column in `tile`, by default its own operand."""
    index = int(frame.operand(op, "tile_slice_index"))
    check_indices([index], _shape(op, frame)[:1])
    return _oriented(op, frame.operand(op, "tile") if tile is None else tile)[index]


def _with_slice(op: Operation, frame: Frame, values: Array) -> list[Any]:
    tile = np.array(frame.operand(op, "tile"))
    _slice(op, frame, tile)[...] = values
    return [tile]


@rule("arm_sme.streaming_vl")
def _streaming_vl(op: Operation, frame: Frame) -> list[Any]:
    return [np.int64(arm_sme.LANES[op.props["type_size"]] * frame.machine.vscale)]


returns_operands("arm_sme.copy_tile")
rule("arm_sme.get_tile")(lambda op, frame: [poison(_shape(op, frame), op.result.type.element)])
rule("arm_sme.zero")(lambda op, frame: [_zeros(op, frame)])
rule("arm_sme.extract_tile_slice")(lambda op, frame: [_slice(op, frame)])
rule("arm_sme.store_tile_slice")(lambda op, frame: write_block(op, frame, _slice(op, frame)))


@rule("arm_sme.tile_load")
def _tile_load(op: Operation, frame: Frame) -> list[Any]:
    padding, otherwise = frame.operand(op, "padding"), _zeros(op, frame)
    if padding is not None:
        otherwise[...] = padding
    return [_oriented(op, read_block(op, frame, otherwise))]


@rule("arm_sme.tile_store")
def _tile_store(op: Operation, frame: Frame) -> list[Any]:
    return write_block(op, frame, _oriented(op, frame[op.operands[0]]))


@rule("arm_sme.load_tile_slice")
def _load_tile_slice(op: Operation, frame: Frame) -> list[Any]:
    return _with_slice(op, frame, read_block(op, frame, _zeros(op, frame)[0]))


@rule("arm_sme.insert_tile_slice")
def _insert_tile_slice(op: Operation, frame: Frame) -> list[Any]:
    return _with_slice(op, frame, frame.operand(op, "vector"))


@rule(*arm_sme.PRODUCTS)
def _products(op: Operation, frame: Frame) -> list[Any]:
    """Lane `ways * i + t` of a factor belongs to row or column `i` of product `t`."""
    widening, element = arm_sme.WIDENING.get(op.name), op.result.type.element
    factors, masks = [], []
    for position, name in enumerate(("lhs", "rhs")):
        values, mask = frame.operand(op, name), frame.operand(op, f"{name}Mask")
        if widening:
            cast = CASTS[widening.extensions[position].removeprefix("arith.")]
            values = cast(values, op.operand(name).type.element, element)
        factors.append(values)
        masks.append(np.ones(values.shape, np.bool_) if mask is None else mask)
    is_sub = (widening.kind if widening else op.props["kind"]) == "sub"
    total, ways = frame.operand(op, "acc"), widening.ways if widening else 1
    total = _zeros(op, frame) if total is None else total
    rows, columns = grid(total.shape)
    for way in range(ways):
        i, j = rows * ways + way, columns * ways + way
        left, right = -factors[0][i] if is_sub else factors[0][i], factors[1][j]
        if isinstance(element, FloatType):
            updated = fused_multiply_add(left, right, total)
        else:
            updated = combine("add", total, combine("mul", left, right, element), element)
        total = np.where(masks[0][i] & masks[1][j], updated, total)
    return [total]
