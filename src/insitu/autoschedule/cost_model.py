"""The estimates of time from which fusion, tiling and threading choose.

Code is counted in vector instructions, loads and bytes, and the target's `Costs` turn those into
cycles on one thread. An estimate only has to rank the alternatives.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from ..analysis.indices import Prover
from ..dialects.insitu import IN_BOUNDS
from ..ir import (
    INDEX,
    TERMINATOR,
    VIEW,
    Operation,
    Type,
    byte_size,
)
from ..schedule.nest import Nest, body_ops, plain_axes
from ..targets import Costs, Target
from .likely import TYPICAL_SIZE, likely_size

MOST_CYCLES = 1e15  # Keeps deep nests finite.
OVERHEAD_THAT_MATTERS = 1 / 32  # As a share of the work.

# These only rearrange, or compute addresses, and mostly fold into other instructions.
_FREE = {IN_BOUNDS, "ub.poison", "affine.apply", "linalg.index"}
_FREE |= {f"arith.{stem}" for stem in ("constant", "bitcast", "index_cast")}
_FREE |= {
    f"vector.{stem}" for stem in ("shape_cast", "broadcast", "transpose", "extract", "insert")
}
_GATHERS = ("tensor.extract", "vector.gather", "vector.scatter")
_DIVISIONS = ("div", "rem", "sqrt")  # Parts of names.
_CHEAP_MATH = frozenset({"absf", "absi", "fma", "floor", "ceil", "trunc", "roundeven", "copysign"})
_CONVERSIONS = ("arith.ext", "arith.trunc", "arith.sitofp", "arith.uitofp")


def estimate(size: int | None) -> int:
    return TYPICAL_SIZE if size is None else size


def loop_bounds(nest: Nest, loop: int) -> tuple[int, int | None]:
    """The fewest trips that a loop can have, and the most."""
    if (size := nest.sizes[loop]) is not None:
        return size, size
    prover = Prover()
    sizes = [
        prover.size(operand, found[loop])
        for operand, map in zip(nest.op.operands, nest.maps)
        if loop in (found := plain_axes(map))
    ]
    most = min((end for end in map(prover.most, sizes) if end is not None), default=None)
    return max((prover.least(size) or 0 for size in sizes), default=0), most


def volume(nest: Nest, loops: Iterable[int]) -> int:
    return math.prod(likely_size(nest, loop) for loop in loops)


def instructions(op: Operation, costs: Costs) -> int:
    """For each register that an op without regions computes."""
    dialect, _, stem = op.name.partition(".")
    if op.name in _FREE or op.has(VIEW) or op.has(TERMINATOR):
        return 0
    if op.name in _GATHERS:
        return costs.gather
    if op.name == "vector.transfer_write":
        return costs.store
    if any(part in stem for part in _DIVISIONS):
        return costs.division
    return costs.math_function if dialect == "math" and stem not in _CHEAP_MATH else 1


def work(op: Operation, costs: Costs) -> int:
    """The vector instructions of a structured op's body."""
    return sum(instructions(inner, costs) for inner in body_ops(op))


def step_work(op: Operation, costs: Costs) -> int:
    """Without conversions of the inputs, which a register tile shares as it shares their loads."""
    conversions = [
        inner
        for inner in body_ops(op)
        if inner.name.startswith(_CONVERSIONS) and inner.operands[0].op is None
    ]
    return work(op, costs) - len(conversions)


def work_worth_repeating(costs: Costs) -> int:
    """So much is quicker to do again in each of two readers than to store for them."""
    return costs.store // 2


def is_memory_bound(op: Operation, costs: Costs) -> bool:
    """Whether a structured op's arithmetic hides behind reading one line and writing another."""
    return work(op, costs) <= 2 * costs.store


def repays_unrolling(trips: int, vectors: float, costs: Costs) -> bool:
    """For a loop with so many trips in all, and multiply-adds on so many registers in each."""
    matters = costs.loop_overhead >= OVERHEAD_THAT_MATTERS * vectors / costs.issue_width
    return matters and trips * costs.loop_overhead >= costs.unroll * costs.code_price


def repays_packing(size: int, packed: int, target: Target) -> bool:
    """For a weight of `size` bytes. One that stays in the first cache is no quicker packed, and
    one that is mostly padding is slower."""
    saved = size - packed
    return 3 * saved >= size and saved > target.l1_bytes // 2 + target.costs.negligible_bytes


def lane_count(ops: Iterable[Operation], target: Target) -> int:
    """How many of the widest elements that the ops compute with fit in a register."""
    widest = 1
    for op in ops:
        used = [argument for argument in op.body.args if argument.uses]
        computed = [result for inner in body_ops(op) if inner.operands for result in inner.results]
        for value in (*used, *op.body.terminator.operands, *computed):
            widest = max(widest, 4 if value.type is INDEX else byte_size(value.type))
    widest = min(widest, 4) if target.has("mve") else widest  # Helium has no wider arithmetic.
    return max(target.vector_bits // 8 // widest, 1)


def arithmetic_cycles(vectors: float, work: int, accumulates: bool, costs: Costs) -> float:
    """Of a body of that much `work` on so many registers. A sum's add fuses with its multiply."""
    return vectors * max(work - accumulates, 1) / costs.issue_width


def point_cycles(op: Operation, target: Target, accumulates: bool) -> float:
    """The arithmetic for each point of a structured op's loops, once it is vectorized."""
    lanes = target.lanes(op.operands[-1].type.element)
    return arithmetic_cycles(1 / lanes, work(op, target.costs), accumulates, target.costs)


def vectorizing_gain(nest: Nest, costs: Costs) -> float:
    """About all that scalar loops take. Even one point gains, as it stays out of memory."""
    operands = len(nest.op.operands)
    point = work(nest.op, costs) / costs.issue_width + operands / costs.load_ports
    return min(volume(nest, nest.loops), MOST_CYCLES) * point + operands * costs.latency


def memory_cycles(size: float, target: Target) -> float:
    """To read or write so many bytes that no cache holds."""
    return size / target.costs.memory_bandwidth


def spill_cycles(size: int, target: Target) -> float:
    """To write a temporary and read it back. A small one stays in the second cache."""
    return memory_cycles(2 * size, target) if size >= target.l2_bytes // 2 else 0


def row_waste(row: int, element: Type, target: Target) -> float:
    """Lanes for each element of a row, in register tiles that are about two vectors wide."""
    width = max(2 * target.vector_bits // 8 // byte_size(element), 1)
    return -(-row // width) * width / row


def cached_bytes(target: Target) -> int:
    """The most that are still in the second cache when they are used again."""
    return int(target.l2_bytes * target.costs.share_that_stays_cached)


def reread_cycles(size: float, target: Target) -> float:
    """What it adds to a kernel to read so many bytes that were used a moment ago."""
    if size > cached_bytes(target):
        return memory_cycles(size, target)
    return size / target.costs.l2_bandwidth * target.costs.unhidden_rereading
