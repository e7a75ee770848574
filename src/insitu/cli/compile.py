"""`insitu compile`."""

from __future__ import annotations

from typing import Any

import click

from ..errors import InputError
from .examples import epilog
from .options import shared_options


@click.command(
    short_help="Write an object file or a library, and its C header.", epilog=epilog("compile")
)
@shared_options
@click.option("-o", "output", required=True, metavar="OUT", help="The file to write, or -.")
@click.option("--name", metavar="SYMBOL", help="Of the C function. By default, OUT's own name.")
@click.option(
    "--emit",
    type=click.Choice(["obj", "shared", "asm", "llvm", "mlir", "schedule"]),
    help="What to write. By default, what OUT ends in (.so, .s, .ll, .mlir), or else obj.",
)
def compile(file: str, output: str, name: str | None, emit: str | None, **options: Any) -> None:
    """Compile FILE into an object file or a library, and a C header beside it."""
    from .. import progress
    from ..api.collector import collector_paused
    from ..api.options import configure
    from ..backend import standalone
    from ..importers.model import read_model
    from ..pipeline import stages
    from ..syntax.files import read_source

    try:
        symbol = standalone.symbol_name(name, output)
    except InputError as error:
        raise click.BadParameter(error.message, param_hint="'--name'") from None
    emit = emit or standalone.kind_of(output)
    if options["link"] and emit != "shared":
        raise click.UsageError("--link has a meaning here only with --emit shared")
    if options["schedule"] and emit == "schedule":
        raise click.UsageError("--emit schedule writes the default schedule; leave out --schedule")
    standalone.spare_sources(output, emit, [file, options["schedule"]])
    model, schedule = read_model(file), options.pop("schedule")
    with collector_paused(), progress.display():
        progress.stage("Parsing")
        settings, module = configure(**options), model.module()
        if emit == "schedule":
            files: dict[str, bytes | bytearray] = {
                output: stages.default_schedule_text(module, settings).encode()
            }
        else:
            files = standalone.build(
                stages.lower(module, settings, schedule and read_source(schedule)),
                output,
                symbol,
                emit,
            )
    standalone.write_all(files)
