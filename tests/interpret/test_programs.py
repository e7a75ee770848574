"""The generator of programs keeps its promises."""

import subprocess

import numpy as np
from hypothesis import given, settings
from support import tools
from support.differential import assert_preserved, assert_same, reference
from support.programs import generate, programs

from insitu.errors import ExecutionError
from insitu.interpret import bufferization, dtype_of, tensor

PROGRAMS = [generate(seed) for seed in range(200)]


def test_a_seed_fixes_the_program():
    assert repr(generate(7)) == repr(PROGRAMS[7]) != repr(PROGRAMS[8])


def test_results_are_small_and_free_of_undefined_contents(monkeypatch):
    expected = [reference(*program) for program in PROGRAMS]
    for module in (tensor, bufferization):
        monkeypatch.setattr(module, "poison", lambda shape, type: np.ones(shape, dtype_of(type)))
    for program, results in zip(PROGRAMS, expected):
        assert_same(reference(*program), results, program.text)
        floats = [result for result in results if result.dtype.kind == "f"]
        assert all(np.isin(result, np.arange(-60, 61)).all() for result in floats)


def test_upstream_verifies_them():
    text = "\n// -----\n".join(program.text for program in PROGRAMS)
    command = [tools.require("mlir-opt-22"), "--split-input-file"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_features_can_be_left_out():
    for seed in range(100):
        text = generate(seed, without={"dynamic", "floats", "while"}).text
        assert "?" not in text and "f32" not in text and "scf.while" not in text


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(programs())
def test_hypothesis_can_drive_it(program):
    assert reference(*program)


def test_most_programs_notice_a_lost_write():
    def lose_writes(module):
        for op in module.walk():
            if op.name in ("tensor.insert", "tensor.insert_slice"):
                op.replace_with([op.operand("dest")])

    writers, noticed = [program for program in PROGRAMS if "tensor.insert" in program.text], 0
    for program in writers:
        try:
            assert_preserved(*program, lose_writes)
        except (AssertionError, ExecutionError):
            noticed += 1
    assert noticed > len(writers) / 2
