"""The worst error of each inline math function, over a dense sweep and the special values.

python benchmarks/math_errors.py [NAME]... [--step N] [--target NAME]

An f32 function gets every N-th bit pattern, and is compared with SciPy and NumPy in f64. An f64
function gets as many random inputs, and is compared with NumPy in `longdouble`. Exits with 1 if an
error is above the promise, or a NaN, an infinity or the sign of a result is wrong.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special

import insitu
from insitu.backend.codegen.mathlib import BINARY, FUNCTIONS

_PROMISE = 4.0
_CHUNK = 1 << 16
_NUMPY_NAMES = {
    "acos": "arccos",
    "asin": "arcsin",
    "atan": "arctan",
    "atan2": "arctan2",
    "powf": "power",
}
_TYPES = {"f32": (np.float32, np.float64), "f64": (np.float64, np.longdouble)}


def special_values(type: Any) -> Any:
    limits = np.finfo(type)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 2.5, 3, limits.max, np.inf]
    values = np.array(sizes, type)
    return np.concatenate([values, -values, np.array([np.nan], type)])


def inputs(name: str, element: str, step: int) -> Iterator[list[Any]]:
    rng, special = np.random.default_rng(0), special_values(_TYPES[element][0])
    yield [grid.ravel() for grid in np.meshgrid(*[special] * (1 + (name in BINARY)))]
    if name in ("sin", "cos", "tan"):
        yield [(np.arange(1 << 20) * (np.pi / 2)).astype(np.float32)]
    for start in range(0, 1 << 32, step * _CHUNK):
        if element == "f64":
            patterns = rng.integers(0, 1 << 64, _CHUNK // 4, np.uint64).view(np.float64)
            yield [
                np.concatenate([patterns, *(rng.uniform(-n, n, _CHUNK // 4) for n in (2, 25, 760))])
            ]
            continue
        x = np.arange(start, min(start + step * _CHUNK, 1 << 32), step).astype(np.uint32)
        x = x.view(np.float32)
        if name == "powf":  # Exponents that spread the results over the whole range.
            y = rng.uniform(-155, 130, len(x)) / np.log2(np.abs(x))
            yield [x, np.where(x < 0, y.round(), y).astype(np.float32)]
        elif name == "atan2":
            yield [x, (x * np.tan(rng.uniform(-np.pi / 2, np.pi / 2, len(x)))).astype(np.float32)]
        else:
            yield [x]


def errors(got: Any, want: Any) -> Any:
    """In units of the last place of the exact result. Infinity is the number after the largest."""
    limits = np.finfo(got.dtype)
    beyond = np.ldexp(want.dtype.type(1), limits.maxexp)
    ours, exact = (np.clip(x.astype(want.dtype), -beyond, beyond) for x in (got, want))
    exponent = np.frexp(np.clip(np.abs(exact), limits.tiny, limits.max))[1]
    found = np.abs(ours - exact) / np.ldexp(want.dtype.type(1), exponent - limits.nmant - 1)
    is_wrong = (np.signbit(got) != np.signbit(want)) | (np.isinf(want) & (got != want))
    found = np.where(is_wrong | np.isnan(got), np.inf, found)
    return np.where(np.isnan(want), np.where(np.isnan(got), 0, np.inf), found)


def worst_error(name: str, element: str, step: int, target: str) -> tuple[float, list[Any]]:
    type, names = f"tensor<?x{element}>", ["%x", "%y"][: 1 + (name in BINARY)]
    program = insitu.compile(
        f"""func.func @main({", ".join(f"{x}: {type}" for x in names)}) -> {type} {{
          %r = math.{name} {", ".join(names)} : {type}
          return %r : {type}
        }}""",
        target=target,
        threads=1,
    )
    reference = getattr(np, _NUMPY_NAMES.get(name, name), None) or getattr(scipy.special, name)
    worst: tuple[float, list[Any]] = 0.0, []
    for operands in inputs(name, element, step):
        want = reference(*(x.astype(_TYPES[element][1]) for x in operands))
        found = errors(program(*operands)[0], want)
        if found[at := found.argmax()] > worst[0]:
            worst = float(found[at]), [x[at] for x in operands]
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--step", type=int, default=257)
    parser.add_argument("--target", default="host")
    options = parser.parse_args()
    if unknown := set(options.names) - FUNCTIONS["f32"].keys():
        parser.error(f"no inline function is named {unknown.pop()}")
    if options.step < 1:
        parser.error("--step has to be positive")
    holds = True
    print("function  type   ULP  at")
    for element, functions in FUNCTIONS.items():
        for name in (name for name in functions if name in (options.names or functions)):
            with np.errstate(all="ignore"):
                error, at = worst_error(name, element, options.step, options.target)
            print(f"{name:9} {element}  {error:5.2f}  {', '.join(map(str, at))}", flush=True)
            holds &= error <= _PROMISE
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
