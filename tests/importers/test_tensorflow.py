"""TensorFlow ops, compiled and compared with NumPy."""

import itertools
import json

import ml_dtypes
import numpy as np
import pytest

import insitu
from insitu.importers.tensorflow import lower_to_stablehlo
from insitu.ir import verify
from insitu.syntax import parse_module, print_module

ELEMENTS = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "int32": "i32",
    "uint8": "ui8",
    "int8": "i8",
    "bool": "i1",
}


def normal(*shape):
    return 4 * np.random.default_rng(shape).standard_normal(shape, np.float32)


def type_of(array, dynamic=False):
    sizes = ["?" if dynamic and not axis else size for axis, size in enumerate(array.shape)]
    return f"tensor<{''.join(f'{size}x' for size in sizes)}{ELEMENTS[array.dtype.name]}>"


def program(name, operands, result, attributes, dynamic=()):
    """Arrays become arguments, and lists and numbers become constants."""
    lines, parameters, types = [], [], []
    for i, operand in enumerate(operands):
        if isinstance(operand, np.ndarray):
            types.append(type_of(operand, i in dynamic))
            parameters.append(f"%{i}: {types[-1]}")
        else:
            types.append(type_of(np.array(operand, np.int32)))
            value = f"dense<{'' if operand == [] else operand}> : {types[-1]}"
            lines.append(f'%{i} = "tf.Const"() <{{value = {value}}}> : () -> {types[-1]}')
    spelled = "".join(f", {key} = {json.dumps(value)}" for key, value in attributes.items())
    names, vague = ", ".join(f"%{i}" for i in range(len(types))), result.rpartition("x")[2]
    vague = f"tensor<*x{vague.removeprefix('tensor<')}"
    return f"""
    module attributes {{tf.versions = {{bad_consumers = [], min_consumer = 12 : i32, producer = 1882 : i32}}}} {{
      func.func @main({", ".join(parameters)}) -> {result}
          attributes {{tf.entry_function = {{control_outputs = "", inputs = "x", outputs = "y"}}}} {{
        {" ".join(lines)}
        %r = "tf.{name}"({names}) {{device = ""{spelled}}} : ({", ".join(types)}) -> {vague}
        %s = "tf.Identity"(%r) {{device = "/device:CPU:0"}} : ({vague}) -> {result}
        return %s : {result}
      }}
    }}"""


def check(name, operands, expected, dynamic=(), **attributes):
    expected = np.asarray(expected)
    text = program(name, operands, type_of(expected, bool(dynamic)), attributes, dynamic)
    module = parse_module(print_module(parse_module(text)))
    lower_to_stablehlo(module)
    verify(module)
    (actual,) = insitu.compile(text)(*(x for x in operands if isinstance(x, np.ndarray)))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "function", "left", "right"),
    [
        ("AddV2", np.add, (3, 4), (3, 4)),
        ("Sub", np.subtract, (4,), (2, 3, 4)),
        ("Mul", np.multiply, (3, 1), (1, 5)),
        ("RealDiv", np.divide, (2, 3), ()),
        ("Maximum", np.maximum, (2, 1, 3), (4, 1)),
        ("Minimum", np.minimum, (0, 3), (1,)),
    ],
)
def test_broadcasting(name, function, left, right):
    x, y = np.asarray(normal(*left)), np.asarray(normal(*right) + 1)
    check(name, [x, y], function(x, y))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Neg", np.negative),
        ("Exp", np.exp),
        ("Tanh", np.tanh),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Relu", lambda x: np.maximum(x, 0)),
        ("Relu6", lambda x: np.clip(x, 0, 6)),
        ("Softmax", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    ],
)
def test_unary(name, function):
    x = normal(2, 3, 9)
    x[0, 0, 0] = np.nan
    check(name, [x], function(x))


def test_bias_add():
    x, bias = normal(2, 3, 4, 3), normal(3)
    check("BiasAdd", [x, bias], x + bias)
    check("BiasAdd", [x, bias], x + bias[:, None, None], data_format="NCHW")


@pytest.mark.parametrize(("left", "right"), list(itertools.product([False, True], repeat=2)))
def test_products(left, right):
    def flipped(x, y):
        return [x.mT if left else x, y.mT if right else y]

    a, b, batch, others = normal(3, 4), normal(4, 5), normal(2, 1, 3, 4), normal(3, 4, 5)
    check("MatMul", flipped(a, b), a @ b, transpose_a=left, transpose_b=right, grad_a=False)
    for x, y in [(batch, others), (batch, b)] if left == right else [(a, others), (batch, b)]:
        check("BatchMatMulV2", flipped(x, y), x @ y, adj_x=left, adj_y=right)


def patches(x, size, strides, padding, fill, dilations=(1, 1)):
    """NHWC to [n, h, w, c, window row, window column]."""
    padded = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    reach = [(n - 1) * dilation + 1 for n, dilation in zip(size, dilations)]
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def check_window(name, operands, expected, data_format, padding, amounts, **pairs):
    order = [0, 1, 2, 3] if data_format == "NHWC" else [0, 3, 1, 2]
    attributes = {key: [[1, *pair, 1][axis] for axis in order] for key, pair in pairs.items()}
    if padding == "EXPLICIT":
        attributes["explicit_paddings"] = [n for i in order for n in [(0, 0), *amounts, (0, 0)][i]]
    operands = [operands[0].transpose(order), *operands[1:]]
    expected = expected.transpose(order)
    check(name, operands, expected, data_format=data_format, padding=padding, **attributes)


# For an input of 8 by 7 and a window of 3 by 2. SAME puts an odd amount's extra at the end.
WINDOWS = [
    ("NHWC", "SAME", (2, 1), [(0, 1), (0, 1)]),
    ("NCHW", "SAME", (1, 3), [(1, 1), (0, 1)]),
    ("NHWC", "VALID", (2, 2), [(0, 0), (0, 0)]),
    ("NCHW", "EXPLICIT", (1, 2), [(2, 0), (1, 1)]),
]


@pytest.mark.parametrize(
    ("data_format", "padding", "strides", "amounts", "dilations"),
    [*((*case, (1, 1)) for case in WINDOWS), ("NHWC", "SAME", (1, 1), [(2, 2), (1, 2)], (2, 3))],
)
def test_convolutions(data_format, padding, strides, amounts, dilations):
    x, kernel, pairs = (
        normal(2, 8, 7, 4),
        normal(3, 2, 4, 2),
        {"strides": strides, "dilations": dilations},
    )
    seen = patches(x, (3, 2), strides, amounts, 0, dilations)
    apart = np.einsum("nhwcij,ijcm->nhwcm", seen, kernel)
    check_window("Conv2D", [x, kernel], apart.sum(3), data_format, padding, amounts, **pairs)
    expected = apart.reshape(*apart.shape[:3], 8)
    check_window(
        "DepthwiseConv2dNative", [x, kernel], expected, data_format, padding, amounts, **pairs
    )


def test_grouped_convolution():
    x, kernel = normal(1, 3, 3, 4), normal(1, 1, 2, 6)
    expected = np.concatenate(
        [x[..., :2] @ kernel[0, 0, :, :3], x[..., 2:] @ kernel[0, 0, :, 3:]], -1
    )
    check(
        "Conv2D",
        [x, kernel],
        expected,
        strides=[1, 1, 1, 1],
        padding="VALID",
        use_cudnn_on_gpu=True,
    )


@pytest.mark.parametrize(("data_format", "padding", "strides", "amounts"), WINDOWS)
def test_poolings_ignore_their_padding(data_format, padding, strides, amounts):
    x = normal(2, 8, 7, 3) - 9
    seen, how = patches(x, (3, 2), strides, amounts, np.nan), (data_format, padding, amounts)
    check_window("MaxPool", [x], np.nanmax(seen, (4, 5)), *how, ksize=(3, 2), strides=strides)
    if padding != "EXPLICIT":
        check_window("AvgPool", [x], np.nanmean(seen, (4, 5)), *how, ksize=(3, 2), strides=strides)


@pytest.mark.parametrize(
    ("name", "function"), [("Sum", np.sum), ("Mean", np.mean), ("Max", np.max)]
)
@pytest.mark.parametrize(
    ("axes", "keep"), [([2, 0], True), (-1, False), ([0, 1, 2], False), ([], False)]
)
def test_reductions(name, function, axes, keep):
    x = normal(3, 4, 5)
    expected = function(x, tuple(np.array(axes, int).reshape(-1)), keepdims=keep)
    check(name, [x, axes], expected, keep_dims=keep)


def test_narrow_reductions_do_not_overflow():
    check("Mean", [np.int8([[-100, -100, -99], [127, 127, 126]]), 1], np.int8([-99, 126]))
    check("Sum", [np.ones(3000, np.float16), 0], np.float16(3000))
    check("Max", [np.int32([-5, -7]), 0], np.int32(-5))


def test_layout():
    x, y = normal(2, 3, 4), normal(2, 5, 4)
    check("Reshape", [x, [4, -1]], x.reshape(4, -1))
    check("Transpose", [x, [2, 0, 1]], x.transpose(2, 0, 1))
    check("ConcatV2", [x, y, x, -2], np.concatenate([x, y, x], 1))
    check("Pad", [x, [[0, 1], [2, 0], [1, 1]]], np.pad(x, [[0, 1], [2, 0], [1, 1]]))


@pytest.mark.parametrize("dynamic", [(), (0,)])
@pytest.mark.parametrize(
    ("given", "wanted", "shape"),
    [
        ((0, 6), [-1, 3], (0, 3)),
        ((0, 6), [-1, 0], (6, 0)),
        ((4, 0, 3), [-1, 0, 2], (6, 0, 2)),
        ((0, 5), [0, 2, -1], (0, 2, 2)),
        ((0, 0), [-1, 0], (1, 0)),
    ],
)
def test_reshaping_an_empty_tensor(given, wanted, shape, dynamic):
    check("Reshape", [np.zeros(given, np.float32), wanted], np.zeros(shape, np.float32), dynamic)


def test_casts():
    x = np.float32([-2.7, 0, 0.5, 200.9])
    check("Cast", [x], np.int32([-2, 0, 0, 200]), Truncate=False)
    check("Cast", [x], x != 0)
    check("Cast", [np.uint8([200])], np.float32([200]))
    check("Cast", [np.array([True, False])], np.int32([1, 0]))
    x = np.float32([1.9999, np.nan])
    check("Cast", [x], np.array([2, np.nan], ml_dtypes.bfloat16))
    check("Cast", [x], np.array([2 - 2**-7, np.nan], ml_dtypes.bfloat16), Truncate=True)


X, IMAGE, W = normal(3, 4), normal(3, 4, 4, 2), normal(4, 2)
ONES = {"strides": [1, 1, 1, 1], "padding": "VALID"}


@pytest.mark.parametrize(
    ("name", "operands", "expected", "dynamic", "attributes"),
    [
        ("AddV2", [X, X[0]], X + X[0], [0], {}),
        ("Sub", [X[:1], X], X[:1] - X, [0, 1], {}),
        ("Mul", [X, X[:1]], X * X[:1], [1], {}),
        ("Relu", [X], np.maximum(X, 0), [0], {}),
        ("BiasAdd", [X, X[0]], X + X[0], [0], {}),
        ("MatMul", [X, W], X @ W, [0], {}),
        ("BatchMatMulV2", [IMAGE, IMAGE[:1]], IMAGE @ IMAGE[:1].mT, [0, 1], {"adj_y": True}),
        ("Softmax", [X], np.exp(X) / np.exp(X).sum(1, keepdims=True), [0], {}),
        ("Mean", [X, 0], X.mean(0), [0], {}),
        ("Max", [X, 1], X.max(1, keepdims=True), [0], {"keep_dims": True}),
        ("Reshape", [IMAGE, [-1, 32]], IMAGE.reshape(3, 32), [0], {}),
        ("ConcatV2", [X, X, 0], np.concatenate([X, X]), [0], {}),
        ("Pad", [X, [[1, 0], [0, 1]]], np.pad(X, [[1, 0], [0, 1]]), [0], {}),
        ("Conv2D", [IMAGE, W.T[None, None]], IMAGE @ W.T, [0], ONES),
        (
            "AvgPool",
            [IMAGE],
            IMAGE.mean((1, 2), keepdims=True),
            [0],
            ONES | {"ksize": [1, 4, 4, 1]},
        ),
    ],
)
def test_a_dynamic_batch(name, operands, expected, dynamic, attributes):
    check(name, operands, expected, dynamic, **attributes)


def test_dynamic_sizes_that_disagree_fail_at_run_time():
    compiled = insitu.compile(program("AddV2", [X, X], "tensor<?x4xf32>", {}, [0, 1]))
    with pytest.raises(insitu.ExecutionError, match=r"tf\.AddV2 cannot broadcast"):
        compiled(X, X[:2])


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "message"),
    [
        ("AddV2", [X, W], {}, r"cannot broadcast the shapes \[3, 4\] and \[4, 2\]"),
        ("AddV2", [X, 1], {}, "one element type"),
        ("Neg", [W], {}, "gives 'tensor<4x2xf32>', but its result has the type"),
        ("MatMul", [X, X], {}, "inner sizes that differ: 4 and 3"),
        ("BiasAdd", [X, W[0]], {}, "differ: 4 and 2"),
        ("Sum", [X, [0, -2]], {}, "distinct axes"),
        ("Sum", [X, np.int32([0])], {}, "only if 'reduction_indices' is a constant"),
        ("Reshape", [X, [5, -1]], {}, "numbers of elements"),
        ("Reshape", [X, [0, -1]], {}, "numbers of elements"),
        ("Reshape", [X, [-1, -1]], {}, "cannot reshape"),
        ("Transpose", [X, [0]], {}, "needs 2 entries"),
        ("ConcatV2", [X, W, 0], {}, "differ: 4 and 2"),
        ("Pad", [X, [[0, -1], [0, 0]]], {}, "none is negative"),
        ("Conv2D", [IMAGE, IMAGE], ONES, "cannot apply the filter"),
        ("Conv2D", [IMAGE, W.T[None, None]], ONES | {"strides": [2, 1, 1, 1]}, "cannot stride"),
        ("MaxPool", [IMAGE], ONES | {"ksize": [1, 2, 2, 1], "padding": "FULL"}, "padding"),
        ("MaxPool", [IMAGE], ONES | {"ksize": [1, 9, 2, 1]}, "has a window of 9"),
        ("Erf", [X], {}, "tf.Erf"),
    ],
)
def test_refusals(name, operands, attributes, message):
    with pytest.raises(insitu.CompileError, match=message) as raised:
        insitu.compile(program(name, operands, type_of(X), attributes))
    assert raised.value.location is not None
