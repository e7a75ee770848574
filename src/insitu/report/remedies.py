"""Finds what would remove a buffer or a copy, by trying it.

No remedy is a guess: the program is lowered again with each of a few other options, and only what
did better is reported.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..backend import standalone
from ..backend.lowered import Entry, Lowered
from ..errors import InsituError, Source
from ..importers.model import Model
from ..ir import BaseTensorType
from ..pipeline.entries import donations_of
from ..pipeline.settings import Options
from .reasons import Story
from .records import Buffer, Item, Remedy, Report, Trial
from .sites import position
from .survey import Survey, survey

DYNAMIC_SIZE = 64
# Each trial is a compilation, so only this many donations are tried one at a time.
_MOST_SINGLE_DONATIONS = 4
_UNKNOWN = 1 << 62  # The bytes of what has no static size.

# One of these may turn into another with other options, and is then not gone.
_FAMILIES = {
    "read-only": "conflict",
    "conflict": "conflict",
    "packing": "packing",
    "thread": "thread",
}

_Key = tuple[str, tuple[int, int]]


def _footprint(lowered: Lowered) -> standalone.Footprint | None:
    found: list[standalone.Footprint] = []
    if lowered.target.is_bare_metal:
        with contextlib.suppress(InsituError):  # One that prints, say, can be no object.
            standalone.build(lowered, "-", "model", "obj", observer=found.append)
    return found[0] if found else None


def explain(
    model: Model,
    options: Options,
    schedule: Source | None = None,
    dynamic_size: int = DYNAMIC_SIZE,
    remedies: bool = True,
) -> Report:
    found = survey(model, options, schedule, dynamic_size)
    found.report.footprint = _footprint(found.lowered)
    if not remedies or not found.stories:
        return found.report
    before = _costs(found.report)
    donations: list[tuple[set[tuple[str, int]], dict[str, int]]] = []
    for flags, changes in _alternatives(found, options):
        try:
            other = survey(model, options._replace(**changes), schedule, dynamic_size)
        except InsituError:
            continue  # It is no remedy for this program.
        after, donors = (
            _costs(other.report),
            {(name, donor) for name, own in changes.get("donate", {}).items() for donor in own},
        )
        gains = {place for place in before if after[place] < before[place]}
        if not gains or any(fewer < donors and costs == after for fewer, costs in donations):
            continue
        donations += [(donors, after)] if donors else []
        trial = Trial(flags, after["arena"], len(other.report.copies), after["heap"])
        found.report.trials.append(trial)
        _credit(found, other, flags, gains)
    return found.report


def _alternatives(found: Survey, options: Options) -> Iterator[tuple[str, dict[str, Any]]]:
    given = donations_of([entry.function for entry in found.lowered.entries], options)
    by_name = {
        entry.function.props["sym_name"]: own for entry, own in zip(found.lowered.entries, given)
    }
    for entry, (name, own) in zip(found.lowered.entries, by_name.items()):
        for added in _donations_to_try(found, entry):
            donate, whose = sorted({*own, *added}), f"{name}=" * (len(by_name) > 1)
            flags = f"--donate {whose}{','.join(map(str, donate))}"
            yield flags, {"donate": by_name | {name: tuple(donate)}}
    if not options.saves_memory and found.report.arena_bytes:
        yield "--optimize memory", {"saves_memory": True}
    if any(item.kind == "thread" for item, _ in found.stories):
        yield "--threads 1", {"threads": 1}
    if options.heap and any(buffer.place == "heap" for buffer in found.report.buffers):
        yield "--no-heap", {"heap": False}


def _donations_to_try(found: Survey, entry: Entry) -> list[list[int]]:
    donors = _possible_donors(found, entry)
    sets = [[donor] for donor in donors[:_MOST_SINGLE_DONATIONS]]
    blamed = {story.argument for _, story in found.stories}
    for together in ([donor for donor in donors if donor in blamed], donors):
        if (fitting := _with_a_result_each(entry, together)) and fitting not in sets:
            sets.append(fitting)
    return sets


def _free_results(entry: Entry) -> Counter[object]:
    results = enumerate(entry.signature.results)
    return Counter(
        t for i, t in results if isinstance(t, BaseTensorType) and i not in entry.donated
    )


def _possible_donors(found: Survey, entry: Entry) -> list[int]:
    """The arguments that have the type of a result, those that cause the largest copies first."""
    free, given, blame = _free_results(entry), set(entry.donated.values()), Counter[int | None]()
    for item, story in found.stories:
        blame[story.argument] += _bytes(item)
    donors = [i for i, type in enumerate(entry.signature.inputs) if free[type] and i not in given]
    return sorted(donors, key=lambda i: -blame[i])


def _with_a_result_each(entry: Entry, donors: list[int]) -> list[int]:
    free, chosen = _free_results(entry), []
    for donor in donors:
        if free[type := entry.signature.inputs[donor]] > 0:
            free[type] -= 1
            chosen.append(donor)
    return chosen


def _bytes(item: Item) -> int:
    return _UNKNOWN if item.bytes is None else item.bytes


def _place(item: Item) -> str:
    return item.place if isinstance(item, Buffer) else "copy"


def _costs(report: Report) -> dict[str, int]:
    return {
        "arena": report.arena_bytes,
        "heap": sum(buffer.place == "heap" for buffer in report.buffers),
        "copy": sum(_bytes(copy) * (copy.repeats or 1) for copy in report.copies),
    }


def _keys(item: Item, story: Story) -> list[_Key]:
    """How it is known again in another compilation: by its sort, and the ops that write it."""
    sort = _place(item) + _FAMILIES.get(item.kind, "")
    sort += story.purpose.text if story.purpose else ""
    return [(sort, position(location)) for location in (story.location, *story.writers)]


def _credit(found: Survey, other: Survey, flags: str, gains: set[str]) -> None:
    """An item has a remedy if the whole gains, and all that stands for it is gone or halved."""
    left: dict[_Key, int] = {}
    for item, story in other.stories:
        for key in _keys(item, story):
            left[key] = max(left.get(key, 0), _bytes(item))
    for item, story in found.stories:
        after = left.get(_keys(item, story)[0], 0)
        is_best = item.remedy is None or after < item.remedy.bytes
        if is_best and _place(item) in gains and after <= _bytes(item) // 2:
            item.remedy = Remedy(flags, after)
