"""Shows on a terminal how far a long compilation has come.

    with progress.display():
        progress.stage("Parsing")

Nothing is shown, and `rich` is not imported, unless standard error is a terminal and the work has
taken a second. The display leaves no trace.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_SECONDS_UNSHOWN = 1.0


class _Display:
    def __init__(self) -> None:
        self.stages: list[tuple[str, float]] = []  # Each with the time at which it began.
        self._live: Live | None = None
        self._timer = threading.Timer(_SECONDS_UNSHOWN, self._show)
        self._timer.start()

    def _show(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(
            console=Console(stderr=True),
            get_renderable=self._render,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start(refresh=True)

    def _render(self) -> RenderableType:
        from rich.spinner import Spinner
        from rich.table import Table

        stages, now = list(self.stages), time.monotonic()
        ends = [start for _, start in stages[1:]]
        table = Table.grid(padding=(0, 1))
        for (name, start), end in zip(stages, ends):
            table.add_row("[green]✓", name, f"{end - start:5.1f} s", style="dim")
        for name, start in stages[-1:]:
            spinner = Spinner("dots")
            spinner.start_time = start
            table.add_row(spinner.render(now), name, f"{now - start:5.1f} s")
        return table

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._live is not None:
            self._live.stop()


_current: ContextVar[_Display | None] = ContextVar("display", default=None)
_terminal = threading.Lock()  # One display at a time: inner ones and other threads' yield to it.


@contextmanager
def display() -> Iterator[None]:
    if not _is_terminal() or not _terminal.acquire(blocking=False):
        yield
        return
    shown = _Display()
    token = _current.set(shown)
    try:
        yield
    finally:
        _current.reset(token)
        _terminal.release()
        shown.close()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # It is None, or closed.
        return False


def stage(name: str) -> None:
    """The last stage has ended, and this one begins."""
    if (shown := _current.get()) is not None:
        shown.stages.append((name, time.monotonic()))
