"""Measures the workloads, and rewrites the table and the chart of docs/performance.md.

python benchmarks/performance.py

The machine has to be idle, and to have two cores.
"""

from __future__ import annotations

import re
import statistics
from pathlib import Path

import peers
import threads
from measuring import WORKLOADS_FILE, Model, in_a_new_process, models_in, pin

_HERE = Path(__file__).parent
_PAGE = _HERE.parent / "docs/performance.md"
_TABLE = re.compile(r"^\| Workload .*?\n\n.*?\n\n", re.DOTALL | re.MULTILINE)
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


def processor() -> str:
    from insitu.targets import host

    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{name[1] if name else 'a processor'} (`{host().cpu}`, {host().vector_bits}-bit vectors)"
    )


def table(timings: list[peers.Timing], gains: list[threads.Gain]) -> str:
    from importlib.metadata import version

    lines = [_HEADER, "|---" + "|--:" * 7 + "|"]
    ratios = [(t.speedup, g.over_one_thread, g.over_xla) for t, g in zip(timings, gains)]
    for timing, row in zip(timings, ratios):
        times = (f"{s * 1e3:.3f}" if s else "" for s in (timing.insitu, timing.xla, timing.iree))
        cells = [timing.name, *times, *(f"{r:.2f}x" for r in row), f"{timing.compile_cpu:.2f}"]
        lines.append(f"| {' | '.join(cells)} |")
    medians = " | ".join(f"**{statistics.median(column):.2f}x**" for column in zip(*ratios))
    lines.append(f"| **Median** | | | | {medians} | |")
    peer_versions = f"JAX {version('jax')} and IREE {version('iree-base-compiler')}"
    return "\n".join(lines) + f"\n\nOn {processor()}, with {peer_versions}.\n\n"


def draw(timings: list[peers.Timing], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "insitu"})
    ordered = sorted(timings, key=lambda timing: timing.speedup)
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([t.name for t in ordered], [1 / t.speedup for t in ordered], color="#3572a5")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="#333333", linewidth=1, linestyle="--")
    axes.set_xlabel(
        "Time on one core, as a share of the faster of XLA and IREE (shorter is better)"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1, y=0.02)
    figure.savefig(path, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))


def main() -> None:
    timings, gains = in_a_new_process(on_one_core), in_a_new_process(on_two_cores)
    print(text := table(timings, gains), end="")
    _PAGE.write_text(_TABLE.sub(lambda _: text, _PAGE.read_text(), count=1))
    draw(timings, _PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    main()
