"""Zero points and scales leave contractions, and narrow integers stay narrow."""

import numpy as np
import pytest
from support.arrays import text_of
from support.differential import assert_same, reference

import insitu
from insitu import interpret, ir, simplify, targets
from insitu.autoschedule.channels_last import put_channels_last
from insitu.autoschedule.fusion import fuse_throughout
from insitu.autoschedule.steps import Steps
from insitu.dialects import linalg
from insitu.importers import arrays as xp
from insitu.importers import drop_signedness, lower_to_linalg
from insitu.importers.layers.convolution import add_bias, convolve, per_channel
from insitu.importers.layers.pooling import max_pool
from insitu.importers.layers.quantization import centered, dequantize, saturate
from insitu.importers.layers.windows import Window
from insitu.simplify.precompute import precompute
from insitu.simplify.quantized import fold_quantization
from insitu.syntax import parse_module, print_module

RANDOM = np.random.default_rng(0)
RAW = {"arith.extsi", "arith.extui", "arith.muli", "arith.addi", "linalg.yield"}


def codes(dtype, *shape):
    """Half of them are at the ends of the range."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    span = high - low
    return RANDOM.integers(low - span // 2, high + span // 2, shape).clip(low, high).astype(dtype)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


def folded(function, inputs, dynamic=(), tolerance=0.0, strict_fp=False):
    """The module after the stage, which has to give what the program gave."""
    text = text_of(function, inputs, dynamic)
    module = parse_module(text)
    lower_to_linalg(module)
    drop_signedness(module.body.first)
    simplify.canonicalize(module)
    signless = [x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in inputs]
    expected = interpret.run(module, "main", signless)
    fold_quantization(module, strict_fp)
    ir.verify(module)
    simplify.canonicalize(module)
    precompute(module)
    simplify.canonicalize(module)
    put_channels_last(module, Steps(targets.named("x86-64-v3"), strict_fp))
    ir.verify(module)
    simplify.canonicalize(module)
    assert_same(interpret.run(module, "main", signless), expected, print_module(module), tolerance)
    return module


def reductions(module):
    structured = filter(linalg.is_structured, module.walk())
    return [op for op in structured if "reduction" in linalg.iterator_types(op)]


def is_raw(op):
    elements = [value.type.element for value in linalg.inputs(op)]
    is_narrow = len(elements) == 2 and set(elements) <= {ir.I8, ir.I16}
    return is_narrow and len(op.body.ops) == 5 and {inner.name for inner in op.body.ops} <= RAW


def constants(module):
    values = (op.result for op in module.walk() if op.name == "arith.constant")
    return [value.type for value in values if value.type.rank]


def assert_raw(module, sums=0):
    """There is one raw contraction, and so many other reductions."""
    assert sorted(map(is_raw, reductions(module))) == [False] * sums + [True], print_module(module)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("weight_zero", ["none", "zeros", "one", "each", "fed"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_convolutions(dtype, weight_zero, groups):
    w, bias = codes(np.int8, 4, 4 // groups, 3, 2), codes(np.int32, 4)
    zeros = {"zeros": np.zeros(4, np.int8), "one": np.int8(-128), "each": codes(np.int8, 4)}

    def layer(x, fed_x_zero, fed):
        make = x.builder.constant
        kernel, zero = make(w), fed if weight_zero == "fed" else None
        zero = make(zeros[weight_zero]) if weight_zero in zeros else zero
        zero = per_channel(zero, kernel, 0) if zero is not None and zero.ndim else zero
        x_zero = fed_x_zero if weight_zero == "fed" else make(dtype(101))
        windows = [Window(3, 2, 1, 2), Window(2, 1, 2, 0, dilation=2)]
        sums = convolve(centered(x, x_zero), centered(kernel, zero), windows, groups)
        return add_bias(sums, make(bias))

    module = folded(layer, [codes(dtype, 2, 4, 5, 6), np.array(77, dtype), codes(np.int8, 4)])
    assert_raw(module, sums=weight_zero not in ("none", "zeros"))
    large = [type for type in constants(module) if type.element_count > 4]
    assert [(type.element, type.element_count) for type in large] == [(ir.I8, w.size)]


def test_the_correction_joins_the_bias():
    def layer(x):
        make = x.builder.constant
        sums = centered(x, make(np.int8(-3))) @ centered(make(codes(np.int8, 7, 9)), None).mT
        return sums + make(codes(np.int32, 7))

    module = folded(layer, [codes(np.int8, 5, 9)])
    assert_raw(module)
    assert [type.shape for type in constants(module) if type.element is ir.I32] == [(7,)]


def test_unsigned_weights_around_the_middle_need_no_row_sums():
    def layer(x):
        make = x.builder.constant
        weights = centered(make(codes(np.uint8, 9, 7)), make(np.uint8(128)))
        return centered(x, make(np.uint8(3))) @ weights

    assert_raw(folded(layer, [codes(np.uint8, 5, 9)]))


@pytest.mark.parametrize("dynamic", [(), (0,), (0, 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_zero_points_of_rows_and_columns_at_run_time(dtype, dynamic):
    """Sums of 16-bit products wrap around."""

    def layer(a, b, rows, columns):
        left = centered(a, per_channel(rows, a, 0))
        return left @ centered(b, per_channel(columns, b, 1))

    inputs = [codes(dtype, 5, 40), codes(dtype, 40, 3), codes(dtype, 5), codes(dtype, 3)]
    assert_raw(folded(layer, inputs, dynamic), sums=2)


def test_padding_by_the_zero_point_of_each_channel():
    def layer(x, zeros, w):
        x = centered(x, per_channel(zeros, x))
        return convolve(x, centered(w, None), [Window(3, 1, 1, 1)], groups=3)

    inputs = [codes(np.uint8, 1, 3, 6), codes(np.uint8, 3), codes(np.int8, 3, 1, 3)]
    assert_raw(folded(layer, inputs), sums=1)


def test_a_zero_point_that_no_code_stands_for_is_no_padding():
    def layer(x, w):
        return convolve(x.astype(ir.I32) - 300, w.astype(ir.I32), [Window(3, 1, 1, 1)])

    module = folded(layer, [codes(np.uint8, 1, 3, 6), codes(np.int8, 2, 3, 3)])
    assert not any(map(is_raw, reductions(module)))


VIEWS = {
    "transpose": lambda x: x.transpose([1, 0, 2]),
    "collapse": lambda x: x.reshape([24, 8]),
    "expand": lambda x: x.reshape([2, 2, 6, 8]),
    "slice": lambda x: x[1:4:2, 2:],
    "pad": lambda x: xp.pad(x[:, :, :5], [(0, 0), (1, 0), (1, 2)]),
    "all": lambda x: x.reshape([2, 2, 6, 8]).transpose([2, 0, 1, 3])[1:].reshape([5, 4, 1, 8]),
}


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_float_products_through_views(view, per_row):
    def layer(x, scale, zero):
        make = x.builder.constant
        if per_row:
            scale, zero = per_channel(scale, x, 0), per_channel(zero, x, 0)
        w = make(codes(np.int8, 3, 8))
        w = dequantize(w, per_channel(make(scales(3)), w, 0), None)
        return VIEWS[view](dequantize(x, scale, zero)) @ w.mT

    shape = [4] * per_row
    inputs = [codes(np.uint8, 4, 6, 8), scales(*shape), codes(np.uint8, *shape)]
    assert_raw(folded(layer, list(map(np.asarray, inputs)), tolerance=1e-5))


@pytest.mark.parametrize("reason", ["overflow", "scales along the sum", "strict"])
def test_float_products_that_have_to_stay(reason):
    def layer(a, b, scale):
        scale = scale if reason == "scales along the sum" else scale[0]
        return dequantize(a, scale, None) @ dequantize(b, scale, None).mT

    a = np.full([2, 8], -32768 if reason == "overflow" else -128)
    a = a.astype(np.int16 if reason == "overflow" else np.int8)
    module = folded(layer, [a, a, scales(8)], strict_fp=reason == "strict")
    assert not any(map(is_raw, reductions(module)))


def test_a_named_op_with_zero_points_in_its_body():
    text = """
    func.func @main(%a: tensor<5x9xi8>, %b: tensor<9x7xi8>, %za: i32, %zb: i32,
                    %c: tensor<5x7xi32>) -> tensor<5x7xi32> {
      %r = linalg.quantized_matmul ins(%a, %b, %za, %zb : tensor<5x9xi8>, tensor<9x7xi8>, i32, i32)
          outs(%c : tensor<5x7xi32>) -> tensor<5x7xi32>
      return %r : tensor<5x7xi32>
    }"""
    inputs = [codes(np.int8, 5, 9), codes(np.int8, 9, 7), np.int32(1 << 30), np.int32(-77777)]
    inputs.append(codes(np.int32, 5, 7))
    module = parse_module(text)
    fold_quantization(module)
    assert_raw(module, sums=2)
    assert_same(insitu.compile(text)(*inputs), reference(text, inputs))


def to_reals(q, scale=0.25, zero=100):
    return dequantize(q, q.builder.array(scale, ir.F32), q.builder.array(zero, q.element))


def to_codes(x, like, scale=0.25, zero=100):
    return saturate(x / scale, x.builder.array(zero, like.element), like.element)


def computed(module):
    return [v.type for op in module.walk() if op.name != "tensor.empty" for v in op.results]


MOVES = {
    **VIEWS,
    "relu": lambda x: xp.maximum(x, 0),
    "relu6": lambda x: xp.minimum(xp.maximum(x, 0), 6),
    "concat": lambda x: xp.concatenate([x, x[:, :2]], 1),
    "pool": lambda x: max_pool(x, [Window(3, 2, 1, 1), Window(2, 1, 1, 2, dilation=2)]),
    "max": lambda x: x.max(1),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("move", MOVES)
def test_moves_and_comparisons_stay_narrow(move, dtype):
    module = folded(lambda q: to_codes(MOVES[move](to_reals(q)), q), [codes(dtype, 4, 6, 8)])
    assert not {type.element for type in computed(module)} & {ir.F32, ir.I32}


@pytest.mark.parametrize(
    "function",
    [
        lambda q: max_pool(to_reals(q, -0.25), [Window(3, 2, 1, 1)]),
        lambda q: max_pool(to_reals(q), [Window(2, 1, 2, 0)]),
        lambda q: max_pool(abs(to_reals(q)), [Window(2)]),
        lambda q: to_codes(to_reals(q), q, 0.26),
        lambda q: to_codes(to_reals(q), q, zero=90),
        lambda q: to_codes(xp.concatenate([to_reals(q), to_reals(q, 0.1, 3)], 0), q),
    ],
)
def test_what_is_no_plain_move_keeps_its_values(function):
    folded(function, [np.arange(256).astype(np.uint8).reshape(16, 16)])


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_network_has_its_channels_last_and_an_epilogue_for_each_kernel(dynamic):
    def conv(q, outputs, size, groups=1):
        w = q.builder.constant(codes(np.int8, outputs, q.shape[1] // groups, size, size))
        windows = [Window(size, 1, size // 2, size // 2)] * 2
        sums = convolve(to_reals(q), to_reals(w, 2**-10, 0), windows, groups)
        return to_codes(sums, q)

    def network(q):
        x = conv(q, 4, 3)
        x = to_codes(max_pool(to_reals(x), [Window(2, 1, 1, 0)] * 2), q)
        y = to_reals(conv(conv(x, 4, 3, groups=4), 6, 1)) + to_reals(conv(x, 6, 1))
        return conv(xp.concatenate([to_codes(y, q), x], 1)[:, 2:], 64, 1, groups=2)

    module = folded(network, [codes(np.uint8, 2, 3, 5, 7)], dynamic)
    fuse_throughout(module, targets.named("x86-64-v3"))
    kernels = list(filter(is_raw, reductions(module)))
    assert [op.operands[0].type.shape[-1] for op in kernels] == [3, 4, 4, 4, 8]
    assert len({user for op in kernels for user in op.result.users()}) == len(kernels)
    assert not any(type.element is ir.F32 and type.rank > 2 for type in computed(module))


def divisions(module):
    inner = (op for op in module.walk() if op.name == "arith.divf")
    return [op for op in inner if linalg.is_structured(op.parent_op)]


def test_the_scale_of_a_result_joins_those_of_its_terms():
    def layer(q):
        make = q.builder.constant
        product = to_reals(q, 0.3) @ to_reals(make(codes(np.int8, 8, 8)), 0.007, 0)
        return xp.maximum(product + make(scales(8)) - to_reals(q, 0.11), 0) / 0.7

    assert not divisions(folded(layer, [codes(np.uint8, 5, 8)], tolerance=1e-5))
    assert divisions(folded(layer, [codes(np.uint8, 5, 8)], strict_fp=True))
    assert divisions(folded(lambda q: to_reals(q, 0.3) / 0.7, [codes(np.uint8, 5, 8)]))


def test_each_reader_dequantizes_for_itself():
    def norm(q):
        x = to_reals(to_codes(to_reals(q, 0.3).exp(), q))
        return to_codes(x * (x * x).mean(-1, True).rsqrt() + x, q)

    module = folded(norm, [codes(np.uint8, 5, 8)])
    fuse_throughout(module, targets.named("x86-64-v3"))
    assert {type.element for type in computed(module) if type.shape == (5, 8)} == {ir.I8}
