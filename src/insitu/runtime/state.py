"""What a program keeps between calls."""

from __future__ import annotations

import threading

import numpy as np

from ..backend.lowered import StateLayout
from .jit import TakesTurns, Unusable
from .memory import aligned_bytes, fill


class State(TakesTurns):
    """The state of one stream. Make one with `Program.new_state`. Calls on it take turns."""

    when_torn = "this process was forked during a call on this state; reset it, or use another"

    def __init__(self, layout: StateLayout) -> None:
        super().__init__(is_written=bool(layout.size))
        self.layout, self.memory = layout, aligned_bytes(layout.size)
        self._initialize()

    @property
    def nbytes(self) -> int:
        return self.layout.size

    def reset(self) -> None:
        """Give each variable its initial value."""
        if isinstance(self.call_lock, Unusable):
            self.call_lock = threading.RLock()
        with self.call_lock:
            self.memory.fill(0)
            self._initialize()

    def _initialize(self) -> None:
        """From zeros, whose pages the system provides only once they are used."""
        for variable in self.layout.variables:
            place = self.memory[variable.offset : variable.offset + variable.size]
            fill(place, np.frombuffer(variable.initial, np.uint8))

    def copy(self) -> State:
        """Another state, which goes on from where this one is."""
        other = State(self.layout)
        with self.call_lock:
            other.memory[:] = self.memory
        return other

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> State:
        return self.copy()

    def __reduce__(self) -> str:
        raise TypeError("a state cannot be pickled: it belongs to a program in this process")

    def __repr__(self) -> str:
        return f"<insitu.State of {self.nbytes} bytes>"
