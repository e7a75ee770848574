"""A layer whose number of rows is open, beside code that was compiled for each number.

python benchmarks/open_rows.py [KxN]...

Each figure is the static time over the open one, on one thread: 1 means that it costs nothing.
"""

import argparse
import functools
import time

import numpy as np

import insitu

ROWS = (1, 2, 3, 7, 16, 100, 500)


def layer(rows: object, weights: np.ndarray, axes: str, is_constant: bool) -> str:
    """`relu(x @ w)`, where the weights have the axes "k, n" or "n, k"."""
    depth, width = weights.shape if axes == "k, n" else weights.shape[::-1]
    shapes = (rows, depth), weights.shape, (rows, width)
    x, w, y = ("tensor<{}x{}xf32>".format(*shape) for shape in shapes)
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("m, k", axes, "m, n"))
    constant = f'%w = arith.constant dense<"0x{weights.tobytes().hex()}"> : {w}'
    return f"""
    func.func @main(%x: {x}{"" if is_constant else f", %w: {w}"}) -> {y} {{
      {constant if is_constant else ""}
      %first = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %rows = tensor.dim %x, %first : {x}
      %empty = tensor.empty({"%rows" if rows == "?" else ""}) : {y}
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
      %sums = linalg.contract indexing_maps = [{maps}]
        ins(%x, %w : {x}, {w}) outs(%zeros : {y}) -> {y}
      %y = linalg.max ins(%sums, %zeros : {y}, {y}) outs(%empty : {y}) -> {y}
      return %y : {y}
    }}"""


def sweep(depth: int, width: int, axes: str, is_constant: bool) -> str:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((depth, width) if axes == "k, n" else (width, depth), np.float32)
    free = insitu.compile(layer("?", weights, axes, is_constant), threads=1)
    ratios = []
    for rows in ROWS:
        fixed = insitu.compile(layer(rows, weights, axes, is_constant), threads=1)
        arguments = [rng.standard_normal((rows, depth), np.float32), weights][: 2 - is_constant]
        results = [np.empty((rows, width), np.float32) for _ in range(2)]
        calls = [functools.partial(p, *arguments, out=[y]) for p, y in zip((fixed, free), results)]
        best = [float("inf")] * 2
        for _ in range(max(300 // rows, 8)):
            for index, call in enumerate(calls):
                start = time.thread_time()
                call()
                best[index] = min(best[index], time.thread_time() - start)
        np.testing.assert_allclose(results[1], results[0], atol=1e-3)
        ratios.append(best[0] / best[1])
    return "".join(f"{ratio:6.2f}" for ratio in ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["256x256", "768x1024"])
    print(f"{'rows':32}" + "".join(f"{rows:6}" for rows in ROWS))
    for shape in parser.parse_args().shapes:
        depth, width = map(int, shape.split("x"))
        for axes, is_constant in (("k, n", True), ("k, n", False), ("n, k", False)):
            name = f"{shape} {'constant' if is_constant else 'argument'} [{axes}]"
            print(f"{name:32}{sweep(depth, width, axes, is_constant)}", flush=True)


if __name__ == "__main__":
    main()
