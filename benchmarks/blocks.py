"""Stages of image networks on one core, beside ONNX Runtime and OpenVINO.

python benchmarks/blocks.py [BLOCK...] [--types f32 int8 torch] [--keep DIR]

Needs torch, onnx, onnxscript, onnxruntime and openvino. The type `torch` compiles the module
itself, in f32. It prints a row of a table for each case. "Moves" is the share of our time in
kernels that compute nothing. It exits with 1 if an error is too large, as `networks.py` does.
"""

import argparse
import itertools
import sys
import tempfile
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from block_models import BLOCKS, block
from measuring import best_seconds, in_a_new_process, pin
from onnx_peers import TYPES, files_of, prepared, request_of, session_of

import insitu

_TYPES = [*TYPES, "torch"]
_COLUMNS = ["Block", "Type", "insitu, ms", "ONNX Runtime, ms", "OpenVINO, ms"]
_COLUMNS += ["Over the faster peer", "Moves", "Arena, KiB"]


def model(name: str) -> tuple[Any, Any]:
    module, x = block(name)
    return prepared(module, x), x


def measure(name: str, files: dict[str, Path], type: str, has_openvino: bool) -> bool:
    pin(1)
    (module, image), path = model(name), files.get(type, files["f32"])
    x, wanted, session = image.numpy(), module(image).numpy(), session_of(path, 1)
    if type == "torch":
        program = insitu.from_torch(module, image, threads=1).program
    else:
        program = insitu.compile(path, threads=1)
    found = program(x)
    calls = [lambda: program(x, out=found), lambda: session.run(None, {"x": x})]
    if has_openvino:
        calls.append(partial(request_of(path, 1).infer, [x], share_inputs=True))
    ours, theirs = (
        np.linalg.norm(call()[0] - wanted) / np.linalg.norm(wanted) for call in calls[:2]
    )
    times, kernels = best_seconds(*calls), program.profile(x).kernels
    moves = sum(kernel.share for kernel in kernels if kernel.bytes and not kernel.operations)
    cells = [name, type, *(f"{seconds * 1e3:.2f}" for seconds in times)]
    cells += ["crashes"] * (not has_openvino)
    cells += [f"{min(times[1:]) / times[0]:.2f}x", f"{moves:.0%}", str(program.arena_bytes >> 10)]
    print("|", " | ".join(cells), "|", flush=True)
    return bool(ours <= (1.3 * theirs if type == "int8" else 1e-4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("blocks", nargs="*", metavar="BLOCK", help=", ".join(BLOCKS))
    parser.add_argument("--types", nargs="+", choices=_TYPES, default=_TYPES)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models here, to reuse")
    options, passed = parser.parse_args(), []
    if unknown := set(options.blocks) - BLOCKS.keys():
        parser.error(f"no block is named {unknown.pop()}")
    print("|", " | ".join(_COLUMNS), "|")
    print("|---|---" + "|--:" * (len(_COLUMNS) - 2) + "|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name, type in itertools.product(options.blocks or BLOCKS, options.types):
            files = files_of(f"{name}_block", partial(model, name), folder, options.types)
            try:
                passed.append(in_a_new_process(measure, name, files, type, True))
            except BrokenExecutor:  # OpenVINO crashes as it compiles DenseNet in int8.
                passed.append(in_a_new_process(measure, name, files, type, False))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
