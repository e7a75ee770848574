"""`insitu-opt`: reads MLIR, runs passes and prints the result, as `mlir-opt` does."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Iterator, Sequence

from .. import __version__
from ..errors import InsituError, Source
from ..ir import Operation
from ..outputs import settle_stdout, write_all
from ..pipeline.passes.definition import UsageError
from ..pipeline.passes.manager import Step, run_step
from ..syntax import Printer, parse_module
from ..syntax.files import read_source
from ..system import default_float_mode
from .opt_flags import MARKER, Command, help_text, read_command


class _Stopwatch:
    """Adds the time since the last lap to a named total."""

    def __init__(self) -> None:
        self.totals: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, name: str) -> None:
        previous, self._last = self._last, time.perf_counter()
        self.totals[name] = self.totals.get(name, 0) + self._last - previous

    def report(self) -> str:
        total, rule = sum(self.totals.values()), f"==={'-' * 73}==="
        rows = [*self.totals.items(), ("Total", total)]
        lines = [rule, "... Execution time report ...".center(79).rstrip(), rule]
        lines += [f"  Total Execution Time: {total:.4f} seconds", ""]
        lines += ["  ----Wall Time----  ----Name----"]
        lines += [f"  {spent:8.4f} ({spent / (total or 1):6.1%})  {name}" for name, spent in rows]
        return "\n".join(lines)


def _pieces(source: Source, marker: str | None) -> Iterator[Source]:
    line = source.first_line
    for text in source.text.split(marker) if marker else (source.text,):
        yield Source(text, source.name, line)
        line += text.count("\n")


def _transform(source: Source, command: Command, stopwatch: _Stopwatch) -> str:
    flags = command.flags

    def show(module: Operation) -> str:
        generic, debug_info = flags["mlir-print-op-generic"], flags["mlir-print-debuginfo"]
        return Printer(module, generic, debug_info, not flags["mlir-print-local-scope"]).file()

    def dump(when: str, step: Step) -> None:
        name, option = step.definition.name, f"mlir-print-ir-{when.lower()}"
        if flags[f"{option}-all"] or name in flags[option]:
            title = f"// -----// IR Dump {when} {name.title().replace('-', '')} ({name}) //----- //"
            print(title, show(module), sep="\n", file=sys.stderr)
            stopwatch.lap("Output")

    module = parse_module(source, flags["allow-unregistered-dialect"])
    stopwatch.lap("Parser")
    output = None
    for step in command.steps:
        dump("Before", step)
        output = run_step(module, step, flags["verify-each"])
        stopwatch.lap(step.definition.name)
        if output is None:
            dump("After", step)
    if output is None:
        output = show(module).rstrip("\n") + "\n\n"
    stopwatch.lap("Output")
    return output


def _process(source: Source, command: Command, stopwatch: _Stopwatch) -> tuple[str, bool]:
    """One piece's output, and whether all went as it should. Errors are printed."""
    output, errors = "", []
    try:
        output = _transform(source, command, stopwatch)
    except InsituError as error:
        errors = [error]
    except RecursionError:
        errors = [InsituError(f"{source.name} is nested too deeply")]
    except MemoryError:
        errors = [InsituError("out of memory")]
    if mode := command.flags["verify-diagnostics"]:
        from .expectations import mismatches

        errors = mismatches(source, errors[0] if errors else None, mode == "only-expected")
    for failure in errors:
        print(failure, file=sys.stderr)
    return output, not errors


def _write(path: str, text: str) -> None:
    write_all({path: text.encode(errors="surrogateescape")})


def _execute(command: Command) -> int:
    flags, stopwatch = command.flags, _Stopwatch()
    if flags["help"] or flags["version"]:
        _write("-", help_text() if flags["help"] else f"insitu-opt {__version__}\n")
        return 0
    pieces = _pieces(read_source(command.path), flags["split-input-file"])
    outputs, successes = zip(*(_process(piece, command, stopwatch) for piece in pieces))
    if all(successes) or flags["o"] == "-":  # A failed run leaves no file that looks finished.
        _write(flags["o"], f"{MARKER}\n".join(outputs))
    if flags["mlir-timing"]:
        print(stopwatch.report(), file=sys.stderr)
    return 0 if all(successes) else 1


@default_float_mode()
def run(words: Sequence[str]) -> int:
    """Carry out a command line, and return the exit status."""
    try:
        return _execute(read_command(words))
    except UsageError as error:
        print(f"insitu-opt: error: {error}\nSee insitu-opt --help.", file=sys.stderr)
        return 2
    except InsituError as error:
        print(error, file=sys.stderr)
        return 1


def main() -> int:
    # The IR is one large cyclic graph that lives to the end, so collections only cost time.
    gc.disable()
    try:
        return run(sys.argv[1:])
    except BrokenPipeError:
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        settle_stdout()
        gc.freeze()  # Spares the collection at exit.
