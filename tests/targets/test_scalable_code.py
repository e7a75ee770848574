"""Scalable ops and the default schedule under QEMU. `tests/sweep_targets.py` runs far more."""

import re

import numpy as np
import pytest
from support import scalable_cases
from support.emulated import (
    at_length,
    check_cases,
    check_matmul,
    check_random_op,
    compile_for,
    expand,
    matmul_text,
    program_of,
)

import insitu
from insitu import CompileError, interpret
from insitu.backend.codegen import function, pieces
from insitu.backend.objects import optimize


@pytest.mark.parametrize(
    ("target", "family", "size", "element"),
    [
        ("sve", "moves", "[4]", "f32"),
        ("rvv", "moves", "[1]", "i1"),
        ("sve", "memory", "[3]", "i8"),
        ("rvv", "memory", "[4]", "f32"),
        ("sve", "reductions", "[3]", "i16"),
        ("rvv", "reductions", "[2]", "f64"),
        ("sve", "elementwise", "[3]", "i8"),
        ("rvv", "elementwise", "[4]", "f32"),
        ("sve", "rarities", "[1]", "i64"),
    ],
)
def test_ops(target, family, size, element):
    check_cases(getattr(scalable_cases, family)(size, element), target, [128, 512], 1e-6)


def test_more_odd_rows_than_there_are_registers_to_pass_them():
    cases = [("<16x3>", "arith.negf %a : <16x3>", "<16x3>")]
    cases += [("<12x3xi1>; <12x3xi1>", "arith.xori %a, %b : <12x3xi1>", "<12x3xi1>")]
    check_cases(cases, "neon", [128])


def test_masks():
    check_cases(scalable_cases.masks("[2]"), "sve", [256])


def test_strict_reductions_keep_their_order():
    terms = """%s = vector.step : <[4]xindex>
      %n = arith.index_cast %s : <[4]xindex> to <[4]xi32>
      %f = arith.sitofp %n : <[4]xi32> to <[4]>
      %e = math.exp2 %f : <[4]>
      %w = vector.broadcast %e : <[4]> to <2x[4]>
      %x = arith.divf %w, %a : <2x[4]>
      %r = vector.multi_reduction <add>, %x, %b [0, 1] : <2x[4]> to f32"""
    check_cases([("<2x[4]>; f32", terms, "f32")], "sve", [1024], strict_fp=True)


def test_scalable_values_cross_the_pieces_of_a_long_block(monkeypatch):
    monkeypatch.setattr(pieces, "_LONGEST_WHOLE", 2)
    monkeypatch.setattr(pieces, "_PIECE", 1)
    body = """%m = arith.cmpf olt, %a, %b : <[4]>
      %x = arith.mulf %a, %b : <[4]>
      %r = arith.select %m, %x, %b : <[4]xi1>, <[4]>"""
    check_cases([("<[4]>; <[4]>", body, "<[4]>")], "sve", [2048])


@pytest.mark.parametrize(
    ("target", "types", "shape", "transposed", "lengths"),
    [
        ("sve", ("f32", "f32"), None, False, [128, 2048]),
        ("sve", ("i8", "i32"), (19, 41, 9), True, [256]),
        ("rvv", ("f64", "f64"), None, True, [128, 1024]),
        ("rvv", ("bf16", "f32"), (19, 41, 9), False, [256]),
        ("neon", ("f32", "f32"), (19, 41, 9), False, [128]),
    ],
)
def test_matmuls(target, types, shape, transposed, lengths):
    program = compile_for(target, matmul_text(shape or [None] * 3, *types, transposed))
    for bits in lengths:
        for sizes in [shape] if shape else [(19, 41, 9), (2, 3, 0)]:
            check_matmul(at_length(program, bits), sizes, transposed)


@pytest.mark.parametrize("seed", range(8))
def test_random_ops(seed):
    check_random_op(["sve", "rvv"][seed % 2], 256 << seed % 3, seed)


SUM = """func.func @main(%a: tensor<2048xf32>, %c: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce { arith.addf } ins(%a : tensor<2048xf32>) outs(%c : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}"""
SQUARES = """func.func @main(%a: tensor<2048xf32>) -> tensor<2048xf32> {
  %r = arith.mulf %a, %a : tensor<2048xf32>
  return %r : tensor<2048xf32>
}"""


@pytest.mark.parametrize("target", ["sve", "rvv"])
@pytest.mark.parametrize(
    "text", [SUM, SQUARES, matmul_text((12, 64, 32), "f32", "f32")], ids=["sum", "map", "matmul"]
)
def test_longer_vectors_take_fewer_instructions(target, text):
    program = compile_for(target, text)
    arguments = [np.ones(type.shape, "f4") for type in program.signature.inputs]
    short, long = (program.emulated(bits).count_instructions(*arguments) for bits in (128, 512))
    assert short > 3 * long > 0


def test_a_neon_kernel_stays_in_registers():
    assembly = insitu.compile(matmul_text((60, 64, 64), "f32", "f32"), target="neon").assembly
    (loop,) = re.findall(r"(?s)(\.LBB\w+):((?:(?!\.LBB).)*fmla(?:(?!\.LBB).)*)\1", assembly)
    assert loop[1].count("fmla") >= 20 and not re.search(r"\bsp\b|\bmov\b", loop[1])


@pytest.mark.parametrize("type", ["<[4]x[4]xi32>", "<[2]x[3]xi8>", "<[2]x1xi4>", "<1x[512]xi8>"])
def test_what_llvm_cannot_scale_needs_the_length(type):
    scalar = type[:-1].rpartition("x")[2]
    text = expand(f"""func.func @main(%m: memref<?x?x{scalar}>, %i: index) {{
      %v = arith.constant dense<1> : {type}
      vector.transfer_write %v, %m[%i, %i] : {type}, memref<?x?x{scalar}>
      return
    }}""")
    with pytest.raises(CompileError, match=r":2:.*unless the vector length is given"):
        insitu.compile(text, target="sve")
    program = compile_for("sve", text, vector_bits=256)
    data = np.zeros((1, 2), interpret.dtype_of(program.signature.inputs[0]))
    program(data, 0)
    assert data[0, 0] == 1


def test_a_row_of_a_thousand_registers_is_left_unoptimized():
    """LLVM's optimizing instruction selector does not finish on it."""
    case = "<[512]xindex>", "arith.muli %a, %a : <[512]xindex>", "<[512]xindex>"
    program = compile_for("sme", program_of([case])[0], vector_bits=512)
    assert 0 in [level for _, level in optimize._modules(program._generated)]
    check_cases([case], "sme", [512], vector_bits=512)


@pytest.mark.parametrize("target", ["sve", "rvv"])
def test_unoptimized_code_is_right_in_short_blocks(target, monkeypatch):
    monkeypatch.setattr(optimize, "_LARGEST_OPTIMIZED", 0)
    monkeypatch.setattr(function, "_SHORT_BLOCK", 3)
    program = compile_for(target, matmul_text((None,) * 3, "f32", "f32"), cache=False)
    assert all("entry.1:" in text for text, _ in optimize._modules(program._generated))
    check_matmul(program, (7, 19, 5))
