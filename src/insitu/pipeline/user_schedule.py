"""The transform script that a program holds, or that is given with it."""

from __future__ import annotations

from collections.abc import Sequence

from ..autoschedule import DefaultSchedule
from ..dialects import func
from ..errors import Source
from ..ir import Operation
from ..ir.symbols import lookup
from ..schedule.transform import Script, erase_schedule, has_schedule
from ..syntax import parse_module


def take_script(
    module: Operation, given: Source | None, default: DefaultSchedule | None = None
) -> Script | None:
    """The given script, or else the module's own. The module is left without any."""
    script, holders = None, [parse_module(given), module] if given else [module]
    if given or has_schedule(module):
        from .passes.transform import run_pass

        script = Script(module, run_pass, holders, is_strict=True, default=default)
    erase_schedule(module, wrappers=script is None)
    return script


def run_next_part(script: Script | None, entries: Sequence[Operation]) -> list[Operation]:
    """Returns the entries, which the script may have replaced."""
    if script is None or not script.parts:
        return list(entries)
    from ..schedule.transform.boundaries import restore_signature

    written = [(entry, entry.props["sym_name"], func.signature(entry)) for entry in entries]
    script.run_next_part()
    erase_schedule(script.module, wrappers=True)
    found = []
    for entry, name, signature in written:
        if (function := lookup(script.module, name)) is None:
            raise entry.error("is the entry, but the schedule has removed it")
        found.append(restore_signature(function, signature))
    return found
