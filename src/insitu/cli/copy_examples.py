"""`insitu examples`."""

from __future__ import annotations

import shutil
from pathlib import Path

import click

from ..errors import InputError
from .options import subcommand

_PACKAGE = Path(__file__).parents[1]


@subcommand("examples", "Copy the examples that the manual uses.")
@click.argument("folder", default="examples", type=click.Path(path_type=Path))
def examples(folder: Path) -> None:
    """Copy the manual's models, C programs and firmware into a new FOLDER, by default examples."""
    packed = _PACKAGE / "examples"  # A wheel has them here, and a checkout at its top.
    source = packed if packed.is_dir() else _PACKAGE.parents[1] / "examples"
    try:
        shutil.copytree(
            source,
            folder,
            ignore=shutil.ignore_patterns("__pycache__", "build"),
            copy_function=shutil.copyfile,
        )
    except OSError as error:
        reason = error.strerror or "a file cannot be written"
        raise InputError(f"cannot copy the examples to '{folder}': {reason}") from None
    print(*sorted(folder.iterdir()), sep="\n")
