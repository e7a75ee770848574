"""Packing, blocking and prefetching in contractions keep values, and keep the arena small."""

import itertools

import numpy as np
import pytest

import insitu
from insitu import interpret
from insitu.autoschedule import apply_default_schedule
from insitu.dialects.insitu import PREFETCH
from insitu.ir import verify
from insitu.syntax import parse_module
from insitu.targets import Target

TINY = Target("test", "x86_64-unknown-linux-gnu", "", "", 128, 16, 256, 2048, 8192)
TYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
}
TYPES |= {"i8": np.int8, "i16": np.int16, "i32": np.int32}


class Layer:
    """`einsum(equation, x, w) + r`, on small integers, so that every order of summing is exact."""

    def __init__(self, equation, sizes, constant=False, elements=("f32", "f32"), dynamic=""):
        self.axes, self.sizes = equation.replace("->", ",").split(","), sizes
        self.elements, self.constant, self.dynamic = (elements[0], *elements), constant, dynamic
        rng = np.random.default_rng(sum(sizes.values()))
        x, w, r = self.arrays = [
            rng.integers(-3, 4, [sizes[loop] for loop in axes]).astype(TYPES[element])
            for axes, element in zip(self.axes, self.elements)
        ]
        self.inputs = [x, r] if constant else [x, w, r]
        self.expected = np.einsum(equation, x.astype(r.dtype), w.astype(r.dtype)) + r

    def text(self):
        x, w, r = (
            "tensor<{}x{}>".format(
                "x".join("?" if loop in self.dynamic else str(self.sizes[loop]) for loop in axes),
                element,
            )
            for axes, element in zip(self.axes, self.elements)
        )
        loops, element = ", ".join(self.sizes), self.elements[2]
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(axes)})>" for axes in self.axes)
        dest = "%r" if self.dynamic else "%empty"
        weights = f'%w = arith.constant dense<"0x{self.arrays[1].tobytes().hex()}"> : {w}'
        return f"""
        func.func @main(%x: {x}, {"" if self.constant else f"%w: {w},"} %r: {r}) -> {r} {{
          {weights if self.constant else ""}
          {"" if self.dynamic else f"%empty = tensor.empty() : {r}"}
          %zero = arith.constant {"0" if element[0] == "i" else "0.0"} : {element}
          %zeros = linalg.fill ins(%zero : {element}) outs(%r : {r}) -> {r}
          %p = linalg.contract indexing_maps = [{maps}]
            ins(%x, %w : {x}, {w}) outs(%zeros : {r}) -> {r}
          %sum = linalg.add ins(%p, %r : {r}, {r}) outs({dest} : {r}) -> {r}
          return %sum : {r}
        }}"""

    def scheduled(self, target=TINY):
        module = parse_module(self.text())
        apply_default_schedule(module, target, False)
        verify(module)
        return module

    def check_natively(self, **options):
        program = insitu.compile(self.text(), cache=False, **{"threads": 1} | options)
        np.testing.assert_array_equal(program(*self.inputs)[0], self.expected)
        return program


def named(root, name):
    return [op for op in root.walk() if op.name == name]


EQUATIONS = ["mk,kn->mn", "mk,nk->mn", "km,kn->nm", "mjk,jkn->mn", "bmk,bkn->bmn", "mkj,nkj->nm"]


@pytest.mark.parametrize(("equation", "constant"), [*itertools.product(EQUATIONS, (False, True))])
def test_ragged_blocks_keep_the_values(equation, constant):
    sizes = {"b": 2, "m": 19, "n": 29, "j": 2, "k": 13}
    layer = Layer(equation, {k: size for k, size in sizes.items() if k in equation}, constant)
    module = layer.scheduled()
    np.testing.assert_array_equal(interpret.run(module, "main", layer.inputs)[0], layer.expected)


@pytest.mark.parametrize(
    ("equation", "constant", "options"),
    [
        ("mk,kn->mn", False, {"check": True}),
        ("mk,kn->mn", True, {"threads": 2}),
        ("mk,nk->mn", False, {"threads": 2}),
        ("mk,nk->mn", True, {"strict_fp": True}),
        ("km,kn->nm", False, {"optimize": "memory"}),
    ],
)
def test_large_layers_natively(equation, constant, options):
    Layer(equation, {"m": 53, "n": 330, "k": 601}, constant).check_natively(**options)


@pytest.mark.parametrize("elements", [("f64", "f64"), ("f16", "f32"), ("i8", "i32")])
@pytest.mark.parametrize("constant", [False, True])
def test_other_elements(elements, constant):
    Layer("mk,kn->mn", {"m": 25, "n": 200, "k": 301}, constant, elements).check_natively()


@pytest.mark.parametrize(("dynamic", "constant"), [("m", True), ("m", False), ("mnk", False)])
def test_dynamic_sizes(dynamic, constant):
    Layer("mk,nk->mn", {"m": 23, "n": 150, "k": 300}, constant, dynamic=dynamic).check_natively()


def test_a_long_reduction_takes_a_small_panel():
    layer = Layer("mk,kn->mn", {"m": 40, "n": 256, "k": 2048})
    layer.check_natively()
    program = insitu.compile(layer.text(), target="x86-64-v4", threads=1)
    assert 0 < program.arena_bytes <= 32 << 10


def test_constant_weights_are_packed_at_compile_time():
    layer = Layer("mk,nk->mn", {"m": 40, "n": 256, "k": 96}, constant=True)
    assert layer.check_natively().arena_bytes == 0
    stored = [op.result.type for op in named(layer.scheduled(), "arith.constant")]
    (panels,) = (type.shape for type in stored if type.rank and type.element_count > 1000)
    assert panels[1] == 96 and panels[0] * panels[2] >= 256


def test_the_first_tile_copies_the_panel_and_the_others_fetch_the_next():
    module = Layer("mk,kn->mn", {"m": 24, "n": 64, "k": 8}).scheduled()
    steps = [{op.name for op in fma.parent.ops} for fma in named(module, "vector.fma")]
    assert "vector.transfer_write" in steps[0] and PREFETCH not in steps[0]
    assert "vector.transfer_write" not in steps[1] and PREFETCH in steps[1]


def test_a_kernel_on_memrefs_packs_in_passing():
    a, b, c = (f"memref<{shape}xf32>" for shape in ("40x300", "300x256", "40x256"))
    text = f"""
    func.func @main(%a: {a}, %b: {b}, %c: {c}) {{
      linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c})
      return
    }}"""
    layer = Layer("mk,kn->mn", {"m": 40, "n": 256, "k": 300})
    insitu.compile(text, cache=False, check=True)(*layer.inputs)
    np.testing.assert_array_equal(layer.inputs[2], layer.expected)


@pytest.mark.parametrize("equation", ["mk,kn->mn", "mk,nk->mn", "km,kn->nm", "mjk,jkn->mn"])
@pytest.mark.parametrize("element", ["i8", "i16"])
def test_dots_of_narrow_integers_wrap_as_single_products_do(equation, element):
    sizes = {"m": 13, "n": 83, "j": 2, "k": 37}
    layer = Layer(
        equation, {k: n for k, n in sizes.items() if k in equation}, False, (element, "i32")
    )
    x, w, r = layer.inputs
    limits, rng = np.iinfo(x.dtype), np.random.default_rng(0)
    for array in (x, w):
        array[...] = rng.choice([limits.min, limits.max, -1, 77], array.shape)
    layer.expected = np.einsum(equation, x.astype(np.int32), w.astype(np.int32)) + r
    layer.check_natively()
    module = layer.scheduled(TINY._replace(features="+avx2", vector_bits=256))
    assert named(module, "vector.contract")
    np.testing.assert_array_equal(interpret.run(module, "main", layer.inputs)[0], layer.expected)


def test_unsigned_pairs():
    layer = Layer("mk,kn->mn", {"m": 7, "n": 40, "k": 21}, False, ("i8", "i32"))
    text = layer.text().replace("]\n", "] {cast = #linalg.type_fn<cast_unsigned>}\n")
    x, w, r = layer.inputs
    expected = x.view(np.uint8).astype(np.int32) @ w.view(np.uint8).astype(np.int32) + r
    np.testing.assert_array_equal(insitu.compile(text)(*layer.inputs)[0], expected)


@pytest.mark.parametrize(
    ("op", "shapes", "stride", "elements"),
    [
        ("conv_2d_nchw_fchw", [(1, 24, 9, 9), (70, 24, 3, 3), (1, 70, 7, 7)], 1, ("f32", "f32")),
        ("conv_2d_nhwc_hwcf", [(2, 9, 15, 40), (3, 3, 40, 150), (2, 4, 7, 150)], 2, ("f32", "f32")),
        ("conv_2d_nhwc_hwcf", [(1, 6, 15, 5), (3, 2, 5, 21), (1, 4, 14, 21)], 1, ("i8", "i32")),
        ("conv_2d_nchw_fchw", [(1, 3, 5, 22), (7, 3, 2, 3), (1, 7, 4, 20)], 1, ("i8", "i32")),
        (
            "depthwise_conv_2d_nhwc_hwc",
            [(1, 6, 15, 150), (3, 3, 150), (1, 4, 13, 150)],
            1,
            ("f32", "f32"),
        ),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_convolutions(op, shapes, stride, elements, constant):
    rng, elements = np.random.default_rng(0), (elements[0], *elements)
    arrays = [rng.integers(-3, 4, shape).astype(TYPES[e]) for shape, e in zip(shapes, elements)]
    x, w, r = (f"tensor<{'x'.join(map(str, shape))}x{e}>" for shape, e in zip(shapes, elements))
    text = f"""
    func.func @main(%x: {x}, %w: {w}, %r: {r}) -> {r} {{
      %known = arith.constant dense<"0x{arrays[1].tobytes().hex()}"> : {w}
      %y = linalg.{op} {{strides = dense<{stride}> : tensor<2xi64>}}
        ins(%x, {"%known" if constant else "%w"} : {x}, {w}) outs(%r : {r}) -> {r}
      return %y : {r}
    }}"""
    expected = interpret.run(parse_module(text), "main", arrays)
    np.testing.assert_array_equal(insitu.compile(text, cache=False)(*arrays)[0], expected[0])
