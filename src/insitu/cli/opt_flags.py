"""The command line of `insitu-opt`, which follows `mlir-opt`'s: flags in order, one dash or two."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..pipeline.passes import manager, table
from ..pipeline.passes.definition import Option, UsageError, choice, flag, suggestion
from .examples import examples_for

MARKER = "// -----"

_ALIASES = {"h": "help", "p": "pass-pipeline", "print-ir-after-all": "mlir-print-ir-after-all"}


def _pass_names(written: str) -> set[str]:
    return {manager.read_step(name).definition.name for name in written.split(",")}


_NEED_VALUES = (
    Option("o", "Write to this file, not to standard output", "FILE", str, "-"),
    Option("pass-pipeline", "Run passes: builtin.module(inline,func.func(cse))", "TEXT", str, None),
    Option("mlir-print-ir-before", "Print the module before these passes", "A,B", _pass_names, ()),
    Option("mlir-print-ir-after", "Print the module after these passes", "A,B", _pass_names, ()),
)
_OPTIONS = (
    *_NEED_VALUES,
    Option(
        "split-input-file",
        f"Treat the pieces between '{MARKER}' lines, or another marker, as files",
        "MARKER",
        lambda marker: marker or MARKER,
        None,
    ),
    choice(
        "verify-diagnostics",
        "Hold errors against the input's expected-error comments",
        ("all", "only-expected"),
    ),
    flag("allow-unregistered-dialect", "Accept ops of unknown dialects, in generic form"),
    flag("verify-each", "Verify the module after each pass (default: true)", True),
    flag("mlir-print-op-generic", "Print ops in generic form"),
    flag("mlir-print-debuginfo", "Print locations"),
    flag("mlir-print-local-scope", "Print attributes in place, without aliases"),
    flag("mlir-print-ir-before-all", "Print the module to standard error before each pass"),
    flag("mlir-print-ir-after-all", "Print the module to standard error after each pass"),
    flag("mlir-timing", "Print the time of each pass to standard error"),
    flag("mlir-disable-threading", "Use one thread, as insitu-opt always does"),
    flag("help", "Show this text"),
    flag("version", "Show the version"),
)


class Command(NamedTuple):
    path: str
    steps: list[manager.Step]
    flags: dict[str, Any]  # Every flag that is not a pass, by name.


def read_command(words: Sequence[str]) -> Command:
    options = {option.name: option for option in _OPTIONS}
    flags = {option.name: option.default for option in _OPTIONS}
    paths, steps, rest = [], [], iter(words)
    for word in rest:
        name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
        name = _ALIASES.get(name, name)
        if word == "--":
            paths += list(rest)
        elif word == "-" or not word.startswith("-"):
            paths.append(word)
        elif name in options:
            flags[name] = _read_value(options[name], value if equals else None, rest)
            if name == "pass-pipeline":
                steps += manager.read_pipeline(flags[name])
        elif name in table.by_name():
            steps.append(manager.read_step(name, value))
        else:
            hint = suggestion(name, [*options, *table.by_name()], "--")
            raise UsageError(f"unknown flag '{word.partition('=')[0]}'{hint}")
    if len(paths) > 1:
        raise UsageError(f"expected one input file, but got '{paths[0]}' and '{paths[1]}'")
    return Command(paths[0] if paths else "-", manager.in_running_order(steps), flags)


def _read_value(option: Option, value: str | None, rest: Iterator[str]) -> Any:
    if value is None and option in _NEED_VALUES and (value := next(rest, None)) is None:
        raise UsageError(f"{_dashed(option.name)} needs a value")
    if value is None:
        value = "all" if option.name == "verify-diagnostics" else ""
    try:
        return option.convert(value)
    except KeyError:
        raise UsageError(f"--{option.name} takes {option.form}, not '{value}'") from None


def _dashed(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name}"


def _row(left: str, right: str) -> str:
    import textwrap

    indent = "\n" + " " * 38
    return (f"  {left:<36}" if len(left) < 35 else f"  {left}{indent}") + indent.join(
        textwrap.wrap(right, 62)
    )


def help_text() -> str:
    lines = [
        "usage: insitu-opt [FILE] [FLAGS AND PASSES, in order] [-o OUT]",
        "",
        "Reads MLIR, runs passes on it and prints it. Flags take one dash or two.",
        'A pass takes its options as --pass="a=1 b c=x,y".',
        "",
        examples_for("insitu-opt"),
        "",
        "Flags:",
    ]
    for option in _OPTIONS:
        value = f" {option.form}" if option in _NEED_VALUES else ""
        lines.append(_row(_dashed(option.name) + value, option.summary))
    for title, passes in table.GROUPS.items():
        lines += ["", f"{title}:"]
        for entry in passes:
            lines.append(_row(", ".join(map(_dashed, (entry.name, *entry.aliases))), entry.summary))
            for option in entry.options:
                value = "" if option.default is False else f"={option.form}"
                lines.append(_row(f"    {option.name}{value}", option.summary))
    return "\n".join(lines) + "\n"
