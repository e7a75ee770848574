"""JAX models through `insitu.jit`, compared with `jax.jit`.

python benchmarks/jax_models.py FILE.py [NAME]...

The file defines `WORKLOADS`, a dict of functions that each return `(function, arguments)`. Times
are for all the cores that the process may use, so pin it to one, as with `taskset -c 0`.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from measuring import best_seconds, chosen_models

import insitu

_TOLERANCE = 1e-4  # Of each result's largest magnitude.


def relative_error(ours: Any, theirs: Any) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return float("inf")
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    return float(np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=1e-30))


def compare(name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    ours, theirs, on_device = insitu.jit(function), jax.jit(function), jax.device_put(arguments)
    start = time.process_time()
    results = ours(*arguments)
    first_call = time.process_time() - start
    errors = jax.tree.map(relative_error, results, theirs(*on_device))
    error = float(np.max(jax.tree.leaves(errors)))
    our_time, their_time = best_seconds(
        lambda: ours(*arguments), lambda: jax.block_until_ready(theirs(*on_device))
    )
    matches = error <= _TOLERANCE
    print(
        f"{name:16} {error:8.1e} {first_call:10.2f} {our_time * 1e3:10.3f} {their_time * 1e3:8.3f}"
        f"  {'ok' if matches else 'DIFFERS'}"
    )
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("names", nargs="*", metavar="NAME")
    options = parser.parse_args()
    models = chosen_models(parser, options.file, options.names)
    print(f"{'model':16} {'error':>8} {'compile s':>10} {'insitu ms':>10} {'XLA ms':>8}")
    outcomes = [compare(name, *model()) for name, model in models.items()]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
