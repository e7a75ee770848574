"""`insitu bench`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from .examples import epilog
from .faults import running
from .options import input_option, shared_options

if TYPE_CHECKING:
    from ..api import Program

_FEWEST_TIMED_CALLS = 3


@click.command(
    short_help="Time a program, or count its instructions under QEMU.", epilog=epilog("bench")
)
@shared_options
@input_option
@click.option("--random-inputs", is_flag=True, hidden=True, expose_value=False)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=1.0,
    show_default=True,
    help="How long to keep calling.",
)
def bench(file: str, inputs: Sequence[str], seconds: float, **options: Any) -> None:
    """Compile FILE and time it, or count its instructions under QEMU.

    Arguments that --input leaves out are random.
    """
    from ..api import compile
    from ..importers.model import read_model
    from . import arrays

    model, start = read_model(file), time.perf_counter()
    program = compile(model, specialize=False, cache=False, **options)
    compile_time = time.perf_counter() - start
    arguments = arrays.gather_inputs(program.signature, inputs, random=True)
    with running(program.is_emulated):
        if program.is_emulated:  # An emulator's time would say nothing of the machine's.
            print(f"ran      {program.count_instructions(*arguments):,} instructions")
        else:
            print(f"time     {_timing(program, arguments, seconds)}")
    print(f"arena    {program.sizes(*arguments).arena_bytes:,} bytes")
    print(f"compile  {_duration(compile_time)}")


def _timing(program: Program, arguments: Sequence[Any], seconds: float) -> str:
    results = program(*arguments)
    out = None if None in program.sizes(*arguments).shapes else results
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _FEWEST_TIMED_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        program(*arguments, out=out)
        times.append(time.perf_counter() - start)
    median, best = _duration(statistics.median(times)), _duration(min(times))
    return f"{median} (median of {len(times):,} calls; best {best})"


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.2f} {unit}"
