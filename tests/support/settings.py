"""Compiles small programs as if they were large, and runs them against guard pages."""

import random
from typing import NamedTuple

from insitu import targets
from insitu.api.collector import collector_paused
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.syntax import parse_module

from .differential import assert_same
from .guards import guarded, guarding_allocations
from .native import program_of


class Setting(NamedTuple):
    target: str = "host"
    caches: tuple | None = None  # The bytes at levels 1 and 2.
    saves_memory: bool = False
    strict_fp: bool = False
    threads: int = 1
    least_share: int | None = None  # The cycles that are worth a thread.
    at_end: bool = True  # Which end of each array is guarded.
    trust_indices: bool = True  # Whether it is left to the guard pages to find an overrun.


def random_setting(seed):
    rng = random.Random(f"setting {seed}")
    native = [n for n in ("host", "x86-64-v3") if targets.runs_natively(targets.named(n))]
    return Setting(
        rng.choice(native),
        rng.choice([None, (256, 1024), (1024, 4096), (4096, 16384)]),
        rng.random() < 0.4,
        rng.random() < 0.1,
        rng.choice([1, 2, 3]),
        rng.choice([2, 30, 500]),
        rng.random() < 0.65,
        rng.random() < 0.7,
    )


def machine_for(setting, target):
    if setting.caches:
        target = target._replace(l1_bytes=setting.caches[0], l2_bytes=setting.caches[1])
    start = setting.least_share or target.costs.thread_start
    eager = target.costs._replace(thread_start=start, thread_join=0, thread_wake=0)
    return target._replace(costs=eager)


def compile_under(setting, text, donate=()):
    options = Options(
        machine_for(setting, targets.named(setting.target)),
        donate=tuple(donate),
        strict_fp=setting.strict_fp,
        check=True,
        trust_indices=setting.trust_indices,
        saves_memory=setting.saves_memory,
        threads=setting.threads,
    )
    with collector_paused():
        return program_of(stages.lower(parse_module(text), options), options)


def check_under(setting, text, inputs, expected, donate=()):
    """Native code gives what is expected. Only donated arguments are on writable pages."""
    program = compile_under(setting, text, donate)
    arguments = [guarded(x, setting.at_end, i in donate) for i, x in enumerate(inputs)]
    with guarding_allocations(setting.at_end):
        assert_same(program(*arguments), expected, f"{setting}\n{text}")
    return program
