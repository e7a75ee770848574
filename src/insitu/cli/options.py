"""The options that several commands share. Each has the name that `insitu.compile` gives it."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import click

from ..errors import InsituError
from .examples import epilog

Command = Callable[..., None]


def _donations(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> tuple[int, ...] | dict[str, tuple[int, ...]]:
    by_entry: dict[str, tuple[int, ...]] = {}
    for entry, _, listed in (text.rpartition("=") for text in texts):
        try:
            positions = map(int, listed.split(",") if listed else ())
            by_entry[entry] = (*by_entry.get(entry, ()), *positions)
        except ValueError:
            raise click.BadParameter("expected positions of arguments, such as 1,2") from None
    if "" in by_entry and len(by_entry) > 1:
        raise click.BadParameter("name an entry in each, as in decode=1,2, or in none")
    return by_entry.get("", by_entry or ())


def _sizes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, int]]:
    found = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,19})(?::([0-9]{1,19}))?", text, re.DOTALL)):
            raise click.BadParameter("expected a name and a size, as in batch=1 or tokens=1:512")
        if match[1] in found:
            raise click.BadParameter(f"'{match[1]}' is given twice")
        found[match[1]] = int(match[2]), int(match[3] or match[2])
    return found


def _byte_count(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """With the suffixes of a linker script."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,19})(?:([KMG])(?:iB)?)?", text, re.IGNORECASE | re.A)):
        raise click.BadParameter("expected a number of bytes, as in 49152, 48K or 2MiB")
    return int(match[1]) << 10 * " KMG".index((match[2] or " ").upper())


class _TargetOption(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from ..targets import NAMES  # Only now, since it loads the IR.

        self.help = f"{', '.join(NAMES[:-1])} or {NAMES[-1]}, with features as in sme+f16f16."
        return super().get_help_record(ctx)


def _known_target(context: click.Context, option: click.Parameter, name: str) -> str:
    if name != "host":
        from ..targets import named

        try:
            named(name)
        except InsituError as error:
            raise click.BadParameter(error.message) from None
    return name


def _vector_length(context: click.Context, option: click.Parameter, bits: int | None) -> int | None:
    if bits is not None:
        from ..dialects.vector.lengths import vscale_for

        try:
            vscale_for(bits)
        except InsituError as error:
            raise click.BadParameter(str(error).removeprefix("error: ")) from None
    return bits


def negation(name: str, help: str) -> Callable[[Command], Command]:
    """`--no-NAME`, for an option that is true by default."""
    return click.option(f"--no-{name}", name, flag_value=False, default=True, help=help)


quantize_option = click.option(
    "--quantize",
    type=click.Choice(["int8", "int4"]),
    help="Store the weights of products and lookups in so many bits.",
)


_SHARED = [
    click.argument("file"),
    click.option(
        "--entry",
        multiple=True,
        metavar="NAME",
        callback=lambda context, option, names: names or None,
        help="By default main, or the only public function. Repeat it for several.",
    ),
    click.option(
        "--target",
        default="host",
        metavar="NAME",
        callback=_known_target,
        cls=_TargetOption,
    ),
    click.option(
        "--float-abi",
        type=click.Choice(["hard", "soft"]),
        help="For Cortex-M. By default hard, if the core can have an FPU.",
    ),
    click.option(
        "--vector-bits",
        type=int,
        metavar="N",
        callback=_vector_length,
        help="The length of a scalable vector register. By default 128, or 512 to emulate sme.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(1, 256),
        metavar="N",
        help="The most threads for each call. By default all cores, but 1 in an object.",
    ),
    click.option(
        "--donate",
        multiple=True,
        metavar="[ENTRY=]1,2",
        callback=_donations,
        help="Arguments, counted from 0, whose buffers are to hold results.",
    ),
    click.option(
        "--size",
        "sizes",
        multiple=True,
        metavar="NAME=N[:M]",
        callback=_sizes,
        help="Fix an open size, or give its least and its most.",
    ),
    click.option(
        "--optimize",
        type=click.Choice(["speed", "memory"]),
        default="speed",
        help="memory gives a smaller arena, at some cost in time.",
    ),
    click.option(
        "--max-arena",
        metavar="BYTES",
        callback=_byte_count,
        help="Such as 49152 or 48K. Take the quickest plan that fits, or say what the least is.",
    ),
    quantize_option,
    click.option(
        "--strict-fp", is_flag=True, help="Keep the order of float operations, and use libm."
    ),
    click.option(
        "--check", is_flag=True, help="Also check the compiler's own indices and bufferization."
    ),
    click.option(
        "--trust-indices", is_flag=True, help="Drop the checks of indices that come from data."
    ),
    click.option(
        "--extern", multiple=True, metavar="NAME", help="A C function that the program may call."
    ),
    click.option(
        "--link", multiple=True, metavar="LIBRARY", help="A shared library that has such functions."
    ),
    click.option(
        "--schedule",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        help="A transform script to run first, in place of the program's own.",
    ),
    click.option(
        "--io-in-arena",
        is_flag=True,
        help="Keep arguments and results in the arena, which reuses their memory.",
    ),
    negation("fold", "Evaluate no tensor op at compile time."),
    negation("heap", "Refuse a program that needs memory beyond its arena."),
]


input_option = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="X",
    help="The next arguments: a .npy file, a .npz file, or a literal such as '[1, 2]'. "
    "NAME=X gives one by its name.",
)


seconds_option = click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=1.0,
    show_default=True,
    help="How long to keep calling.",
)


def shared_options(command: Command) -> Command:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def subcommand(name: str, summary: str) -> Callable[[Command], click.Command]:
    return click.command(name, short_help=summary, epilog=epilog(name))
