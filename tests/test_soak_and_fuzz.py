"""A few seeds of the two long runs, and that they notice what they look for."""

import ctypes
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soak
from support.composed import cases, checking
from support.guards import guarded
from support.survival import outcomes
from support.tools import require_module

import insitu
from insitu.autoschedule.block_scaled import codes
from insitu.runtime.memory import address_of

# Forking is risky in a process with threads, but these children take no locks.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

SAMPLE = range(1731, 1752)  # Of the composed programs.

NEEDS = {"onnx": ["onnx", "onnxruntime"], "tflite": ["tflite", "tflite_micro"], "jax": ["jax"]}


@pytest.mark.parametrize(
    "command",
    [
        "soak.py control 0 6",
        "soak.py networks 0 4",
        "soak.py chains 0 6",
        "soak.py layers 0 25",
        f"soak.py composed {SAMPLE.start} {len(SAMPLE)}",
        "fuzz.py text 0 200",
        "fuzz.py passes 0 100",
        "fuzz.py table 0 100",
        "fuzz.py tosa 0 100",
        "fuzz.py onnx 0 100",
        "fuzz.py tflite 0 60",
        "fuzz.py jax 0 30",
    ],
)
def test_first_seeds(command):
    script, *arguments = command.split()
    for module in NEEDS.get(arguments[0], ()):
        require_module(module)
    words = [sys.executable, Path(__file__).with_name(script), *arguments]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (os.environ.get("CI") and "skipped" in done.stdout)


def test_the_sample_has_every_source_and_option():
    drawn = [cases.generate(seed).features() for seed in SAMPLE]
    assert {each["source"] for each in drawn} == set(cases.SOURCES)
    assert [name for name in drawn[0] if len({each[name] for each in drawn}) == 1] == []


def test_a_run_outlives_errors_crashes_and_hangs():
    def check(seed):
        if seed == 1:
            os.abort()
        while seed == 2:
            pass
        return 12 // (seed - 3)

    _, answers, faults = zip(*outcomes(check, range(5), seconds=0.5))
    assert answers == (-4, None, None, None, 12)
    assert faults[1:3] == ("crash: SIGABRT", "hang") and "ZeroDivisionError" in faults[3]


@pytest.mark.parametrize("at_end", [False, True])
def test_one_byte_past_an_array_is_a_crash(at_end):
    address = address_of(array := guarded(np.ones(5, np.int8), at_end))
    found = outcomes(lambda offset: ctypes.string_at(address + offset, 1), [-1, 0, 4, 5], 5)
    assert [offset for offset, _, fault in found if fault] == [5 if at_end else -1]
    assert array.tolist() == [1] * 5


def test_native_code_that_reads_past_an_argument_is_caught():
    text = """func.func @main(%a: tensor<5xf32>, %i: index) -> f32 {
      %x = tensor.extract %a[%i] : tensor<5xf32>
      return %x : f32
    }"""
    script = f"""if True:
      import numpy as np
      from support.settings import Setting, check_under
      for at in (4, 5):
        check_under(Setting(), {text!r}, [np.ones(5, "f"), at], [np.float32(1)])
        print(at, flush=True)"""
    folder = Path(__file__).parent
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True)
    assert done.returncode < 0 and done.stdout == b"4\n"


def _first_composed(**wanted):
    """The first seed with these features, whose model is one product of whole blocks."""
    wanted |= {"caller": "python", "entries": False}
    return next(
        case.seed
        for case in map(cases.generate, itertools.count())
        if case.steps == {"dense"}
        and case.source in ("linalg", "stablehlo", "tosa")
        and case.options["target"] == case.setting.target
        and case.entries[0].inputs[0].shape[-1] in (64, 96)
        and wanted.items() <= case.features().items()
    )


def test_a_composed_run_notices_scales_that_are_a_little_off(monkeypatch):
    checking.check(seed := _first_composed(quantize="int8", strict_fp=True, nan=False))
    scales = codes._scales
    monkeypatch.setattr(codes, "_scales", lambda *given: scales(*given) * np.float32(1.0001))
    with pytest.raises(AssertionError, match="native code: result 0 of call 0 is off"):
        checking.check(seed)


def test_a_run_resumes_from_its_log(tmp_path, monkeypatch, capsys):
    def check(_, seed):
        if seed == 1:
            raise insitu.CompileError("no")

    monkeypatch.setattr(soak, "check", check)
    for count in "24":
        monkeypatch.setattr(
            sys, "argv", ["", "composed", "0", count, "--log", str(tmp_path / "log")]
        )
        assert soak.main() == 1
    said = capsys.readouterr().out
    assert said.count("python tests/soak.py composed 1 1  #") == 2
    assert said.endswith("composed: 3 ran, 1 refused\n")
    assert len((tmp_path / "log").read_text().splitlines()) == 4
