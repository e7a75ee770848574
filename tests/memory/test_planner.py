import itertools
import random

import pytest

from insitu.memory.planner import Request, extent, peak, plan


def requests(seed, count):
    rng = random.Random(seed)
    starts = (rng.randrange(count) for _ in range(count))
    return [
        Request(start, start + rng.randint(1, 12), rng.choice([0, 4, 24, 64, 1000]), rng.choice([1, 8, 64]))
        for start in starts
    ]  # fmt: skip


@pytest.mark.parametrize(("seed", "count"), [*((seed, 40) for seed in range(30)), (0, 800)])
def test_buffers_that_are_live_together_never_overlap(seed, count):
    problem = requests(seed, count)
    placed = list(zip(problem, plan(problem), strict=True))
    assert all(offset >= 0 and offset % request.alignment == 0 for request, offset in placed)
    for (a, x), (b, y) in itertools.combinations(placed, 2):
        if a.lower < b.upper and b.lower < a.upper and a.size and b.size:
            assert x + a.size <= y or y + b.size <= x


def test_a_chain_needs_only_two_neighbours():
    problem = [Request(i, i + 2, 100) for i in range(5000)]
    assert extent(problem, plan(problem)) == peak(problem) == 200


def test_largest_first_beats_the_order_of_time():
    problem = [Request(0, 2, 10), Request(1, 4, 10), Request(3, 5, 30)]
    assert extent(problem, plan(problem)) == peak(problem) == 40


def test_nothing_needs_nothing():
    assert plan([]) == []
