"""The vector dialect: n-dimensional values in registers, of fixed or scalable length."""

from . import lengths, masks, memory, printing, reductions, shapes
from .masks import MASKABLE, mask_of, mask_type, masked_op
from .reductions import KINDS, contraction_space
from .shapes import POISON_INDEX, position
from .transfers import (
    minor_identity,
    moving_axes,
    transfer_mask_type,
    transfer_read,
    transfer_write,
    transferred_type,
    window_of,
)

TRANSFERS = ("vector.transfer_read", "vector.transfer_write")

__all__ = [
    "KINDS",
    "MASKABLE",
    "POISON_INDEX",
    "TRANSFERS",
    "contraction_space",
    "lengths",
    "mask_of",
    "mask_type",
    "masked_op",
    "masks",
    "memory",
    "minor_identity",
    "moving_axes",
    "position",
    "printing",
    "reductions",
    "shapes",
    "transfer_mask_type",
    "transfer_read",
    "transfer_write",
    "transferred_type",
    "window_of",
]
