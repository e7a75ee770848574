"""Where tensors live: buffers, parts of them, and what each buffer still has to hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..analysis import parts
from ..analysis.parts import SOMEWHERE, WHOLE, Path
from ..ir import Value


@dataclass(slots=True, eq=False)
class Buffer:
    """Storage that no other Buffer shares, or, if it has `targets`, a pointer to one of those."""

    origin: Value | None
    born: int  # Its position in the function.
    depth: int  # How many parallel regions are around it.
    dense: bool = True
    refusal: str | None = None  # Why it may not be written, from now on.
    carried: bool = False  # It is the argument of a loop that is still running.
    fixed: bool = False  # It cannot be handed over to another value for good.
    parameters: frozenset[int] = frozenset()  # The function's arguments that it may be.
    targets: Sequence[Place] | None = None
    # The tensors in it that may still be read, each with its path and its own buffer.
    live_values: list[tuple[Value, Path, Buffer]] = field(default_factory=list)
    open_updates: list[Path] = field(default_factory=list)  # By the ops around this point.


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
