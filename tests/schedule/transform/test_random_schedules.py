"""Random schedules keep the values of random programs, at every vector length."""

import contextlib

import numpy as np
import pytest
from support.differential import assert_same
from support.schedules import payload, schedule_at_random

import insitu
from insitu import interpret
from insitu.ir import verify
from insitu.syntax import parse_module, print_module

VSCALES = (1, 2, 4, 16)


def outcome(run, inputs):
    """The results, and then the arguments as the run leaves them."""
    arrays = [np.array(array) for array in inputs]
    return [*run(arrays), *arrays]


def check(seed, native=False):
    """Returns the scripts that were tried."""
    (text, inputs), log = payload(seed), []
    module = parse_module(text)
    expected = outcome(lambda arrays: interpret.run(module, "main", arrays), inputs)
    largest = max([1, *(size for array in expected for size in array.shape)]) + 12
    try:
        schedule_at_random(module, seed, largest, log)
        verify(module)
        scheduled = print_module(module)
        vscales = VSCALES if "vscale" in scheduled or "x[" in scheduled else VSCALES[:1]
        for vscale in [vscales[seed % len(vscales[:3])]] if native else vscales:

            def run(arrays, vscale=vscale):
                if native:
                    return insitu.compile(scheduled, vector_bits=128 * vscale, check=True)(*arrays)
                return interpret.run(module, "main", arrays, vscale=vscale)

            assert_same(outcome(run, inputs), expected, f"at vscale {vscale}", tolerance=1e-5)
    except Exception as error:
        error.add_note("\n".join([f"Seed {seed}:", text, *log]))
        with contextlib.suppress(Exception):
            error.add_note(f"After:\n{print_module(module)}")
        raise
    return log


@pytest.mark.parametrize("first", range(0, 150, 15))
def test_in_the_interpreter(first):
    logs = [check(seed) for seed in range(first, first + 15)]
    assert sum(log.count("// Applied.") for log in logs) > 30


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_natively(seed):
    check(seed, native=True)
