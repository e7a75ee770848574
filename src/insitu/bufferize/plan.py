"""What the analysis decides and the rewrite carries out: where tensors live, and the copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..analysis import parts
from ..analysis.parts import SOMEWHERE, WHOLE, Path
from ..ir import BaseMemRefType, Operation, Use, Value
from .effects import Effects
from .liveness import PendingRead
from .scope import Kind

READ_ONLY_ARGUMENT = "it is a read-only argument"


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

    @property
    def is_parameter(self) -> bool:
        return self.born < 0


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

    def views(self) -> Sequence[Place]:
        """Itself, and, for a pointer, the real places that it may be."""
        return (self,) if self.buffer.targets is None else (self, *self.storage())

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


class Reason(NamedTuple):
    """Why an operand's buffer cannot serve: it holds `value`, which `read` still needs."""

    text: str
    value: Value | None = None
    read: PendingRead | None = None


class Copy(NamedTuple):
    """An operand gets a new buffer of the dense `type`."""

    type: BaseMemRefType
    contents: bool
    reason: Reason


class Plan:
    def __init__(self, kinds: dict[Operation, Kind], effects: dict[Operation, Effects]) -> None:
        self.kinds = kinds
        self.effects = effects
        self.types: dict[Value, BaseMemRefType] = {}
        self.places: dict[Value, Place] = {}
        self.copies: dict[Use, Copy] = {}
        self.foreign: set[Value] = set()  # Made by ops that stay on tensors.
        self.snapshots: set[Operation] = set()  # Each to_tensor whose memref changes too soon.
        self.in_position: set[Operation] = set()  # Insertions whose source is already there.
        self.shifts: dict[Operation, tuple[int, int]] = {}  # Those that overlap it: `parts.shift`.
        self.staying: set[Value] = set()  # Loop arguments that keep one buffer on every trip.
        self.rotating: set[Value] = set()  # The other loop arguments, and their results.
        self.copied_back: set[Use] = set()  # Yields that are copied into the argument's buffer.
