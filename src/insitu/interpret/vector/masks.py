"""Masks. The rule of a maskable op looks up the mask around it by itself."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects.vector import mask_of, masked_op
from ...ir import Operation
from ..lanes import grid, within_length
from ..machine import Frame, Run
from ..rules import rule
from ..values import Array, check_same_shape
from .shapes import scaled


def active_lanes(op: Operation, frame: Frame) -> Array | None:
    """The lanes that the op's own mask, a `vector.mask` and a `vector.set_vl` allow, or None."""
    own = op.optional("mask") if "mask" in op.definition.operands else None
    masks: list[Array] = [frame[mask] for mask in (own, mask_of(op)) if mask is not None]
    if (prefix := within_length(op, frame)) is not None:
        masks.append(prefix)
    return functools.reduce(np.logical_and, masks) if masks else None


def _leading_box(op: Operation, frame: Frame, sizes: Sequence[int]) -> Array:
    shape = frame.result_shape(op)
    mask = np.ones(shape or (1,), np.bool_)
    for index, size in zip(grid(mask.shape), sizes):
        mask &= index < size
    return mask.reshape(shape)


rule("vector.create_mask")(lambda op, frame: [_leading_box(op, frame, frame.ints(op.operands))])


@rule("vector.constant_mask")
def _constant_mask(op: Operation, frame: Frame) -> list[Any]:
    sizes = op.props["mask_dim_sizes"]
    return [_leading_box(op, frame, scaled(sizes, op.result.type, frame) or sizes)]


@rule("vector.get_vl")
def _get_vl(op: Operation, frame: Frame) -> list[Any]:
    (lanes,) = frame.static_shape(op.props["vector_type"])
    return [np.int64(min(max(int(frame[op.operands[0]]), 0), lanes))]


@rule("vector.set_vl")
def _set_vl(op: Operation, frame: Frame) -> Run:
    return (yield from frame.run_block(op.body))


@rule("vector.mask")
def _mask(op: Operation, frame: Frame) -> Run:
    results = yield from frame.run_block(op.body)
    mask, passthru = frame.operand(op, "mask"), frame.operand(op, "passthru")
    if passthru is not None and masked_op(op) is None:
        check_same_shape(mask.shape, passthru.shape, results[0].shape)
        results[0] = np.where(mask, results[0], passthru)
    return results
