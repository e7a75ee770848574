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

    @property
    def in_flight(self) -> int:
        """How many independent vectors keep the arithmetic busy."""
        return int(int(self.latency) * self.issue_width)
