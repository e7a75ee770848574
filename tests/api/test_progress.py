"""The progress display, and the messages about missing extras."""

import io
import sys
import threading

import pytest

import insitu
from insitu import progress
from insitu.cli.main import main

NOTHING = "func.func @main() { return }"


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.is_drawn = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "Waiting" in text:
            self.is_drawn.set()
        return super().write(text)


def test_a_terminal_shows_the_stages_and_is_restored(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_UNSHOWN", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(insitu.CompileError), progress.display():
        progress.stage("Waiting")
        assert terminal.is_drawn.wait(60)
        insitu.compile(NOTHING)
        insitu.compile("{")
    shown = terminal.getvalue()
    assert "Scheduling" in shown and "Compiling with LLVM" in shown
    assert shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l")  # The cursor is back.


def test_quick_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_UNSHOWN", 600)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    insitu.compile(NOTHING)
    assert not terminal.getvalue()


def test_a_pipe_shows_nothing(monkeypatch, capfd):
    monkeypatch.setattr(progress, "_SECONDS_UNSHOWN", 0)
    insitu.compile(NOTHING)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("package", "call"),
    [("jax", lambda: insitu.jit(abs)), ("torch", lambda: insitu.from_torch(None, ()))],
)
def test_a_missing_extra_says_how_to_get_it(monkeypatch, package, call):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"pip install 'insitu\[{package}\]'"):
        call()


@pytest.mark.parametrize(
    ("command", "last"), [("verify", "Running the compiled code"), ("profile", "Measuring")]
)
def test_a_command_shows_progress_from_reading_to_running(monkeypatch, tmp_path, command, last):
    seen, shown = [], []
    monkeypatch.setattr(progress, "_is_terminal", lambda: True)
    monkeypatch.setattr(progress._Display, "_show", lambda self: None)
    monkeypatch.setattr(progress._Display, "close", lambda self: seen.append(self))
    (path := tmp_path / "nothing.mlir").write_text(NOTHING)
    assert main([command, str(path), *["--seconds=0"] * (command == "profile")]) == 0
    for display in seen:
        display._timer.cancel()
        shown += [name for name, _ in display.stages]
    assert (shown[0], shown[-1]) == ("Reading", last)
