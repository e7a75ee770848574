"""f32 matmul through the ordinary pipeline, beside NumPy's OpenBLAS, on one thread.

python benchmarks/matmul.py [SIZE | MxNxK]... [--at-least RATIO]
"""

import argparse
import os
import sys
import time
from collections.abc import Callable

# OpenBLAS reads these when NumPy loads it. A pinned core type would hold it to an older kernel.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np

import insitu

_ROUNDS = 7
_SECONDS_FOR_A_ROUND = 0.1


def matmul_text(m: int, n: int, k: int) -> str:
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    return f"""
    func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : {c}
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
      %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
      return %c : {c}
    }}"""


def best_seconds(*calls: Callable[[], object]) -> list[float]:
    """Each call's best time. The rounds alternate, so that a noisy spell hits all alike."""
    best = [float("inf")] * len(calls)
    for _ in range(_ROUNDS):
        for position, call in enumerate(calls):
            deadline = time.perf_counter() + _SECONDS_FOR_A_ROUND
            while (start := time.perf_counter()) < deadline:
                call()
                best[position] = min(best[position], time.perf_counter() - start)
    return best


def measure(m: int, n: int, k: int) -> tuple[float, float]:
    """GFLOP/s of insitu and of OpenBLAS."""
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, dtype=np.float32) for shape in ((m, k), (k, n)))
    ours, theirs = np.empty((m, n), np.float32), np.empty((m, n), np.float32)
    program = insitu.compile(matmul_text(m, n, k))
    times = best_seconds(lambda: program(a, b, out=[ours]), lambda: np.matmul(a, b, out=theirs))
    if not np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max():
        sys.exit(f"{m}x{n}x{k}: the results differ")
    return 2e-9 * m * n * k / times[0], 2e-9 * m * n * k / times[1]


def shape(text: str) -> tuple[int, int, int]:
    sizes = [int(size) for size in text.split("x")]
    m, n, k = sizes * 3 if len(sizes) == 1 else sizes
    return m, n, k


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", type=shape, default=[shape("256"), shape("1024")])
    parser.add_argument("--at-least", type=float, default=0.0, help="fail below this ratio")
    options = parser.parse_args()
    print(f"{'M x N x K':>18} {'insitu':>8} {'OpenBLAS':>8}  ratio   (GFLOP/s)")
    ratios = []
    for sizes in options.shapes:
        ours, theirs = measure(*sizes)
        ratios.append(ours / theirs)
        print(f"{'x'.join(map(str, sizes)):>18} {ours:8.1f} {theirs:8.1f} {ratios[-1]:6.2f}")
    return int(min(ratios) < options.at_least)


if __name__ == "__main__":
    sys.exit(main())
