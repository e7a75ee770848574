"""`insitu plan`."""

from __future__ import annotations

import math

import click

from ..errors import InputError
from .options import subcommand

DEFAULT_STEPS = 100_000


def _seconds(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value >= 0:
        raise click.BadParameter("expected 0 or more")
    return value


@subcommand("plan", "Give the buffers of a CSV file offsets in one arena.")
@click.argument("file")
@click.option("-o", "output", required=True, metavar="OUT.csv", help="The file to write, or -.")
@click.option(
    "--capacity",
    type=click.IntRange(min=0),
    metavar="BYTES",
    help="Take the first plan that fits in this, and fail if none is found.",
)
@click.option(
    "--steps",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Search for at most N steps: {DEFAULT_STEPS} unless there is a time limit. 0 is none.",
)
@click.option(
    "--time-limit", type=float, callback=_seconds, metavar="SECONDS", help="Search for this long."
)
def plan(
    file: str, output: str, capacity: int | None, steps: int | None, time_limit: float | None
) -> None:
    """Give each buffer an offset. FILE has the columns id, lower, upper, size and maybe alignment.

    A buffer is live from lower up to, but not including, upper.
    """
    from ..bufferize.memory import planner
    from ..outputs import write_all
    from .buffer_table import read_table

    default_steps = DEFAULT_STEPS if time_limit is None else math.inf
    budget = planner.Budget(default_steps if steps is None else steps, time_limit)
    table = read_table(file)
    offsets, size, bound = planner.solve(table.requests, budget, capacity)
    if fault := planner.find_fault(table.requests, offsets):
        raise AssertionError(fault)
    if capacity is not None and size > capacity:
        verdict = (
            f"no plan fits in {capacity} bytes, and that is proved: at least {bound} are needed"
            if bound > capacity
            else f"found no plan that fits in {capacity} bytes, but it is not proved that none "
            f"does: the lower bound is {bound}"
        )
        raise InputError(f"{verdict}, and the best plan found takes {size}")
    write_all({output: table.with_offsets(offsets)})
    quality = "proved the smallest" if size == bound else f"the lower bound is {bound}"
    count = f"{len(offsets)} buffer{'s' * (len(offsets) != 1)}"
    click.echo(f"{count} in {size} bytes; {quality}", err=True)
