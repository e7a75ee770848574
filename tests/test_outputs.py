"""A full disk or a kill leaves no half-written file, and no header beside another build's object."""

import errno
import itertools
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.survival import in_a_child

import insitu
from insitu.cli import opt
from insitu.cli.main import main
from insitu.outputs import write_all

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

NAMES = ["m.bin", "m.o", "m.h"]
TEXT = f"""func.func @main(%x: tensor<99xi32>) -> tensor<99xi32> {{
  %w = arith.constant dense<{list(range(99))}> : tensor<99xi32>
  %y = arith.muli %x, %w : tensor<99xi32>
  return %y : tensor<99xi32>
}}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(mark):
    return dict.fromkeys(NAMES, mark)


def found(pattern="*"):
    return {path.name: path.read_bytes() for path in Path().glob(pattern) if path.is_file()}


def failing_at(step, fail):
    """In place of `os.replace`."""
    steps, replace = itertools.count(), os.replace
    return lambda *paths: fail() if next(steps) == step else replace(*paths)


@pytest.mark.parametrize("step", range(2 * len(NAMES)))
def test_a_kill_between_renames(step):
    def killed():
        os.replace = failing_at(step, lambda: os._exit(9))
        write_all(build(b"new"))

    write_all(build(b"old"))
    assert in_a_child(killed) == "crash: status 9"
    left = found("m.*")
    assert len(set(left.values())) <= 1 and ("m.h" not in left or len(left) == len(NAMES))
    write_all(build(b"next"))
    assert found() == build(b"next")


def test_a_kill_while_writing():
    def pieces():
        yield bytes(100_000)
        os.kill(os.getpid(), signal.SIGKILL)

    write_all(build(b"old"))
    assert in_a_child(lambda: write_all(build(b"new") | {"m.o": pieces()}))
    assert found("m.*") == build(b"old")
    write_all(build(b"next"))
    assert found() == build(b"next")


@pytest.mark.parametrize("step", range(2 * len(NAMES)))
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_renames_are_undone(step, error, monkeypatch):
    def fail():
        raise error

    write_all(build(b"old"))
    monkeypatch.setattr(os, "replace", failing_at(step, fail))
    with pytest.raises((insitu.InputError, KeyboardInterrupt)):
        write_all(build(b"new"))
    assert found() == build(b"old")


def test_builds_of_one_output_take_turns():
    start = threading.Barrier(4)

    def write(mark):
        start.wait()
        write_all(build(bytes([mark]) * 1000))

    with ThreadPoolExecutor(4) as builders:
        for _ in range(20):
            list(builders.map(write, range(4)))
            assert found() in [build(bytes([mark]) * 1000) for mark in range(4)]


@pytest.mark.parametrize(
    "command",
    [
        "compile -o m.o --weights m.bin",
        "compile -o m.so",
        "import -o m.o",
        "explain --no-remedies --html m.o",
        "run --random-inputs --interpret --output m.o",
        "-o m.o",
    ],
)
def test_a_full_disk_changes_no_file(command, capfd):
    def on_a_full_disk():
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
        return (opt.run if command[0] == "-" else main)([*command.split(), "m.mlir"])

    write_all(before := build(b"old") | {"m.mlir": TEXT.encode(), "m.so": b"old"})
    assert in_a_child(on_a_full_disk) == 1
    assert found() == before and "error: cannot write" in capfd.readouterr().err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="the system has no /dev/full")
@pytest.mark.parametrize("command", ["explain --json --no-remedies", "import -o -"])
def test_standard_output_on_a_full_disk(command):
    with open("/dev/full", "w") as full:
        words = [sys.executable, "-m", "insitu", *command.split(), "-"]
        done = subprocess.run(words, input=TEXT, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.endswith("No space left on device\n")
    assert done.stderr.count("\n") == 1 and "internal" not in done.stderr


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_cache_on_a_full_disk(is_killed, tmp_path):
    def square():
        return insitu.compile(TEXT, cache=tmp_path, threads=1)(np.arange(99, dtype="i"))[0][-1]

    def on_a_full_disk():
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
        return square()

    assert in_a_child(on_a_full_disk) == ("crash: SIGXFSZ" if is_killed else 98 * 98)
    assert not found("*.insitu") and len(found()) == is_killed
    assert square() == square() == 98 * 98
