"""The `insitu` command. Exit status: 0 success, 1 a fault in the program or its inputs, 2 usage."""

from __future__ import annotations

import io
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .. import __version__
from ..errors import InsituError

Command = Callable[..., None]

_ONLY_WHEN_COMPILING = ("target", "threads", "donate", "strict_fp", "check")
_FEWEST_TIMED_CALLS = 3


def _positions(context: click.Context, option: click.Parameter, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(",")) if text else ()
    except ValueError:
        raise click.BadParameter("expected positions of arguments, such as 1,2") from None


def _one_thread(context: click.Context, option: click.Parameter, threads: int) -> int:
    if threads != 1:
        raise click.BadParameter("only 1 is supported")
    return threads


def _vector_length(context: click.Context, option: click.Parameter, bits: int | None) -> int | None:
    if bits is not None:
        from ..dialects.vector.lengths import vscale_for

        try:
            vscale_for(bits)
        except InsituError as error:
            raise click.BadParameter(str(error).removeprefix("error: ")) from None
    return bits


_SHARED = [
    click.argument("file"),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="X",
        help="The next arguments: a .npy file, a .npz file, or a literal such as '[1, 2]'.",
    ),
    click.option("--entry", metavar="NAME", help="By default main, or the only public function."),
    click.option(
        "--target", type=click.Choice(["host"]), default="host", help="The machine to compile for."
    ),
    click.option(
        "--vector-bits",
        type=int,
        metavar="N",
        callback=_vector_length,
        help="The length of a scalable vector register: a multiple of 128, which is the default.",
    ),
    click.option("--threads", default=1, callback=_one_thread, help="Threads for each call: 1."),
    click.option(
        "--donate",
        default="",
        metavar="1,2",
        callback=_positions,
        help="Arguments, counted from 0, whose buffers are to hold results.",
    ),
    click.option(
        "--strict-fp", is_flag=True, help="Keep the order of float operations, and use libm."
    ),
    click.option("--check", is_flag=True, help="Confirm the bufferization with the checker."),
    click.option(
        "--schedule",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        help="A transform script to run first, in place of the program's own.",
    ),
    click.option("--no-fold", is_flag=True, help="Evaluate no tensor op at compile time."),
]


def _shared_options(command: Command) -> Command:
    for option in reversed(_SHARED):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="insitu %(version)s")
def insitu() -> None:
    """Compile tensor programs in MLIR into native code that computes in place."""


@insitu.command()
@_shared_options
@click.option(
    "--random-inputs", is_flag=True, help="Make up the arguments that --input leaves out."
)
@click.option("--output", metavar="OUT.npz", help="Save the results instead of printing them.")
@click.option("--interpret", is_flag=True, help="Use the NumPy interpreter instead of compiling.")
def run(
    file: str,
    inputs: Sequence[str],
    random_inputs: bool,
    output: str | None,
    interpret: bool,
    no_fold: bool,
    **options: Any,
) -> None:
    """Compile FILE and run it. A FILE of - is standard input."""
    from ..syntax.files import read_source
    from . import arrays

    if interpret:
        for name in _ONLY_WHEN_COMPILING:
            if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
                raise click.UsageError(
                    f"--{name.replace('_', '-')} has no meaning with --interpret"
                )
    source = read_source(file)
    if interpret:
        from ..api.compiling import collector_paused, user_schedule
        from ..dialects import func
        from ..dialects.vector.lengths import vscale_for
        from ..frontends import lower_to_linalg
        from ..interpret import run as run_interpreter
        from ..pipeline import find_entry
        from ..syntax import parse_module

        with collector_paused():
            module = parse_module(source)
            entry = find_entry(module, options["entry"])
            lower_to_linalg(module, entry)
            entry = user_schedule(options["schedule"])(module, entry)
        signature = func.signature(entry)
        arguments = arrays.gather_inputs(signature, inputs, random_inputs)
        vscale = options["vector_bits"] and vscale_for(options["vector_bits"])
        results = run_interpreter(module, entry.props["sym_name"], arguments, vscale=vscale)
    else:
        from ..api import compile

        program = compile(source, fold=not no_fold, **options)
        signature = program.signature
        arguments = arrays.gather_inputs(signature, inputs, random_inputs)
        with _interruptible():
            results = program(*arguments)
    if output is None:
        arrays.show(signature, results)
    else:
        arrays.save(output, results)


@insitu.command()
@_shared_options
@click.option("--random-inputs", is_flag=True, hidden=True, expose_value=False)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=1.0,
    show_default=True,
    help="How long to keep calling.",
)
def bench(file: str, inputs: Sequence[str], seconds: float, no_fold: bool, **options: Any) -> None:
    """Compile FILE and time it. Arguments that --input leaves out are random."""
    from ..api import compile
    from ..syntax.files import read_source
    from . import arrays

    source, start = read_source(file), time.perf_counter()
    program = compile(source, fold=not no_fold, **options)
    compile_time = time.perf_counter() - start
    arguments = arrays.gather_inputs(program.signature, inputs, random=True)
    with _interruptible():
        results = program(*arguments)
    out = results if all(type.is_static for type in program.signature.results) else None
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _FEWEST_TIMED_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        program(*arguments, out=out)
        times.append(time.perf_counter() - start)
    median, best = _duration(statistics.median(times)), _duration(min(times))
    print(f"time     {median} (median of {len(times):,} calls; best {best})")
    print(f"arena    {program.arena_bytes:,} bytes")
    print(f"compile  {_duration(compile_time)}")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Python would see Ctrl-C only once native code returns, which it may never do."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.2f} {unit}"


def _report(message: object) -> int:
    sys.stdout.flush()
    print(message, file=sys.stderr)
    return 1


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A program's strings may hold any bytes.
            stream.reconfigure(errors="surrogateescape")
    try:
        insitu.main(arguments, "insitu", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except InsituError as error:
        return _report(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return 1
    except MemoryError:
        return _report("error: out of memory")
    except RecursionError:
        return _report("error: the program is nested too deeply")
    except Exception as error:
        return _report(f"error: internal error, please report it: {type(error).__name__}: {error}")
    return 0
