"""How long things take on a processor. `autoschedule.cost_model` turns these into estimates."""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    """The defaults are those of an out-of-order core with two vector pipes and two load ports."""

    # Started in each cycle.
    issue_width: float = 2  # Vector instructions, multiply-adds included.
    load_ports: float = 2

    # In vector instructions, for each register.
    division: int = 6  # Also a remainder or a square root.
    gather: int = 6  # Also a scatter.
    math_function: int = 16  # Such as `exp`, which is a polynomial.
    store: int = 4  # With its share of bringing the line into the cache.

    # In cycles.
    latency: float = 4.5  # Of a multiply-add, or of a load from the first cache.
    horizontal_reduction: float = 6  # Of one register to a scalar.
    scalar_division: float = 8
    transposed_element: float = 0.4
    loop_overhead: float = 0.25  # What a tight loop's counter and branch add to a trip.
    thread_start: int = 2_500  # To hand work to one more thread that is spinning.
    thread_join: int = 2_500  # Once for each parallel loop, however many threads run it.
    thread_wake: int = 100_000  # Until a thread that sleeps runs.

    # Bytes in a cycle.
    l2_bandwidth: float = 32
    memory_bandwidth: float = 16  # From anywhere beyond the second cache.
    copy_bandwidth: float = 24  # Of `memcpy`.

    # The memory system, beside the sizes of its caches.
    cache_line_bytes: int = 64
    l1_ways: int = 8
    l1_way_bytes: int = 4096  # Addresses this far apart fall into the same set.
    prefetch_streams: int = 4  # Sequential streams that the hardware prefetcher follows well.

    # Where a rewrite breaks even.
    code_price: float = 256  # The cycles that one more copy of a loop's body has to save.
    call: float = 64  # The cycles of a call from outside, which hide any shorter work.
    negligible_bytes: int = 4096  # A smaller tensor is not worth saving, or one pass fewer.
    full_speed_row: int = 16  # Elements. A shorter row fills vectors badly.
    widened_elements: int = 4096  # The most that are broadcast, so that short rows can be joined.
    loads_worth_repeating: int = 12  # For each element, to save a temporary.

    # The shape of a good loop.
    unroll: int = 4  # Steps in a trip, where the loop's overhead matters.
    interleaved_work: int = 640  # The most vector instructions that interleaving may put in a trip.
    merged_results: int = 6  # Beyond these, the memory streams of merged loops crowd each other,
    merged_ops: int = 64  # and so do their constants.
    typical_vscale: int = 2  # Sizes are chosen for it, if the length of vectors is not known.

    prefetch_bytes: int = 1024  # How far ahead of a stream from memory its lines are asked for.

    # SME, in cycles. With zeros, where nothing is known of it, every product that can takes tiles.
    streaming_entry: float = 0  # To enter the mode, and until the core can read what was stored.
    streaming_vector: float = 0  # Of an instruction on one vector, or on one slice of a tile.
    outer_product: float = 0
    vectors_worth_aligning: int = 24  # A shorter row does not repay a few scalar trips.

    # What a step of a register tile takes beyond its arithmetic.
    set_conflicts: float = 1.2  # A factor, when more rows fall into one cache set than it has ways.
    unhidden_loads: float = 0.1  # The share of the loads' time that arithmetic does not hide.
    no_spare_register: float = 0.15  # Cycles.
    addressed_rows: int = 12  # The most in a tile. Each needs an address register.

    # Data that is read again.
    share_that_stays_cached: float = 1 / 4  # Of the second cache. More comes from beyond it.
    unhidden_rereading: float = 1 / 2  # The share of the time that arithmetic does not hide.
    reuse_that_repays_packing: int = 3  # Register tiles that read a panel, if it is contiguous.

    # Where a dot instruction that flushes subnormals repays testing its factors for them.
    reuse_that_repays_a_test: int = 24  # Products for each factor that is tested.
    products_worth_testing: int = 1 << 18

    # Equal loop nests that share a function.
    inner_call: float = 16  # Cycles, and one more for each argument.
    cached_ops: int = 2048  # A longer function does not stay in the instruction cache.

    @property
    def in_flight(self) -> int:
        """How many independent vectors keep the arithmetic busy."""
        return int(int(self.latency) * self.issue_width)
