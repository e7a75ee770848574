"""TOSA against MLIR's own lowering, and against the specification where that has none."""

import subprocess

import numpy as np
import pytest
from support.differential import assert_same
from support.tools import require
from support.tosa_cases import Case, Const, program, upstream_results

import insitu
from insitu import interpret
from insitu.errors import CompileError
from insitu.importers import lower_to_linalg
from insitu.ir import verify
from insitu.ir.definition import definitions_in
from insitu.syntax import parse_module, print_module

RNG = np.random.default_rng(0)
ZERO = Const(0, "f32")


def floats(*shape, nans=False):
    x = RNG.normal(0, 2, shape).astype(np.float32)
    if nans:
        x[RNG.random(shape) < 0.4] = x[0] = np.nan
    return x


def ints(bits, *shape, low=None, high=None):
    """With the extremes of their range."""
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if low is None else (low, high)
    x = RNG.integers(low, high, shape, endpoint=True)
    x.flat[0], x.flat[-1] = low, high
    return x.astype(f"int{bits}")


def bools(*shape):
    return RNG.random(shape) < 0.6


def rank(count, element):
    return "?x" * count + element


def arrays(**entries):
    return ", ".join(f"{k} = array<i64: {str(list(v))[1:-1]}>" for k, v in entries.items())


def elementwise_cases():
    real, whole, truth = rank(2, "f32"), rank(2, "i32"), rank(2, "i1")
    for name in [
        "abs",
        "ceil",
        "cos",
        "erf",
        "exp",
        "floor",
        "identity",
        "reciprocal",
        "sigmoid",
        "sin",
        "tanh",
    ]:
        yield Case(name, [floats(3, 5)], real)
    for name in ("log", "rsqrt"):
        yield Case(name, [abs(floats(3, 5))], real)
    for name in ("abs", "bitwise_not", "clz"):
        yield Case(name, [ints(32, 3, 5) >> ints(32, 3, 5, low=1, high=31)], whole)
    for name in ("add", "sub", "pow"):
        yield Case(name, [abs(floats(3, 1)), floats(1, 5)], real)
    for name in [
        "add",
        "sub",
        "intdiv",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "maximum",
        "minimum",
    ]:
        yield Case(name, [ints(32, 3, 5) >> 2, ints(32, 1, 5, low=-9, high=9) | 1], whole)
    for name in ("equal", "greater", "greater_equal"):
        yield Case(name, [floats(3, 5, nans=True).round(), floats(3, 1).round()], truth)
    for name in ("and", "or", "xor"):
        yield Case(f"logical_{name}", [bools(3, 5), bools(1, 5)], truth)
    yield Case("logical_not", [bools(3, 5)], truth)
    yield Case("select", [bools(3, 1), floats(1, 5), floats(3, 5)], real)
    for bits in (8, 32):
        pair, own = [ints(bits, 4, 9), ints(bits, 4, 9, low=0, high=bits - 1)], rank(2, f"i{bits}")
        yield from (Case(f"logical_{side}_shift", pair, own) for side in ("left", "right"))
        for rounds in ("true", "false"):
            yield Case("arithmetic_right_shift", pair, own, f"round = {rounds}")
        yield Case("mul", [*pair, Const(0, "i8")], whole)
    yield Case("mul", [ints(32, 4, 9), ints(32, 1, 9) >> 1, Const(31, "i8")], whole)
    yield Case("mul", [floats(3, 5), floats(3, 1), Const(0, "i8")], real)
    yield Case("negate", [ints(8, 4, 9), Const(-7, "i8"), Const(30, "i8")], rank(2, "i8"))
    yield Case("negate", [floats(3, 5), ZERO, ZERO], real)
    yield Case("clamp", [ints(8, 4, 9)], rank(2, "i8"), "min_val = -9 : i8, max_val = 50 : i8")
    for mode in ("nan_mode = PROPAGATE", "nan_mode = IGNORE"):
        x = floats(4, 5, nans=True)
        yield Case("clamp", [x], real, f"min_val = -1.0 : f32, max_val = 0.5 : f32, {mode}")
        for name in ("max", "min"):
            yield Case(f"{name}imum", [x, floats(4, 5, nans=True)], real, mode)
            yield Case(f"reduce_{name}", [x], "?x1xf32", f"axis = 1 : i32, {mode}")
        yield Case("argmax", [x], "?xi32", f"axis = 1 : i32, {mode}")
    yield Case("argmax", [ints(8, 9, 4, low=0, high=2)], "?xi32", "axis = 0 : i32")
    for name in ("sum", "product"):
        yield Case(f"reduce_{name}", [floats(3, 5)], "1x?xf32", "axis = 0 : i32")
    for name in ("all", "any"):
        yield Case(f"reduce_{name}", [bools(9, 2)], "?x1xi1", "axis = 1 : i32")
    halves = np.float32([[0.5, 1.5, -2.5, 126.5, 127.5, -300, 3e9, -3e9, 0]])
    for x, targets in [
        (halves, "i8 i32 f16"),
        (ints(16, 3, 5), "i1 i8 i32 f32"),
        (bools(3, 5), "i8"),
    ]:
        yield from (Case("cast", [x], rank(2, target)) for target in targets.split())


def rescale(x, multiplier, shift, zeros, out, mode="DOUBLE", unsigned=(False, False), bits=32):
    flags = dict(zip(("input_unsigned", "output_unsigned"), unsigned))
    flags |= {"scale32": bits == 32, "per_channel": np.size(shift) > 1}
    attributes = ", ".join(f"{key} = {str(value).lower()}" for key, value in flags.items())
    operands = [x, Const(multiplier, f"i{bits}"), Const(shift, "i8")]
    operands += [Const(zeros[0], f"i{8 * x.itemsize}"), Const(zeros[1], out)]
    return Case("rescale", operands, rank(2, out), f"{attributes}, rounding_mode = {mode}_ROUND")


def integer_cases():
    multipliers, ties = ints(32, 8, low=0, high=(1 << 31) - 1), np.full(8, 1 << 30)
    small = np.arange(-64, 64, dtype=np.int32).reshape(16, 8)
    for mode in ("SINGLE", "DOUBLE"):
        yield rescale(ints(32, 16, 8), multipliers, range(55, 63), (0, -5), "i8", mode)
        yield rescale(ints(32, 16, 8), multipliers, range(31, 39), (0, 0), "i32", mode)
        yield rescale(small, ties, range(28, 36), (0, 3), "i8", mode)
        yield rescale(small.astype(np.int8), ties, range(28, 36), (5, 3), "i8", mode)
        yield rescale(ints(8, 16, 8), 1234567890, 12, (-100, 0), "i32", mode)
    yield rescale(ints(8, 16, 8), 1 << 30, 30, (-128, 0), "i8", unsigned=(True, False))
    yield rescale(ints(8, 16, 8), 3 << 29, 30, (3, -56), "i8", unsigned=(False, True))
    yield rescale(ints(16, 16, 8), 20000, 14, (0, 0), "i16", "SINGLE", bits=16)
    yield Case("table", [ints(8, 4, 9), Const(ints(8, 256), "i8")], rank(2, "i8"))
    yield Case("table", [ints(16, 4, 9), ints(16, 513) >> 1], rank(2, "i32"))


def window_cases():
    window = arrays(pad=(1, 2, 0, 1), stride=(2, 1), dilation=(1, 2))
    pooling = arrays(pad=(1, 1, 2, 0), stride=(2, 1), kernel=(3, 3))
    for make, element, sums, zeros in (
        (floats, "f32", "f32", [ZERO, ZERO]),
        (lambda *shape: ints(8, *shape), "i8", "i32", [Const(-20, "i8"), Const(3, "i8")]),
    ):
        x, acc = make(2, 7, 6, 3), f", acc_type = {sums}"
        bias = Const(make(6), sums)
        for name, kernel in (("conv2d", (6, 2, 3, 3)), ("depthwise_conv2d", (2, 3, 3, 2))):
            operands = [x, Const(make(*kernel), element), bias, *zeros]
            yield Case(name, operands, f"2x5x3x6x{sums}", window + acc)
        cube = arrays(pad=(1, 0, 0, 1, 0, 0), stride=(1, 2, 1), dilation=(1, 1, 2)) + acc
        operands = [make(1, 3, 3, 4, 2), make(6, 2, 2, 2, 2), Const(make(1), sums), *zeros]
        yield Case("conv3d", operands, f"1x3x2x2x6x{sums}", cube)
        operands = [x, Const(make(6, 3, 2, 3), element), bias, *zeros]
        spread = arrays(out_pad=(-1, 0, 1, 2), stride=(1, 1)) + acc
        yield Case("transpose_conv2d", operands, f"2x8x10x6x{sums}", spread)
        yield Case("matmul", [make(2, 3, 5), make(2, 5, 4), *zeros], rank(3, sums))
        yield Case("avg_pool2d", [x, *zeros], f"2x4x6x3x{element}", pooling + acc)
        yield Case("max_pool2d", [x], f"2x4x6x3x{element}", pooling)
        for mode, out in (("NEAREST_NEIGHBOR", element), ("BILINEAR", sums)):
            # Upstream divides a negative place of an integer towards zero. The specification floors.
            start, end = (-1, 1) if element == "f32" else (1, 3)
            operands = [x, (4, 2, 3, 2), (start, 0), (end, 1)]
            yield Case("resize", operands, f"2x14x9x3x{out}", f"mode = {mode}")
    yield Case("rfft2d", [floats(2, 4, 8)], "2x4x5xf32", results=2)
    for inverse in ("true", "false"):
        yield Case(
            "fft2d", [floats(2, 4, 2), floats(2, 4, 2)], "2x4x2xf32", f"inverse = {inverse}", 2
        )


def layout_cases():
    x, real = floats(2, 5, 3), rank(3, "f32")
    yield Case("concat", [x, floats(2, 1, 3)], real, "axis = 1 : i32")
    yield Case("pad", [x, (0, 1, 2, 0, 1, 1), Const(7, "f32")], real)
    yield Case("reshape", [x, (3, -1)], "3x10xf32")
    yield Case("reverse", [x], real, "axis = 1 : i32")
    yield Case("slice", [x, (1, 1, 0), (1, 3, 2)], "1x3x2xf32")
    yield Case("tile", [x, (2, 1, 3)], real)
    yield Case("transpose", [x], "3x2x5xf32", "perms = array<i32: 2, 0, 1>")
    at = np.int32([[4, 0], [1, 3]])
    yield Case("gather", [x, at], real)
    yield Case("scatter", [x, at, floats(2, 2, 3)], real)


FAMILIES = [list(f()) for f in (elementwise_cases, integer_cases, window_cases, layout_cases)]


def interpreted(text, arguments):
    module = parse_module(text)
    lower_to_linalg(module)
    verify(module)
    return interpret.run(module, "main", list(arguments))


@pytest.mark.parametrize("cases", FAMILIES, ids=["elementwise", "integers", "windows", "layout"])
def test_ops_give_what_upstream_gives(cases):
    expected = upstream_results(cases)
    for case, wanted in zip(cases, expected):
        text = program([case], is_open=True)
        assert_same(interpreted(text, case.arguments), wanted, text, 2e-5)
    found = insitu.compile(program(cases))(*(x for case in cases for x in case.arguments))
    assert_same(found, [x for results in expected for x in results], tolerance=2e-5)


def test_rescaling_the_sums_of_known_weights():
    """Their range is known, which allows a shorter form."""
    x, weights, bias = ints(8, 1, 9, 9, 4), ints(8, 8, 1, 1, 4), ints(16, 8)
    operands = [x, Const(weights, "i8"), Const(bias, "i32"), Const(9, "i8"), Const(0, "i8")]
    window = arrays(pad=(0,) * 4, stride=(1, 1), dilation=(1, 1)) + ", acc_type = i32"
    conv = Case("conv2d", operands, "1x9x9x8xi32", window)
    sums = (x.astype(np.int32) - 9) @ weights[:, 0, 0].T.astype(np.int32) + bias
    scale = rescale(sums, ints(32, 8, low=1 << 30, high=(1 << 31) - 1), range(36, 44), (0, 4), "i8")
    scale.types = ["tensor<1x9x9x8xi8>"]
    (first, (parameter,), _), (second, _, _) = conv.lines("a"), scale.lines("b")
    body = "\n".join(first + second).replace("%b_0", "%a_r0")
    text = f"func.func @main({parameter}) -> {scale.types[0]} {{ {body} return %b_r0 : {scale.types[0]} }}"
    assert_same(insitu.compile(text)(x), upstream_results([scale])[0])


def test_resizing_integers_from_before_the_first():
    x, shapes = ints(8, 1, 3, 4, 2), [(4, 2, 3, 1), (-3, -1), (1, 1)]
    whole, real = (
        interpreted(program([Case("resize", [y, *shapes], rank(4, out), "mode = BILINEAR")]), [y])[
            0
        ]
        for y, out in ((x, "i32"), (x.astype(np.float32), "f32"))
    )
    assert np.array_equal(whole, np.round(real * 12))


def test_a_window_of_ignored_nans_gives_nan():
    """Upstream gives the lowest finite number."""
    x = np.float32([np.nan, np.nan, -np.inf, 2, np.nan]).reshape(1, 5, 1, 1)
    window = arrays(pad=(1, 0, 0, 0), stride=(1, 1), kernel=(2, 1)) + ", nan_mode = IGNORE"
    (found,) = interpreted(program([Case("max_pool2d", [x], rank(4, "f32"), window)]), [x])
    assert_same([found.ravel()], [np.float32([np.nan, np.nan, -np.inf, 2, 2])])


def test_strided_transposed_convolution():
    x, weights = ints(8, 1, 3, 4, 2), ints(8, 3, 3, 2, 2)
    operands = [x, Const(weights, "i8"), Const(5, "i32"), Const(7, "i8"), Const(0, "i8")]
    window = arrays(out_pad=(-1, 2, 0, -1), stride=(2, 3)) + ", acc_type = i32"
    whole = np.full((1, 9, 11, 3), 5, np.int32)
    for y, z in np.ndindex(3, 2):
        whole[:, y : y + 5 : 2, z : z + 10 : 3] += (x - np.int32(7)) @ weights[:, y, z].T
    case = Case("transpose_conv2d", operands, rank(4, "i32"), window)
    assert_same(interpreted(program([case]), [x]), [whole[:, 1:, :-1]])


WIDE = """
func.func @main(%x: tensor<1x2x900xi16>, %m: tensor<1xi16>, %s: tensor<1xi8>)
    -> (tensor<1x2x2xi16>, tensor<1x2x2xi48>) {
  %z = "tosa.const"() <{values = dense<0> : tensor<1xi16>}> : () -> tensor<1xi16>
  %w = "tosa.const"() <{values = dense<0> : tensor<1xi48>}> : () -> tensor<1xi48>
  %t = tosa.transpose %x {perms = array<i32: 0, 2, 1>} : (tensor<1x2x900xi16>) -> tensor<*xi16>
  %p = tosa.matmul %x, %t, %z, %z
      : (tensor<1x2x900xi16>, tensor<*xi16>, tensor<1xi16>, tensor<1xi16>) -> tensor<1x2x2xi48>
  %r = tosa.rescale %p, %m, %s, %w, %z {scale32 = false, rounding_mode = "SINGLE_ROUND",
      per_channel = false, input_unsigned = false, output_unsigned = false}
      : (tensor<1x2x2xi48>, tensor<1xi16>, tensor<1xi8>, tensor<1xi48>, tensor<1xi16>)
      -> tensor<1x2x2xi16>
  return %r, %p : tensor<1x2x2xi16>, tensor<1x2x2xi48>
}"""


def test_sums_of_48_bits_and_factors_at_run_time():
    x = ints(16, 1, 2, 900)
    sums = x.astype(np.int64) @ x.transpose(0, 2, 1)
    scaled = np.clip(sums * 30000 + (1 << 36) >> 37, -32768, 32767).astype(np.int16)
    assert_same(insitu.compile(WIDE)(x, np.int16([30000]), np.int8([37])), [scaled, sums])


CONTROL = """
tosa.variable @total = dense<[1.0, 2.0]> : tensor<2xf32>
tosa.variable @unset : tensor<i32>
func.func @main(%n: tensor<i32>, %x: tensor<2xf32>) -> (tensor<2xf32>, tensor<i32>) {
  %one = "tosa.const"() <{values = dense<1> : tensor<i32>}> : () -> tensor<i32>
  %r:2 = tosa.while_loop (%i = %one, %y = %x)
      : (tensor<i32>, tensor<2xf32>) -> (tensor<i32>, tensor<2xf32>) {
    %c = tosa.greater_equal %n, %i : (tensor<i32>, tensor<i32>) -> tensor<i1>
    tosa.yield %c : tensor<i1>
  } do {
  ^bb0(%i: tensor<i32>, %y: tensor<2xf32>):
    %c = tosa.equal %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %z = tosa.cond_if %c (%a = %y) : tensor<i1> (tensor<2xf32>) -> tensor<2xf32> {
    ^bb0(%a: tensor<2xf32>):
      %t = tosa.variable_read @total : tensor<2xf32>
      %s = tosa.add %t, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      tosa.variable_write @total, %s : tensor<2xf32>
      tosa.yield %s : tensor<2xf32>
    } else {
    ^bb0(%a: tensor<2xf32>):
      %s = arith.addf %a, %y : tensor<2xf32>
      tosa.yield %s : tensor<2xf32>
    }
    tosa.cond_if %c : tensor<i1> -> () {
      "tosa.yield"() : () -> ()
    } else {
      tosa.variable_write @unset, %i : tensor<i32>
      "tosa.yield"() : () -> ()
    }
    %next = tosa.add %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i32>
    tosa.yield %next, %z : tensor<i32>, tensor<2xf32>
  }
  %last = tosa.variable_read @unset : tensor<i32>
  return %r#1, %last : tensor<2xf32>, tensor<i32>
}"""


def test_loops_branches_and_variables():
    compiled, x = insitu.compile(CONTROL), np.float32([10, 20])
    assert_same(compiled(np.int32(1), x), [np.float32([11, 22]), np.int32(0)])
    assert_same(compiled(np.int32(3), x), [np.float32([84, 168]), np.int32(3)])
    compiled.reset()
    assert_same(compiled(np.int32(1), x), [np.float32([11, 22]), np.int32(0)])


@pytest.mark.parametrize("size", ["11", "?"])
def test_shapes(size):
    one, sizes = "!tosa.shape<1>", {"exp2": 2048, "log2_ceil": 4, "log2_floor": 3}
    lines = [f"%{name} = tosa.{name}_shape %n : ({one}) -> {one}" for name in sizes]
    pairs = {"add": 15, "sub": 7, "mul": 44, "div_ceil": 3, "div_floor": 2, "mod": 3}
    pairs |= {"max": 11, "min": 4}
    lines += [f"%{name} = tosa.{name}_shape %n, %k : ({one}, {one}) -> {one}" for name in pairs]
    lines += [
        f"%both = tosa.concat_shape %n, %k : ({one}, {one}) -> !tosa.shape<2>",
        f"%last = tosa.slice_shape %both, %i, %i : (!tosa.shape<2>, tensor<1xi32>, tensor<1xi32>) -> {one}",
    ]
    sizes |= pairs | {"last": 4}
    lines += [
        f"%t{s} = tosa.tile %i, %{s} : (tensor<1xi32>, {one}) -> tensor<?xi32>" for s in sizes
    ]
    types, body = ", ".join(["tensor<?xi32>"] * len(sizes)), "\n".join(lines)
    text = f"""func.func @main(%x: tensor<{size}xf32>) -> ({types}) {{
      %i = "tosa.const"() <{{values = dense<1> : tensor<1xi32>}}> : () -> tensor<1xi32>
      %k = tosa.const_shape {{values = dense<4> : tensor<1xindex>}} : () -> {one}
      %n = tosa.dim %x {{axis = 0 : i32}} : (tensor<{size}xf32>) -> {one}
      {body}
      return {", ".join(f"%t{name}" for name in sizes)} : {types}
    }}"""
    assert [len(x) for x in interpreted(text, [floats(11)])] == list(sizes.values())


def test_quantized_types_and_narrow_floats():
    q = "!quant.uniform<i8:f32, 0.5:3>"
    text = f"""func.func @main(%x: tensor<3x{q}>, %y: tensor<3xf32>) -> (tensor<6x{q}>, tensor<3xf32>) {{
      %c = "tosa.const"() <{{values = dense<[1, -2, 3]> : tensor<3xi8>}}> : () -> tensor<3x{q}>
      %r = tosa.concat %x, %c {{axis = 0 : i32}} : (tensor<3x{q}>, tensor<3x{q}>) -> tensor<6x{q}>
      %n = tosa.cast %y : (tensor<3xf32>) -> tensor<3xf8E5M2>
      %w = tosa.cast %n : (tensor<3xf8E5M2>) -> tensor<3xf32>
      return %r, %w : tensor<6x{q}>, tensor<3xf32>
    }}"""
    found = insitu.compile(text)(np.int8([7, 8, 9]), np.float32([1.1, 1.4, -9]))
    assert_same(found, [np.int8([7, 8, 9, 1, -2, 3]), np.float32([1, 1.5, -8])])


def test_what_upstream_leaves_of_a_rescale():
    case = FAMILIES[1][5]
    text = program([case]).replace("?x?x", "16x8x")
    passes = "--pass-pipeline=builtin.module(func.func(tosa-to-linalg))"
    lowered = subprocess.check_output([require("mlir-opt-22"), passes], input=text, text=True)
    assert "tosa.apply_scale" in lowered
    assert_same(insitu.compile(lowered)(*case.arguments), interpreted(text, case.arguments))


def test_upstream_reads_what_is_printed():
    def normal(text):
        return subprocess.check_output([require("mlir-opt-22")], input=text, text=True)

    for text in (CONTROL, *map(program, FAMILIES)):
        assert normal(print_module(parse_module(text))) == normal(text)


def test_each_op_has_a_rule():
    from insitu.importers.tosa.conversion import _RULES

    names = {op.name.removeprefix("tosa.") for op in definitions_in("tosa")}
    assert {name for name in names if "block_scaled" not in name} - {"yield"} == set(_RULES)


def test_an_index_out_of_bounds_is_an_error():
    compiled = insitu.compile(program([case := FAMILIES[3][-2]]))
    with pytest.raises(Exception, match="out of bounds"):
        compiled(case.arguments[0], np.int32([[5, 0], [0, 0]]))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("add", [floats(2), ints(32, 2)], "2xf32"), "one element type"),
        (Case("add", [floats(2), floats(3)], "2xf32"), "cannot broadcast"),
        (Case("exp", [floats(2)], "3xf32"), "gives 'tensor<2xf32>' where"),
        (Case("exp", [ints(8, 2)], "2xi8"), "takes floats"),
        (Case("cast", [floats(2)], "2xi0"), "no bits"),
        (Case("slice", [floats(4), (3,), (2,)], "2xf32"), "reaches outside"),
        (Case("reshape", [floats(4), (3, -1)], "?x?xf32"), "numbers of elements"),
        (Case("pad", [floats(4), (-1, 0), ZERO], "3xf32"), "negative padding"),
        (Case("table", [ints(8, 4), ints(8, 9)], "4xi8"), "numbers of entries"),
        (Case("reverse", [floats(4)], "4xf32", "axis = 1 : i32"), "axes"),
        (rescale(ints(8, 2, 2), 1, 64, (0, 0), "i8"), "shifts from 0 to 63"),
    ],
)
def test_errors(case, message):
    with pytest.raises(CompileError, match=message):
        lower_to_linalg(parse_module(program([case])))


@pytest.mark.parametrize(
    ("dtype", "data", "weights", "sums"),
    [
        (np.int8, "i8", "i4", "i32"),
        (np.int16, "i16", "i8", "i48"),
        (np.float16, "f16", "f16", "f16"),
    ],
)
def test_convolutions_of_other_types_and_open_sizes(dtype, data, weights, sums):
    x, kernel = ints(8, 1, 5, 4, 3, low=-9, high=9), ints(8, 2, 1, 1, 3, low=-8, high=7)
    operands = [x.astype(dtype), Const(kernel, weights), Const([3, -4], sums)]
    window = arrays(pad=(0,) * 4, stride=(2, 1), dilation=(1, 1)) + f", acc_type = {sums}"
    case = Case("conv2d", [*operands, Const(0, data), Const(0, weights)], rank(4, sums), window)
    (found,) = insitu.compile(program([case]).replace("1x5x4x3", "?x?x?x3"))(*case.arguments)
    assert np.array_equal(found, x[:, ::2].astype(int) @ kernel[:, 0, 0].T + [3, -4])


def test_weights_keep_their_resource():
    data, type = np.arange(1 << 15, dtype=np.float32), "tensor<32768xf32>"
    module = parse_module(f"""func.func @main() -> {type} {{
      %w = "tosa.const"() <{{values = dense_resource<mine> : {type}}}> : () -> {type}
      return %w : {type}
    }}
    {{-# dialect_resources: {{builtin: {{mine: "0x04000000{data.tobytes().hex()}"}}}} #-}}""")
    lower_to_linalg(module)
    text = print_module(module)
    assert "dense_resource<mine>" in text
    assert_same(interpreted(text, []), [data])
