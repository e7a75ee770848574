"""Matrix products through the ordinary pipeline, beside NumPy's OpenBLAS, on one thread.

python benchmarks/matmul.py [SHAPE]... [--type f32|f64] [--at-least RATIO]

A shape is SIZE, MxNxK or BATCHxMxNxK. With ":tn", ":nt" or ":tt" after it, the first, the second
or both inputs are stored transposed. Without shapes, the whole standard set runs.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

# OpenBLAS reads these when NumPy loads it. A pinned core type would hold it to an older kernel.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np

import insitu

_ROUNDS = 7
_SECONDS_FOR_A_ROUND = 0.04
_TYPES = {"f32": np.float32, "f64": np.float64}
STANDARD = """
    32 48 64 96 128 192 256 384 512 768 1024 1536 2048
    63 127 333x101x257 1001x999x1003 49x2048x512 4096x16x512 4096x10x256 16x4096x512 8x1024x1024
    512x512x16 64x64x8192 512:tn 512:nt 512:tt 128x384x1536:nt 4x1024x1024:nt
    12x128x128x32:nt 12x128x32x128 64x24x24x24
    1x512x512 1x4096x4096 512x1x512 4096x1x4096
"""


class Shape(NamedTuple):
    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    layout: str

    @classmethod
    def parse(cls, text: str) -> "Shape":
        numbers, _, layout = text.partition(":")
        sizes = [int(size) for size in numbers.split("x")]
        *batch, m, n, k = sizes * 3 if len(sizes) == 1 else sizes
        if len(batch) > 1 or layout not in ("", "nn", "tn", "nt", "tt"):
            raise ValueError(text)
        return cls(tuple(batch), m, n, k, layout or "nn")

    def __str__(self) -> str:
        sizes = "x".join(map(str, (*self.batch, self.m, self.n, self.k)))
        return f"{sizes}:{self.layout}".removesuffix(":nn")

    def axes(self) -> list[str]:
        """The loops along each operand's axes."""
        stored = [a[:: -1 if how == "t" else 1] for a, how in zip(("mk", "kn"), self.layout)]
        return ["b" * len(self.batch) + loops for loops in (*stored, "mn")]

    def of(self, loops: str) -> tuple[int, ...]:
        return tuple(self.batch[0] if loop == "b" else getattr(self, loop) for loop in loops)


def matmul_text(shape: Shape, element: str = "f32") -> str:
    a, b, c = (f"tensor<{'x'.join(map(str, shape.of(axes)))}x{element}>" for axes in shape.axes())
    loops = ", ".join("b" * len(shape.batch) + "mnk")
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(axes)})>" for axes in shape.axes())
    return f"""
    func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %zeros = arith.constant dense<0.0> : {c}
      %c = linalg.contract indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
      return %c : {c}
    }}"""


def _clock_for(call: Callable[[], object]) -> Callable[[], float]:
    """A long call is timed in the thread's own time, which leaves other processes out."""
    call()
    start = time.thread_time()
    call()
    return time.thread_time if time.thread_time() - start > 2e-3 else time.perf_counter


def best_seconds(*calls: Callable[[], object]) -> list[float]:
    """Each call's best time. The rounds alternate, so that a noisy spell hits all alike."""
    best, clocks = [float("inf")] * len(calls), [_clock_for(call) for call in calls]
    for _ in range(_ROUNDS):
        for position, (call, clock) in enumerate(zip(calls, clocks)):
            deadline = clock() + _SECONDS_FOR_A_ROUND
            while (start := clock()) < deadline:
                call()
                best[position] = min(best[position], clock() - start)
    return best


def measure(shape: Shape, element: str = "f32") -> tuple[float, float]:
    """The seconds that insitu and OpenBLAS take."""
    rng, dtype = np.random.default_rng(0), _TYPES[element]
    a, b, ours = (rng.standard_normal(shape.of(axes), dtype) for axes in shape.axes())
    left, right = (x.mT if how == "t" else x for x, how in zip((a, b), shape.layout))
    program, theirs = insitu.compile(matmul_text(shape, element), threads=1), np.empty_like(ours)
    out = [ours]
    times = best_seconds(lambda: program(a, b, out=out), lambda: np.matmul(left, right, out=theirs))
    if not np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max():
        sys.exit(f"{shape}: the results differ")
    return times[0], times[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", type=Shape.parse, metavar="SHAPE")
    parser.add_argument("--type", choices=_TYPES, default="f32")
    parser.add_argument("--at-least", type=float, default=0.0, help="fail below this ratio")
    options = parser.parse_args()
    print(f"{'M x N x K':>18} {'insitu':>8} {'OpenBLAS':>8}  ratio   (GFLOP/s)")
    ratios = []
    for shape in options.shapes or map(Shape.parse, STANDARD.split()):
        ours, theirs = measure(shape, options.type)
        work = 2e-9 * math.prod(shape.batch) * shape.m * shape.n * shape.k
        ratios.append(theirs / ours)
        speeds = f"{work / ours:8.1f} {work / theirs:8.1f}"
        print(f"{shape!s:>18} {speeds} {ratios[-1]:6.2f}", flush=True)
    return int(min(ratios) < options.at_least)


if __name__ == "__main__":
    sys.exit(main())
