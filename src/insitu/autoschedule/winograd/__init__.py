"""3x3 convolutions by Winograd's method, with a quarter of the multiplications.

    %r = f(conv(%x, %w))    =>    for %block {
                                    %v = transform(%x[%block])
                                    for %panel {
                                      %y = interpolate(%v @ transform(%w[%panel]))
                                      if not accurate(%y) { %y = conv(%x[%block], %w[%panel]) }
                                      %r[%block, %panel] = f(%y) } }

The filter is transformed on the way. So it is held once, may be an argument, and comes from memory
in a quarter of the bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...ir import Operation
from ...ir.affine import dim
from ...schedule.nest import Nest
from ...schedule.pack import pack_constant
from ..footprint import size_in_bytes
from ..groups import Member, tile_group
from ..panels import agreed_panels, is_packed_ahead, within_one_panel
from ..reductions import kernel_group, reduction_before, require_epilogue
from ..steps import Steps, kind, require
from ..traits import is_vectorizable
from .blocks import MOST_CHANNELS, Blocks, lanes_of, quickest_blocks
from .transforms import TILE
from .windows import Windows, windows_of
from .writing import BlockWriter


@kind("winograd", most_ops=2)
class Winograd(NamedTuple):
    """Computes a 3x3 convolution, and the elementwise op after it if there is one, by Winograd's
    method, in blocks of `rows` by `columns` pixels and `width` channels. The products sum `depth`
    channels at a time. Gives the products, the direct convolution, and the elementwise ops."""

    rows: int
    columns: int
    width: int
    depth: int

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, epilogue = nests[0], nests[1] if len(nests) > 1 else None
        windows = _with_channels_last(nest)
        require(windows, nest, "it is no dense 3x3 convolution of f32 with channels last")
        assert windows
        self._check(nest, windows, steps)
        if epilogue:
            require_epilogue(nest, epilogue)
        position, feature, made = 1 - windows.image, windows.feature, list[Operation]()
        is_cold = size_in_bytes(nest.inputs[position]) > steps.target.l1_bytes
        if is_packed := _may_pack(nest, position):
            nest = Nest(
                pack_constant(nest.op, position, feature, self.width, {}, [windows.channel])
            )
        lead = Member(nest.op, {loop: loop for loop in range(len(nest.sizes))})
        whole, place = kernel_group(nest, lead, epilogue)
        sizes = dict.fromkeys(windows.batch, 1) | {windows.y: self.rows, windows.x: self.columns}
        for block in tile_group(whole, sizes, sizes):
            writer = BlockWriter(Nest(block[place].op), windows, Blocks(*self), steps.target)
            (panel,) = tile_group(block, {feature: self.width}, [feature])
            op = panel[place].op
            op = within_one_panel(Nest(op), position, feature) if is_packed else op
            writer.write_panel(Nest(op), is_packed and is_cold)
            others = [member.op for member in panel]
            made += [*others[:place], *writer.made, *others[place + 1 :]]
        return [op for op in made if op.parent]

    def _check(self, nest: Nest, windows: Windows, steps: Steps) -> None:
        require(not steps.strict_fp, nest, "--strict-fp keeps its sums as they are written")
        for loop, size in ((windows.y, self.rows), (windows.x, self.columns)):
            extent = nest.sizes[loop] or 0
            is_tiled = min(size, extent) >= TILE and not 0 < extent % size < TILE
            require(is_tiled, nest, f"a block has fewer than {TILE} rows or columns")
        lanes = lanes_of(steps.target)
        for loop, size in ((windows.feature, self.width), (windows.channel, self.depth)):
            divides = lanes and size > 0 and not size % lanes and not (nest.sizes[loop] or 0) % size
            require(divides, nest, "'width' and 'depth' have to cut the channels into vectors")
        is_short = (nest.sizes[windows.channel] or 0) <= MOST_CHANNELS
        require(is_short, nest, f"it sums more than {MOST_CHANNELS} channels")


def by_winograd(root: Nest, steps: Steps) -> Sequence[Operation]:
    """The ops that stand for this one, and the convolution before it; none if they stay."""
    nest = root if root.reductions else reduction_before(root)
    if nest is None or (windows := _with_channels_last(nest)) is None or not is_vectorizable(root):
        return []
    if (found := quickest_blocks(nest.sizes, windows, steps)) is None:
        return []
    return steps.run(Winograd(*found[0]), *([nest] if nest is root else [nest, root]))


def saved_cycles(nest: Nest, sizes: Sequence[int | None], steps: Steps) -> float:
    """By this method, if the op's loops had these sizes."""
    windows = _with_channels_last(nest)
    found = windows and quickest_blocks(sizes, windows, steps)
    return found[1] if found else 0


def _may_pack(nest: Nest, position: int) -> bool:
    return is_packed_ahead(nest, position) and not agreed_panels(nest, position)


def _with_channels_last(nest: Nest) -> Windows | None:
    if (windows := windows_of(nest)) is None:
        return None
    image, filter, result = (
        nest.maps[i].results[-1] for i in (windows.image, 1 - windows.image, 2)
    )
    channel, feature = dim(windows.channel), dim(windows.feature)
    is_adjacent = filter == feature or _may_pack(nest, 1 - windows.image)
    return windows if is_adjacent and image == channel and result == feature else None
