"""`insitu profile`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import click

from .faults import running
from .options import input_option, seconds_option, shared_options, subcommand


@subcommand("profile", "Time each kernel, and tell where it came from.")
@shared_options
@input_option
@click.option("--random-inputs", is_flag=True, hidden=True, expose_value=False)
@seconds_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option("--html", metavar="OUT.html", help="Write a page in place of the table.")
def profile(
    file: str,
    inputs: Sequence[str],
    seconds: float,
    as_json: bool,
    html: str | None,
    **options: Any,
) -> None:
    """Compile FILE and time each kernel, or count its instructions under QEMU.

    Arguments that --input leaves out are random.
    """
    from ..api import compile
    from ..backend import standalone
    from ..importers.model import read_model
    from . import arrays

    if as_json and html == "-":
        raise click.UsageError("--json and --html - would both write to standard output")
    if html is not None:
        standalone.spare_sources(html, "html", [file, options["schedule"], *inputs])
    program = compile(read_model(file), specialize=False, **options)
    arguments = arrays.gather_inputs(program.signature, inputs, random=True)
    # What the program prints in its many calls would bury the profile.
    with (
        running(program.is_emulated),
        open(os.devnull, "w", errors="replace") as nowhere,
        contextlib.redirect_stdout(nowhere),
    ):
        found = program.profile(*arguments, seconds=seconds)
    if html is not None:
        standalone.write_all({html: found.html().encode()})
    if as_json or html is None:
        print(found.json() if as_json else found)
