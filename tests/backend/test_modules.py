import sys

import numpy as np
import pytest
from support import layers
from support.differential import assert_same, reference
from support.settings import check_under, random_setting

import insitu
from insitu.backend.objects import optimize

TYPES = [f"tensor<{40 + 8 * i}xf32>" for i in range(4)]
TEXT = "\n".join(
    [
        *(
            f"""func.func private @f{i}(%x: {type}) -> {type} attributes {{no_inline}} {{
              %y = math.tanh %x : {type}
              return %y : {type}
            }}"""
            for i, type in enumerate(TYPES)
        ),
        f"func.func @main({', '.join(f'%x{i}: {type}' for i, type in enumerate(TYPES))})",
        f"-> ({', '.join(TYPES)}) {{",
        *(f"%y{i} = call @f{i}(%x{i}) : ({type}) -> {type}" for i, type in enumerate(TYPES)),
        f"return %y0, %y1, %y2, %y3 : {', '.join(TYPES)} }}",
    ]
)


@pytest.fixture
def program(monkeypatch):
    monkeypatch.setattr(optimize, "_LINES_FOR_A_CORE", 1)
    return insitu.compile(TEXT, cache=False)


def test_the_code_is_the_same_on_any_number_of_cores(program, monkeypatch):
    inputs = [np.linspace(-2, 2, 40 + 8 * i, dtype=np.float32) for i in range(4)]
    assert_same(program(*inputs), reference(TEXT, inputs), tolerance=1e-6)
    alone = optimize.emit_each(program._generated)
    assert len(alone) > 3
    made_here, call = [], optimize._call
    monkeypatch.setattr(optimize, "_call", lambda *a: made_here.append(1) or call(*a))
    assert optimize.emit_each(program._generated, cores=3) == alone
    assert len(made_here) < len(alone)


def test_an_object_is_the_same_on_any_number_of_cores(program, monkeypatch):
    alone = optimize.emit_as_one(program._generated, [], assembly=False)
    made_here, call = [], optimize._call
    monkeypatch.setattr(optimize, "_call", lambda *a: made_here.append(1) or call(*a))
    assert optimize.emit_as_one(program._generated, [], assembly=False, cores=3) == alone
    assert len(made_here) <= len(list(optimize._modules(program._generated)))


@pytest.mark.parametrize("executable", ["/no/such/python", "false"])
def test_where_no_worker_starts(program, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    generated = program._generated
    assert optimize.emit_each(generated, cores=3) == optimize.emit_each(generated)


def test_code_that_runs_little_calls_its_math(monkeypatch):
    monkeypatch.setattr(optimize, "_SMALL_PROGRAM", 0)
    program = insitu.compile(TEXT, cache=False)
    assert "insitu.tanh" in program.assembly
    inputs = [np.linspace(-2, 2, 40 + 8 * i, dtype=np.float32) for i in range(4)]
    assert_same(program(*inputs), reference(TEXT, inputs), tolerance=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_few_passes_keep_values(monkeypatch, seed):
    monkeypatch.setattr(optimize, "_SMALL_PROGRAM", 0)
    text, inputs, expected, *_ = layers.generate(seed)
    check_under(random_setting(seed), text, inputs, expected)
