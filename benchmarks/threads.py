"""What threads gain: JAX models on several cores, beside one thread and beside XLA on those cores.

python benchmarks/threads.py FILE.py [NAME]... [--threads N]
python benchmarks/threads.py --overheads

The file is as for `peers.py`. The machine has to be idle.
"""

from __future__ import annotations

import argparse
import pickle
import statistics
import sys
import tempfile
import time
import timeit
from typing import NamedTuple

import numpy as np
from measuring import Model, best_seconds, check, chosen_models, pin

import insitu


class Gain(NamedTuple):
    seconds: float
    over_one_thread: float
    over_xla: float
    arenas: tuple[int, int]
    from_cache: float  # Seconds.


def measure(name: str, model: Model, threads: int) -> Gain:
    import jax

    function, arguments = model()
    with (
        jax.enable_x64(any(argument.dtype == np.float64 for argument in arguments)),
        tempfile.TemporaryDirectory() as cache,
    ):
        lowered = jax.jit(function, keep_unused=True).lower(*arguments)
        compiled, placed, text = lowered.compile(), jax.device_put(arguments), lowered.as_text()
        expected = [np.array(result) for result in jax.tree.leaves(compiled(*placed))]
        one, many = (insitu.compile(text, threads=count, cache=cache) for count in (1, threads))
        start = time.perf_counter()
        insitu.compile(text, threads=threads, cache=cache)
        from_cache = time.perf_counter() - start
        results = many(*arguments)
        check(name, results, expected)
        if not all(map(np.array_equal, results, many(*arguments))):
            raise ArithmeticError(f"{name}: the results change from run to run")
        alone, together, xla = best_seconds(
            lambda: one(*arguments, out=results),
            lambda: many(*arguments, out=results),
            lambda: jax.block_until_ready(compiled(*placed)),
        )
    arenas = one.arena_bytes, many.arena_bytes
    return Gain(together, alone / together, xla / together, arenas, from_cache)


def print_overheads() -> None:
    def microseconds(call: object) -> float:
        return min(timeit.repeat(call, number=100, repeat=200)) * 1e4

    x = np.ones(4, np.float32)
    for type, value in (("tensor<4xf32>", x), ("tensor<?xf32>", x), ("f32", 1.0)):
        text = f"""func.func @main(%a: {type}, %b: {type}) -> {type} {{
          %r = arith.addf %a, %b : {type}
          return %r : {type}
        }}"""
        add = insitu.compile(text, cache=False)
        call = microseconds(lambda add=add, value=value: add(value, value))
        pickled = pickle.dumps(add)
        load = min(timeit.repeat(lambda data=pickled: pickle.loads(data), number=1, repeat=5))
        print(f"adding two of {type:14} call {call:5.1f} us, unpickling {load * 1e3:5.1f} ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--overheads", action="store_true", help="time calls of tiny programs")
    options = parser.parse_args()
    if options.overheads:
        print_overheads()
        return 0
    if options.file is None:
        parser.error("give a file of models, or --overheads")
    pin(options.threads)
    models = chosen_models(parser, options.file, options.names)
    print(f"{'model':18}       ms  vs 1 thread  vs XLA  arena on 1       arena  cached ms")
    gains = []
    for name, model in models.items():
        gains.append(gain := measure(name, model, options.threads))
        print(
            f"{name:18} {gain.seconds * 1e3:8.3f} {gain.over_one_thread:12.2f} {gain.over_xla:7.2f}"
            f" {gain.arenas[0]:11} {gain.arenas[1]:11} {gain.from_cache * 1e3:10.1f}",
            flush=True,
        )
    for label, ratios in (
        ("one thread", [gain.over_one_thread for gain in gains]),
        ("XLA", [gain.over_xla for gain in gains]),
    ):
        print(f"over {label}: median {statistics.median(ratios):.2f}, least {min(ratios):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
