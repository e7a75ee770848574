"""Where a call's time goes, as plain data. Its JSON has the same fields."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from ..errors import Location
from ..provenance import sources_at
from ..runtime import meters
from ..targets import Target
from .kernels import CALLING, Code, Kernels
from .records import Site
from .sites import op_name, position, site_of, users_line
from .work import Work

JSON_VERSION = 1
_MOST_CALLERS = 8
# A kernel's time is too rough to hold against a peak if it was sampled for too few ns, or if its
# runs are so short that the processor overlaps them with those of its neighbours.
_LEAST_SAMPLED, _SHORTEST_RUN = 3_000_000, 200e-9


@dataclass(kw_only=True)
class Kernel:
    name: str  # The ops that it carries out, the one with the most operations first.
    function: str
    seconds: float | None = None  # In one call. None under an emulator,
    instructions: int | None = None  # and this only there.
    share: float  # Of the call.
    runs: int = 1
    threads: int = 1
    operations: int = 0
    bytes: int = 0
    arithmetic_share: float | None = None  # Of this machine's peaks.
    bandwidth_share: float | None = None
    sources: list[str]  # Such as model.py:12.
    layers: list[str] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)


@dataclass(frozen=True)
class Bandwidth:
    """Bytes in a second, over a working set of some size."""

    threads: int
    working_set: int
    read: float
    read_and_write: float


@dataclass(kw_only=True, repr=False)
class Profile:
    file: str
    entry: str
    target: str
    threads: int
    seconds: float | None = None  # Of a call of the program as it is.
    instructions: int | None = None
    calls: int  # That were measured.
    slowdown: float  # Of the copy with marks, from which the kernels' shares are.
    peak_operations: float | None = None  # In a second, on f32, with all the threads.
    peak_bandwidths: list[Bandwidth] = field(default_factory=list)
    kernels: list[Kernel]  # The slowest first.

    def __repr__(self) -> str:
        return f"<Profile of @{self.entry}: {len(self.kernels)} kernels>"

    def __str__(self) -> str:
        from .profile_text import as_table

        return as_table(self)

    def json(self) -> str:
        return json.dumps({"version": JSON_VERSION, **asdict(self)}, indent=1)

    def html(self) -> str:
        """One page that needs no other file."""
        from .page import as_profile_page

        return as_profile_page(self)


class Measured(NamedTuple):
    """Seconds for one call, or instructions if it `is_emulated`."""

    plain: float
    marked: float
    weights: Sequence[float]  # By mark: the nanoseconds sampled in all calls, or instructions.
    calls: int
    is_emulated: bool


def summarize(
    file: str, target: Target, kernels: Kernels, works: Sequence[Work], measured: Measured
) -> Profile:
    total = sum(measured.weights[CALLING:]) or 1
    entry, threads = kernels.entry, max(kernels.threads.values())
    found = Profile(
        file=file,
        entry=entry.props["sym_name"],
        target=target.name,
        threads=threads,
        calls=measured.calls,
        slowdown=measured.marked / measured.plain,
        kernels=[],
    )
    touched = sum(max(work.lasting) for work in works)
    bandwidths: dict[tuple[int, int], Bandwidth] = {}

    def bandwidth(threads: int, size: float) -> Bandwidth:
        key = threads, meters.working_set(target, size)
        return bandwidths.setdefault(key, Bandwidth(*key, *meters.peak_bandwidth(target, *key)))

    for code, work in zip(kernels.codes, works):
        if work.runs:
            kernel = _described(kernels, code, work, measured.weights[code.number] / total)
            found.kernels.append(kernel)
            seconds, sampled = kernel.share * measured.plain, measured.weights[code.number]
            is_sharp = sampled >= _LEAST_SAMPLED and seconds >= _SHORTEST_RUN * work.runs
            if is_sharp and not measured.is_emulated:
                peak = meters.peak_operations(target, code.threads)
                kernel.arithmetic_share = work.in_f32 / peak / seconds
                kernel.bandwidth_share = _moving(work, code.threads, touched, bandwidth) / seconds
    outside = Kernel(
        name="(the call itself)",
        function=found.entry,
        share=measured.weights[CALLING] / total,
        sources=[_own_line(entry.loc)] if entry.loc else [],
    )
    found.kernels = sorted([*found.kernels, outside], key=lambda kernel: -kernel.share)
    for each, share in [(found, 1.0), *((kernel, kernel.share) for kernel in found.kernels)]:
        assert isinstance(each, Profile | Kernel)
        if measured.is_emulated:
            each.instructions = round(share * measured.plain)
        else:
            each.seconds = share * measured.plain
    if not measured.is_emulated:
        found.peak_operations = meters.peak_operations(target, threads)
        found.peak_bandwidths = [bandwidths[key] for key in sorted(bandwidths)]
    return found


def _moving(
    work: Work, threads: int, touched: float, bandwidth: Callable[[int, float], Bandwidth]
) -> float:
    """The least seconds in which its bytes could move. A temporary may still be in any cache that
    holds one run's data. So may other data in a loop, but else all the call's come between."""
    own = work.working_set
    sets = (work.temporary, own), (work.lasting, own if work.runs > 1 else touched)
    seconds = 0.0
    for (read, written), size in sets:
        if read or written:
            peak = bandwidth(threads, size)
            seconds += max(read / peak.read, (read + written) / peak.read_and_write)
    return seconds


def _described(kernels: Kernels, code: Code, work: Work, share: float) -> Kernel:
    busiest = sorted(work.places, key=lambda place: -work.places[place])
    places: dict[tuple[int, int], Location] = {}
    # A loop's location also has the producers that are in loops of their own, beside this one.
    found = [place for location in busiest or [code.location] for place in sources_at(location)]
    for place in filter(None, (*found, code.location)):
        places.setdefault(position(place), place)
    names = dict.fromkeys((op_name(place) or "op").rpartition(".")[2] for place in places.values())
    if len(names) > 1:
        names.pop("generic", None)  # The ops of its body say more.
    calls = kernels.calls[code.function][:_MOST_CALLERS]
    for place in filter(None, (call.loc for call in calls)):
        places.setdefault(position(place), place)
    sites = list(filter(None, map(site_of, places.values())))
    # Of an exported text, only the lines that lead back to the user's own are worth a look.
    exported = [place for place in places.values() if users_line(place)]
    return Kernel(
        name=", ".join(names),
        function=code.function.props["sym_name"],
        share=share,
        runs=round(work.runs),
        threads=code.threads,
        operations=round(work.operations),
        bytes=round(sum(work.temporary) + sum(work.lasting)),
        sources=list(dict.fromkeys(map(_source, exported or places.values()))),
        layers=list(dict.fromkeys(site.scope for site in sites if site.scope)),
        sites=sites,
    )


def _source(location: Location) -> str:
    return users_line(location) or _own_line(location)


def _own_line(location: Location) -> str:
    return str(location) if location.node else f"{location.file}:{location.line}"
