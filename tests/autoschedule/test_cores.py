"""The kernels for microcontrollers, on emulated boards beside the interpreter."""

import re

import numpy as np
import pytest
from support.core_layers import Layer, check_layers, program_of, random_layer
from support.emulated import BOARDS, compile_for

import insitu
from insitu import interpret
from insitu.cli.main import main
from insitu.errors import CompileError
from insitu.syntax import parse_module

SAME = {"window": (3, 3), "low": (1, 1), "high": (1, 1)}
PATHS = [
    Layer("conv", (3, 7, 16), 5, **SAME),  # Straight into the patch, with ragged tiles.
    Layer("conv", (4, 5, 3), 4, **SAME, stride=2, inputs="u8"),  # By way of a line.
    Layer("conv", (2, 5, 1), 2, (2, 4), (1, 1), (0, 2), epilogue="residual"),  # Cut runs.
    Layer("conv", (1, 1, 37), 7, epilogue="uniform"),  # In place, with an overlapping last step.
    Layer("conv", (2, 2, 8), 2, (3, 1), (2, 0), (1, 0), epilogue=None, is_late=True),
    Layer("depthwise", (3, 9, 6), **SAME),
    Layer("max", (3, 4, 5), **SAME, stride=2, epilogue="index", is_late=True),
]
POINTWISE = Layer("conv", (4, 12, 64), 32)


@pytest.mark.parametrize("target", BOARDS)
def test_each_path(target):
    check_layers(PATHS, target, BOARDS.index(target))


@pytest.mark.parametrize(("seed", "target"), [(0, "cortex-m55"), (1, "cortex-m33+nodsp")])
def test_random_layers(seed, target):
    check_layers([random_layer(3 * seed + number) for number in range(3)], target, seed)


@pytest.mark.parametrize(
    ("target", "instruction", "most"),
    [("cortex-m4", "smlad", 1.25), ("cortex-m55", "vmlava", 0.22), ("rv32imc", "mul", 2.9)],
)
def test_instructions_for_each_product(target, instruction, most):
    text, arguments = program_of([POINTWISE])
    program = compile_for(target, text)
    assert instruction in program.assembly
    assert program.count_instructions(*arguments) < most * 4 * 12 * 64 * 32


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "rv32imc"])
def test_weights_of_four_bits(target):
    layers = [
        Layer("conv", (2, 3, 6), 7, **SAME, inputs="u8", bits=4),
        Layer("conv", (1, 1, 69), 5, epilogue=None, bits=4),
    ]
    check_layers(layers, target)


def test_weights_of_four_bits_take_half_the_flash(tmp_path, capsys):
    text, _ = program_of([Layer("conv", (1, 2, 512), 32, epilogue=None, bits=4)])
    (model := tmp_path / "layer.mlir").write_text(text)
    assert main(["compile", str(model), "--target=cortex-m4", "-o", str(tmp_path / "x.o")]) == 0
    weights = re.search(r"weights ([\d,]+)", capsys.readouterr().out)[1]
    assert 256 * 32 <= int(weights.replace(",", "")) < 288 * 32


def test_padding_is_not_stored():
    text, _ = program_of([Layer("conv", (16, 16, 8), 8, **SAME), Layer("sum", (16, 16, 8), **SAME)])
    assert insitu.compile(text, target="cortex-m4").arena_bytes < 16 * 16 * 8 // 2


def test_the_last_channels_are_predicated():
    text, _ = program_of([Layer("depthwise", (3, 3, 7), window=(3, 3))])
    assert "vstrbt.32" in insitu.compile(text, target="cortex-m55").assembly


def test_layers_that_differ_in_their_scale_share_a_kernel():
    layer = Layer("conv", (1, 1, 128), 64, epilogue="uniform")
    single, several = (program_of([layer] * count)[0] for count in (1, 3))
    several = several.replace("2147483647", "1234567890", 1)
    one, three = (
        insitu.compile(text, target="cortex-m4").assembly.count("smlad")
        for text in (single, several)
    )
    assert one == three


@pytest.mark.parametrize(
    ("target", "names"), [("cortex-m55", ["vqrdmulh", "vmulh", "uxtw #1"]), ("cortex-m0plus", [])]
)
def test_wide_products_and_tables(target, names):
    ends = np.array([-(1 << 31), (1 << 31) - 1, -1, 0, 1, 1 << 30, -(1 << 30), 123456789], np.int32)
    cases = [(shift, half, "%b") for shift in (1, 31, 32, 33, 62) for half in (0, 1 << shift - 1)]
    cases += [(31, 1 << 30, factor) for factor in ("%least", "%most")]
    lines = [
        f"""%half{n} = arith.constant dense<{half}> : !wide
        %shift{n} = arith.constant dense<{shift}> : !wide
        %product{n} = arith.muli %a, {factor} : !wide
        %sum{n} = arith.addi %product{n}, %half{n} : !wide
        %shifted{n} = arith.shrsi %sum{n}, %shift{n} : !wide
        %r{n} = arith.trunci %shifted{n} : !wide to !words
        vector.store %r{n}, %out[%n{n}, %i] : !results, !words"""
        for n, (shift, half, factor) in enumerate(cases)
    ]
    text = f"""!wide = vector<4xi64>
    !words = vector<4xi32>
    !results = memref<13x64xi32>
    func.func @main(%x: memref<64xi32>, %y: memref<64xi32>, %t: memref<8xi16>, %out: !results) {{
      {" ".join(f"%n{n} = arith.constant {n} : index" for n in range(13))}
      %least = arith.constant dense<{ends[0]}> : !wide
      %most = arith.constant dense<{ends[1]}> : !wide
      %seven = arith.constant dense<7> : !words
      %all = arith.constant dense<true> : vector<4xi1>
      %none = arith.constant dense<0> : vector<4xi16>
      affine.for %i = 0 to 64 step 4 {{
        %left = vector.load %x[%i] : memref<64xi32>, !words
        %right = vector.load %y[%i] : memref<64xi32>, !words
        %a = arith.extsi %left : !words to !wide
        %b = arith.extsi %right : !words to !wide
        {" ".join(lines)}
        %places = arith.andi %right, %seven : !words
        %found = vector.gather %t[%n0][%places], %all, %none
            : memref<8xi16>, !words, vector<4xi1>, vector<4xi16> into vector<4xi16>
        %entries = arith.extsi %found : vector<4xi16> to !words
        vector.store %entries, %out[%n12, %i] : !results, !words
      }}
      return
    }}"""
    given = [np.repeat(ends, 8), np.tile(ends, 8), (ends >> 16).astype(np.int16)]
    got, want = np.zeros((2, 13, 64), np.int32)
    (program := compile_for(target, text))(*given, got)
    interpret.run(parse_module(text), "main", [*given, want])
    np.testing.assert_array_equal(got, want)
    assert all(name in program.assembly for name in names)
    assert "__aeabi_lmul" not in program.assembly


def test_a_script_chooses_other_tiles(tmp_path):
    text, arguments = program_of([PATHS[0], PATHS[5]])
    (source := tmp_path / "model.mlir").write_text(text)
    flags = ["--target", "cortex-m4", "--emit", "schedule", "-o", str(tmp_path / "script.mlir")]
    assert main(["compile", str(source), *flags]) == 0
    script = (tmp_path / "script.mlir").read_text()
    assert '"product_tile"' in script and '"window_tile"' in script
    edited = re.sub(r"columns = \d+", "columns = 3", re.sub(r"rows = \d+", "rows = 2", script))
    results = compile_for("cortex-m55", text, schedule=edited)(*arguments)
    for got, want in zip(results, interpret.run(parse_module(text), "main", arguments)):
        np.testing.assert_array_equal(got, want)
    for old, new, reason in (
        ("staged = true", "staged = false", "do not lie together"),
        (r"rows = \d+", "rows = 0", "1 to 64 sums"),
        (r"across = \d+", "across = 3", "may only name the loops"),
        ('step "product_tile"', 'step "window_tile"', "staged"),
    ):
        with pytest.raises(CompileError, match=reason):
            insitu.compile(text, target="cortex-m4", schedule=re.sub(old, new, script))
    with pytest.raises(CompileError, match="no microcontroller"):
        insitu.compile(text, target="neon", schedule=script)
