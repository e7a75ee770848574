"""Prints the table of docs/devices/memory.md: each arena, beside the least that a peer needs.

python benchmarks/memory.py [NAME]... [--target TARGET]

The target has to run on this machine, as the results are checked against XLA's.
"""

from __future__ import annotations

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import WORKLOADS_FILE, Model, best_seconds, check, chosen_models, pin

import insitu

_PEERS = Path(__file__).with_name("peer_arena_bytes.json")


class Arenas(NamedTuple):
    default: int
    smallest: int
    slowdown: float  # Of `optimize="memory"`.


def measure(name: str, model: Model, target: str) -> Arenas:
    import jax

    function, arguments = model()
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    expected = [np.array(result) for result in jax.tree.leaves(lowered.compile()(*arguments))]
    sizes, calls = [], []
    for aim in ("speed", "memory"):
        program = insitu.compile(
            lowered.as_text(), target=target, optimize=aim, threads=1, cache=False
        )
        results = [np.empty_like(result) for result in expected]
        calls.append(partial(program, *arguments, out=results))
        calls[-1]()
        check(name, results, expected)
        assert program.arena_bytes is not None
        sizes.append(program.arena_bytes)
    fast, small = best_seconds(*calls)
    return Arenas(sizes[0], sizes[1], small / fast)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--target", default="host")
    options = parser.parse_args()
    pin(1)
    models = chosen_models(parser, WORKLOADS_FILE, options.names)
    peers = json.loads(_PEERS.read_text())
    print("| Workload | Best peer | Default | `--optimize memory` | Its time over the default's |")
    print("|---|--:|--:|--:|--:|")
    for name, model in models.items():
        default, smallest, slowdown = measure(name, model, options.target)
        row = f"| `{name}` | {peers[name]:,} | {default:,} | {smallest:,} | {slowdown:.2f} |"
        print(row, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
