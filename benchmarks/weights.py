"""The peak memory and the time of compiling a model that is nearly all weights.

    python benchmarks/weights.py [--megabytes 100] [--only WAY]...

Each way runs in a process of its own, and checks the program's result. The peak is that of the
whole process, with the model's own arrays. The bound is 2.5 times the weights plus 500 MB.
"""

import argparse
import ctypes
import mmap
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import insitu
from insitu.errors import Source
from insitu.importers.model import MlirText

ROWS = 8
WAYS = ("model", "cached", "jit", "resource", "hex", "object", "library", "apart")


def layers(megabytes):
    """Square matrices of at most 64 MiB, made one at a time."""
    side = 4096 if megabytes > 500 else 1024
    base = np.random.default_rng(0).random(side * (side + 1), np.float32)
    base -= 0.5
    base *= (12 / side) ** 0.5
    count = round(megabytes * 1e6 / (4 * side * side))
    return side, count, lambda i: base[i : i + side * side].reshape(side, side).copy()


def text_in_pieces(side, count, constant):
    row = f"tensor<{ROWS}x{side}xf32>"
    square = f"tensor<{side}x{side}xf32>"
    yield f"func.func @main(%x0: {row}) -> {row} {{\n"
    for i in range(count):
        yield f"  %w{i} = stablehlo.constant {constant(i)} : {square}\n"
        yield f"  %x{i + 1} = stablehlo.dot %x{i}, %w{i} : ({row}, {square}) -> {row}\n"
    yield f"  return %x{count} : {row}\n}}\n"


def write_mlir(path, way, side, count, layer):
    def digits(i):
        return layer(i).data.hex()

    with open(path, "w") as file:
        if way == "hex":
            file.writelines(text_in_pieces(side, count, lambda i: f'dense<"0x{digits(i)}">'))
            return
        file.writelines(text_in_pieces(side, count, "dense_resource<w{}>".format))
        file.write("{-# dialect_resources: { builtin: {\n")
        file.writelines(f'{"," * (i > 0)} w{i}: "0x40000000{digits(i)}"\n' for i in range(count))
        file.write("} } #-}\n")


def from_c(library, weights, x):
    arena, result = mmap.mmap(-1, 1 << 26), np.empty_like(x)
    buffers = [x, result, np.frombuffer(arena, np.uint8)]
    if weights:
        buffers.insert(0, np.memmap(weights, mode="r"))
    assert ctypes.CDLL(library).net(*(ctypes.c_void_p(b.ctypes.data) for b in buffers)) == 0
    return result


def measure(way, megabytes, folder):
    side, count, layer = layers(megabytes)
    x = np.random.default_rng(1).random((ROWS, side), np.float32)
    if way in ("resource", "hex"):
        write_mlir(source := folder / "net.mlir", way, side, count, layer)
    else:
        arrays = [layer(i) for i in range(count)]
        text = "".join(text_in_pieces(side, count, "dense_resource<w{}>".format))
        source = MlirText(Source(text), {f"w{i}": a.data.cast("B") for i, a in enumerate(arrays)})
    library, apart = folder / "net.so", folder / "net.weights" if way == "apart" else None
    start = time.perf_counter()
    if way == "jit":
        import jax.numpy as jnp

        def network(x):
            for array in arrays:
                x = jnp.matmul(x, array)
            return x

        found = insitu.jit(network, cache=False)(x)
    else:
        program = insitu.compile(source, cache=way in ("model", "cached") and folder)
        found = program(x)[0]
        if way in ("object", "library", "apart"):
            program.save(folder / "net.o" if way == "object" else library, weights=apart)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )
    if way == "object":
        subprocess.run(["cc", "-shared", folder / "net.o", "-o", library], check=True)
    if way in ("object", "library", "apart"):
        found = from_c(library, apart, x)
    for i in range(count):
        x = x @ layer(i)
    np.testing.assert_allclose(found, x, atol=1e-3 * np.abs(x).max())
    size = count * side * side * 4 / 1e6
    bound = 2.5 * size + 500
    print(f"{way:10}{size:9.0f}{peak:9.0f}{bound:9.0f}{seconds:9.1f}", flush=True)
    return peak <= bound


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--only", action="append", choices=WAYS, help="'cached' follows 'model'.")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.folder:
        return not measure(given.only[0], given.megabytes, given.folder)
    print("way        MB: weights  peak    bound  seconds", flush=True)
    environment = os.environ | {"INSITU_CACHE_BYTES": str(1 << 40)}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, f"--megabytes={given.megabytes}", "--folder", folder]
        ways = given.only or WAYS
        return max(subprocess.call([*command, "--only", way], env=environment) for way in ways)


if __name__ == "__main__":
    sys.exit(main())
