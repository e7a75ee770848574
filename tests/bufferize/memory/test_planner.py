import itertools
import random

import pytest

from insitu.bufferize.memory.planner import (
    Budget,
    Request,
    extent,
    find_fault,
    lower_bound,
    peak,
    plan,
    solve,
)
from insitu.bufferize.memory.planner.greedy import greedy_plans
from insitu.bufferize.memory.planner.search import Search
from insitu.bufferize.memory.planner.skyline import Sections


def scattered(seed, count, times=None, sizes=(0, 4, 24, 64, 1000), alignments=(1, 8, 64), life=12):
    rng = random.Random(seed)
    starts = (rng.randrange(times or count) for _ in range(count))
    return [
        Request(t, t + rng.randint(1, life), rng.choice(sizes), rng.choice(alignments))
        for t in starts
    ]


def perfect(seed, count, height=1024):
    """Pieces that fill a rectangle, so the smallest plan takes `height`."""
    rng, floor, pieces = random.Random(seed), [0] * (count // 3), []
    while (level := min(floor)) < height:
        first = end = floor.index(level)
        while end < len(floor) and floor[end] == level and (end == first or rng.random() < 0.9):
            end += 1
        walls = [
            floor[s] - level for s in (first - 1, end) if 0 <= s < len(floor) and floor[s] > level
        ]
        size = min(rng.choice([*walls, rng.randint(20, 200)]), height - level)
        floor[first:end] = [level + size] * (end - first)
        pieces.append(Request(first, end, size))
    return pieces


def smallest_by_trial(problem):
    """Some order of stacking gives every plan that cannot sink further."""

    def stack(rest, floor, best):
        if max(floor) >= best or not rest:
            return min(best, max(floor))
        for i, (lower, upper, size, alignment) in enumerate(rest):
            top = -(-max(floor[lower:upper]) // alignment) * alignment + size
            raised = [*floor[:lower], *[top] * (upper - lower), *floor[upper:]]
            best = stack(rest[:i] + rest[i + 1 :], raised, best)
        return best

    return stack(problem, [0] * max(r.upper for r in problem), 1 << 30)


def assert_valid(problem, offsets):
    placed = list(zip(problem, offsets, strict=True))
    assert all(offset >= 0 and offset % request.alignment == 0 for request, offset in placed)
    for (a, x), (b, y) in itertools.combinations(placed, 2):
        if max(a.lower, b.lower) < min(a.upper, b.upper) and a.size and b.size:
            assert x + a.size <= y or y + b.size <= x
    assert find_fault(problem, offsets) is None


@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_are_live_together_never_overlap(seed):
    problem = scattered(seed, 40)
    assert_valid(problem, plan(problem))
    solid = [request for request in problem if request.size]
    for offsets in greedy_plans(solid):
        assert_valid(solid, offsets)
        assert extent(solid, offsets) >= lower_bound(solid) >= peak(solid)


@pytest.mark.parametrize("alignments", [(1,), (1, 2, 4), (2, 3), (4,)])
def test_the_search_agrees_with_trying_every_order(alignments):
    for seed in range(16):
        problem = sorted(scattered(seed, 6, 4, (1, 2, 3, 4, 6), alignments, life=3))
        best = smallest_by_trial(problem)
        solution = solve(problem, Budget())
        assert (solution.size, solution.lower_bound) == (best, best)
        assert_valid(problem, solution.offsets)
        assert exact(problem, best - 1) == "impossible"
        assert_valid(problem, exact(problem, best))


def exact(problem, capacity):
    search = Search(Sections(problem))
    while (found := search.run(capacity, Budget())) == "unknown":
        pass
    return found


@pytest.mark.parametrize("seed", range(12))
def test_a_cut_up_rectangle_is_put_together_again(seed):
    problem = perfect(seed, 45)
    solution = solve(problem, Budget(20_000))
    assert solution.size == 1024
    assert_valid(problem, solution.offsets)


def test_the_compilers_budget_beats_the_greedy_plans():
    problems = [perfect(seed, 45) for seed in range(8)]
    searched = sum(extent(problem, plan(problem)) for problem in problems)
    assert searched < sum(solve(problem, Budget(0)).size for problem in problems)


def test_steps_give_the_same_plan_every_time():
    problem = perfect(1, 200)
    assert solve(problem, Budget(400)) == solve(problem, Budget(400))


def test_a_capacity_ends_the_search_early():
    problem = perfect(1, 200)
    greedy = solve(problem, Budget(0)).size
    assert 1024 < solve(problem, Budget(), capacity=greedy).size <= greedy


def test_padding_counts_in_the_lower_bound():
    problem = [Request(0, 1, 40, 64), Request(0, 1, 50, 64), Request(0, 1, 8, 8)]
    assert (peak(problem), lower_bound(problem), extent(problem, plan(problem))) == (98, 104, 104)


@pytest.mark.parametrize(
    "problem",
    [
        [Request(i, i + 2, 100) for i in range(5000)],
        [Request(i, 10_000 - i, 1 + i % 7) for i in range(5000)],
    ],
    ids=["chain", "nest"],
)
def test_large_regular_problems_reach_the_bound(problem):
    assert extent(problem, plan(problem)) == peak(problem)


def test_what_takes_no_room_is_at_zero():
    assert plan([]) == []
    assert plan([Request(0, 4, 0), Request(2, 2, 8), Request(0, 4, 8)]) == [0, 0, 0]


def test_the_validator_finds_faults():
    problem = [Request(0, 2, 8), Request(1, 3, 8, 4), Request(2, 4, 8)]
    assert find_fault(problem, [0, 8, 0]) is None
    assert find_fault(problem, [0, 4, 12]) == "buffers 0 and 1 overlap at time 1"
    assert find_fault(problem, [0, 8, 8]) == "buffers 1 and 2 overlap at time 2"
    assert find_fault(problem, [0, 9, 0]) == "buffer 1 is at 9, but is to be aligned to 4"
