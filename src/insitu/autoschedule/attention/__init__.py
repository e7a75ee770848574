"""Attention, a block of queries at a time, over the keys that its mask keeps."""

from __future__ import annotations

import math

from ...dialects import linalg
from ...ir import Operation, byte_size
from ...simplify import cse
from ...targets import Target
from ..scaling import planned_vscale
from ..steps import Steps
from .axes import Axis, spread
from .blocks import Blocks, write_in_blocks
from .finding import Attention, find_attention
from .masks import mask_of
from .terms import Read, Term

_MOST_TOGETHER = 8  # Rows of one register tile.
_MOST_WIDTHS = 4  # Of a register tile, in a block. More save no time.
_READS_THAT_REPAY_A_COPY = 8


def split_attention(module: Operation, steps: Steps) -> None:
    ops = module.walk()
    if all(op.name != "math.exp" for op in ops):
        return
    masks = 0
    for op in filter(linalg.is_structured, ops):
        if op.parent and (attention := find_attention(op, steps)):
            mask = None if steps.strict_fp else mask_of(attention)
            blocks = _blocks(attention, mask is not None, steps.target)
            if _pays(attention, mask is not None, blocks, steps):
                write_in_blocks(attention, mask, blocks)
                masks += mask is not None
    if masks > 1:
        cse(module)  # Layers that share a mask then search it once.


def _bytes(attention: Attention, axes: frozenset[Axis]) -> int:
    return math.prod(axis.likely for axis in axes) * byte_size(attention.scores.type)


def _pays(attention: Attention, skips: bool, blocks: Blocks, steps: Steps) -> bool:
    """What stays in the first cache is not worth the loops. And strips save more memory where
    there are many queries, as they also take in the layers before and after."""
    if steps.saves_memory and not (skips and (blocks.main is None or blocks.main.static is None)):
        return False
    saved = _bytes(attention, attention.scores.axes)
    if skips:
        saved += _bytes(attention, attention.keys.axes) + _bytes(attention, attention.values.axes)
    return saved > steps.target.l1_bytes


def _blocks(attention: Attention, skips: bool, target: Target) -> Blocks:
    element = byte_size(attention.scores.type)
    lanes = max(target.vector_bits // 8 // element, 1)
    lanes *= planned_vscale(target) if target.is_scalable else 1
    shared = attention.scores.axes - attention.keys.axes - attention.values.axes
    rows = [axis for axis in spread(attention.layout) if axis and axis in shared]
    main = max(rows, key=lambda axis: (axis.static is None, axis.likely), default=None)
    together = [axis for axis in rows if axis is not main and axis.static][:1]
    if main and not together and (main.static or lanes) < lanes:
        together = [main]
        main = None
    together = [axis for axis in together if axis.likely <= _MOST_TOGETHER]

    # A wider block reads the keys and values less often. But its scores have to stay cached, it
    # skips fewer keys, and of an open number of queries it leaves more to go one at a time.
    width = 2 * lanes
    widths = min(target.l2_bytes // 2 // (attention.key.likely * width * element), _MOST_WIDTHS)
    is_narrow = skips or main is None or main.static is None
    queries = width * (1 if is_narrow else max(widths, 1))
    row = queries * element + _bytes(attention, attention.mixed.axes - attention.scores.axes)
    keys = max(target.l1_bytes * 3 // 4 // row // width, 1) * width
    is_reread = main is not None and main.likely >= _READS_THAT_REPAY_A_COPY * queries
    copies = (
        is_reread and not attention.given and _is_scattered(attention, attention.values, target)
    )
    return Blocks(main, tuple(together), lanes, queries, keys, width, copies)


def _is_scattered(attention: Attention, term: Term, target: Target) -> bool:
    """Whether other heads lie between the rows of a head, which is too large to stay cached. The
    processor does not fetch such rows ahead."""
    if not isinstance(term, Read):
        return False
    axes, heads = spread(term.layout), attention.scores.axes - {attention.key}
    is_interleaved = not heads.isdisjoint(axes[axes.index(attention.key) :])
    return is_interleaved and _bytes(attention, term.axes - heads) > target.l2_bytes // 4
