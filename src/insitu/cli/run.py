"""`insitu run` and `insitu bench`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ..errors import ExecutionError
from .faults import running
from .options import input_option, seconds_option, shared_options, subcommand

if TYPE_CHECKING:
    from ..api import Program

_FEWEST_TIMED_CALLS = 3
_ALSO_WHEN_INTERPRETING = ("entry", "vector_bits", "schedule", "fold", "sizes")


@subcommand("run", "Compile a program and run it.")
@shared_options
@input_option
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
    **options: Any,
) -> None:
    """Compile FILE and run it. A FILE of - is standard input.

    Several entries run in order, on one state. Each takes the next arguments.
    """
    from ..importers.model import read_model
    from ..syntax.files import read_source
    from . import arrays

    if interpret:
        source_of = click.get_current_context().get_parameter_source
        for option in run.params:
            name = option.name or ""
            is_given = name in options and source_of(name) != ParameterSource.DEFAULT
            if is_given and name not in _ALSO_WHEN_INTERPRETING:
                raise click.UsageError(f"{option.opts[0]} has no meaning with --interpret")
    model, results = read_model(file), list[Any]()
    if interpret:
        from ..api.interpreting import Interpreted

        schedule = options["schedule"] and read_source(options["schedule"])
        interpreted = Interpreted(
            model, options["entry"], options["vector_bits"], schedule, sizes=options["sizes"]
        )
        named = list(interpreted.entries.values())
        signatures = [signature for signature, _ in named]
        every = arrays.inputs_of_each(named, inputs, random_inputs)
        for name, arguments in zip(interpreted.entries, every):
            results += interpreted.run(name, arguments)
    else:
        from ..api import compile

        program = compile(model, specialize=False, **options)
        signatures = [each.signature for each in program.entries.values()]
        every = arrays.inputs_of(program, inputs, random_inputs)
        for each, arguments in zip(program.entries.values(), every):
            with running(each.is_emulated):
                results += each(*arguments)
    if output is None:
        arrays.show(arrays.joined(signatures), results)
    else:
        arrays.save(output, results)


@subcommand("bench", "Time a program, or count its instructions under QEMU.")
@shared_options
@input_option
@click.option("--random-inputs", is_flag=True, hidden=True, expose_value=False)
@seconds_option
def bench(file: str, inputs: Sequence[str], seconds: float, **options: Any) -> None:
    """Compile FILE and time it, or count its instructions under QEMU.

    Arguments that --input leaves out are random.
    """
    from ..api import compile
    from ..importers.model import read_model
    from ..report.profile_text import duration
    from . import arrays

    model, start = read_model(file), time.perf_counter()
    program = compile(model, specialize=False, cache=False, **options)
    compile_time = time.perf_counter() - start
    every = arrays.inputs_of(program, inputs, random=True)
    for (name, entry), arguments in zip(program.entries.items(), every):
        if len(every) > 1:
            print(f"entry    {name}")
        with running(entry.is_emulated):
            if entry.is_emulated:  # An emulator's time would say nothing of the machine's.
                print(f"ran      {entry.count_instructions(*arguments):,} instructions")
            else:
                print(f"time     {_timing(entry, arguments, seconds)}")
        print(f"arena    {entry.sizes(*arguments).arena_bytes:,} bytes")
    if program.state_bytes:
        print(f"state    {program.state_bytes:,} bytes")
    print(f"compile  {duration(compile_time)}")


def _timing(program: Program, arguments: Sequence[Any], seconds: float) -> str:
    from ..report.profile_text import duration

    program.reset()
    results = program(*arguments)
    out = None if None in program.sizes(*arguments).shapes else results
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _FEWEST_TIMED_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        try:
            program(*arguments, out=out)
        except ExecutionError:  # A cache may have filled up. Any other fault comes back.
            if not program.state_bytes:
                raise
            program.reset()
            start = time.perf_counter()
            program(*arguments, out=out)
        times.append(time.perf_counter() - start)
    median, best = duration(statistics.median(times)), duration(min(times))
    return f"{median} (median of {len(times):,} calls; best {best})"
