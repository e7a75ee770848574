"""Where tensors live: buffers, parts of them, and what each buffer still has to hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..analysis import parts
from ..analysis.parts import SOMEWHERE, WHOLE, Path
from ..ir import Operation, Value


class Buffer:
    """Storage that no other Buffer shares, or, if it has `targets`, a pointer to one of those."""

    __slots__ = (
        "born",
        "carried",
        "dense",
        "depth",
        "fixed",
        "loans",
        "origin",
        "parameters",
        "refusal",
        "targets",
        "tenants",
    )

    def __init__(self, origin: Value | None, born: int, depth: int, dense: bool = True) -> None:
        self.origin = origin
        self.born = born  # Its position in the function.
        self.depth = depth  # How many parallel regions are around it.
        self.dense = dense
        self.refusal: str | None = None  # Why it may not be written, from now on.
        self.carried = False  # It is the argument of a loop that is still running.
        self.fixed = False  # It cannot be handed over to another value for good.
        self.parameters: frozenset[int] = frozenset()  # The function's arguments that it may be.
        self.targets: Sequence[Place] | None = None
        # The tensors in it that may still be read, each with its path and its own buffer.
        self.tenants: list[tuple[Value, Path, Buffer]] = []
        self.loans: list[tuple[Path, Operation]] = []  # Parts that ops around this point write.


class Place(NamedTuple):
    buffer: Buffer
    path: Path = WHOLE

    def within(self, steps: Path) -> Place:
        return Place(self.buffer, parts.extend(self.path, steps)) if steps else self

    def is_same(self, other: Place) -> bool:
        return self.buffer is other.buffer and parts.same(self.path, other.path)

    def storage(self) -> Sequence[Place]:
        """The real places that it may be."""
        targets = self.buffer.targets
        if targets is None:
            return (self,)
        return [target.within(self.path) for target in targets]

    def views(self) -> Iterator[Place]:
        """Itself, and, for a pointer, the real places that it may be."""
        yield self
        if self.buffer.targets is not None:
            yield from self.storage()

    def may_overlap(self, other: Place) -> bool:
        if self.buffer is other.buffer:
            return parts.may_overlap(self.path, other.path)
        return any(
            mine.buffer is theirs.buffer and parts.may_overlap(mine.path, theirs.path)
            for mine in self.storage()
            for theirs in other.storage()
        )


def distinct_storage(places: Sequence[Place]) -> list[Place]:
    """One entry for each real buffer."""
    paths: dict[Buffer, Path] = {}
    for place in places:
        for buffer, path in place.storage():
            paths[buffer] = path if paths.get(buffer, path) == path else SOMEWHERE
    return [Place(*entry) for entry in paths.items()]
