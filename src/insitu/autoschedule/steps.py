"""The default schedule's decisions, as records that a script can hold.

After `prepare`, code that chooses never edits the program. It makes a *plan*, a NamedTuple of
integers, flags, tuples of integers and dicts from loops to sizes, and gives it to `Steps.run` with
its ops. A plan may come from an edited script, so its `apply` refuses what would be wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from ..errors import Location
from ..ir import Operation
from ..schedule.nest import Nest, Refusal
from ..targets import Target
from .traits import is_vectorizable

T = TypeVar("T")

MOST_IN_A_VECTOR = 1 << 12  # Elements. Bounds the code that a script can ask for.
# How time is traded for memory: the most that a choice may multiply the estimated time by.
_SLOWDOWN_FOR_SPEED = 1.03
_SLOWDOWN_FOR_MEMORY = 1.4


class Plan(Protocol):
    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        """Rewrite the ops. Returns the structured ops that are still to be scheduled."""


class Kind(NamedTuple):
    name: str
    plan: Any
    most_ops: int


KINDS: dict[Any, Kind] = {}


def kind(name: str, most_ops: int = 1) -> Callable[[T], T]:
    """Name a class of plans for scripts. Its docstring heads its steps there."""

    def register(plan: T) -> T:
        KINDS[plan] = Kind(name, plan, most_ops)
        return plan

    return register


class Subject(NamedTuple):
    """An op as it was before a step."""

    op: Operation
    loc: Location | None
    sizes: Sequence[int | None]
    iterators: Sequence[str]


class Step(NamedTuple):
    plan: Plan
    subjects: list[Subject]
    results: Sequence[Operation]


class Steps:
    def __init__(
        self,
        target: Target,
        strict_fp: bool,
        saves_memory: bool = False,
        io_in_arena: bool = False,
        arena_budget: int | None = None,
        threads: int = 1,
    ) -> None:
        self.target = target
        self.strict_fp = strict_fp
        self.saves_memory = saves_memory  # Even where that takes more time.
        self.io_in_arena = io_in_arena  # Then arguments count, and may be overwritten.
        self.arena_budget = arena_budget  # The estimated bytes to aim for, at any cost in time.
        self.threads = threads  # Only for how work is shared out: sums must not depend on it.
        self.journal: list[Step] | None = None  # Kept if someone sets it.

    @property
    def seeks_least_memory(self) -> bool:
        """Whether the peak comes before time."""
        return self.saves_memory or self.arena_budget is not None or self.target.is_bare_metal

    @property
    def slowdown(self) -> float:
        """The time that a choice may take to save memory, as a multiple of the least."""
        return _SLOWDOWN_FOR_MEMORY if self.saves_memory else _SLOWDOWN_FOR_SPEED

    def run(self, plan: Plan, *nests: Nest) -> Sequence[Operation]:
        if self.journal is None:
            return plan.apply(nests, self)
        subjects = [Subject(nest.op, nest.op.loc, nest.sizes, nest.iterators) for nest in nests]
        results = plan.apply(nests, self)
        self.journal.append(Step(plan, subjects, results))
        return results


def require(condition: object, nest: Nest, reason: str) -> None:
    if not condition:
        raise Refusal("schedule", nest.op, reason)


def require_vectorizable(nest: Nest) -> None:
    require(is_vectorizable(nest), nest, "it has no vector form, or its buffers may overlap")


def require_sizes(nest: Nest, name: str, sizes: dict[int, int], loops: Iterable[int]) -> None:
    allowed = sorted(loops)
    require(sizes.keys() <= set(allowed), nest, f"'{name}' may only name the loops {allowed}")
    require(all(size > 0 for size in sizes.values()), nest, f"'{name}' has a size below 1")
