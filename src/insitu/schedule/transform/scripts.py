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


class Script:
    """A schedule that is ready to run on `root`, by default the module.

    Earlier `holders` of sequences win. Given the `default` schedule, the script has two parts,
    split at `transform.insitu.prepare`: the pipeline simplifies the program between them.
    """

    def __init__(
        self,
        module: Operation,
        run_pass: RunPass,
        holders: Sequence[Operation],
        entry_point: str = ENTRY_POINT,
        root: Operation | None = None,
        arguments: Sequence[Sequence[object]] = (),
        is_strict: bool = False,
        default: DefaultSchedule | None = None,
    ) -> None:
        from .state import State

        scripts = [script for holder in holders for script in _scripts(holder)]
        entry = _entry(scripts, entry_point)
        if entry is None:
            raise CompileError(f"could not find a named sequence @{entry_point} to run", module.loc)
        self.module, self._entry = module, _link(entry, scripts)
        self._state = State(module, run_pass, is_strict, default)
        self._arguments = [[root or module], *arguments]
        self.parts = _split(self._entry.body) if default else [self._entry.body]

    def run_next_part(self) -> None:
        from .interpreter import run_block

        mode = self._entry.props.get("failure_propagation_mode", "propagate")
        with _set_aside(_scripts(self.module)):
            run_block(self._state, self.parts.pop(0), self._arguments, mode)
        self._arguments = []
        try:
            verify(self.module)
        except CompileError as error:
            error.notes.append(("found after this schedule", self._entry.loc))
            raise


def _split(body: Block) -> list[Block]:
    ops, seen = body.ops, set[Operation]()
    start = next((i for i, op in enumerate(ops) if _may_prepare(op, seen)), None)
    if start is None or body.parent is None:
        return [body]
    rest = body.parent.append(Block())
    for op in ops[start:]:
        op.detach()
        rest.insert(op)
    body.insert(create("transform.yield"))
    return [body, rest]


def _may_prepare(op: Operation, seen: set[Operation]) -> bool:
    pending = [op]
    while pending:
        for inner in pending.pop().walk():
            if inner.name == "transform.insitu.prepare":
                return True
            included = inner.name == "transform.include" and lookup(inner, inner.props["target"])
            if included and included not in seen:
                seen.add(included)
                pending.append(included)
    return False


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
