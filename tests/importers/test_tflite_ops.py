"""TFLite's ops against TFLite Micro, and against LiteRT where that has no kernel.

A model holds many ops side by side, since compiling costs more than running.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from support.tflite_models import (
    BOOL,
    F32,
    I32,
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    Graph,
    Like,
    assert_agrees,
    by_litert,
    by_micro,
    random_array,
)

import insitu
from insitu.importers.tflite.ops import RULES

TYPES = ["float32", "int8", "int16"]


def like(dtype, span, zero=0):
    """Its numbers cover a range of that width."""
    if dtype == "float32":
        return F32
    zero = {"int8": zero, "uint8": zero + 128, "int16": 0}[dtype]
    return Like(dtype, span / (1 << 8 * np.dtype(dtype).itemsize), zero)


def weights_and_bias(g, x, shape, axis=0, kind="per channel", bias="int64"):
    channels = shape[axis]
    if x.scale is None and kind == "float":
        return g.weights(shape), g.weights([channels])
    scales = g.random.uniform(0.002, 0.008, channels if kind == "per channel" else 1)
    w = Like("uint8", scales, 121) if x.dtype == "uint8" else Like("int8", scales, 0, axis)
    if x.scale is None:
        return g.weights(shape, w), g.weights([channels])
    sums = Like(bias if x.dtype == "int16" else "int32", scales * x.scale)
    return g.weights(shape, w), g.weights([channels], sums, 5000)


def add_products(g, dtype, kind):
    x, y = like(dtype, 7.3, -11), like(dtype, 29.1, 9)
    image = g.input([2, 7, 9, 4], x)
    for name, shape, result, padding, stride, dilation, activation in [
        ("CONV_2D", [5, 3, 2, 4], [2, 4, 9, 5], SAME, 2, 1, NONE),
        ("CONV_2D", [9, 2, 3, 4], [2, 5, 7, 9], VALID, 1, 2, RELU6),
        ("DEPTHWISE_CONV_2D", [1, 3, 3, 4], [2, 4, 9, 4], SAME, 2, 1, RELU),
        ("DEPTHWISE_CONV_2D", [1, 2, 3, 8], [2, 7, 9, 8], SAME, 1, 3, RELU_N1_TO_1),
    ]:
        is_plain = name == "CONV_2D"
        operands = weights_and_bias(g, x, shape, 0 if is_plain else 3, kind)
        fields = {"options": "Conv2D"} if is_plain else {"options": "DepthwiseConv2D"}
        fields |= {} if is_plain else {"depth_multiplier": shape[3] // 4}
        fields |= {"padding": padding, "stride_h": stride, "stride_w": 1}
        fields |= {"dilation_h_factor": dilation, "fused_activation_function": activation}
        if dtype != "float32" or kind != "per tensor" or is_plain:
            g.show(name, [image, *operands], (result, y), **fields)
    dense = {"options": "FullyConnected"}
    g.show(
        "FULLY_CONNECTED", [image, *weights_and_bias(g, x, [7, 36], 0, kind)], ([14, 7], y), **dense
    )
    weights, _ = weights_and_bias(g, x, [3, 4], 0, kind)
    dense |= {"keep_num_dims": True, "asymmetric_quantize_inputs": True}
    g.show("FULLY_CONNECTED", [image, weights, -1], ([2, 7, 9, 3], y), **dense)
    return image, x, y


@pytest.mark.parametrize("dtype", TYPES)
def test_products(dtype, tmp_path):
    g, kind = Graph(), "float" if dtype == "float32" else "per channel"
    image, x, y = add_products(g, dtype, kind)
    for padding, shape in ((SAME, [2, 14, 26, 3]), (VALID, [2, 15, 27, 3])):
        weights, bias = weights_and_bias(g, x, [3, 3, 2, 4], 0, kind)
        fields = {"options": "TransposeConv", "padding": padding, "stride_h": 2, "stride_w": 3}
        g.show("TRANSPOSE_CONV", [shape, weights, image, bias], (shape, y), **fields)
    fields = {"options": "Conv2D", "stride_h": 1, "stride_w": 1}
    grouped = weights_and_bias(g, x, [6, 1, 2, 2], 0, kind, "int32")
    g.show("CONV_2D", [image, *grouped], ([2, 7, 9, 6], y), **fields)
    other = g.input([7, 5, 4], like(dtype, 3.1, 4))
    g.show("BATCH_MATMUL", [image, other], ([2, 7, 9, 5], y), options="BatchMatMul", adj_y=True)
    assert_agrees(g, tmp_path, is_native=dtype == "int8")


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [("uint8", "per tensor"), ("float32", "per tensor"), ("float32", "per channel")],
)
def test_uint8_and_hybrid_products(dtype, kind, tmp_path):
    add_products(g := Graph(), dtype, kind)
    assert_agrees(g, tmp_path, by_litert, is_native=False)


def add_resize(g, kind, **flags):
    given = [g.input([1, 7, 5, 16], kind), [21, 6]]
    return g.show(
        "RESIZE_BILINEAR", given, ([1, 21, 6, 16], kind), options="ResizeBilinear", **flags
    )


def test_roundings_that_only_litert_defines(tmp_path):
    g, byte, short = Graph(), Like("uint8", 0.5, 120), Like("int16", 0.003)
    rows, weights = g.input([300, 3], byte), g.weights([9, 3], Like("uint8", 0.25, 131))
    for scale in (8, 7.3, 0.11):  # With the first, many sums are ties.
        result = [300, 9], Like("uint8", scale, 100)
        g.show("FULLY_CONNECTED", [rows, weights, -1], result, options="FullyConnected")
    g.show("L2_NORMALIZATION", [rows], ([300, 3], Like("uint8", 1 / 128, 128)), options="L2Norm")
    for kind in (byte, short):
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            add_resize(g, kind, **flags)
    x, y = g.input([9, 1], short), g.input([9], short)
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER_EQUAL"):
        g.show(name, [x, y], ([9, 9], BOOL))
    values = np.array([-32768, -32767, -1, 0, 1, 2, 3, 32766, 32767])
    assert_agrees(g, tmp_path, by_litert, given={x: values[:, None], y: values}, is_native=False)
    assert_agrees(add_resize(Graph(), byte), tmp_path, by_litert)  # Nothing in it may fuse.


def test_extreme_sums_and_scales(tmp_path):
    """Factors from above 1 to next to nothing, a bias that fills i32, and weights of 4 bits."""
    g, x, y = Graph(), Like("int8", 0.5, 127), Like("int8", 0.25, -3)
    rows = g.input([64, 3], x)
    scales = np.array([3, 0.5, 0.3, 0.25, 2**-5, 1e-3, 1e-8, 1e-12, 2**-25])
    for biases in ([0, 1, 2, 3, 4, 5, 2**31 - 10**6, -(2**30), 3 << 23], [0] * 8 + [33 << 24]):
        weights = g.weights([9, 3], Like("int8", scales), 1)
        bias = g.constant(np.array(biases) + 127 * 3, Like("int32", scales * x.scale))
        g.show("FULLY_CONNECTED", [rows, weights, bias], ([64, 9], y), options="FullyConnected")
    nibbles = g.stored(g.random.integers(0, 256, 8, np.uint8), [5, 3], Like("int4", 0.01))
    g.show("FULLY_CONNECTED", [rows, nibbles, -1], ([64, 5], y), options="FullyConnected")
    values = g.random.integers(100, 128, (64, 3))
    values[:2] = [[-128], [127]]
    assert_agrees(g, tmp_path, calls=1, given={rows: values})


@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic(dtype, tmp_path):
    g, a, b = Graph(), like(dtype, 9.1, -7), like(dtype, 5.3, 20)
    x, y, result = g.input([40, 1, 8], a), g.input([30, 8], b), ([40, 30, 8], like(dtype, 12.7, 3))
    ops = [("ADD", NONE), ("SUB", RELU6), ("MUL", NONE), *[("DIV", NONE)] * (dtype != "int16")]
    for name, activation in ops:
        g.show(name, [x, y], result, options=name.title(), fused_activation_function=activation)
    divisors = random_array(g.random, [30, 8], dtype)
    # By larger ones, TFLite Micro's DIV would shift by over 31 bits, which C++ leaves undefined.
    is_usable = (divisors != b.zero) & (divisors > -100 if dtype == "int8" else True)
    given = {y: np.where(is_usable, divisors, 1)}
    g.show("SQUARED_DIFFERENCE", [x, y], result)
    for name in ("MAXIMUM", "MINIMUM", *["FLOOR_DIV", "FLOOR_MOD"] * (dtype == "float32")):
        g.show(name, [x, y], result)
    slopes = g.weights([8], like("float32" if dtype == "float32" else "int8", 1.7, 5))
    g.show("PRELU", [x, slopes], ([40, 1, 8], result[1]))
    g.show("SELECT_V2", [g.input([30, 1], BOOL), x, y], result)
    if dtype != "int16":
        terms = [g.input([99], like(dtype, 3.3, 2)) for _ in range(3)]
        g.show("ADD_N", terms, ([99], result[1]))
        for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
            g.show(name, [x, y], (result[0], BOOL))
    assert_agrees(g, tmp_path, given=given, is_native=dtype == "int8")


def test_the_docs_list_the_ops():
    page = (Path(__file__).parents[2] / "docs/models/tflite.md").read_text()
    table = page[page.index("| Kind | Ops |") :].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(RULES)


def test_plain_integers_and_booleans(tmp_path):
    g = Graph()
    x, y, p, q = g.input([50], I32), g.input([50], I32), g.input([9, 3], BOOL), g.input([3], BOOL)
    for name in ("ADD", "SUB", "MUL", "DIV"):
        g.show(name, [x, y], ([50], I32), options=name.title())
    g.show("SQUARED_DIFFERENCE", [x, y], ([50], I32)).show("LESS", [x, y], ([50], BOOL))
    g.show("LOGICAL_AND", [p, q], ([9, 3], BOOL)).show("LOGICAL_OR", [p, q], ([9, 3], BOOL))
    g.show("LOGICAL_NOT", [p], ([9, 3], BOOL))
    g.show("REDUCE_ALL", [p, [1]], ([9], BOOL), options="Reducer")
    g.show("CAST", [x], ([50], F32)).show("CAST", [p], ([9, 3], I32))
    g.show("CAST", [g.input([50])], ([50], Like("int8")))
    program = assert_agrees(g, tmp_path, given={y: np.arange(-49, 50, 2)})
    with pytest.raises(insitu.InsituError, match="DIV divides an integer by zero"):
        program(*(np.zeros(port.shape, port.dtype) for port in program.inputs))


def every_value(dtype):
    if dtype == "float32":
        return np.arange(-64, 64) / 8
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


@pytest.mark.parametrize(
    ("dtype", "span"),
    [("float32", 0), ("int8", 3.1), ("int8", 77.7), ("int16", 16), ("int16", 27.7)],
)
def test_activations(dtype, span, tmp_path):
    g, values, out = Graph(), every_value(dtype), like(dtype, span * 0.61, -20)
    shape = list(values.shape)
    x = g.input(shape, kind := like(dtype, span, 13))
    for name in ("ABS", "RELU", *["ELU", "HARD_SWISH"] * (dtype != "int16")):
        g.show(name, [x], (shape, out))
    g.show("RELU6", [x], (shape, kind))
    for alpha in (0.2, -1.5):
        g.show("LEAKY_RELU", [x], (shape, out), options="LeakyRelu", alpha=alpha)
    g.show("LOGISTIC", [x], (shape, like(dtype, 2 if dtype == "int16" else 1, -128)))
    g.show("TANH", [x], (shape, like(dtype, 2)))
    others = [Like("int8", 0.037, 5), Like("int16", 0.0007)]
    for other in others + [Like("int32", 1e-4)] * (kind is not F32):
        g.show("QUANTIZE", [x], (shape, other))
    if kind is F32:
        for name in ("CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "SIN", "SQRT", "SQUARE"):
            g.show(name, [x], (shape, F32))
    else:
        g.show("DEQUANTIZE", [x], (shape, F32))
    if dtype != "int16":
        g.show("RSQRT", [g.op("RELU", [x], (shape, like(dtype, span, -128)))], (shape, out))
    assert_agrees(g, tmp_path, calls=1, given={x: values}, is_native=span == 3.1)


def test_quantizing_at_the_halves(tmp_path):
    """A product with the scale's reciprocal would round some of these the other way."""
    g, out = Graph(), Like("int16", 0.0371)
    halves = (np.arange(-500, 500, dtype="f") + 0.5) * np.float32(out.scale)
    values = np.concatenate([halves, np.nextafter(halves, 0), [1e5, -1e5]])
    g.show("QUANTIZE", [x := g.input(values.shape)], (values.shape, out))
    assert_agrees(g, tmp_path, calls=1, given={x: values})


@pytest.mark.parametrize("dtype", TYPES)
def test_pooling_reductions_and_norms(dtype, tmp_path):
    g, kind, out = Graph(), like(dtype, 23.7, -9), like(dtype, 11.3, 6)
    x = g.input(shape := [2, 6, 7, 11], kind)
    window = {
        "options": "Pool2D",
        "filter_height": 3,
        "filter_width": 2,
        "stride_h": 2,
        "stride_w": 3,
    }
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", *["L2_POOL_2D"] * (kind is F32)):
        g.show(name, [x], ([2, 3, 3, 11], kind), **window)
    g.show(
        "AVERAGE_POOL_2D",
        [x],
        ([2, 2, 2, 11], kind),
        padding=VALID,
        fused_activation_function=RELU6,
        **window,
    )
    g.show("MEAN", [x, [1, 2]], ([2, 1, 1, 11], out), options="Reducer", keep_dims=True)
    g.show("SUM", [x, [0, -4]], ([6, 7, 11], out), options="Reducer")
    unit = like(dtype, 2 if dtype == "int16" else 1, -128)
    g.show("SOFTMAX", [x], (shape, unit), options="Softmax", beta=0.7)
    if dtype == "int8":
        g.show("SOFTMAX", [x], (shape, Like("int16", 2**-16, -(2**15))), options="Softmax", beta=3)
    if dtype != "int16":
        for name in ("REDUCE_MAX", "REDUCE_MIN"):
            g.show(name, [x, [-1]], ([2, 6, 7], kind), options="Reducer")
        for name in ("ArgMax", "ArgMin"):
            g.show(
                f"ARG_{name[3:].upper()}", [x, [2]], ([2, 6, 11], I32), options=name, output_type=2
            )
        for flag in (False, True):
            g.show("CUMSUM", [x, [1]], (shape, out), options="Cumsum", exclusive=flag, reverse=flag)
        for rows in (x, g.input(shape, like(dtype, 2.9))):
            g.show("LOG_SOFTMAX", [rows], (shape, like(dtype, 16, 127)))
        g.show("L2_NORMALIZATION", [x], (shape, like(dtype, 2)), options="L2Norm")
    assert_agrees(g, tmp_path, is_native=False)


@pytest.mark.parametrize("dtype", TYPES)
def test_resizing(dtype, tmp_path):
    g, kind = Graph(), like(dtype, 5, 3)
    x = g.input([1, 5, 7, 2], kind)
    for size, mode in (
        ([10, 3], {}),
        ([9, 1], {"align_corners": True}),
        ([13, 14], {"half_pixel_centers": True}),
    ):
        result = [1, *size, 2], kind
        g.show(
            "RESIZE_NEAREST_NEIGHBOR", [x, size], result, options="ResizeNearestNeighbor", **mode
        )
        if dtype != "int16":
            g.show("RESIZE_BILINEAR", [x, size], result, options="ResizeBilinear", **mode)
    assert_agrees(g, tmp_path, is_native=dtype == "int8")


def test_moving_elements(tmp_path):
    g, kind = Graph(), Like("int8", 0.1, -5)
    x, at = g.input([2, 4, 6, 4], kind), g.input([2, 3], I32)

    def show(name, inputs, *shapes, **fields):
        g.show(name, inputs, *((shape, kind) for shape in shapes), **fields)

    def scalar(number):
        return np.array(number)

    show("RESHAPE", [x, [8, -1]], [8, 24])
    wider = g.op("EXPAND_DIMS", [x, [-2]], ([2, 4, 6, 1, 4], kind))
    show("SQUEEZE", [wider], [2, 4, 6, 4], options="Squeeze", squeeze_dims=[3])
    show("BROADCAST_TO", [wider, [2, 4, 6, 2, 4]], [2, 4, 6, 2, 4])
    show("TRANSPOSE", [x, [2, 0, 3, 1]], [6, 2, 4, 4])
    show("REVERSE_V2", [x, [1, 2]], [2, 4, 6, 4])
    show("CONCATENATION", [x, x], [2, 4, 12, 4], options="Concatenation", axis=-2)
    show("PACK", [x, x], [2, 2, 4, 6, 4], options="Pack", values_count=2, axis=1)
    show("UNPACK", [x], [4, 6, 4], [4, 6, 4], options="Unpack", num=2)
    show("SPLIT", [scalar(2), x], *[[2, 4, 2, 4]] * 3, options="Split", num_splits=3)
    show(
        "SPLIT_V",
        [x, [1, -1], scalar(3)],
        [2, 4, 6, 1],
        [2, 4, 6, 3],
        options="SplitV",
        num_splits=2,
    )
    amounts, padded = [[0, 0], [1, 2], [3, 0], [0, 1]], [2, 7, 9, 5]
    show("PAD", [x, amounts], padded)
    show("PADV2", [x, amounts, g.constant([7], kind)], padded)
    for mode in range(2):
        show("MIRROR_PAD", [x, amounts], padded, options="MirrorPad", mode=mode)
    show("SPACE_TO_DEPTH", [x], [2, 2, 3, 16], options="SpaceToDepth", block_size=2)
    show("DEPTH_TO_SPACE", [x], [2, 8, 12, 1], options="DepthToSpace", block_size=2)
    show("SPACE_TO_BATCH_ND", [x, [2, 3], [[0, 0], [0, 0]]], [12, 2, 2, 4])
    show("BATCH_TO_SPACE_ND", [x, [2, 1], [[1, 0], [2, 1]]], [1, 7, 3, 4])
    show("SLICE", [x, [1, 0, 2, 1], [1, -1, 3, 2]], [1, 4, 3, 2])
    bounds = [[-1, 3, 1, 0], [0, -9, 9, 2], [1, -2, 2, 1]]
    show(
        "STRIDED_SLICE",
        [x, *bounds],
        [2, 3, 4],
        options="StridedSlice",
        shrink_axis_mask=1,
        end_mask=8,
    )
    show("GATHER", [x, at], [2, 4, 2, 3, 4], options="Gather", axis=2)
    show("GATHER", [x, at], [2, 4, 3, 4], options="Gather", axis=2, batch_dims=1)
    show("GATHER_ND", [x, at], [2, 4])
    show(
        "DYNAMIC_UPDATE_SLICE",
        [x, g.input([1, 2, 3, 4], kind), start := g.input([4], I32)],
        [2, 4, 6, 4],
    )
    show("FILL", [[2, 3], g.input([], kind)], [2, 3])
    show("ZEROS_LIKE", [x], [2, 4, 6, 4])
    for looked_up in (kind, F32):
        table = g.weights([5, 3], Like("int8", 0.1))
        g.show("EMBEDDING_LOOKUP", [[4, 0], table], ([2, 3], looked_up))
    shape = g.op("SHAPE", [x], ([4], I32), options="Shape", out_type=2)
    g.show("BROADCAST_ARGS", [shape, [3, 1, 1, 6, 1]], ([5], I32))
    given = {at: [[1, 3, 5], [0, 2, 0]], start: [1, -2, 5, 0]}
    program = assert_agrees(g, tmp_path, given=given)
    arguments = [np.full(port.shape, 6, port.dtype) for port in program.inputs]
    with pytest.raises(insitu.InsituError, match="GATHER has an index that is out of bounds"):
        program(*arguments)


def test_what_only_litert_runs(tmp_path):
    g, byte, out = Graph(), like("uint8", 9.1, -7), like("uint8", 13.3, 9)
    x, q, at = g.input([3, 4, 5]), g.input([256], byte), g.input([3], I32)
    for approximate in (False, True):
        g.show("GELU", [x], ([3, 4, 5], F32), options="Gelu", approximate=approximate)
    g.show("POW", [x, g.constant([2], F32)], ([3, 4, 5], F32)).show("SIGN", [x], ([3, 4, 5], F32))
    g.show("TILE", [x, [2, 1, 3]], ([6, 4, 15], F32)).show("RANK", [x], ([], I32))
    g.show("REDUCE_PROD", [x, [1]], ([3, 5], F32), options="Reducer")
    g.show("REDUCE_ANY", [flags := g.input([3], BOOL), [0]], ([], BOOL), options="Reducer")
    g.show("SELECT", [flags, x, g.input([3, 4, 5])], ([3, 4, 5], F32))
    g.show("RANGE", [np.array(n) for n in (9, -2, -3)], ([4], I32))
    g.show("SPACE_TO_BATCH_ND", [x, [3], [[1, 1]]], ([9, 2, 5], F32))
    masks = {"options": "StridedSlice", "ellipsis_mask": 2, "new_axis_mask": 1}
    g.show("STRIDED_SLICE", [x, [0, 0, 1], [0, 0, 4], [1, 1, 2]], ([1, 3, 4, 2], F32), **masks)
    g.show(
        "STRIDED_SLICE",
        [x, at, [9, -9, 4], [1, -2, 2]],
        ([-1, -1, -1], F32),
        options="StridedSlice",
    )
    for dtype in ("int8", "int16"):
        y = g.input([999], like(dtype, 6.1, 4))
        g.show("EXP", [y], ([999], like(dtype, 43, -128)))
        g.show("GELU", [y], ([999], like(dtype, 6.2, -99)), options="Gelu")
    for name in ("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH"):
        g.show(name, [q], ([256], out))
    g.show("LOGISTIC", [q], ([256], like("uint8", 1, -128)))
    g.show("TANH", [q], ([256], like("uint8", 2)))
    other = g.input([256], out)
    g.show("ADD", [q, other], ([256], out), options="Add").show(
        "MUL", [q, other], ([256], out), options="Mul"
    )
    g.show("CONCATENATION", [q, other], ([512], out), options="Concatenation")
    g.show(
        "DEQUANTIZE",
        [g.weights([4, 3], Like("int8", [0.1, 0.2, 0.3], [1, 0, -4], 1))],
        ([4, 3], F32),
    )
    halves = g.op("DEQUANTIZE", [g.weights([2, 5], Like("float16"))], ([2, 5], F32))
    g.show("FULLY_CONNECTED", [x, halves, -1], ([12, 2], F32), options="FullyConnected")
    assert_agrees(g, tmp_path, by_litert, 1, {q: np.arange(256), at: [-2, 7, 1]}, is_native=False)


def lstm(dtype, time_major, extras=False, hybrid=False):
    g, x, hidden = Graph(), like(dtype, 4.1, -3), like(dtype, 2.1, 5)
    batch, width, cells = 2, 5, 6
    size = 3 if extras else cells

    def weights(*shape):
        is_float = x is F32 and not hybrid
        return g.weights(shape, F32 if is_float else Like("int8", g.random.uniform(0.004, 0.01)))

    sums = F32 if x is F32 else Like("int32" if dtype == "int8" else "int64", 1e-4)
    shape = [4, batch] if time_major else [batch, 4]
    inputs = [g.input([*shape, width], x)]
    inputs += [weights(cells, n) for n in [width] * 4 + [size] * 4]
    inputs += [weights(cells) if extras else -1 for _ in range(3)]
    inputs += [g.weights([cells], sums) for _ in range(4)]
    inputs += [weights(size, cells), g.weights([size])] if extras else [-1, -1]
    memory = F32 if x is F32 else Like("int16", 2.0 ** (-13 if time_major else -11))
    inputs += [
        g.tensor([batch, n], each, is_variable=True)
        for n, each in ((size, hidden), (cells, memory))
    ]
    inputs += [g.weights([cells]) if extras else -1 for _ in range(4)]
    for position in (1, 5, 9, 12, 20) if extras else ():  # The input gate is coupled.
        inputs[position] = -1
    fields = {"fused_activation_function": TANH, "time_major": time_major, "proj_clip": 0.9}
    fields |= {"options": "UnidirectionalSequenceLSTM", "cell_clip": 0 if time_major else 1.5}
    return g.show("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, ([*shape, size], hidden), **fields)


@pytest.mark.parametrize(
    ("dtype", "time_major"), [("float32", False), ("int8", False), ("int16", True)]
)
def test_lstm(dtype, time_major, tmp_path):
    assert_agrees(lstm(dtype, time_major), tmp_path, is_native=dtype == "int8")


@pytest.mark.parametrize("hybrid", [False, True])
def test_lstm_variants(hybrid, tmp_path):
    assert_agrees(lstm("float32", True, not hybrid, hybrid), tmp_path, by_litert, is_native=False)


@pytest.mark.parametrize("kind", [*TYPES, "hybrid"])
def test_svdf(kind, tmp_path):
    g, is_float = Graph(), kind in ("float32", "hybrid")
    x, out = (F32, F32) if is_float else (like("int8", 4.1, -3), like("int8", 40, 7))
    state = F32 if is_float else like(kind, 9.7, 11)
    features = F32 if kind == "float32" else Like("int8", 0.007)
    times = features if is_float else like(kind, 2)
    bias = F32 if is_float else Like("int32", state.scale * times.scale)
    inputs = [
        g.input([2, 9], x),
        g.weights([6, 9], features),
        g.weights([6, 4], times, None if is_float else 5000),
    ]
    inputs += [g.weights([3], bias), g.tensor([2, 24], state, is_variable=True)]
    g.show("SVDF", inputs, ([2, 3], out), options="SVDF", rank=2, fused_activation_function=RELU)
    assert_agrees(
        g, tmp_path, by_litert if kind == "hybrid" else by_micro, calls=9, is_native=kind == "int8"
    )
