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

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ...dialects import affine, linalg
from ...dialects.common.slices import Index
from ...ir import F32, SHAPE_QUERY, Builder, Operation, Value
from ...ir.affine import constant, dim
from ...schedule.nest import Nest
from ...schedule.pack import pack_constant
from ..footprint import MOST_USES, size_in_bytes
from ..groups import Member, tile_group
from ..likely import likely_sizes
from ..panels import agreed_panels, is_packed_ahead, within_one_panel
from ..problems import is_plain
from ..reductions import kernel_group, plan_kernel, reduction_before, require_epilogue
from ..steps import Steps, kind, require
from ..traits import inner_steps, is_vectorizable
from .blocks import Blocks, best_blocks, block_shape
from .pixels import slices_of_a_pad
from .windows import Windows, windows_of
from .writing import BlockWriter, divided

_MOST_VECTORS = 16  # In a row of a panel. Bounds the code that a script can ask for.


@kind("winograd", most_ops=2)
class Winograd(NamedTuple):
    """Computes a 3x3 convolution, and the elementwise op after it if there is one, by Winograd's
    method, in blocks of at most so many `tiles` of 4x4 pixels, and `width` channels. The products
    sum `depth` channels at a time. Gives the products, the direct convolution of one tile, and the
    elementwise ops."""

    tiles: int
    width: int
    depth: int

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, epilogue = nests[0], nests[1] if len(nests) > 1 else None
        windows = _with_channels_last(nest)
        require(windows, nest, "it is no 3x3 convolution of f32 with channels last")
        assert windows
        self._check(nest, windows, steps)
        if epilogue:
            require_epilogue(nest, epilogue)
        position, feature, made = 1 - windows.image, windows.feature, list[Operation]()
        is_cold = size_in_bytes(nest.inputs[position]) > steps.target.l1_bytes
        outermost = [*windows.groups, windows.channel]
        if is_packed := _may_pack(nest, position):
            nest = Nest(pack_constant(nest.op, position, feature, self.width, {}, outermost))
        shape, most = self._block_shape(nest, windows)
        lead = Member(nest.op, {loop: loop for loop in range(len(nest.sizes))})
        whole, place = kernel_group(nest, lead, epilogue)
        dest, sizes = whole[-1].op.operands[-1], dict.fromkeys(windows.batch, 1) | shape
        sizes |= dict.fromkeys(windows.groups, 1)
        cuts = {loop: size for loop, size in sizes.items() if not _fits(nest.sizes[loop], size)}
        (block,) = tile_group(whole, cuts, ())
        writer = BlockWriter(
            Nest(block[place].op), windows, Blocks(*self), shape, most, dest, steps.target
        )
        (panel,) = tile_group(block, {feature: self.width}, [feature])
        op = panel[place].op
        op = within_one_panel(Nest(op), position, feature) if is_packed else op
        writer.write_panel(Nest(op), is_packed and is_cold)
        others = [member.op for member in panel]
        made += [*others[:place], *writer.made, *others[place + 1 :]]
        return [op for op in made if op.parent]

    def _block_shape(self, nest: Nest, windows: Windows) -> tuple[dict[int, Index], Index]:
        """By loop and in pixels; and the most tiles in a block. Each call computes them from its
        open sizes, so that blocks are well filled at any size."""
        builder, sizes = Builder.before(nest.op), windows.tiled
        counts = [
            affine.maximum(builder, [dim(0).ceildiv(size), constant(1)], [nest.size(builder, loop)])
            for loop, size in sizes.items()
        ]
        found = zip(sizes, block_shape(counts, self.tiles, functools.partial(divided, builder)))
        shape = {loop: affine.multiply(builder, tiles, sizes[loop]) for loop, tiles in found}
        ends = [dim(0), constant(self.tiles)]
        return shape, affine.minimum(builder, ends, [affine.multiply(builder, *counts)])

    def _check(self, nest: Nest, windows: Windows, steps: Steps) -> None:
        require(not steps.strict_fp, nest, "--strict-fp keeps its sums as they are written")
        require(self.tiles > 0, nest, "'tiles' has to be positive")
        lanes = steps.target.lanes(F32)
        for loop, size in ((windows.feature, self.width), (windows.channel, self.depth)):
            divides = size > 0 and not size % lanes and not (nest.sizes[loop] or 0) % size
            require(divides, nest, "'width' and 'depth' have to cut the channels into vectors")
        most = _MOST_VECTORS * lanes
        require(self.width <= most, nest, f"'width' may be at most {most}")


def by_winograd(root: Nest, steps: Steps) -> Sequence[Operation]:
    """The ops that stand for this one, and the convolution before it; none if they stay."""
    nest = root if root.reductions else reduction_before(root)
    if nest is None or (windows := _with_channels_last(nest)) is None or not is_vectorizable(root):
        return []
    if (found := best_blocks(nest, likely_sizes(nest), windows, steps)) is None:
        return []
    made = steps.run(Winograd(*found[0]), *([nest] if nest is root else [nest, root]))
    for op in reversed(made):
        if op.parent:
            _schedule_in_place(Nest(op), steps)
    return made


def _schedule_in_place(root: Nest, steps: Steps) -> None:
    """One kernel for any number of tiles, which copies nothing: its inputs are laid out for it."""
    nest = root if root.reductions else reduction_before(root)
    epilogue = None if nest is root else root
    if nest and (plan := plan_kernel(nest, epilogue, steps)):
        plan = plan._replace(depth={}, outer={}, packed=(), prefetched=())
        if not epilogue or plan.takes_an_epilogue(nest):
            steps.run(plan, *filter(None, (nest, epilogue)))


def saved_cycles(nest: Nest, sizes: Sequence[int] | None, steps: Steps) -> float:
    """By this method, if the op's loops had these sizes, or else their likely ones."""
    windows = _with_channels_last(nest)
    found = windows and best_blocks(nest, sizes or likely_sizes(nest), windows, steps)
    return found[1] if found else 0


def is_never_stored(value: Value, steps: Steps) -> bool:
    """Whether it is a padded image that this method reads in the pad's source."""
    if not value.defined_by("tensor.pad") or len(value.uses) > MOST_USES:
        return False
    readers = [op for op in value.users() if not op.has(SHAPE_QUERY)]
    return all(map(linalg.is_structured, readers)) and all(
        (windows := _with_channels_last(nest))
        and slices_of_a_pad(nest, windows)
        and saved_cycles(nest, None, steps)
        for nest in map(Nest, readers)
    )


def _fits(extent: int | None, size: Index) -> bool:
    return extent is not None and isinstance(size, int) and extent <= size


def _may_pack(nest: Nest, position: int) -> bool:
    is_constant = is_plain(nest, position) and is_packed_ahead(nest, position)
    return is_constant and not agreed_panels(nest, position)


def _with_channels_last(nest: Nest) -> Windows | None:
    if (windows := windows_of(nest)) is None:
        return None

    def runs_along(position: int, loop: int) -> bool:
        shape = nest.op.operands[position].type.shape
        last = nest.maps[position].results[-1].dims()
        return loop in last and inner_steps(nest.maps[position], shape).get(loop) == 1

    image, filter = windows.image, 1 - windows.image
    is_adjacent = runs_along(filter, windows.feature) or _may_pack(nest, filter)
    is_last = runs_along(image, windows.channel) and runs_along(-1, windows.feature)
    return windows if is_adjacent and is_last else None
