"""How often loops run."""

from __future__ import annotations

from ...dialects.common.slices import Index, constant_int
from ...ir import FOR_LOOP, Operation, bit_width
from ...ir.loops import Bound, Extent, Extreme, counters_of
from .reading import Prover


def trip_count(loop: Operation) -> int | None:
    """Of a sequential loop with one counter, where it is known."""
    if not loop.has(FOR_LOOP):
        return None
    if counters := counters_of(loop):
        return count_trips(*counters[0][1:])
    width = bit_width(loop.operands[0].type)
    if not loop.props["unsignedCmp"]:
        return count_trips(*loop.operands[:3]) if width > 1 else None
    known = [n % (1 << width) for n in map(constant_int, loop.operands[:3]) if n is not None]
    return count_trips(*known) if len(known) == 3 else None


def static_trips(loop: Operation) -> int | None:
    """Of an `scf.for` over signed numbers whose bounds and step are all constants."""
    lower, upper, step = map(constant_int, loop.operands[:3])
    if lower is None or upper is None or step is None or step <= 0:
        return None
    return count_trips(lower, upper, step)


def count_trips(lower: Bound, upper: Bound, step: Index) -> int | None:
    if isinstance(lower, Extent) or isinstance(upper, Extent):
        return None
    # Looking back one op finds `%i to %i + 4`, and costs the same in a chain of any length.
    prover = Prover(depth=0 if isinstance(upper, Extreme) else 1)
    distance = (prover.bound(upper, True) - prover.bound(lower, False)).as_constant
    if distance is not None and distance <= 0:
        return 0
    stride = constant_int(step) or 0
    return None if distance is None or stride <= 0 else -(-distance // stride)
