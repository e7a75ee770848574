"""StableHLO's quantized types, against the formulas of its specification."""

import numpy as np
import pytest
from support.stablehlo import lowered

import insitu
from insitu import interpret, simplify
from insitu.errors import CompileError
from insitu.simplify.quantized import fold_quantization
from insitu.simplify.quantized.contractions import is_raw_contraction

RANDOM = np.random.default_rng(0)
f32 = np.float32


class Kind:
    """Its scales are powers of two, so that no rounding depends on the order of a sum."""

    def __init__(self, storage, scale, zero, limits=None, axis=None):
        self.dtype = np.dtype(f"{'u' if 'u' in storage else 'i'}{max(int(storage[1:]) // 8, 1)}")
        self.scale, self.zero, self.axis = f32(scale), np.array(zero), axis
        self.limits = limits or (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        pairs = ", ".join(f"{s}:{z}" for s, z in zip(np.ravel(scale), np.ravel(zero)))
        storage += f"<{limits[0]}:{limits[1]}>" if limits else ""
        rest = f", {pairs}" if axis is None else f":{axis}, {{{pairs}}}"
        self.text = f"!quant.uniform<{storage}:f32{rest}>"

    def spread(self, x):
        shape = [-1 if axis == self.axis else 1 for axis in range(x.ndim)]
        return np.reshape(self.scale, shape), self.zero.reshape(shape).astype(f32)

    def random(self, *shape):
        return RANDOM.integers(*self.limits, shape, endpoint=True).astype(self.dtype)

    def reals(self, q):
        scale, zero = self.spread(q)
        return (q.astype(f32) - zero) * scale

    def codes(self, x):
        scale, zero = self.spread(x)
        return np.rint(np.clip(f32(x) / scale + zero, *self.limits)).astype(self.dtype)


A, B, C = Kind("i8", 0.25, -3), Kind("u8", 0.5, 131), Kind("i8", 16, 5, (-100, 100))
EACH = Kind("i8", [0.5, 0.125, 0.25], [0, 0, 0], axis=1)
ROWS = Kind("i8", [0.5, 0.125, 0.25], [1, -7, 0], axis=0)
COLUMNS = Kind("i8", [0.5, 0.125, 0.25], [1, -7, 0], axis=1)
WIDE, NIBBLES = Kind("i32", 2**-5, 0), Kind("i4", 0.5, -1, (-8, 7))
KINDS = {"A": A, "B": B, "C": C, "EACH": EACH, "ROWS": ROWS, "COLUMNS": COLUMNS}
KINDS |= {"WIDE": WIDE, "NIBBLES": NIBBLES}


def program(body, inputs, result):
    """A type is a shape and a key of `KINDS` or an element, as in "2x!A"."""
    aliases = "".join(f"!{name} = {kind.text}\n" for name, kind in KINDS.items())
    types = [f"tensor<{type}>" for type in inputs]
    arguments = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types))
    body = body.replace("$types", f"({', '.join(types)}) -> tensor<{result}>")
    return (
        f"{aliases}func.func @main({arguments}) -> tensor<{result}> {{\n"
        f"{body}\nreturn %r : tensor<{result}>\n}}"
    )


def given(type):
    *shape, element = type.split("x")
    shape = [4 if size == "?" else int(size) for size in shape]
    if kind := KINDS.get(element[1:]):
        return (q := kind.random(*shape)), kind.reals(q)
    return (x := f32(RANDOM.integers(-400, 400, shape) / 8)), x


def convolution(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, 2)
    return np.einsum("ncpk,mck->nmp", windows, w)


DOT = "stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]"
CONVOLUTION = """stablehlo.convolution(%a, %b) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
    window = {pad = [[1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}"""
CASES = [
    ("stablehlo.uniform_quantize %a", ["?x40xf32"], "?x40x!A", lambda x: x),
    ("stablehlo.uniform_quantize %a", ["9x3xf32"], "9x3x!COLUMNS", lambda x: x),
    ("stablehlo.uniform_quantize %a", ["50x!B"], "50x!NIBBLES", lambda x: x),
    ("stablehlo.uniform_dequantize %a", ["3x5x!ROWS"], "3x5xf32", lambda x: x),
    ("stablehlo.add %a, %b", ["50x!A", "50x!A"], "50x!C", np.add),
    ("stablehlo.multiply %a, %b", ["50x!A", "50x!C"], "50x!C", np.multiply),
    ("stablehlo.maximum %a, %b", ["50x!B", "50x!B"], "50x!B", np.maximum),
    ("stablehlo.minimum %a, %b", ["50x!A", "50x!C"], "50x!A", np.minimum),
    ("stablehlo.abs %a", ["50x!A"], "50x!A", abs),
    ("stablehlo.compare LT, %a, %b, FLOAT", ["50x!A", "50x!C"], "50xi1", np.less),
    ("stablehlo.transpose %a, dims = [1, 0]", ["3x5x!ROWS"], "5x3x!COLUMNS", np.transpose),
    ("stablehlo.reshape %a", ["3x4x!ROWS"], "3x2x2x!ROWS", lambda x: x.reshape(3, 2, 2)),
    (DOT, ["5x9x!A", "9x3x!EACH"], "5x3x!C", np.matmul),
    (DOT, ["?x9x!B", "9x3x!COLUMNS"], "?x3x!WIDE", np.matmul),
    (DOT, ["5x9xf32", "9x3x!EACH"], "5x3xf32", np.matmul),
    (CONVOLUTION, ["2x4x6x!A", "3x4x3x!ROWS"], "2x3x6x!C", convolution),
    (CONVOLUTION, ["2x4x6xf32", "3x4x3x!ROWS"], "2x3x6xf32", convolution),
]


@pytest.mark.parametrize(("op", "inputs", "result", "function"), CASES)
def test_ops(op, inputs, result, function):
    text = program(f"%r = {op} : $types", inputs, result)
    arguments, reals = zip(*map(given, inputs))
    kind, wanted = KINDS.get(result.rpartition("!")[2]), function(*reals)
    wanted = kind.codes(wanted) if kind else wanted
    if op in (DOT, CONVOLUTION):
        simplify.canonicalize(module := lowered(text))
        fold_quantization(module)
        assert any(map(is_raw_contraction, module.walk())) == (kind is not None)
        (found,) = insitu.compile(text)(*arguments)
    else:
        (found,) = interpret.run(lowered(text), "main", arguments)
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_constants_calls_and_regions():
    body = """
    %w = stablehlo.constant() <{value = dense<[-8, 7, 1]> : tensor<3xi4>}> : () -> tensor<3x!NIBBLES>
    %start = "stablehlo.constant"() {value = dense<0> : tensor<ui8>} : () -> tensor<!B>
    %m = stablehlo.reduce(%a init: %start) applies stablehlo.maximum across dimensions = [1]
        : (tensor<3x8x!B>, tensor<!B>) -> tensor<3x!B>
    %n = call @same(%m) : (tensor<3x!B>) -> tensor<3x!B>
    %r = stablehlo.subtract %n, %w : (tensor<3x!B>, tensor<3x!NIBBLES>) -> tensor<3x!A>"""
    same = "func.func private @same(%x: tensor<3x!B>) -> tensor<3x!B> { return %x : tensor<3x!B> }"
    q, x = given("3x8x!B")
    (found,) = interpret.run(lowered(program(body, ["3x8x!B"], "3x!A") + same), "main", [q])
    np.testing.assert_array_equal(found, A.codes(x.max(1) - NIBBLES.reals(np.array([-8, 7, 1]))))


@pytest.mark.parametrize(
    ("op", "source", "result", "message"),
    [
        ("reshape %a", "4x!A", "2x2x!C", "same scales and zero points"),
        ("transpose %a, dims = [1, 0]", "3x3x!ROWS", "3x3x!ROWS", "does not keep the axis"),
        ("reverse %a, dims = [0]", "3x3x!ROWS", "3x3x!ROWS", "does not keep the axis"),
        ("uniform_quantize %a", "4x2xf32", "4x2x!ROWS", "a scale for each index"),
        ("uniform_quantize %a", "4xf32", "4x!quant.uniform<i8:f32, 0.0>", "positive, finite"),
        ("uniform_quantize %a", "4xf32", "4x!quant.uniform<u8:f32, 1.0:-1>", "a zero point"),
        ("uniform_quantize %a", "4xf32", "4x!quant.any<i8:f32>", "no uniform type"),
        ("uniform_dequantize %a", "4xi8", "4xf32", "cannot convert"),
    ],
)
def test_what_is_ill_formed_is_refused(op, source, result, message):
    with pytest.raises(CompileError, match=message):
        insitu.compile(program(f"%r = stablehlo.{op} : $types", [source], result))
