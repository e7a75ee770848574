"""Calls and compilations leave nothing behind. benchmarks/memory_growth.py measures many more."""

import gc
import runpy
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import insitu

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/memory_growth.py"))
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_calls_do_not_grow_the_process():
    for name, step in BENCHMARK["calls"]().items():
        assert BENCHMARK["growth"](step, 1000, 300) < 1 << 20, name


def test_compilations_do_not_grow_the_process():
    step = BENCHMARK["compilations"](None)["distinct programs"]
    assert BENCHMARK["growth"](step, 40, 10) < 2 << 20


def test_a_dropped_program_takes_its_code_and_weights_with_it():
    weights = np.arange(4096, dtype=np.float32).tobytes().hex()
    program = insitu.compile(f"""func.func @main(%i: index) -> f32 {{
      %w = arith.constant dense<"0x{weights}"> : tensor<4096xf32>
      %r = tensor.extract %w[%i] : tensor<4096xf32>
      return %r : f32
    }}""")
    assert program(7) == [7]
    (data,) = program._machine.globals.values()
    held = weakref.ref(program._machine), weakref.ref(data)
    del program, data
    gc.collect()
    assert [each() for each in held] == [None, None]
