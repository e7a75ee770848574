"""What the analysis decides and the rewrite carries out."""

from __future__ import annotations

from typing import NamedTuple

from ..ir import BaseMemRefType, Operation, Use, Value
from .effects import Effects
from .liveness import PendingRead
from .places import Place
from .scope import Kind

READ_ONLY_ARGUMENT = "it is a read-only argument"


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
        self.staying: set[Value] = set()  # Loop arguments that keep one buffer on every trip.
        self.rotating: set[Value] = set()  # The other loop arguments, and their results.
        self.copied_back: set[Use] = set()  # Yields that are copied into the argument's buffer.
