"""Finding a module's schedule, running it, and removing it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...dialects.common.functions import is_external
from ...errors import CompileError
from ...ir import Block, Operation, Region, create, verify
from ...ir.symbols import lookup

if TYPE_CHECKING:
    from ...autoschedule import DefaultSchedule
    from .state import RunPass

ENTRY_POINT = "__transform_main"
_MARK = "transform.with_named_sequence"


def _modules(module: Operation) -> list[Operation]:
    found = [module]
    for outer in found:
        found += (op for op in outer.body.ops if op.name == "builtin.module")
    return found


def _scripts(module: Operation) -> list[Operation]:
    ops = (op for scope in _modules(module) for op in scope.body.ops)
    return [op for op in ops if op.name.startswith("transform.")]


def has_schedule(module: Operation) -> bool:
    return _entry(_scripts(module), ENTRY_POINT) is not None


def erase_schedule(module: Operation, wrappers: bool = False) -> None:
    """With `wrappers`, the modules that held nothing else go too."""
    for script in _scripts(module):
        script.erase()
    for scope in reversed(_modules(module)) if wrappers else ():
        if scope.attrs.pop(_MARK, None) and scope is not module and scope.body.first is None:
            scope.erase()


def apply_schedule(
    module: Operation,
    run_pass: RunPass,
    holders: Sequence[Operation],
    entry_point: str = ENTRY_POINT,
    root: Operation | None = None,
    arguments: Sequence[Sequence[object]] = (),
    is_strict: bool = False,
    default: DefaultSchedule | None = None,
) -> None:
    """Run the entry point on `root`, by default the module. Earlier `holders` of sequences win."""
    from .interpreter import run_block
    from .state import State

    scripts = [script for holder in holders for script in _scripts(holder)]
    entry = _entry(scripts, entry_point)
    if entry is None:
        raise CompileError(f"could not find a named sequence @{entry_point} to run", module.loc)
    entry = _link(entry, scripts)
    with _set_aside(_scripts(module)):
        mode = entry.props.get("failure_propagation_mode", "propagate")
        run_block(
            State(module, run_pass, is_strict, default),
            entry.body,
            [[root or module], *arguments],
            mode,
        )
    try:
        verify(module)
    except CompileError as error:
        error.notes.append(("found after this schedule", entry.loc))
        raise


def _entry(scripts: Sequence[Operation], name: str) -> Operation | None:
    """The sequence of that name, or else one that stands alone, as schedules used to."""
    named = [op for op in scripts if op.props.get("sym_name") == name and not is_external(op)]
    alone = [op for op in scripts if op.name == "transform.sequence" and name == ENTRY_POINT]
    return next(iter(named + alone), None)


def _link(entry: Operation, scripts: Sequence[Operation]) -> Operation:
    """A copy of the entry, in a module that has a copy of every definition."""
    linked = create("builtin.module", regions=[Region([Block()])])
    linked.body.insert(copy := entry.clone())
    for script in sorted(scripts, key=lambda script: script.parent is not entry.parent):
        is_definition = script.name == "transform.named_sequence" and not is_external(script)
        if is_definition and lookup(linked, script.props["sym_name"]) is None:
            linked.body.insert(script.clone())
    return copy


@contextmanager
def _set_aside(scripts: Sequence[Operation]) -> Iterator[None]:
    """A schedule neither matches nor rewrites itself."""
    places = [(script, script.block, script.next) for script in scripts]
    for script in scripts:
        script.detach()
    try:
        yield
    finally:
        for script, block, following in reversed(places):
            block.insert(script, following if following and following.parent is block else None)
