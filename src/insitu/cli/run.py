"""`insitu run`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from .examples import epilog
from .faults import running
from .options import input_option, shared_options

_ONLY_WHEN_COMPILING = (
    "target",
    "threads",
    "donate",
    "optimize",
    "strict_fp",
    "heap",
    "check",
    "trust_indices",
    "extern",
    "link",
)


@click.command(short_help="Compile a program and run it.", epilog=epilog("run"))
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
    """Compile FILE and run it. A FILE of - is standard input."""
    from ..importers.model import read_model
    from ..syntax.files import read_source
    from . import arrays

    if interpret:
        for name in _ONLY_WHEN_COMPILING:
            if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
                flag = next(p.opts[0] for p in run.params if p.name == name)
                raise click.UsageError(f"{flag} has no meaning with --interpret")
    model = read_model(file)
    if interpret:
        from ..api.collector import collector_paused
        from ..dialects import func
        from ..dialects.vector.lengths import vscale_for
        from ..importers import lower_to_linalg
        from ..interpret import run as run_interpreter
        from ..lowering.oversized import refuse_oversized
        from ..pipeline.entries import find_entry
        from ..pipeline.user_schedule import run_next_part, take_script

        with collector_paused():
            module = model.module()
            script = take_script(module, options["schedule"] and read_source(options["schedule"]))
            entry = find_entry(module, options["entry"])
            lower_to_linalg(module, [entry])
            refuse_oversized(module)
            (entry,) = run_next_part(script, [entry])
        signature = func.signature(entry)
        arguments = arrays.gather_inputs(signature, inputs, random_inputs)
        vscale = options["vector_bits"] and vscale_for(options["vector_bits"])
        results = run_interpreter(module, entry.props["sym_name"], arguments, vscale=vscale)
    else:
        from ..api import compile

        program = compile(model, specialize=False, **options)
        signature = program.signature
        arguments = arrays.gather_inputs(signature, inputs, random_inputs)
        with running(program.is_emulated):
            results = program(*arguments)
    if output is None:
        arrays.show(signature, results)
    else:
        arrays.save(output, results)
