"""The scripts and commands of docs/scheduling.md work as it says."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import insitu
from insitu import interpret
from insitu.cli import opt
from insitu.cli.main import main
from insitu.passes.transform import run_pass
from insitu.syntax import parse_module, print_module
from insitu.transform import apply_schedule

PAGE = (Path(__file__).parents[2] / "docs/scheduling.md").read_text()
PROGRAM, WHOLE, *BODIES, EMITTED, EDITED = re.findall(r"```mlir\n(.*?)```", PAGE, re.DOTALL)
HEAD, TAIL = WHOLE[: WHOLE.index("    %tiles")], WHOLE[WHOLE.index("    transform.yield") :]
SCRIPTS = [WHOLE, *(HEAD + body + TAIL for body in BODIES)]
PRODUCTS = {"half": ("f2", 9, 3, 10), "single": ("f4", 19, 7, 35), "double": ("f8", 5, 4, 11)}


def scheduled(script):
    module = parse_module(PROGRAM)
    apply_schedule(module, run_pass, [parse_module(script)], is_strict=True)
    return module


def operands(entry):
    (dtype, m, k, n), rng = PRODUCTS[entry], np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n), (m, n))]


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_values(script):
    module = scheduled(script)
    for entry, vscale in zip(PRODUCTS, (1, 4, 2)):
        a, b, c = operands(entry)
        (result,) = interpret.run(module, entry, [a, b, c], vscale=vscale)
        np.testing.assert_array_equal(result, a @ b + c)


@pytest.mark.parametrize("entry", PRODUCTS)
def test_one_schedule_for_every_precision(entry):
    bits = np.dtype(PRODUCTS[entry][0]).itemsize * 8
    for script in SCRIPTS[2:4]:
        assert f"vector<[{128 // bits}]x[{128 // bits}]xf{bits}>" in print_module(scheduled(script))
    a, b, c = operands(entry)
    (result,) = insitu.compile(PROGRAM, entry=entry, schedule=SCRIPTS[2])(a, b, c)
    np.testing.assert_array_equal(result, a @ b + c)


def test_the_reduction_carries_a_vector():
    for function in scheduled(SCRIPTS[1]).body.ops:
        innermost = [op for op in function.walk() if op.name == "scf.for"][-1]
        assert str(innermost.result.type).startswith("vector<[4]x[4]x")


@pytest.mark.parametrize("script", SCRIPTS[4:], ids=["peel first", "mask first"])
def test_only_the_remainder_has_masks(script):
    for function in scheduled(script).body.ops:
        writes = [op for op in function.walk() if op.name == "vector.transfer_write"]
        assert [op.optional("mask") is None for op in writes] in ([True], [True, False])


@pytest.mark.parametrize("body", [EMITTED, EDITED], ids=["emitted", "edited"])
def test_scripts_that_start_from_the_default(body):
    script = HEAD[: HEAD.index("    %matmuls")] + body + TAIL
    a, b, c = operands("single")
    (result,) = insitu.compile(PROGRAM, entry="single", schedule=script)(a, b, c)
    np.testing.assert_array_equal(result, a @ b + c)


def test_the_commands(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("matmul.mlir").write_text(PROGRAM)
    Path("schedule.mlir").write_text(WHOLE)
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines():
        tool, *words = shlex.split(line)
        assert {"insitu": main, "insitu-opt": opt.run}[tool](words) == 0
    printed = capfd.readouterr().out
    assert "result 0: tensor<19x35xf32>" in printed and "vector<4x8xf64>" in printed
