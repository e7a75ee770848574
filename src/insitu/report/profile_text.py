"""A profile as a table, and the phrases that it shares with the page."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from .profile import Kernel, Profile
from .text import amount

_MOST_LISTED, _MOST_LINES = 3, 5
_MOST_ROWS, _LEAST_SHARE = 20, 0.005  # Beyond those rows, smaller kernels are summed in one.
_NOTABLE_SLOWDOWN = 1.15


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.2f} {unit}"


def scaled(number: float) -> str:
    power = min((len(str(int(number))) - 1) // 3, 4)
    return f"{number / 1000**power:.1f} {' kMGT'[power]}" if power else f"{number:.0f}"


def percent(share: float | None) -> str:
    return "-" if not share else f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"


def cost(profile: Profile, share: float) -> str:
    if profile.seconds is None:
        return f"{round(share * (profile.instructions or 0)):,}"
    return duration(share * profile.seconds)


def headings(profile: Profile) -> list[str]:
    if profile.seconds is None:
        return ["instructions", "share", "runs", "operations", "bytes"]
    return ["time", "share", "runs", "operations", "of peak", "bytes", "of peak"]


def figures(profile: Profile, kernel: Kernel) -> list[str]:
    first = [cost(profile, kernel.share), percent(kernel.share), f"{kernel.runs:,}"]
    operations = scaled(kernel.operations) if kernel.operations else "-"
    size = amount(kernel.bytes) if kernel.bytes else "-"
    if profile.seconds is None:
        return [*first, operations, size]
    peaks = percent(kernel.arithmetic_share), percent(kernel.bandwidth_share)
    return [*first, operations, peaks[0], size, peaks[1]]


def summary(profile: Profile) -> str:
    if profile.seconds is None:
        return f"{cost(profile, 1)} instructions"
    threads = f"{profile.threads} thread{'s' * (profile.threads != 1)}"
    return f"{cost(profile, 1)} on {threads} (median of {profile.calls:,} calls)"


def remarks(profile: Profile) -> Iterator[str]:
    if profile.peak_operations:
        yield f"Peak arithmetic: {scaled(profile.peak_operations)} operations a second on f32."
    for threads in sorted({each.threads for each in profile.peak_bandwidths}):
        peaks = [each for each in profile.peak_bandwidths if each.threads == threads]
        ends = dict.fromkeys((peaks[0], peaks[-1]))
        rates = ", ".join(f"{scaled(p.read)}B/s over {amount(p.working_set)}" for p in ends)
        yield f"Peak reading{f' on {threads} threads' * (threads > 1)}: {rates}."
    if profile.slowdown > _NOTABLE_SLOWDOWN:
        yield f"With marks a call cost {profile.slowdown:.2f} times as much, so shares are rough."


def by_layer(profile: Profile) -> list[tuple[str, float]]:
    """A kernel counts for the layer that has most of its operations. Empty if none has a name."""
    shares: defaultdict[str, float] = defaultdict(float)
    for kernel in profile.kernels:
        shares[kernel.layers[0] if kernel.layers else ""] += kernel.share
    ranked = sorted(shares.items(), key=lambda item: -item[1]) if any(shares) else []
    return [(layer or "(no layer)", share) for layer, share in ranked]


def short_sources(kernel: Kernel) -> list[str]:
    """Without folders, and with each file once: `model.py:3,7`. A node's name may hold slashes."""
    lines: dict[str, list[int]] = {}
    for source in kernel.sources:
        file, _, line = source.rpartition(":")
        if line.isdecimal():
            lines.setdefault(os.path.basename(file), []).append(int(line))
        else:
            lines[source] = []
    return [
        f"{file}:{','.join(map(str, n[:_MOST_LINES]))}{',...' * (len(n) > _MOST_LINES)}"
        if n
        else file
        for file, n in lines.items()
    ]


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" +{rest}" * (rest > 0)


def _aligned(rows: Sequence[Sequence[str]], numbers: int) -> Iterator[str]:
    """The first columns are numbers."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = enumerate(zip(row, widths))
        padded = (c.rjust(w) if i < numbers else c.ljust(w) for i, (c, w) in cells if w)
        yield "  ".join(padded).rstrip()


def as_table(profile: Profile) -> str:
    titles, layers = headings(profile), by_layer(profile)
    rows = [[*titles, "kernel", "layer" * bool(layers), "source"]]
    shown = [k for i, k in enumerate(profile.kernels) if i < _MOST_ROWS or k.share >= _LEAST_SHARE]
    for kernel in shown:
        names = map(_some, (kernel.name.split(", "), kernel.layers, short_sources(kernel)))
        rows.append([*figures(profile, kernel), *names])
    if rest := profile.kernels[len(shown) :]:
        share = sum(kernel.share for kernel in rest)
        first = [cost(profile, share), percent(share), *[""] * (len(titles) - 2)]
        rows.append([*first, f"({len(rest)} more)", "", ""])
    lines = [f"@{profile.entry} for {profile.target}: {summary(profile)}", *remarks(profile), ""]
    lines += _aligned(rows, len(titles))
    if layers:
        rows = [[cost(profile, share), percent(share), name] for name, share in layers[:_MOST_ROWS]]
        lines += ["", *_aligned([[*titles[:2], "layer"], *rows], 2)]
    return "\n".join(lines)
