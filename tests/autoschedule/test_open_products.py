"""Products and convolutions whose sizes are open keep their values at every size."""

import numpy as np
import pytest

import insitu
from insitu import interpret
from insitu.autoschedule import apply_default_schedule
from insitu.ir import verify
from insitu.syntax import parse_module

from .test_kernels import TINY, Layer, named

SIZES = (0, 1, 2, 3, 5, 7, 11, 13, 17, 23)


def operands(layer, sizes, rng):
    """Those that the layer's function takes, at other sizes."""
    x, w, r = (
        rng.integers(-3, 4, [(layer.sizes | sizes)[loop] for loop in axes]).astype(array.dtype)
        for axes, array in zip(layer.axes, layer.arrays)
    )
    return [x, r] if layer.constant else [x, w, r]


@pytest.mark.parametrize(
    ("equation", "dynamic", "constant", "elements"),
    [
        ("mk,kn->mn", "m", True, ("f32", "f32")),
        ("mk,kn->mn", "m", False, ("f32", "f32")),
        ("mk,nk->mn", "m", False, ("f32", "f32")),
        ("mk,kn->mn", "m", True, ("i8", "i32")),
        ("bmk,nk->bmn", "bm", False, ("f32", "f32")),
        ("mk,kn->mn", "mnk", False, ("f32", "f32")),
        ("bmk,bnk->bmn", "mn", False, ("f32", "f32")),
    ],
)
def test_every_size_natively(equation, dynamic, constant, elements):
    sizes = {
        loop: n for loop, n in {"b": 2, "m": 9, "n": 151, "k": 131}.items() if loop in equation
    }
    layer, rng = Layer(equation, sizes, constant, elements, dynamic), np.random.default_rng(0)
    program = insitu.compile(layer.text(), threads=1, cache=False)
    module = parse_module(layer.text())
    for size in SIZES:
        for others in (size, 1, 19)[: 1 if dynamic == "m" else 3]:
            inputs = operands(layer, dict.fromkeys(dynamic, others) | {"m": size}, rng)
            expected = interpret.run(module, "main", inputs)[0]
            np.testing.assert_array_equal(program(*inputs)[0], expected)


@pytest.mark.parametrize("constant", [False, True])
def test_only_weights_that_are_arguments_need_versions(constant):
    layer = Layer("mk,kn->mn", {"m": 9, "n": 64, "k": 16}, constant, dynamic="m")
    module = layer.scheduled()
    assert bool(named(module, "scf.if")) != constant
    assert not named(module, "vector.create_mask")
    for rows in (0, 1, 3, 7, 13):
        inputs = operands(layer, {"m": rows}, np.random.default_rng(rows))
        expected = interpret.run(parse_module(layer.text()), "main", inputs)[0]
        np.testing.assert_array_equal(interpret.run(module, "main", inputs)[0], expected)


@pytest.mark.parametrize("options", [{"threads": 2}, {"check": True}, {"strict_fp": True}])
@pytest.mark.parametrize("equation", ["mk,kn->mn", "mk,nk->mn"])
def test_versions_with_other_options(equation, options):
    layer = Layer(equation, {"m": 211, "n": 128, "k": 256}, dynamic="m")
    program = layer.check_natively(**options)
    for rows in (0, 1, 5):
        x, w, r = layer.inputs
        np.testing.assert_array_equal(program(x[:rows], w, r[:rows])[0], layer.expected[:rows])


def test_a_bound_leaves_out_the_tiles_and_versions_beyond_it():
    layer = Layer("mk,kn->mn", {"m": 2, "n": 64, "k": 16}, dynamic="m")
    names = '%x: tensor<?x16xf32> {insitu.dims = ["m", ""]}'
    bounds = "attributes {insitu.sizes_checked, insitu.bounds = {m = array<i64: 1, 2>}} {"
    text = layer.text().replace("%x: tensor<?x16xf32>", names, 1).replace("> {\n", f"> {bounds}\n")
    module = parse_module(text)
    apply_default_schedule(module, TINY, False)
    verify(module)
    assert all(
        op.result.type.rank == 1 or op.result.type.shape[0] <= 2
        for op in named(module, "vector.fma")
    )
    np.testing.assert_array_equal(interpret.run(module, "main", layer.inputs)[0], layer.expected)


@pytest.mark.parametrize("dynamic", ["m", "mnk"])
@pytest.mark.parametrize("equation", ["mk,kn->mn", "mk,nk->mn"])
def test_the_arena_holds_one_panel_at_any_size(equation, dynamic):
    layer = Layer(equation, {"m": 1, "n": 128, "k": 2048}, dynamic=dynamic)
    text = layer.text().replace("return %sum", "return %p")
    program = insitu.compile(text, target="x86-64-v3", threads=1)
    assert program.arena_bytes <= 48 << 10


def test_a_convolution_of_any_width():
    x, w, y = "tensor<1x?x?x5xf32>", "tensor<3x3x5x40xf32>", "tensor<1x?x?x40xf32>"
    text = f"""
    func.func @main(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : {x}, {w}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}"""
    program, rng = insitu.compile(text, threads=1, cache=False), np.random.default_rng(0)
    for width in SIZES:
        shapes = (1, 4, width + 2, 5), (3, 3, 5, 40), (1, 2, width, 40)
        inputs = [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]
        expected = interpret.run(parse_module(text), "main", inputs)[0]
        np.testing.assert_array_equal(program(*inputs)[0], expected)
