"""What the scripts share: choosing models, timing calls and comparing results."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import runpy
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Model = Callable[[], tuple[Callable[..., Any], Sequence[Any]]]

WORKLOADS_FILE = Path(__file__).with_name("workloads.py")
_ROUNDS = 5
_SECONDS_IN_A_ROUND = 0.06


def models_in(file: str | Path) -> dict[str, Model]:
    """The file's `WORKLOADS`: functions that each return `(function, arguments)`."""
    return runpy.run_path(str(file))["WORKLOADS"]


def chosen_models(
    parser: argparse.ArgumentParser, file: str | Path, names: Sequence[str]
) -> dict[str, Model]:
    """Those that are named, or else all."""
    models = models_in(file)
    if unknown := set(names) - models.keys():
        parser.error(f"no model is named {unknown.pop()}")
    return {name: models[name] for name in names or models}


def in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """XLA sizes its pool once for each process, and a peak of memory never falls."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def pin(threads: int) -> None:
    """Call this before JAX is imported: XLA sizes its pool by the cores that it may use."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])


def best_seconds(*calls: Callable[[], object]) -> list[float]:
    """Each call's best time over interleaved rounds."""
    best = [float("inf")] * len(calls)
    for _ in range(_ROUNDS):
        for index, call in enumerate(calls):
            deadline = time.perf_counter() + _SECONDS_IN_A_ROUND
            while (start := time.perf_counter()) < deadline:
                call()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def check(name: str, results: Sequence[Any], expected: Sequence[Any]) -> None:
    """Errors count relative to each result's largest magnitude."""
    for index, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        is_narrow = "float" in wanted.dtype.name and wanted.dtype.itemsize < 4
        got, wanted = got.astype(float), wanted.astype(float)
        error = np.abs(got - wanted).max() / np.abs(wanted).max(initial=1e-30)
        if not error <= (2e-2 if is_narrow else 1e-4):
            raise ArithmeticError(f"{name}: result {index} is off by {error:.1e} of its largest")
