"""Instructions, flash and RAM on emulated microcontrollers.

python benchmarks/boards.py [NAME | FILE.tflite]... [--target NAME]... [--optimize memory]

A name is a single int8 layer with random weights, or the keyword spotter of examples/firmware.
Arguments and results lie in the arena. The counts do not depend on the machine or its load.
"""

import argparse
import contextlib
import io
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import insitu
from insitu.cli.main import main as command

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/firmware"))
import make_model

TARGETS = ("cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc")


def _dense(writer: make_model.Writer, x: np.ndarray) -> None:
    weights = make_model.random.normal(0, 1, (256, x.shape[1]))
    constants = writer.parameters("dense", weights, np.ones(len(weights)))
    result = writer.activation("y", x @ weights.T)
    writer.layer("FULLY_CONNECTED", constants, result, "FullyConnected")


def _add(writer: make_model.Writer, x: np.ndarray) -> None:
    other = make_model.random.normal(0, 1, x[:1].shape)
    scale = np.abs(other).max() / 127
    constant = writer.tensor("other", other.shape, "int8", scale, data=other / scale)
    writer.layer("ADD", [constant], writer.activation("y", x + other), "Add")


def _pool(writer: make_model.Writer, x: np.ndarray, op: str) -> None:
    result = writer.activation("y", x[:, ::2, ::2], (writer.scale, writer.zero))
    window = {"FilterHeight": 3, "FilterWidth": 3, "StrideH": 2, "StrideW": 2}
    writer.layer(op, [], result, "Pool2D", Padding=make_model.SAME, **window)


def _softmax(writer: make_model.Writer, x: np.ndarray) -> None:
    writer.layer("SOFTMAX", [], writer.activation("y", x, (1 / 256, -128)), "Softmax", Beta=1.0)


def _convolve(writer: make_model.Writer, x: np.ndarray, **options: object) -> None:
    make_model.convolve(writer, "y", x, **options)


# The shape of the input, the multiply-adds or else the elements, and the layer.
LAYERS = {
    "3x3": ((16, 16, 32), 16 * 16 * 64 * 9 * 32, partial(_convolve, shape=(3, 3))),
    "pointwise": ((12, 12, 64), 12 * 12 * 64 * 64, partial(_convolve, shape=(1, 1))),
    "stem": ((32, 32, 3), 16 * 16 * 64 * 27, partial(_convolve, shape=(3, 3), stride=2)),
    "depthwise": ((12, 12, 64), 12 * 12 * 64 * 9, partial(_convolve, shape=(3, 3), is_depthwise=1)),
    "dense": ((256,), 256 * 256, _dense),
    "add": ((12, 12, 64), 12 * 12 * 64, _add),
    "max_pool": ((12, 12, 64), 6 * 6 * 64 * 9, partial(_pool, op="MAX_POOL_2D")),
    "average_pool": ((12, 12, 64), 6 * 6 * 64 * 9, partial(_pool, op="AVERAGE_POOL_2D")),
    "softmax": ((256,), 256, _softmax),
}


def model(name: str, folder: Path) -> Path:
    if name == "spotter":
        make_model.main(folder)
        return folder / "spotter.tflite"
    if name not in LAYERS:
        return Path(name)
    shape, _, add_layer = LAYERS[name]
    x = make_model.random.normal(0, 1, (4, *shape))
    add_layer(writer := make_model.Writer(x), x)
    (path := folder / f"{name}.tflite").write_bytes(writer.finish())
    return path


def measure(path: Path, target: str, optimize: str, folder: Path) -> dict[str, int]:
    flags = ["--target", target, "--optimize", optimize, "--io-in-arena"]
    with (
        contextlib.redirect_stdout(printed := io.StringIO()),
        contextlib.redirect_stderr(printed),
    ):
        status = command(["compile", str(path), *flags, "-o", str(folder / "model.o")])
    if status:
        sys.exit(printed.getvalue())
    sizes = re.findall(r"(RAM|flash|code) +([\d,]*\d)", printed.getvalue())
    program = insitu.compile(path, target=target, optimize=optimize)
    random = np.random.default_rng(0)
    arguments = [random.integers(0, 128, port.shape).astype(port.dtype) for port in program.inputs]
    found = {name: int(size.replace(",", "")) for name, size in sizes}
    return {"instructions": program.count_instructions(*arguments), **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=[*LAYERS, "spotter"])
    parser.add_argument("--target", action="append")
    parser.add_argument("--optimize", choices=["speed", "memory"], default="speed")
    options = parser.parse_args()
    print("| Model | Target | Instructions | For each step | Flash | Of it, code | RAM |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            path = model(name, Path(folder))
            for target in options.target or TARGETS:
                found = measure(path, target, options.optimize, Path(folder))
                each = f"{found['instructions'] / LAYERS[name][1]:.2f}" if name in LAYERS else ""
                sizes = " | ".join(f"{found[key]:,}" for key in ("flash", "code", "RAM"))
                row = f"| {path.stem} | {target} | {found['instructions']:,} | {each} | {sizes} |"
                print(row, flush=True)


if __name__ == "__main__":
    main()
