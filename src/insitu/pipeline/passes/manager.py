"""Reads pipelines, and runs their passes in order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...errors import CompileError
from ...ir import ISOLATED, Operation, verify
from .definition import Pass, UsageError, split_outside_brackets, suggestion
from .table import by_name

_MODULE = "builtin.module"
_LIBRARIES = "transform_library_paths"
_ANCHORS = (_MODULE, "func.func", "any")
_NESTED = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)


class Step(NamedTuple):
    """A pass, and the names of the ops that lead from the top module to those that it runs on."""

    definition: Pass
    options: dict[str, Any]
    path: tuple[str, ...] = ()


def read_step(name: str, options: str = "", path: tuple[str, ...] = ()) -> Step:
    definition = by_name().get(name)
    if definition is None:
        raise UsageError(f"unknown pass '{name}'{suggestion(name, by_name())}")
    if definition.nests and path and path[-1] != _MODULE:
        path = path[:-1]
    if path and (definition.prints or not (definition.local or path[-1] == _MODULE)):
        raise UsageError(f"{name} works on a whole module, and cannot be nested in '{path[-1]}'")
    return Step(definition, definition.read_options(options), path)


def read_pipeline(written: str) -> list[Step]:
    """Steps from `builtin.module(inline, func.func(canonicalize{top-down=1}, cse))`."""
    elements = split_outside_brackets(written, ",")
    match = _NESTED.fullmatch(elements[0]) if len(elements) == 1 else None
    # Old pipelines leave out the module around them.
    return _read_elements(match[2] if match and match[1] in (_MODULE, "any") else written, ())


def _read_elements(written: str, path: tuple[str, ...]) -> list[Step]:
    steps = []
    for element in split_outside_brackets(written, ","):
        if match := _NESTED.fullmatch(element):
            anchor = "func.func" if match[1] in ("func", "builtin.func") else match[1]
            if anchor not in _ANCHORS:
                raise UsageError(f"cannot run passes on '{anchor}', only on {', '.join(_ANCHORS)}")
            steps += _read_elements(match[2], (*path, anchor))
        else:
            name, brace, options = element.partition("{")
            steps.append(read_step(name.strip(), brace + options, path))
    return steps


def in_running_order(steps: Sequence[Step]) -> list[Step]:
    """All conversions to LLVM become one, at the end, with the options of each."""
    ordered = list(steps)
    if final := [step for step in steps if step.definition.prints]:
        options = {key: value for step in final for key, value in step.options.items() if value}
        ordered = [s for s in steps if not (s.definition.prints or s.definition.is_left_to_llvm)]
        ordered.append(final[-1]._replace(options=options))
    libraries: list[str] = []
    for step in ordered:
        libraries += step.options.get(_LIBRARIES, ())
        if step.definition.name == "transform-interpreter":
            step.options[_LIBRARIES] = tuple(libraries)
    return ordered


def run_step(module: Operation, step: Step, verified: bool = True) -> str | None:
    """Returns the output if the pass prints its own."""
    if step.definition.prints:
        return str(step.definition.apply(module, step.options))
    for target in _targets(module, step.path):
        step.definition.apply(target, step.options)
    try:
        if verified:
            verify(module)
    except CompileError as error:
        error.notes.append((f"found after --{step.definition.name}", None))
        raise
    return None


def _targets(module: Operation, path: Sequence[str]) -> list[Operation]:
    found = [module]
    for anchor in path:
        blocks = [block for op in found for region in op.regions for block in region.blocks]
        inner = (op for block in blocks for op in block.ops if op.has(ISOLATED))
        found = [op for op in inner if anchor in (op.name, "any")]
    return found
