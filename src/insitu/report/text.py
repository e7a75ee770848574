"""A report as text, and the phrases that it shares with the page."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from ..errors import Node
from .records import Buffer, Copy, Item, Report, Site, Trial

_UNITS = ("KiB", "MiB", "GiB", "TiB")
LISTED_WEIGHTS = 10


def amount(size: int) -> str:
    if size < 1024:
        return f"{size} byte{'s' * (size != 1)}"
    power = min((size.bit_length() - 1) // 10, len(_UNITS))
    return f"{size / 1024**power:.1f} {_UNITS[power - 1]}"


def counted(number: int, one: str, many: str) -> str:
    return f"{number or 'no'} {one if number == 1 else many}"


def label(buffer: Buffer) -> str:
    if buffer.callee is not None:
        return f"@{buffer.callee}"
    site = buffer.site
    name = site and (site.value or site.op)
    if site and site.call:
        name = f"{site.call.value or site.call.op}/{name}"
    return f"{name or 'buffer'} (packing)" if buffer.kind == "packing" else name or "buffer"


def node(site: Site) -> str:
    return str(Node(site.op or "", site.value, site.scope))


def headline(item: Item) -> str:
    size = "a size that varies" if item.bytes is None else amount(item.bytes)
    if isinstance(item, Copy):
        times = f", {item.repeats} times" if item.repeats else ", in a loop"
        return f"this copy of {size} stays{times * (item.repeats != 1)}"
    assert isinstance(item, Buffer)
    shape = ", ".join(filter(None, [None if item.callee else item.type, item.formula]))
    what = f"this {'frame' if item.callee else 'buffer'} of {size}{f' ({shape})' * bool(shape)}"
    if item.place == "result":
        return f"{what} is in the buffer of a result, until that is written"
    if item.place != "arena":
        return f"{what} is on the {item.place}"
    return f"{what} is at offset {item.offset} in the frame of @{item.function}"


def advice(item: Item) -> str:
    if (remedy := item.remedy) is None:
        return ""
    if remedy.bytes:
        return f"Pass {remedy.flags} to shrink it to {amount(remedy.bytes)}."
    if item.kind == "read-only" and remedy.flags.startswith("--donate"):
        return f"Pass {remedy.flags} to update it in place."
    is_on_heap = isinstance(item, Buffer) and item.place == "heap"
    return f"Pass {remedy.flags} to {'take it off the heap' if is_on_heap else 'remove it'}."


def outcome(trial: Trial, report: Report) -> str:
    parts = [f"an arena of {amount(trial.arena_bytes)}", counted(trial.copies, "copy", "copies")]
    if trial.heap_buffers or any(buffer.place == "heap" for buffer in report.buffers):
        parts.append(counted(trial.heap_buffers, "heap buffer", "heap buffers"))
    return ", ".join(parts)


def census(report: Report) -> str:
    places = [buffer.place for buffer in report.buffers if buffer.callee is None]
    parts = [
        f"{counted(places.count('arena'), 'buffer', 'buffers')} in the arena",
        *[f"{places.count('result')} in results"] * ("result" in places),
        f"{places.count('heap') or 'none'} on the heap",
        *[f"{places.count('stack')} on the stack"] * ("stack" in places),
    ]
    return f"{', '.join(parts)}; {counted(len(report.copies), 'copy', 'copies')}"


def assumption(report: Report) -> str:
    if report.dynamic_size is None:
        return ""
    formula = f" In general the arena is {report.arena_formula}." * bool(report.arena_formula)
    return f"Figures are for dynamic sizes of {report.dynamic_size}.{formula}"


def _diagnostic(message: str, site: Site | None) -> Iterator[str]:
    if site is None:
        yield f"note: {message}"
        return
    yield f"{site}: note: {message}"
    if site.column is None:
        yield from (f"  {line}" for line in (site.text, f"at {node(site)}") if line)
    else:
        yield site.text
        yield "".join(c if c == "\t" else " " for c in site.text[: site.caret]) + "^"
    if site.call:
        yield f"{site.call}: note: in the call here"
    if site.origin:
        yield f"{site.origin}: note: exported from here"


def _summary(report: Report) -> Iterator[str]:
    yield f"@{report.entry} for {report.target}: {census(report)}"
    rounded = f" ({amount(report.arena_bytes)})" * (report.arena_bytes >= 1024)
    yield f"arena        {report.arena_bytes} bytes{rounded}"
    yield f"lower bound  {report.lower_bound} bytes, for these buffers in this order"
    if report.state:
        rounded = f" ({amount(report.state_bytes)})" * (report.state_bytes >= 1024)
        yield f"state        {report.state_bytes} bytes{rounded}"
    if report.weights:
        count = counted(len(report.weights), "constant", "constants")
        rounded = f" ({amount(report.weight_bytes)})" * (report.weight_bytes >= 1024)
        yield f"weights      {report.weight_bytes} bytes{rounded}, in {count}"
    yield from filter(None, [assumption(report)])
    if report.footprint:
        yield f"\nIts object takes:\n{textwrap.indent(str(report.footprint), '  ')}"
    if len(report.entries) > 1:
        yield "\nThe entries share the arena, and need:"
        yield from (f"  {amount(size):>10}  @{name}" for name, size in report.entries.items())
    if report.state:
        yield "\nThe state is made of:"
        width = max(len(variable.name) for variable in report.state)
        for variable in report.state:
            size, where = amount(variable.bytes), variable.site or ""
            yield f"  {size:>10}  @{variable.name:{width}}  {where}  {variable.type}"
    if peak := [report.buffers[id] for id in report.peak]:
        yield "\nThe peak is made of:"
        width = max(len(label(buffer)) for buffer in peak)
        for buffer in peak:
            size, where = amount(buffer.bytes or 0), buffer.site or ""
            yield f"  {size:>10}  {label(buffer):{width}}  {where}  {buffer.type}"
    if report.weights:
        yield "\nThe largest weights are:"
        for weight in report.weights[:LISTED_WEIGHTS]:
            yield f"  {amount(weight.bytes):>10}  {weight.site or ''}  {weight.type}"
    if report.trials:
        yield "\nTried, and better in some way:"
        yield from (f"  {trial.flags}: {outcome(trial, report)}" for trial in report.trials)


def as_text(report: Report) -> str:
    lines = list(_summary(report))
    for item in (*report.copies, *report.buffers):
        lines += ["", *_diagnostic(headline(item), item.site)]
        lines.append(f"{item.reason} {advice(item)}".rstrip())
        for note in item.notes:
            lines += _diagnostic(note.text, note.site)
    return "\n".join(lines)
