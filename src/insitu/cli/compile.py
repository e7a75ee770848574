"""`insitu compile`, `insitu import` and `insitu explain`."""

from __future__ import annotations

from typing import Any

import click

from ..errors import InputError
from .options import negation, shared_options, subcommand


@subcommand("compile", "Write an object file or a library, and its C header.")
@shared_options
@click.option("-o", "output", required=True, metavar="OUT", help="The file to write, or -.")
@click.option("--name", metavar="SYMBOL", help="Of the C function. By default, OUT's own name.")
@click.option(
    "--emit",
    type=click.Choice(["obj", "shared", "asm", "llvm", "mlir", "schedule"]),
    help="What to write. By default, what OUT ends in (.so, .dylib, .s, .ll, .mlir), or else obj.",
)
@click.option("--weights", metavar="FILE", help="Keep the weights in this file, not in OUT.")
def compile(
    file: str, output: str, name: str | None, emit: str | None, weights: str | None, **options: Any
) -> None:
    """Compile FILE into an object file or a library, and a C header beside it."""
    from .. import progress
    from ..api.collector import collector_paused
    from ..api.options import configure
    from ..backend import standalone
    from ..importers.model import read_model
    from ..pipeline import stages
    from ..runtime.cores import available_cores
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
    if weights is not None and emit == "schedule":
        raise click.UsageError("a schedule has no weights; leave out --weights")
    standalone.spare_sources(output, emit, [file, options["schedule"]], weights)
    footprints: list[standalone.Footprint] = []
    with collector_paused(), progress.display("Reading"):
        model, schedule = read_model(file), options.pop("schedule")
        progress.stage("Parsing")
        settings = configure(**options)
        module = model.for_sizes(settings.sizes).module()
        standalone.spare_sources(output, emit, model.paths(), weights)
        if emit == "schedule":
            files: dict[str, standalone.Content] = {
                output: stages.default_schedule_text(module, settings).encode()
            }
        else:
            lowered = stages.lower(module, settings, schedule and read_source(schedule))
            observer, cores = footprints.append, available_cores()
            files = standalone.build(lowered, output, symbol, emit, weights, observer, cores)
    standalone.write_all(files)
    for footprint in footprints:
        click.echo(footprint, err=any(map(standalone.is_stream, files)))


@subcommand("import", "Write a model of any format as MLIR.")
@click.argument("file")
@click.option("-o", "output", required=True, metavar="OUT.mlir", help="The file to write, or -.")
def import_(file: str, output: str) -> None:
    """Write FILE as MLIR text that insitu reads back, with its weights, names and locations."""
    from .. import progress
    from ..api.collector import collector_paused
    from ..backend import standalone
    from ..importers.model import read_model
    from ..syntax import print_module

    standalone.spare_sources(output, "mlir", [file])
    with collector_paused(), progress.display("Importing"):
        text = print_module((model := read_model(file)).module(), debug_info=True)
    standalone.spare_sources(output, "mlir", model.paths())
    standalone.write_all({output: text.encode(errors="surrogateescape")})


@subcommand("explain", "List the buffers and copies that stay, and why.")
@shared_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
@click.option(
    "--html", metavar="OUT.html", help="Write a page that draws the arena, in place of text."
)
@click.option(
    "--dynamic-size",
    type=click.IntRange(min=1),
    default=64,
    metavar="N",
    help="What each dynamic size of an argument is taken to be: 64.",
)
@negation("remedies", "Compile once, and do not try other options.")
def explain(
    file: str, as_json: bool, html: str | None, dynamic_size: int, remedies: bool, **options: Any
) -> None:
    """List the buffers and copies that stay in FILE, why, and what would remove them."""
    from .. import progress, report
    from ..api.collector import collector_paused
    from ..api.options import configure
    from ..backend import standalone
    from ..importers.model import read_model
    from ..syntax.files import read_source

    if as_json and html == "-":
        raise click.UsageError("--json and --html - would both write to standard output")
    if html is not None:
        standalone.spare_sources(html, "html", [file, options["schedule"]])
    with collector_paused(), progress.display("Reading"):
        model, schedule = read_model(file), options.pop("schedule")
        script = schedule and read_source(schedule)
        found = report.explain(model, configure(**options), script, dynamic_size, remedies)
    if html is not None:
        standalone.write_all({html: found.html().encode()})
    if as_json or html is None:
        print(found.json() if as_json else found)
