"""What each value of a running schedule stands for.

A handle is a list of payload ops or values, and a parameter a list of ints or other attributes.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ... import limits
from ...autoschedule import DefaultSchedule
from ...dialects.transform.declaring import HANDLE, VALUE_HANDLE, op_name_of
from ...errors import CompileError, Location, render_diagnostic
from ...ir import Operation, Value

# Runs a pass, given by name and options as on the command line, on an op.
RunPass = Callable[[Operation, str, str], None]


class PassError(Exception):
    """There is no such pass, or it does not take these options or this op."""


class Silenceable(CompileError):
    """A transform op did not apply, and the payload is still valid. Other errors are definite."""

    def __init__(self, op: Operation, message: str, payload: Operation | None = None) -> None:
        notes = [("when applied to this op", payload.loc)] if payload else []
        super().__init__(f"'{op.name}' op {message}", op.loc, notes)


def check_length(op: Operation, entries: int) -> None:
    if entries > limits.HANDLE_ENTRIES:
        raise op.error(f"makes a list of {entries}, over the limit of {limits.HANDLE_ENTRIES}")


class State:
    def __init__(
        self, root: Operation, run_pass: RunPass, is_strict: bool, default: DefaultSchedule | None
    ) -> None:
        self.root = root
        self.run_pass = run_pass
        self.default = default  # If the schedule runs as part of the whole pipeline.
        self.is_strict = is_strict  # Whether what MLIR only warns of is a failure.
        self.tilings: set[Operation] = set()  # Loops that sweep the tensors that they carry.
        self.active: set[Operation] = set()  # The named sequences that are running.
        self._lists: dict[Value, tuple[list[Any], int]] = {}
        # Consumption is recorded on the payload, with a time, and checked when a handle is used.
        self._consumers: dict[Operation | Value, tuple[Operation, int]] = {}
        self._time = 0
        self._warnings: set[tuple[Operation, str]] = set()
        self._labelled: set[Operation] = set()

    def get(self, handle: Value) -> list[Any]:
        entries, _ = self._lists[handle]
        if any(isinstance(entry, Operation) and self.is_erased(entry) for entry in entries):
            entries[:] = self._follow_replacements(entries)
        return list(entries)

    def peek(self, handle: Value) -> Sequence[Any]:
        """The list as it was bound or last asked for, in constant time."""
        return self._lists[handle][0]

    def one(self, op: Operation, handle: Value) -> Any:
        entries = self.get(handle)
        if len(entries) != 1:
            raise Silenceable(op, f"requires exactly one payload op, but got {len(entries)}")
        return entries[0]

    def bind(self, handle: Value, entries: Iterable[Any], op: Operation) -> None:
        entries, name = list(entries), op_name_of(handle.type)
        check_length(op, len(entries))
        kind = HANDLE.accepts(handle.type), VALUE_HANDLE.accepts(handle.type)
        for entry in entries:
            if (isinstance(entry, Operation), isinstance(entry, Value)) != kind:
                raise op.error(f"gets a list that a '{handle.type}' cannot hold")
            if isinstance(entry, Operation):
                if name not in (None, entry.name):
                    raise Silenceable(op, f"expected '{name}', but got '{entry.name}'", entry)
                self._label(entry)
        self._lists[handle] = entries, self._time

    def warn(self, op: Operation, message: str) -> None:
        """Once, however often the op runs."""
        if (op, message) not in self._warnings:
            self._warnings.add((op, message))
            text = render_diagnostic("warning", f"'{op.name}' op {message}", op.loc)
            print(text, file=sys.stderr)

    def is_erased(self, op: Operation) -> bool:
        return op.parent is None and op is not self.root

    def consume(self, handle: Value, consumer: Operation) -> None:
        """From now on no existing handle to these ops, or to anything in them, may be used."""
        self._time += 1
        entries = self.get(handle)
        if len(set(entries)) < len(entries):
            raise Silenceable(consumer, "consumes a handle that holds a payload op more than once")
        self._consumers[handle] = consumer, self._time
        self.tilings.difference_update(entries)
        for entry in entries:
            for inner in entry.walk() if isinstance(entry, Operation) else [entry]:
                self._consumers[inner] = consumer, self._time

    def check_usable(self, handle: Value, user: Operation) -> None:
        entries, bound = self._lists[handle]
        owners = [v.op or v.block.parent_op for v in entries if isinstance(v, Value)]
        for subject in (handle, *entries, *filter(None, owners)):
            consumer, time = self._consumers.get(subject, (user, 0))
            if time > bound:
                raise CompileError(
                    f"'{user.name}' op uses a handle invalidated by a previously executed "
                    "transform op",
                    user.loc,
                    [("its payload was consumed here", consumer.loc)],
                )

    def _label(self, op: Operation) -> None:
        """A rewrite gives the new op the old one's location object, so make that unique."""
        if op not in self._labelled and op.loc is not None:
            op.loc = Location(op.loc.source, op.loc.offset, op.loc.attribute)
            self._labelled.add(op)

    def _follow_replacements(self, entries: list[Operation]) -> list[Operation]:
        """Put for each erased op the one of its name that replaced it, or nothing."""
        ops = self.root.walk()
        heirs: dict[object, Operation] = {(op.name, op.loc): op for op in ops if op.loc}
        found = [heirs.get((op.name, op.loc)) if self.is_erased(op) else op for op in entries]
        self.tilings.update(new for old, new in zip(entries, found) if new and old in self.tilings)
        self._labelled.update(op for op in found if op is not None)
        return [op for op in found if op is not None]
