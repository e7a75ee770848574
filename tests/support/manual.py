"""Reads the fenced blocks of the manual, and follows a page as a reader would.

CONTRIBUTING.md says what the words after a fence mean.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from insitu.cli import main, opt

from .tools import require, require_hub, require_module

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCED = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
_MODULES = ("jax", "onnx", "tflite", "tflite_micro", "torch")
_OUR_COMMANDS = {"insitu": main.main, "insitu-opt": opt.run}
_FOR_A_SHELL = re.compile(r"[|&;<>$*`]")


class Block(NamedTuple):
    language: str
    text: str
    line: int = 0
    file: str | None = None
    needs: str = ""
    skip: bool = False
    job: bool = False


def blocks(page):
    text = (ROOT / page).read_text()
    for found in _FENCED.finditer(text):
        language, *words = found[2].split() or [""]
        marks = {key: value or True for key, _, value in (word.partition("=") for word in words)}
        body = re.sub(f"(?m)^{found[1]}", "", found[3])
        yield Block(language, body, text.count("\n", 0, found.start()) + 1, **marks)


def texts(page, language):
    return [block.text for block in blocks(page) if block.language == language]


class Reader:
    """Works in the current folder, which starts with `examples/` and a `model.mlir`."""

    def __init__(self, capfd):
        self._capfd, self._names = capfd, {"__name__": "manual"}
        shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("build"))
        shutil.copy("examples/classifier.mlir", "model.mlir")

    def follow(self, block):
        if block.skip or block.job:
            return
        for name in filter(None, block.needs.split(",")):
            if name == "hub":
                require_hub()
            else:
                (require_module if name in _MODULES else require)(name)
        if block.language == "diff":
            self._edit(Path(block.file), block.text.splitlines(keepends=True))
        elif block.file:
            Path(block.file).write_text(block.text)
        elif block.language == "python":
            exec(block.text, self._names)
        elif block.language == "sh":
            for command in block.text.replace("\\\n", " ").splitlines():
                self.run(command)
        elif block.language == "console":
            for exchange in re.split(r"(?m)^\$ ", block.text)[1:]:
                command, _, shown = exchange.partition("\n")
                printed = self.run(command)
                fits = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
                assert fits, f"{command} printed\n{printed}"

    def run(self, command):
        """What the command prints: standard output, then standard error. It has to succeed."""
        self._capfd.readouterr()
        program, *words = shlex.split(command, comments=True) or [""]
        is_edited = Path("src").exists()
        if program in _OUR_COMMANDS and not is_edited and not _FOR_A_SHELL.search(command):
            status = _OUR_COMMANDS[program](words)  # Spares starting Python again.
        else:
            paths = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
            if is_edited:
                folders = [os.path.abspath("src"), os.environ.get("PYTHONPATH")]
                paths["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
            shell = ["bash", "-o", "pipefail", "-c", command]
            status = subprocess.run(shell, env=os.environ | paths, check=False).returncode
        printed = "".join(self._capfd.readouterr())
        assert status == 0, f"{command} failed:\n{printed}"
        return printed

    def _edit(self, path, lines):
        """In a copy of the project. Added lines with no context go at the end of the file."""
        if not Path("src").exists():
            for folder in ("src", "docs", "tests"):
                shutil.copytree(ROOT / folder, folder)
            shutil.copy(ROOT / "pyproject.toml", ".")
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        text = path.read_text()
        assert not old or text.count(old) == 1, f"{path} does not have this once:\n{old}"
        path.write_text(text.replace(old, new) if old else text + new)
