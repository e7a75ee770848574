"""The scripts of docs/mlir/scheduling.md, which are fragments, do what it says."""

import numpy as np
import pytest
from support.manual import texts

import insitu
from insitu import interpret
from insitu.pipeline.passes.transform import run_pass
from insitu.schedule.transform import Script
from insitu.syntax import parse_module, print_module

PROGRAM, WHOLE, *BODIES, EMITTED, EDITED = texts("docs/mlir/scheduling.md", "mlir")
HEAD, TAIL = WHOLE[: WHOLE.index("    %tiles")], WHOLE[WHOLE.index("    transform.yield") :]
SCRIPTS = [WHOLE, *(HEAD + body + TAIL for body in BODIES)]
PRODUCTS = {"half": ("f2", 9, 3, 10), "single": ("f4", 19, 7, 35), "double": ("f8", 5, 4, 11)}


def scheduled(script):
    module = parse_module(PROGRAM)
    Script(module, run_pass, [parse_module(script)], is_strict=True).run_next_part()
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


def test_the_script_for_sme():
    product, script = texts("docs/mlir/sme.md", "mlir")
    assert "fmopa" in insitu.compile(product, schedule=script, target="sme").assembly
