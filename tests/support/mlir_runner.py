"""Runs what `insitu-opt` converts to the LLVM dialect under MLIR's own runner."""

import re
import subprocess
from pathlib import Path

from insitu.pipeline.passes.manager import in_running_order, read_pipeline, run_step
from insitu.syntax import parse_module

from .tools import require


def converted(text, *flags):
    module = parse_module(text)
    steps = in_running_order(read_pipeline(",".join([*flags, "convert-to-llvm"])))
    return [run_step(module, step) for step in steps][-1]


def through(tool, text, *flags):
    done = subprocess.run([require(tool), *flags], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without_addresses(printed):
    return re.sub(r"base@ = \w+", "base@", printed)


def printed_by_runner(text):
    folder = Path(require("mlir-runner-22")).resolve().parent.parent / "lib"
    flags = [f"--shared-libs={folder}/libmlir_{kind}runner_utils.so" for kind in ("", "c_")]
    return without_addresses(through("mlir-runner-22", text, "--entry-point-result=void", *flags))
