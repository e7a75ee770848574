"""Compiles classifier.mlir, runs it, and compares the result with NumPy's."""

import time
import timeit
from pathlib import Path

import numpy as np

import insitu

random = np.random.default_rng(0)
shapes = [(32, 256), (256, 128), (128,), (128, 4)]
x, w1, b1, w2 = (0.2 * random.standard_normal(shape, np.float32) for shape in shapes)

started = time.perf_counter()
program = insitu.compile(Path(__file__).with_name("classifier.mlir"))
compile_seconds = time.perf_counter() - started

(probabilities,) = program(x, w1, b1, w2)
scores = np.exp(np.maximum(x @ w1 + b1, 0) @ w2)
np.testing.assert_allclose(probabilities, scores / scores.sum(1, keepdims=True), rtol=1e-4)

# With `out`, a call allocates nothing.
seconds = min(timeit.repeat(lambda: program(x, w1, b1, w2, out=[probabilities]), number=1))

print(f"result, first 3 of 32 rows (equal to NumPy's):\n{probabilities[:3]}")
print(f"arena:   {program.arena_bytes} bytes")
print(f"compile: {compile_seconds:.2f} s")
print(f"run:     {seconds * 1e6:.0f} microseconds")
