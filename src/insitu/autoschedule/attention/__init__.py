"""Attention, a block of queries at a time, over the keys that its mask keeps."""

from __future__ import annotations

from ...dialects import linalg
from ...ir import Operation
from ...simplify import cse
from ..steps import Steps
from .blocks import write_in_blocks
from .finding import find_attention
from .masks import mask_of
from .sizes import choose_blocks, repays_blocks
from .softmax import may_go_online, softmax_of


def split_attention(module: Operation, steps: Steps) -> None:
    ops = module.walk()
    if all(op.name != "math.exp" for op in ops):
        return
    masks = 0
    for op in filter(linalg.is_structured, ops):
        if op.parent and (attention := find_attention(op, steps)):
            softmax = None if steps.strict_fp else softmax_of(attention)
            mask = mask_of(attention, softmax) if softmax else None
            online = softmax if softmax and may_go_online(attention, softmax) else None
            blocks = choose_blocks(attention, mask is not None, online is not None, steps.target)
            if repays_blocks(attention, mask is not None, blocks, steps):
                write_in_blocks(attention, mask, online, blocks)
                masks += mask is not None
    if masks > 1:
        cse(module)  # Layers that share a mask then search it once.
