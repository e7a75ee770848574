"""Vectors with two scalable dimensions give on SME what they give in the interpreter."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import tile_cases, tile_programs
from support.emulated import (
    check_cases,
    compile_for,
    expand,
    program_of,
    require_recent_qemu,
    small_numbers,
)
from support.flags import run_flags
from support.tile_cases import L, T

import insitu
from insitu import CompileError, interpret
from insitu.dialects.arm_sme import IN_MEMORY, TILE_ID
from insitu.lowering.vectors.stage import lower_vectors
from insitu.syntax import parse_module, print_module
from insitu.targets import named


@pytest.mark.parametrize("family", ["MOVES", "SUMS", "CONTROL"])
def test_ops_against_the_interpreter(family):
    check_cases(getattr(tile_cases, family), "sme", [128, 512])


def test_every_widening_product():
    require_recent_qemu()
    check_cases(tile_cases.RECENT, "sme+f16f16", [256])


def test_slices_whose_numbers_become_constants():
    check_cases(tile_cases.SHORT_LOOPS, "sme", [128], vector_bits=128)


def test_the_ops_round_trip():
    printed = print_module(parse_module(Path(__file__).with_name("ops.mlir").read_text()))
    assert print_module(parse_module(printed)) == printed and "kind<sub>" in printed


def places_of_products(case):
    module = parse_module(program_of([case])[0])
    lower_vectors(module, named("sme"), strict_fp=False)
    return [op.attrs[TILE_ID].value for op in module.walk() if op.name == "arm_sme.outerproduct"]


@pytest.mark.parametrize("strict_fp", [False, True])
def test_a_masked_outer_product_is_one_masked_instruction(strict_fp):
    body = f"""%five = arith.constant 5 : index
      %three = arith.constant 3 : index
      %m = vector.create_mask %five, %three : <[4]x[4]xi1>
      %r = vector.mask %m {{ vector.outerproduct %a, %b, %c : <[4]>, <[4]> }} : <[4]x[4]xi1> -> {T}"""
    case = f"<[4]>; <[4]>; {T}", body, T
    module = parse_module(program_of([case])[0])
    lower_vectors(module, named("sme"), strict_fp)
    (product,) = (op for op in module.walk() if op.name == "arm_sme.outerproduct")
    assert product.optional("lhsMask")
    check_cases([case], "sme", [256], strict_fp=strict_fp)


def test_strict_sums_of_tiles():
    check_cases(tile_cases.SUMS, "sme", [256], strict_fp=True)


def test_tiles_spill_only_when_they_run_out():
    def product(down, across):
        left, right = f"<[{4 * down}]>", f"<[{4 * across}]>"
        op = f"vector.outerproduct %a, %b : {left}, {right}"
        return f"{left}; {right}", op, tile_cases.tile("f32", down, across)

    assert sorted(places_of_products(product(2, 2))) == [0, 1, 2, 3]
    assert sorted(places_of_products(product(3, 2))) == [0, 1, 2, 3, IN_MEMORY, IN_MEMORY + 1]
    check_cases([product(3, 2)], "sme", [256, 2048])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"%r = vector.shape_cast %t : {T} to <[2]x[8]>", "cannot be compiled for SME"),
        (f"func.call @outside(%t) : ({T}) -> ()\n%r = arith.negf %t : {T}", "external"),
    ],
)
def test_refusals_are_located(body, words):
    result = "<[2]x[8]>" if "shape_cast" in body else T
    text = f"""func.func private @outside({T})
    func.func @main(%m: memref<?x?xf32>, %i: index) {{
      %t = vector.load %m[%i, %i] : memref<?x?xf32>, {T}
      {body}
      vector.store %r, %m[%i, %i] : memref<?x?xf32>, {result}
      return
    }}"""
    with pytest.raises(CompileError, match=rf":\d+:\d+:.*{words}"):
        insitu.compile(expand(text), target="sme")


def test_what_tiles_cannot_do_runs_once_the_length_is_given():
    odd = "<[2]x[3]xf32>", "arith.negf %a : <[2]x[3]xf32>", "<[2]x[3]xf32>"
    zipped = f"{T}; {T}", f"vector.interleave %a, %b : {T} -> <[4]x[8]>", "<[4]x[8]>"
    scan = "vector.scan <add>, %a, %b {inclusive = true, reduction_dim = 0}"
    sums = f"<2x[4]x[4]>; {T}", f"%s, %r = {scan} : <2x[4]x[4]>, {T}", T
    check_cases([sums], "sme", [256])
    for case in (odd, zipped):
        with pytest.raises(CompileError, match="unless the vector length is given"):
            insitu.compile(program_of([case])[0], target="sme")
        check_cases([case], "sme", [256], vector_bits=256)


def test_a_fixed_vector_of_too_many_tiles_stays_fixed():
    text, _ = program_of([tile_cases.transpose(tile_cases.tile("f64", 17, 16), "<[32]x[34]xf64>")])
    fixed = run_flags(parse_module(text), "fix-vscale{value=1}")
    assert "aarch64_new_za" not in insitu.compile(print_module(fixed), target="sme").llvm_ir


def test_random_programs_that_crowd_za():
    require_recent_qemu()
    check_cases([tile_programs.generate(seed) for seed in range(4)], "sme", [256])


ROW_THEN_PRODUCT = (
    f"{L}; {T}",
    f"""%t = vector.insert %a, %b[0] : {L} into {T}
    %r = vector.outerproduct %a, %a, %t : {L}, {L}""",
    T,
)

MASKED_STORE = (
    f"{L}; memref<70x70xf32>",
    f"""%r = vector.outerproduct %a, %a : {L}, {L}
    {tile_cases.BOX}vector.mask %box {{
      vector.transfer_write %r, %b[%c1, %c3] : {T}, memref<70x70xf32>
    }} : <[4]x[4]xi1>""",
    T,
)
FIXED = {
    "store": MASKED_STORE,
    "masked": tile_cases.SUMS[4],
    "for": tile_cases.crowd(5),
    "while": tile_cases.CONTROL[2],
    "branch": tile_cases.CONTROL[3],
    "insert": ROW_THEN_PRODUCT,
    "halves": tile_cases.widening("arm_sme.fmops_2way", "f16"),
    "shorts": tile_cases.widening("arm_sme.smopa_4way", "i16"),
}


@pytest.mark.parametrize("kind", FIXED)
def test_vectors_that_were_fixed_return_to_tiles(kind):
    """Each case is a function that is not inlined, so its vectors also pass through a call."""
    text, buffers = program_of([FIXED[kind]])
    module = parse_module(text)
    want, got = ([small_numbers(type, i) for i, type in enumerate(buffers)] for _ in range(2))
    interpret.run(module, "main", want, vscale=2)
    fixed = print_module(run_flags(module, "fix-vscale{value=2}"))
    program = compile_for("sme", fixed)
    assert "x[" not in fixed and re.search(r"sme\.s?mop[as]", program.llvm_ir)
    program(*got)
    np.testing.assert_equal(got, want)
