"""Shows on a terminal how far a long compilation has come.

    with progress.display("Reading"):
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
_MOST_STAGES = 12  # Several attempts would outgrow the screen, and hide the stage that runs.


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
        self._live.console.show_cursor()  # Native code may end the process with no cleanup.

    def _render(self) -> RenderableType:
        from rich.spinner import Spinner
        from rich.table import Table

        stages, now = self.stages[-_MOST_STAGES:], time.monotonic()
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
def display(first_stage: str | None = None) -> Iterator[None]:
    with _on_the_terminal():
        if first_stage is not None:
            stage(first_stage)
        yield


@contextmanager
def _on_the_terminal() -> Iterator[None]:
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
    shown = _current.get()
    if shown is not None and not (shown.stages and shown.stages[-1][0] == name):
        shown.stages.append((name, time.monotonic()))
