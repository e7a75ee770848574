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

    Arguments that --input leaves out are random. Several entries run in order, on one state.
    """
    from ..api.compiling import compile_for_profiles
    from ..backend import standalone
    from ..importers.model import read_model
    from . import arrays

    if as_json and html == "-":
        raise click.UsageError("--json and --html - would both write to standard output")
    if html is not None and len(options["entry"] or ()) > 1:
        raise click.UsageError("--html draws one entry; name only that one")
    if html is not None:
        standalone.spare_sources(html, "html", [file, options["schedule"], *inputs])
    program = compile_for_profiles(read_model(file), specialize=False, **options)
    entries, found = list(program.entries.values()), []
    every = arrays.inputs_of(program, inputs, random=True)
    # What the program prints in its many calls would bury the profile.
    with (
        running(program.is_emulated),
        open(os.devnull, "w", errors="replace") as nowhere,
        contextlib.redirect_stdout(nowhere),
    ):
        for entry, arguments in zip(entries, every):
            found.append(entry.profile(*arguments, seconds=seconds))
            if entry is not entries[-1]:
                entry(*arguments)  # The next one finds the state that this leaves.
    if html is not None:
        standalone.write_all({html: found[0].html().encode()})
    if as_json:
        texts = ",\n".join(each.json() for each in found)
        print(texts if len(found) == 1 else f"[{texts}]")
    elif html is None:
        print(*found, sep="\n\n")
