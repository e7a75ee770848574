"""Integer products and convolutions are exact on every path and target, and use dot instructions."""

import numpy as np
import pytest
from support.emulated import at_length, compile_for
from support.integer_layers import Layer, random_layer

import insitu
from insitu import targets
from insitu.cli.main import main

PATHS = [
    Layer("product", "u8", "s8", requantizes=True),
    Layer("product", "s8", "s7", m=1, k=23),
    Layer("transposed", "u8", "s7", m=1, k=150, f=5, is_constant=False),
    Layer("batch", "s8", "s8", m=5, k=9, f=24, is_constant=False),
    Layer("nhwc", "u8", "s7", k=3, stride=2, requantizes=True),
    Layer("nchw", "s8", "s4", m=4, k=18, f=32, dilation=2),
    Layer("joined", "u8", "u8", m=3, k=8, f=9),
    Layer("depthwise", "s8", "s8", m=5, f=19, requantizes=True),
    Layer("product", "s16", "s8", m=2, k=37, f=8, total="i64"),
]


def test_two_steps_share_a_widening_only_where_their_weights_fit():
    """The first weights of the first column are all large, and so is every input."""
    text, (x,), expected = Layer("transposed", "u8", "bell", k=203, f=48).build()
    program = insitu.compile(text)
    np.testing.assert_array_equal(program(x)[0], expected)
    assert "vpaddw" in insitu.compile(text, target="x86-64-v3").assembly
    sums = program(np.ones_like(x))[0]
    np.testing.assert_array_equal(program(np.full_like(x, -1))[0], 255 * sums)


def test_the_factors_may_come_in_either_order():
    text, arguments, expected = Layer("batch", "u8", "u8", m=24, f=32, is_constant=False).build()
    swapped = text.replace("muli %left, %right", "muli %right, %left")
    assert swapped != text
    np.testing.assert_array_equal(insitu.compile(swapped)(*arguments)[0], expected)


def test_a_script_holds_the_staging_and_may_unroll(tmp_path, capsys):
    text, arguments, expected = Layer("nchw", "s8", "s8", k=12, f=32).build()
    (model := tmp_path / "model.mlir").write_text(text)
    main(["compile", str(model), "--emit", "schedule", "--target", "x86-64-v3", "-o", "-"])
    script = capsys.readouterr().out
    assert "staged = [[" in script and "unroll = 1" in script
    if not targets.runs_natively(targets.named("x86-64-v3")):
        pytest.skip("this processor has no AVX2")
    edited = script.replace("unroll = 1", "unroll = 4")
    program = insitu.compile(text, schedule=edited, target="x86-64-v3")
    np.testing.assert_array_equal(program(*arguments)[0], expected)


def check(layer, target="host", seed=0):
    text, arguments, expected = layer.build(seed)
    program = insitu.compile(text) if target == "host" else compile_for(target, text)
    np.testing.assert_array_equal(at_length(program, 256)(*arguments)[0], expected, str(layer))


@pytest.mark.parametrize("layer", [*PATHS, Layer("product", "s8", "s8", f=32, open="m")], ids=str)
def test_each_path(layer):
    check(layer)


@pytest.mark.parametrize("seed", range(8))
def test_random_layers(seed):
    check(random_layer(seed), seed=seed)


@pytest.mark.parametrize(
    ("target", "paths"),
    [("neon+dotprod", "0247"), ("neon+dotprod+i8mm", "0136"), ("sve", "0128"), ("rvv", "047")],
)
def test_other_targets(target, paths):
    for number in paths:
        check(PATHS[int(number)], target)


@pytest.mark.parametrize(
    ("target", "inputs", "weights", "instruction"),
    [
        ("x86-64-v3", "u8", "s8", "vpmaddwd"),
        ("x86-64-v3", "s8", "s7", "vpmaddubsw"),
        ("x86-64-v3+avxvnni", "s8", "s8", "vpdpbusd"),
        ("neon+dotprod", "u8", "s8", "sdot"),
        ("neon+dotprod+i8mm", "s8", "s8", "smmla"),
        ("sve", "s8", "s8", "sdot"),
        ("rvv", "s8", "s8", "vwmacc"),
    ],
)
def test_no_sums_are_stored(target, inputs, weights, instruction):
    text, _, result = Layer("nhwc", inputs, weights, 24, 16, 64, requantizes=True).build()
    program = insitu.compile(text, target=target, threads=1)
    assert instruction in program.assembly
    assert ("vpmaddubsw" in program.assembly) == (instruction == "vpmaddubsw")
    assert program.arena_bytes < 4 * result.size
