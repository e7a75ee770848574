"""Whether a product is quicker in SME's tiles than in NEON's registers."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ..dialects import arm_sme
from ..ir import IntegerType
from ..schedule.nest import Nest
from ..targets import Target
from .cost_model import volume, work

_MOVES = 2  # A slice goes into its tile, and out again.


def repays_streaming(
    nest: Nest,
    epilogue: Nest | None,
    sides: Collection[int],
    ways: int,
    copied: Iterable[int],
    target: Target,
) -> bool:
    """Tiles lie along the loops `sides`, and take `ways` terms at once. The inputs `copied` are
    packed in each run. The `epilogue` would run in streaming mode too."""
    costs, element = target.costs, nest.outputs[0].type.element
    side = arm_sme.side(element) * (target.vscale or target.usual_vscale)
    results, terms = volume(nest, nest.parallels), volume(nest, nest.reductions)
    finishing = work(epilogue.op, costs) if epilogue else 0

    tiles = volume(nest, (loop for loop in nest.parallels if loop not in sides))
    for loop in sides:
        tiles *= -(-volume(nest, [loop]) // side)
    packed_lines = sum(volume(nest, nest.maps[i].dims()) for i in copied) / (side * ways)
    vectors = tiles * side * (_MOVES + finishing) + packed_lines * _MOVES
    products = tiles * -(-terms // ways)
    streaming = vectors * costs.streaming_vector + products * costs.outer_product

    # Wherever tiles take several integers at once, so do NEON's dot instructions.
    steps = terms / ways if isinstance(element, IntegerType) and target.dots else terms
    lanes = target.lanes(element)
    in_registers = results / lanes * (steps + _MOVES + finishing) / costs.issue_width
    return costs.streaming_entry + streaming <= in_registers
