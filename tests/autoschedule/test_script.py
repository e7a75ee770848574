"""The default schedule as a script: unedited it gives the same code, and edited the same values."""

import random
import re

import numpy as np
import pytest
from support import structured_ops
from support.differential import assert_same

import insitu
from insitu import interpret
from insitu.cli.main import main
from insitu.errors import CompileError
from insitu.syntax import parse_module

LAYER = """
#each = affine_map<(i, j) -> (i, j)>
func.func @main(%a: tensor<40x64xf32>, %b: tensor<64x48xf32>) -> tensor<40x48xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<40x48xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<40x48xf32>) -> tensor<40x48xf32>
  %product = linalg.matmul ins(%a, %b : tensor<40x64xf32>, tensor<64x48xf32>)
                           outs(%init : tensor<40x48xf32>) -> tensor<40x48xf32>
  %result = linalg.abs ins(%product : tensor<40x48xf32>) outs(%empty : tensor<40x48xf32>) -> tensor<40x48xf32>
  return %result : tensor<40x48xf32>
}
"""
SOFTMAX = """
func.func @main(%x: tensor<100x300xf32>) -> tensor<100x300xf32> {
  %empty = tensor.empty() : tensor<100x300xf32>
  %r = linalg.softmax dimension(1) ins(%x : tensor<100x300xf32>) outs(%empty : tensor<100x300xf32>) -> tensor<100x300xf32>
  return %r : tensor<100x300xf32>
}
"""


@pytest.fixture
def script_of(tmp_path):
    def emit(text, *flags):
        source, script = tmp_path / "model.mlir", tmp_path / "schedule.mlir"
        source.write_text(text)
        assert main(["compile", str(source), "--emit", "schedule", "-o", str(script), *flags]) == 0
        return script.read_text()

    return emit


def random_case(seed):
    return structured_ops.generate(seed, [0, 0, 0.4][seed % 3], memrefs=seed % 7 == 0)


@pytest.mark.parametrize(
    "text", [LAYER, SOFTMAX, *(random_case(seed).text for seed in range(12))], ids=range(14)
)
def test_unedited_it_gives_the_same_code(script_of, text):
    assert insitu.compile(text, schedule=script_of(text)).llvm_ir == insitu.compile(text).llvm_ir


def test_an_edited_register_tile_is_used(script_of):
    script = re.sub(r"width = \d+", "width = 12", script_of(LAYER))
    program = insitu.compile(LAYER, schedule=script)
    assert program.llvm_ir != insitu.compile(LAYER).llvm_ir
    a, b = np.ones((40, 64), np.float32), -np.ones((64, 48), np.float32)
    assert (program(a, b)[0] == 64).all()


def three_layers():
    sizes, lines = [64, 256, 128, 256], ["%zero = arith.constant 0.0 : f32"]
    rows = [f"tensor<2048x{size}xf32>" for size in sizes]
    weights = [f"tensor<{sizes[i]}x{sizes[i + 1]}xf32>" for i in range(3)]
    for i, (given, weight, made) in enumerate(zip(rows, weights, rows[1:])):
        lines += [
            f"%e{i} = tensor.empty() : {made}",
            f"%f{i} = linalg.fill ins(%zero : f32) outs(%e{i} : {made}) -> {made}",
            f"%x{i + 1} = linalg.matmul ins(%x{i}, %w{i} : {given}, {weight})",
            f"    outs(%f{i} : {made}) -> {made}",
        ]
    arguments = ", ".join([f"%x0: {rows[0]}", *(f"%w{i}: {w}" for i, w in enumerate(weights))])
    body = "\n".join([*lines, f"return %x3 : {rows[3]}"])
    return f"func.func @main({arguments}) -> {rows[3]} {{\n{body}\n}}"


# In the released form. Its `count` takes in two layers, with a `tensor.empty` between them.
RELEASED = """
!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op) {
    %op:6 = transform.insitu.prepare %root : (!op) -> (!op, !op, !op, !op, !op, !op)

    %step0:4 = transform.insitu.step "stream" %op#5 {loop = 0, size = 64, count = 6} : (!op) -> (!op, !op, !op, !op)

    transform.insitu.step "kernel" %step0#3 {along = 1, width = 16, across = 0, rows = 6, outer = [[1, 16]], unroll = 1} : (!op) -> ()

    transform.insitu.step "kernel" %step0#1 {along = 1, width = 16, across = 0, rows = 6, outer = [[1, 16]], packed = [1], unroll = 4, prefetched = [1]} : (!op) -> ()
    transform.yield
  }
}
"""


def test_a_script_that_the_release_wrote_still_runs():
    rng, shapes = np.random.default_rng(0), [(2048, 64), (64, 256), (256, 128), (128, 256)]
    x, u, v, w = (rng.integers(-1, 2, shape).astype(np.float32) for shape in shapes)
    program = insitu.compile(three_layers(), schedule=RELEASED)
    assert (program(x, u, v, w)[0] == x @ u @ v @ w).all()


def test_an_op_whose_step_is_deleted_is_scheduled_by_default(script_of):
    script = re.sub(r".*transform.insitu.step.*", "", script_of(LAYER))
    assert insitu.compile(LAYER, schedule=script).llvm_ir == insitu.compile(LAYER).llvm_ir


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('step "kernel"', 'step "kernal"', "has no kind 'kernal'"),
        ("width =", "wide =", "has no setting 'wide'"),
        (r"width = \d+", "width = 0", "'along' has a size below 1"),
        (r"width = \d+", 'width = "8"', "expected integers in 'width'"),
        (r"along = \d+", "along = 7", "'along' may only name the loops"),
    ],
)
def test_a_wrong_edit_is_a_located_error(script_of, old, new, message):
    with pytest.raises(CompileError, match=message) as caught:
        insitu.compile(LAYER, schedule=re.sub(old, new, script_of(LAYER)))
    assert "transform.insitu.step" in caught.value.location.source.text


def edited(script, rng):
    def settings(found):
        change = rng.choice([0.1, 0.3])
        return re.sub(
            r"\d+",
            lambda n: str(rng.choice([0, 1, 1, 2, 2, 3, 5, 8])) if rng.random() < change else n[0],
            found[0],
        )

    return re.sub(r"\{\w+ = .*\}", settings, script)


def outcome(run, inputs):
    copies = [array.copy() for array in inputs]
    return [*run(copies), *copies]


def check_edits(text, inputs, script, seed):
    """Returns how many of a few edited scripts were taken."""
    expected = outcome(lambda arrays: interpret.run(parse_module(text), "main", arrays), inputs)
    rng, taken = random.Random(seed), 0
    for changed in {edited(script, rng): None for _ in range(3)}:
        try:
            program = insitu.compile(text, schedule=changed)
        except CompileError as error:
            assert "'transform.insitu.step' op" in error.message, changed
            continue
        actual = outcome(lambda arrays, run=program: run(*arrays), inputs)
        assert_same(actual, expected, changed, tolerance=1e-5)
        taken += 1
    return taken


def test_random_edits_are_refused_or_keep_the_values(script_of):
    cases = {seed: random_case(seed) for seed in range(20, 32)}
    assert sum(check_edits(*case, script_of(case.text), seed) for seed, case in cases.items()) > 8
