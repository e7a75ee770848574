"""Measures the workloads, and rewrites their table and chart in docs/performance.md.

python benchmarks/performance.py

The machine has to be idle, and to have two cores.
"""

from __future__ import annotations

import statistics

import page
import peers
import threads
from measuring import WORKLOADS_FILE, Model, in_a_new_process, models_in, pin

_HEADER = (
    "| Workload | insitu, ms | XLA, ms | IREE, ms | Over the faster peer "
    "| Two cores over one | Over XLA on two | Compile, s |"
)


def _models(cores: int) -> dict[str, Model]:
    pin(cores)
    return models_in(WORKLOADS_FILE)


def on_one_core() -> list[peers.Timing]:
    return list(peers.time_models(_models(1)))


def on_two_cores() -> list[threads.Gain]:
    return [threads.measure(name, model, 2) for name, model in _models(2).items()]


def table(timings: list[peers.Timing], gains: list[threads.Gain]) -> list[str]:
    lines = [_HEADER, "|---" + "|--:" * 7 + "|"]
    ratios = [(t.speedup, g.over_one_thread, g.over_xla) for t, g in zip(timings, gains)]
    for timing, row in zip(timings, ratios):
        times = (f"{s * 1e3:.3f}" if s else "" for s in (timing.insitu, timing.xla, timing.iree))
        cells = [timing.name, *times, *(f"{r:.2f}x" for r in row), f"{timing.compile_cpu:.2f}"]
        lines.append(page.row(cells))
    medians = " | ".join(f"**{statistics.median(column):.2f}x**" for column in zip(*ratios))
    return [*lines, f"| **Median** | | | | {medians} | |"]


def main() -> None:
    timings, gains = in_a_new_process(on_one_core), in_a_new_process(on_two_cores)
    print(*(lines := table(timings, gains)), sep="\n")
    page.write_table(lines, {"JAX": "jax", "IREE": "iree-base-compiler"})
    shares = {t.name: 1 / t.speedup for t in sorted(timings, key=lambda t: -t.speedup)}
    label = "Time, as a share of the faster of XLA and IREE (shorter is better)"
    page.write_chart("performance.svg", label, {"One core": shares})


if __name__ == "__main__":
    main()
