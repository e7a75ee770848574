"""Contractions reach outer products, with no schedule and with a short one."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import contractions
from support.contractions import FORMS, LENGTHS
from support.emulated import (
    MATMUL_TYPES,
    check_matmul,
    compile_for,
    matmul_text,
    require_recent_qemu,
    small_numbers,
)

from insitu.cli.opt import run as insitu_opt

INSTRUCTIONS = {
    ("f32", "f32"): (r"fmopa\tza(\d)\.s.*\.s", 4),
    ("f64", "f64"): (r"fmopa\tza(\d)\.d", 8),
    ("f16", "f32"): (r"\tfmopa\tza(\d)\.s.*\.h", 4),
    ("bf16", "f32"): (r"\tfmopa\tza(\d)\.s.*\.s", 4),
    ("i8", "i32"): (r"smopa\tza(\d)\.s", 4),
    ("f16", "f16"): (r"fmopa\tza(\d)\.h", 2),
}


@pytest.mark.parametrize("types", MATMUL_TYPES, ids="-".join)
def test_ragged_and_dynamic_matmuls_fill_za(types):
    if types[1] in ("i32", "f16"):
        require_recent_qemu()
    forms = [form._replace(types=types) for form in FORMS[:2]]
    program = contractions.check(forms, LENGTHS, "sme+f16f16" if types[1] == "f16" else "sme")
    instruction, tiles = INSTRUCTIONS[types]
    assert len(set(re.findall(instruction, program.assembly))) == tiles


def test_bf16_products_keep_subnormals_and_round_to_nearest():
    program = compile_for("sme", matmul_text((9, 7, 6), "bf16", "f32")).emulated(256)
    assert "fmopa" in program.assembly
    # Subnormal factors, products and initial values; then terms too small to change the sum.
    for scales in [(-130, 40, -90), (40, -130, -90), (-70, -70, -140), (-20, -20, 0)]:
        shapes = (9, 6), (6, 7), (9, 7)
        a, b, c = (np.full(shape, 2.0**scale) for shape, scale in zip(shapes, scales))
        (got,) = program(a.astype(bfloat16), b.astype(bfloat16), c.astype(np.float32))
        np.testing.assert_array_equal(got, (a @ b + c).astype(np.float32))


def test_batches_convolutions_and_epilogues():
    contractions.check(FORMS[2:7], [128, 512], check=True)


def test_instructions_of_a_plain_matmul():
    program = compile_for("sme", matmul_text((64, 64, 64), "f32", "f32"))
    arrays = [small_numbers(type, 0) for type in program.signature.inputs]
    assert program.emulated(512).count_instructions(*arrays) <= 7000
    loop = max(re.split(r"(?m)^\S+:.*$", program.assembly), key=lambda block: block.count("fmopa"))
    names = re.findall(r"(?m)^\t([a-z][\w.]*)", loop)
    length = next(i for i, name in enumerate(names, 1) if name.startswith(("b.", "cb")))
    assert length <= 3 * names.count("fmopa")


def test_strict_floating_point_keeps_products_apart_from_sums():
    program = compile_for("sme", matmul_text((9, 9, 9), "f32", "f32"), strict_fp=True)
    assert "mopa" not in program.llvm_ir


SCHEDULE = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %op = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loops:3 = transform.structured.tile_using_for %op tile_sizes [[8], [4], 1]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    transform.structured.vectorize %tile vector_sizes [[8], [4], 1] : !transform.any_op
    transform.yield
  }
}"""


@pytest.mark.parametrize(
    "flags", [[], ["--fix-vscale=value=2", "--canonicalize"]], ids=["scalable", "fixed"]
)
def test_a_schedule_of_two_steps(flags, tmp_path):
    shape, path, output = (19, 16, 5), tmp_path / "in.mlir", tmp_path / "out.mlir"
    path.write_text(matmul_text(shape, "f32", "f32") + SCHEDULE)
    steps = ["--transform-interpreter", "--test-transform-dialect-erase-schedule", *flags]
    assert insitu_opt([str(path), *steps, "-o", str(output)]) == 0
    assert ("vector<[" in output.read_text()) != bool(flags)
    program = compile_for("sme", output.read_text())
    assert len(set(re.findall(r"fmopa\tza(\d)", program.assembly))) == 2
    check_matmul(program.emulated(256), shape)
