"""How long a search may go on."""

from __future__ import annotations

import math
import time


class Budget:
    """Steps give the same plan on every machine. Seconds only cut the same steps short."""

    def __init__(self, steps: float = math.inf, seconds: float | None = None) -> None:
        self._left = steps
        self._deadline = None if seconds is None else time.monotonic() + seconds

    @property
    def is_spent(self) -> bool:
        is_late = self._deadline is not None and time.monotonic() >= self._deadline
        return self._left <= 0 or is_late

    def spend(self, steps: int = 1) -> bool:
        """Take these steps, unless the budget is spent already."""
        if self.is_spent:
            return False
        self._left -= steps
        return True
