"""A report or a profile as one HTML page. Each frame is drawn as offset against time."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import jinja2

from . import profile_text, text
from .profile import Profile
from .records import Buffer, Frame, Report

# Of the drawing, in its own units.
_WIDTH, _HEIGHT = 680, 340
_THINNEST = 3
_LETTER_WIDTH, _LINE_HEIGHT = 7.5, 15
_MOST_CHARTS = 20
_MOST_TICKS = 6


class _Box(NamedTuple):
    buffer: Buffer
    x: float
    y: float
    width: float
    height: float
    label: str  # Empty where it does not fit.


class _Chart(NamedTuple):
    frame: Frame
    boxes: list[_Box]
    ticks: list[tuple[float, str]]
    bound: float
    peak: tuple[float, float]


def _chart(frame: Frame, buffers: list[Buffer]) -> _Chart:
    across, up = _WIDTH / frame.steps, _HEIGHT / frame.bytes
    boxes = []
    # Largest first, so that none hides one that is drawn thicker than it is.
    for buffer, lower, upper in ((b, *span) for b in buffers for span in b.spans):
        size = buffer.bytes or 0
        width, height = (upper - lower) * across, max(size * up, _THINNEST)
        y = min(_HEIGHT - ((buffer.offset or 0) + size) * up, _HEIGHT - height)
        name = text.label(buffer)
        fits = height >= _LINE_HEIGHT and len(name) * _LETTER_WIDTH <= width
        boxes.append(_Box(buffer, lower * across, y, width, height, name * fits))
    stride = 1 << (frame.bytes // _MOST_TICKS).bit_length()
    ticks = [(_HEIGHT - n * up, text.amount(n)) for n in range(0, frame.bytes + 1, stride)]
    bound = _HEIGHT - frame.lower_bound * up
    return _Chart(frame, boxes, ticks, bound, (frame.peak_step * across, across))


def as_page(report: Report) -> str:
    placed: defaultdict[str, list[Buffer]] = defaultdict(list)
    for buffer in report.buffers:
        if buffer.place == "arena":
            placed[buffer.function].append(buffer)
    frames = [frame for frame in report.frames if placed[frame.function]]
    return _rendered(
        "page.html.j2",
        report=report,
        peak=set(report.peak),
        charts=[_chart(frame, placed[frame.function]) for frame in frames[:_MOST_CHARTS]],
        undrawn=max(len(frames) - _MOST_CHARTS, 0),
        width=_WIDTH,
        height=_HEIGHT,
    )


def as_profile_page(profile: Profile) -> str:
    return _rendered("profile.html.j2", profile=profile, words=profile_text)


def _rendered(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: round(value, 2) if isinstance(value, float) else value,
    )
    page = environment.get_template(template).render(text=text, **values)
    return page.encode(errors="replace").decode()  # The source may hold bytes that are not UTF-8.
