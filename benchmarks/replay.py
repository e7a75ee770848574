"""Prints a digest of the LLVM IR of each program, for several targets and options.

python benchmarks/replay.py [FILE]... [--target TARGET]...

A file is MLIR, or Python that defines JAX `WORKLOADS`, as the default `workloads.py` does. Nothing
is cached or run. A change that keeps the generated code keeps every line: put the `src` of each
revision on PYTHONPATH in turn, and compare.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measuring import WORKLOADS_FILE, models_in

from insitu import InsituError
from insitu.cli.compile import compile as command

_TARGETS = ["x86-64-v3", "x86-64-v4", "neon", "sve", "sme", "rvv"]
_OPTIONS = ["--optimize speed --threads 2", "--optimize memory"]


def programs(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.suffix != ".py":
        yield str(path), path.read_bytes()
        return
    import jax

    for name, model in models_in(path).items():
        function, arguments = model()
        yield name, jax.jit(function, keep_unused=True).lower(*arguments).as_text().encode()


def digest(text: bytes, flags: list[str]) -> str:
    # The code has the name of its source in messages, so that name is always the same.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("model.mlir").write_bytes(text)
        try:
            command(["model.mlir", "-o", "model.ll", *flags], standalone_mode=False)
        except InsituError as error:
            return f"refused: {error.message}"
        return hashlib.sha256(Path("model.ll").read_bytes()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--target", action="append", help=f"by default {', '.join(_TARGETS)}")
    options = parser.parse_args()
    for path in options.files or [WORKLOADS_FILE]:
        for name, text in programs(path):
            for target, rest in itertools.product(options.target or _TARGETS, _OPTIONS):
                flags = f"--target {target} {rest}"
                print(f"{name} {flags}: {digest(text, flags.split())}", flush=True)


if __name__ == "__main__":
    main()
