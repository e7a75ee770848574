"""ONNX's layer ops against ONNX Runtime. All are interpreted, and a sample is compiled."""

import itertools

import numpy as np
import pytest
from support.onnx_nodes import Fed, Node
from support.onnx_text import onnx

import insitu

RANDOM = np.random.default_rng(1)
IMAGE, OPEN = (2, 4, 7, 6), ("2", 4, "7", "6")


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def i32(*values):
    return Fed(np.array(values, np.int32))


def real(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def whole(dtype, *shape, most=None):
    limits = np.iinfo(dtype)
    low, high = (0, most) if most else (limits.min, limits.max)
    return np.asarray(RANDOM.integers(low, high, shape, dtype, endpoint=True))


def windows():
    for x in (IMAGE, OPEN):
        yield Node(
            "Conv", x, real(6, 2, 3, 2), real(6), group=2, pads=[1, 0, 2, 1], dilations=[2, 1]
        )
        yield Node("Conv", x, real(4, 1, 3, 4), group=4, auto_pad="SAME_LOWER", strides=[2, 3])
        kernel = real(4, 3, 3, 2)
        yield Node(
            "ConvTranspose",
            x,
            kernel,
            real(6),
            group=2,
            strides=[2, 3],
            pads=[1, 0, 3, 1],
            output_padding=[1, 2],
        )
        yield Node("ConvTranspose", x, kernel, strides=[2, 2], auto_pad="SAME_UPPER")
        yield Node("ConvTranspose", x, kernel, strides=[2, 2], output_shape=[14, 13])
        pool = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [0, 1, 1, 1], "ceil_mode": 1}
        for flag in (0, 1):
            yield Node("MaxPool", x, outputs=2, storage_order=flag, dilations=[2, 1], **pool)
            yield Node("AveragePool", x, count_include_pad=flag, dilations=[2, 1], **pool)
        yield Node("AveragePool", x, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER")
        yield Node("MaxPool", x, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER")
        yield Node("LpPool", x, p=3, **pool)
        for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
            yield Node(op, x, opset=18)
        for mode in ("constant", "reflect", "edge", "wrap"):
            yield Node("Pad", x, i64(2, -1, 3, 4), f32(2)[0:1], i64(-1, 2), mode=mode)
    yield Node("Pad", (2, 3), i64(5, 7, 0, 9), mode="wrap")
    yield Node("Pad", (2, 3), Fed(i64(1, 2, 0, 1)), mode="reflect")
    yield Node("Pad", (2, 3), pads=[1, 0, 0, 2], value=1.5, opset=10)
    yield Node("MaxPool", Fed(whole(np.int8, 1, 2, 9)), outputs=2, kernel_shape=[3], pads=[1, 1])
    yield Node("MaxUnpool", (1, 1, 2), Fed(i64([[1, 2]])), kernel_shape=[2], strides=[2])
    yield Node("Col2Im", (2, 12, 12), i64(5, 5), i64(2, 3), pads=[1, 0, 1, 1], strides=[2, 1])
    yield Node(
        "DeformConv",
        (2, 4, 4, 3),
        real(6, 2, 2, 2),
        (2, 16, 3, 2),
        real(6),
        (2, 8, 3, 2),
        group=2,
        offset_group=2,
    )


def resizings():
    x = (1, 2, 6, 10)
    transforms = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    targets = [(f32(1, 1, 2, 0.7),), (None, i64(1, 2, 4, 25))]
    for transform, target in itertools.product(transforms, targets):
        how = {"coordinate_transformation_mode": transform}
        for rounding in roundings:
            yield Node("Resize", x, None, *target, nearest_mode=rounding, **how)
        yield Node("Resize", x, None, *target, mode="linear", **how)
        yield Node("Resize", x, None, *target, mode="cubic", exclude_outside=len(target) - 1, **how)
    for mode in ("nearest", "linear", "cubic"):
        crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
        yield Node(
            "Resize",
            x,
            f32(0, 0, 0.2, -0.2, 1, 1, 1.3, 0.93),
            None,
            i64(1, 2, 5, 4),
            mode=mode,
            **crop,
        )
        yield Node("Resize", OPEN, None, f32(1, 1, 2, 0.6), mode=mode)
        yield Node("Resize", IMAGE, None, Fed(f32(1, 1, 1.5, 0.6)), mode=mode)
        yield Node(
            "Resize",
            OPEN,
            None,
            None,
            i64(4, 5),
            axes=[3, 2],
            keep_aspect_ratio_policy="not_larger",
            mode=mode,
        )
    for mode, excludes in itertools.product(("linear", "cubic"), (0, 1)):
        yield Node(
            "Resize",
            x,
            None,
            None,
            i64(1, 2, 4, 3),
            mode=mode,
            antialias=1,
            exclude_outside=excludes,
        )
    yield Node("Resize", OPEN, None, None, i64(3, 9), axes=[2, 3], mode="linear", antialias=1)
    yield Node(
        "Resize",
        x,
        f32(),
        f32(1, 1, 1.5, 0.5),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        opset=11,
    )
    yield Node("Resize", x, f32(1, 1, 1.5, 0.6), opset=10)
    yield Node("Upsample", x, f32(1, 1, 2, 1.5), mode="linear", opset=9)
    yield Node("Upsample", x, scales=[1.0, 1.0, 2.0, 3.0], opset=7)


def samplings():
    modes, paddings = ("nearest", "linear", "cubic"), ("zeros", "border", "reflection")
    for mode, padding, corners in itertools.product(modes, paddings, (0, 1)):
        yield Node(
            "GridSample",
            IMAGE,
            (2, 3, 5, 2),
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
    yield Node("GridSample", ("2", 2, "3", 4, 5), ("2", 2, "6", 2, 3))
    yield Node("AffineGrid", (2, 2, 3), i64(2, 1, 3, 4), align_corners=1)
    yield Node("AffineGrid", (2, 3, 4), i64(2, 1, 3, 1, 2))
    boxes = Fed(f32([0, 1, 9, 7], [-4, 3, 5, 18], [2, 2, 2.5, 2]))
    for mode, ratio, opset in (("avg", 0, 16), ("avg", 2, 10), ("max", 2, 16), ("max", 0, 10)):
        yield Node(
            "RoiAlign",
            OPEN,
            boxes,
            Fed(i64(1, 0, 1)),
            mode=mode,
            sampling_ratio=ratio,
            output_height=2,
            output_width=3,
            spatial_scale=0.6,
            opset=opset,
        )
    yield Node(
        "MaxRoiPool",
        IMAGE,
        Fed(f32([1, 0, 1, 9, 7], [0, 3, 5, 30, 8])),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
        opset=18,
    )


def norms():
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        yield from (
            Node(op, OPEN, opset=11),
            Node(op, IMAGE, axis=2, opset=11),
            Node(op, OPEN, axis=1),
        )
    statistics = real(4), real(4), real(4), abs(real(4))
    yield Node("BatchNormalization", OPEN, *statistics)
    yield Node("BatchNormalization", IMAGE, *statistics, training_mode=1, outputs=3)
    yield Node("InstanceNormalization", OPEN, real(4), real(4))
    yield Node("GroupNormalization", OPEN, real(4), real(4), num_groups=2)
    yield Node("LayerNormalization", ("2", 3, 5), real(3, 5), real(3, 5), axis=1, outputs=3)
    yield Node("RMSNormalization", ("2", 3, 5), real(5), opset=23)
    yield Node("SimplifiedLayerNormalization", ("2", 3, 5), real(5), epsilon=0.1)
    yield Node("LpNormalization", OPEN, axis=1, p=1)
    yield Node("LRN", OPEN, size=3, alpha=0.5)
    yield Node("MeanVarianceNormalization", OPEN)
    yield Node("SoftmaxCrossEntropyLoss", (3, 4), Fed(i64(1, 3, 2)), abs(real(4)), ignore_index=2)
    x = ("2", "3", 8)
    yield Node("ms.SkipLayerNormalization", x, x, real(8), real(8), real(8), outputs=[1, 0, 0, 1])
    yield Node("ms.SkipSimplifiedLayerNormalization", x, x, real(8), outputs=[1, 0, 0, 1])
    ids, flags = i32([1, 4, 2], [0, 3, 3]), i32([1, 1, 0], [1, 0, 0])
    yield Node(
        "ms.EmbedLayerNormalization",
        ids,
        flags,
        real(5, 8),
        real(6, 8),
        real(2, 8),
        real(8),
        real(8),
        flags,
        outputs=3,
    )


def attentions():
    q, k, past = ("2", "3", 32), ("2", "3", 16), ("2", 2, "4", 8)
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "opset": 23}
    yield Node(
        "Attention", q, k, k, ("3", "7"), past, past, outputs=3, is_causal=1, softcap=2.0, **heads
    )
    yield Node("Attention", q, k, k, Fed(real(3, 3) > 0), **heads)
    angles, places = (real(9, 4), real(9, 4)), Fed(i64([1, 4, 2], [0, 3, 8]))
    for paired in (0, 1):
        yield Node(
            "RotaryEmbedding",
            q,
            *angles,
            places,
            num_heads=2,
            rotary_embedding_dim=8,
            interleaved=paired,
            opset=23,
        )
        yield Node(
            "ms.RotaryEmbedding", q, Fed(i64(2)) if paired else places, *angles, interleaved=paired
        )
    flags = i32([1, 1, 0], [0, 1, 0])
    for mask in (None, flags, i32(2, 3), i32(3, 2, 1, 0)):
        yield Node(
            "ms.Attention",
            k,
            real(16, 40) / 4,
            real(40),
            mask,
            num_heads=2,
            qkv_hidden_sizes=[16, 16, 8],
        )
    yield Node(
        "ms.Attention",
        k,
        real(16, 48) / 4,
        real(48),
        None,
        (2, *past),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    )
    yield Node(
        "ms.MultiHeadAttention", k, k, k, real(48), flags, (1, 2, "3", "3"), num_heads=2, scale=0.3
    )
    yield Node(
        "ms.MultiHeadAttention",
        k,
        k,
        k,
        None,
        None,
        None,
        past,
        past,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    )
    yield Node("ms.MultiHeadAttention", k, past, past, real(48), num_heads=2)
    grouped = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    one, past, angles = (2, 1, 32), (2, 2, 4, 16), (real(9, 8), real(9, 8))
    yield Node(
        "ms.GroupQueryAttention",
        q,
        k,
        k,
        None,
        None,
        i32(2, 2),
        np.array(3, np.int32),
        local_window_size=2,
        softcap=3.0,
        **grouped,
    )
    yield Node(
        "ms.GroupQueryAttention",
        (2, 1, 64),
        one,
        one,
        past,
        past,
        i32(4, 2),
        Fed(np.array(5, np.int32)),
        *angles,
        do_rotary=1,
        **grouped,
    )
    prompt = q, k, k, None, None, i32(2, 2), np.array(3, np.int32)
    yield Node("ms.GroupQueryAttention", *prompt, **grouped | {"outputs": 4, "qk_output": 1})
    past = (1, 2, "4", 16)
    yield Node(
        "ms.GroupQueryAttention",
        (1, "2", 128),
        None,
        None,
        past,
        past,
        i32(5),
        np.array(6, np.int32),
        *angles,
        None,
        None,
        real(4),
        do_rotary=1,
        rotary_interleaved=1,
        **grouped,
    )


def recurrences():
    for op, gates, own in (
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1}),
    ):
        weights = [real(2, gates * 4, 5), real(2, gates * 4, 4), real(2, gates * 8)]
        states = [(2, "3", 4)] + [(2, "3", 4), real(2, 12)] * (op == "LSTM")
        common = {"hidden_size": 4, "outputs": 2 + (op == "LSTM"), **own}
        yield Node(
            op,
            ("6", "3", 5),
            *weights,
            i32(6, 0, 2),
            *states,
            direction="bidirectional",
            clip=1.5,
            **common,
        )
        yield Node(op, (6, 1, 5), weights[0][:1], weights[1][:1], direction="reverse", **common)
    functions = {
        "activations": ["HardSigmoid", "ScaledTanh", "Elu"],
        "activation_alpha": [0.3, 0.8, 0.5],
        "activation_beta": [0.4, 0.7],
    }
    yield Node("LSTM", (3, 2, 5), real(1, 16, 5), real(1, 16, 4), hidden_size=4, **functions)


def transforms():
    def count(n):
        return np.array(n, np.int64)

    yield Node("DFT", ("2", 6, 3, 1), onesided=1, opset=17)
    yield Node("DFT", (2, "6", 2), count(8), inverse=1)
    yield Node("DFT", (2, 6, 3, 1), count(5), count(1))
    yield Node("DFT", (2, 5, 2), inverse=1, onesided=1)
    yield Node("STFT", ("2", "30", 1), count(3), real(8))
    yield Node("STFT", (1, 30, 2), count(4), None, count(6), onesided=0)
    yield Node(
        "MelWeightMatrix", count(8), count(64), count(8000), f32(20)[0, ...], f32(3800)[0, ...]
    )
    yield Node("HannWindow", count(9), periodic=0)


def quantizations():
    def pair(dtype, scale, *shape):
        return np.asarray((1 + RANDOM.random(shape)) * scale, np.float32), whole(
            dtype, *shape, most=100
        )

    u8, i8 = np.uint8, np.int8
    for shape, how in (((), {}), ((5,), {"axis": -1}), ((3, 3), {"block_size": 2})):
        yield Node("QuantizeLinear", (3, 5), *pair(i8, 0.01, *shape), **how)
        yield Node("DequantizeLinear", Fed(whole(u8, 3, 5)), *pair(u8, 0.1, *shape), **how)
    yield Node(
        "QuantizeLinear",
        Fed(np.arange(-40, 40, dtype=np.float32) * 1.5),
        f32(3)[0, ...],
        whole(i8, most=1),
    )
    nibbles = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    yield Node("DequantizeLinear", i64(-8, 7, 3).astype(nibbles), Fed(f32(2)[0, ...]))
    yield Node("DynamicQuantizeLinear", OPEN, outputs=3)
    yield Node("DynamicQuantizeLinear", Fed(f32(0, 0)), outputs=3)
    a, b, image, kernel = (
        Fed(whole(u8, 2, 3, 9)),
        whole(u8, 9, 4),
        Fed(whole(u8, *IMAGE)),
        whole(u8, 6, 4, 3, 3),
    )
    given, made = pair(u8, 0.01), pair(u8, 0.1)
    yield Node("MatMulInteger", a, b, given[1], whole(u8, 4))
    yield Node("QLinearMatMul", a, *given, b, *pair(u8, 0.01), *made)
    yield Node("ConvInteger", image, kernel, given[1], made[1], pads=[1, 1, 1, 1])
    yield Node(
        "QLinearConv",
        image,
        *given,
        kernel,
        pair(u8, 0.003, 6)[0],
        made[1],
        *made,
        whole(np.int32, 6, most=9999),
        pads=[1, 0, 2, 1],
    )
    yield Node("ms.DynamicQuantizeMatMul", (3, 9), b, *pair(u8, 0.1, 4), real(4))
    yield Node(
        "ms.QGemm", Fed(whole(u8, 3, 9)), *given, b, *given, whole(np.int32, 4, most=999), *made
    )
    for op in ("Add", "Mul"):
        yield Node(f"ms.QLinear{op}", a, *given, a, *pair(u8, 0.02), *made)
    yield Node("ms.QLinearWhere", Fed(real(3, 9) > 0), a, *given, a, *made, *made)
    weights, scales = whole(i8, 9, 12, most=60), pair(i8, 0.01, 12)[0]
    yield Node("ms.QAttention", a, weights, real(12), given[0], scales, None, given[1], num_heads=2)
    tables, each = [whole(u8, *s) for s in ([7, 4], [5, 4], [2, 4], [4], [4])], [given, made] * 3
    ids, parameters = Fed(np.int32([[6, 0, 3]])), [p[i] for i in (0, 1) for p in each[:5]]
    segments = Fed(np.int32([[0, 1, 1]]))
    yield Node("ms.QEmbedLayerNormalization", ids, segments, *tables, None, *parameters, outputs=2)
    weights, zeros = [whole(i8, 2, n, 12, most=60) for n in (5, 3)], np.zeros([2, 12], i8)
    for lengths in (None, np.int32([2, 5, 1])):
        yield Node(
            "ms.DynamicQuantizeLSTM", (6, 3, 5), *weights, real(2, 24), lengths, *[None] * 3,
            *(pair(i8, 0.01, 2, 12)[0], zeros) * 2,
            hidden_size=3, direction="bidirectional", outputs=3, tolerance=1e-4,
        )  # fmt: skip
    yield Node("ms.QLinearConcat", *made, a, *given, a, *made, axis=1)
    for op, how in (
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("GlobalAveragePool", {"channels_last": 1}),
        ("AveragePool", {"kernel_shape": [3, 3]}),
    ):
        yield Node(f"ms.QLinear{op}", image, *given, *pair(u8, 0.01), **how)
    for bits, zeros in (
        (4, None),
        (4, whole(u8, 5, 2)),
        (4, real(5, 3)),
        (8, whole(u8, 15)),
        (2, None),
    ):
        yield Node(
            "ms.MatMulNBits",
            ("3", 40),
            whole(u8, 5, 3, 2 * bits),
            real(15) / 50,
            zeros,
            K=40,
            N=5,
            bits=bits,
            block_size=16,
        )


def fusions():
    yield from (Node(f"ms.{op}", (3, 8), real(8)) for op in ("BiasGelu", "FastGelu"))
    yield from (Node(f"ms.{op}", (3, 8)) for op in ("Gelu", "QuickGelu"))
    yield Node("ms.FusedMatMul", (4, 2, 3), (2, 5, 4), alpha=0.5, transA=1, transB=1, transBatchA=1)
    yield Node(
        "ms.FusedGemm",
        (3, 4),
        (5, 4),
        real(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
    )
    for name, numbers in (("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])):
        yield Node(
            "ms.FusedConv",
            IMAGE,
            real(4, 4, 1, 1),
            real(4),
            IMAGE,
            activation=name,
            activation_params=numbers,
        )


KINDS = (
    windows,
    resizings,
    samplings,
    norms,
    attentions,
    recurrences,
    transforms,
    quantizations,
    fusions,
)
NODES = [pytest.param(node, id=f"{node.op}-{i}") for kind in KINDS for i, node in enumerate(kind())]


@pytest.mark.parametrize("node", NODES)
def test_interpreted(node):
    node.check(node.interpreted())


# Open sizes take long to compile.
@pytest.mark.parametrize("node", [each for each in NODES if each.values[0].is_static][::12])
def test_compiled(node):
    node.check(node.compiled())


def test_recurrent_layouts_agree():
    x, weights = real(5, 2, 3), (real(1, 8, 3), real(1, 8, 2))
    outputs, *lasts = Node("LSTM", Fed(x), *weights, outputs=3).interpreted()
    node = Node("LSTM", Fed(x.swapaxes(0, 1).copy()), *weights, outputs=3, layout=1)
    node.check(node.interpreted(), [np.moveaxis(y, -2, 0) for y in (outputs, *lasts)])


def test_softmax_in_f16_rounds_each_step_but_cannot_overflow():
    x = real(4, 6).astype(np.float16)
    powers = np.exp(x - x.max(-1, keepdims=True))
    node = Node("Softmax", Fed(x), tolerance=0)
    node.check(node.compiled(), [powers / powers.sum(-1, keepdims=True)])
    assert Node("Softmax", Fed(np.zeros(70000, np.float16))).interpreted()[0].min() > 0


def test_a_generator_is_state():
    node = Node("RandomNormalLike", ("20000",), mean=3.0, scale=2.0, seed=5.0)
    program = insitu.compile(node.model)
    first, second = (program.run(node.feeds)["y0"].copy() for _ in range(2))
    assert abs(first.mean() - 3) < 0.05 and abs(first.std() - 2) < 0.05
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    program.reset()
    assert np.array_equal(program.run(node.feeds)["y0"], first)


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        (Node("RandomUniform", shape=[9999], low=1.0, high=3.0, dtype=11), 2, 3**-0.5),
        (Node("Bernoulli", Fed(np.full(9999, 0.2, np.float32))), 0.2, 0.4),
        (Node("Multinomial", Fed(np.log(f32([1, 4]))), sample_size=9999), 0.8, 0.4),
        (
            Node("Dropout", Fed(np.ones(9999, np.float32)), f32(0.2)[0, ...], Fed(np.array(True))),
            1,
            0.5,
        ),
    ],
)
def test_distributions(node, mean, deviation):
    (drawn,) = node.compiled()
    assert abs(drawn.mean() - mean) < 0.02 and abs(drawn.std() - deviation) < 0.02


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Conv", IMAGE, real(2, 3, 1, 1)), "numbers of channels"),
        (Node("Conv", IMAGE, real(2, 4, 9, 9)), "has a window of 9 along axis 2"),
        (Node("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "positive strides"),
        (Node("Resize", IMAGE, None, f32(1, 1, 2, -1)), "positive scales"),
        (Node("Pad", IMAGE, i64(0, 0, 0, 0, 0, 0, 0, -7)), "cuts off more"),
        (Node("GRU", (3, 2, 5), real(1, 16, 5), real(1, 12, 4)), "sizes of its weights"),
        (Node("ms.BiasGelu", None, (3,)), "needs a tensor as its input 0"),
        (Node("ms.FusedConv", IMAGE, real(4, 4, 1, 1), color=1), "color"),
    ],
)
def test_errors(node, message):
    with pytest.raises(insitu.CompileError, match=message):
        insitu.compile(node.model)
