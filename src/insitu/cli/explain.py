"""`insitu explain`."""

from __future__ import annotations

from typing import Any

import click

from .examples import epilog
from .options import shared_options


@click.command(
    short_help="List the buffers and copies that stay, and why.", epilog=epilog("explain")
)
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
@click.option(
    "--no-remedies",
    "remedies",
    flag_value=False,
    default=True,
    help="Compile once, and do not try other options.",
)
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
    model, schedule = read_model(file), options.pop("schedule")
    with collector_paused(), progress.display():
        script = schedule and read_source(schedule)
        found = report.explain(model, configure(**options), script, dynamic_size, remedies)
    if html is not None:
        standalone.write_all({html: found.html().encode()})
    if as_json or html is None:
        print(found.json() if as_json else found)
