"""Counting instructions from QEMU's log.

The log lists the instructions of each block when it is translated. Each run of a block is then one
line, which ends in the name of its function.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import BinaryIO

from ..errors import ExecutionError
from .guest import RETURNED

FLAGS = ("-d", "in_asm,exec,nochain")

_INSTRUCTION = re.compile(rb"^0x\w+:  [0-9a-f][0-9a-f ]*  [a-z.]", re.MULTILINE)
_RUN = re.compile(rb"^Trace .*", re.MULTILINE)


def count_instructions(log: BinaryIO, entry_points: Collection[str]) -> int:
    """From the start of an entry point to its return. The log is read to its end."""
    marks = [tuple(f" {name}".encode() for name in names) for names in (entry_points, [RETURNED])]
    sizes: dict[bytes, int] = {}
    total = listed = 0
    is_readable = True
    for listing in _listings(log):
        listed += len(_INSTRUCTION.findall(listing.partition(b"\nTrace ")[0]))
        runs = _RUN.findall(listing)
        if runs and listed:
            sizes[runs[0]], listed = listed, 0
        while marks and runs:
            stop = len(runs)
            if any(mark + b"\n" in listing for mark in marks[0]):
                stop = next((i for i, run in enumerate(runs) if run.endswith(marks[0])), stop)
            if len(marks) == 1:
                counts = Counter(runs[:stop])
                is_readable &= counts.keys() <= sizes.keys()
                total += sum(sizes.get(run, 0) * count for run, count in counts.items())
            if runs := runs[stop:]:
                del marks[0]
    if marks or not is_readable:
        raise ExecutionError("cannot count instructions: this QEMU's log does not list them")
    return total - 1  # The last one calls the mark.


def _listings(log: BinaryIO) -> Iterator[bytes]:
    """Whole lines, cut before each newly translated block."""
    while text := log.read(1 << 20) + log.readline():
        yield from text.split(b"----------------\n")
