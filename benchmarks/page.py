"""Writes measured tables and their charts into docs/performance.md."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

_PAGE = Path(__file__).parents[1] / "docs/performance.md"


def _machine() -> str:
    from insitu.targets import host

    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{name[1] if name else 'a processor'} (`{host().cpu}`, {host().vector_bits}-bit vectors)"
    )


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def write_table(lines: Sequence[str], peers: Mapping[str, str]) -> None:
    """Replaces the table with the same first column, and the line after it, which names the
    machine and the versions. `peers` has the package of each by its name."""
    versions = " and ".join(f"{name} {version(package)}" for name, package in peers.items())
    text = "\n".join(lines) + f"\n\nOn {_machine()}, with {versions}.\n\n"
    old = rf"(?ms)^\|{re.escape(lines[0].split('|')[1])}\|.*?\n\n.*?\n\n"
    _PAGE.write_text(re.sub(old, lambda _: text, _PAGE.read_text(), count=1))


def write_chart(file: str, label: str, panels: Mapping[str, Mapping[str, float]]) -> None:
    """A panel for each title, with a bar for each name. A dashed line marks the peer, at 1."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "insitu"})
    height = 1 + 0.25 * max(map(len, panels.values()))
    figure = Figure(figsize=(8, height), layout="constrained")
    (all_axes,) = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, ratios) in zip(all_axes, panels.items()):
        bars = axes.barh(list(ratios), list(ratios.values()), color="#3572a5")
        axes.bar_label(bars, fmt="%.2f", padding=3, bbox={"color": "white", "pad": 0})
        axes.axvline(1, color="#333333", linewidth=1, linestyle="--")
        axes.set_title(title, fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.2, y=0.02)
    all_axes[0].invert_yaxis()
    figure.supxlabel(label, fontsize="medium")
    metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(_PAGE.with_name(file), metadata=metadata)
