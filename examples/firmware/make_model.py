"""Writes `spotter.tflite` and `samples.h` into the folder that it is given.

The network has the shape of a keyword spotter: 49 frames of 10 bands, depthwise separable
convolutions, pooling and a classifier, all in int8. Its four "words" are made up. The convolutions
are random, and only the classifier is fitted, so this needs no training framework.
"""

import sys
from pathlib import Path

import flatbuffers
import numpy as np
import tflite
from numpy.lib.stride_tricks import sliding_window_view

WORDS = ("noise", "rising", "falling", "steady")
FRAMES, BANDS, CHANNELS, BLOCKS = 49, 10, 64, 3
SAME, VALID, RELU = tflite.Padding.SAME, tflite.Padding.VALID, tflite.ActivationFunctionType.RELU
random = np.random.default_rng(0)


def spectrogram(word):
    frames, bands = np.mgrid[:FRAMES, :BANDS]
    slope = {"rising": 0.2, "falling": -0.2}.get(word, 0) * random.uniform(0.9, 1.1)
    pitch = random.uniform(4, 5) + slope * (frames - FRAMES / 2)
    tone = np.exp(-((bands - pitch) ** 2)) * (word != "noise")
    return (tone + random.normal(0, 0.05, tone.shape))[..., None]


def windows(x, shape, stride):
    """Of a batch, with SAME padding: [batch, row, column, channel, *shape]."""
    extra = [(size - 1) // stride * stride + n - size for size, n in zip(x.shape[1:], shape)]
    padded = np.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in extra), (0, 0)])
    return sliding_window_view(padded, shape, (1, 2))[:, ::stride, ::stride]


class Writer:
    """Quantizes a chain of layers, by the float values that each gives for a batch."""

    def __init__(self, inputs):
        self.builder, self.tensors, self.operators, self.codes = flatbuffers.Builder(), [], [], []
        self.buffers = [self.table("Buffer")]
        self.first = self.last = self.activation("features", inputs)

    def table(self, kind, **fields):
        getattr(tflite, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(self.builder, value)
        return self.builder.EndObject()

    def numbers(self, values, dtype):
        return self.builder.CreateNumpyVector(np.ravel(values).astype(dtype))

    def tables(self, offsets):
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def tensor(self, name, shape, dtype, scale, zero=0, axis=0, data=None):
        if data is not None:
            content = self.builder.CreateByteVector(np.rint(data).astype(dtype).tobytes())
            self.buffers.append(self.table("Buffer", Data=content))
        quantization = self.table(
            "QuantizationParameters",
            Scale=self.numbers(scale, "float32"),
            ZeroPoint=self.numbers(np.full(np.size(scale), zero), "int64"),
            QuantizedDimension=axis,
        )
        tensor = self.table(
            "Tensor",
            Name=self.builder.CreateString(name),
            Shape=self.numbers(shape, "int32"),
            Type=getattr(tflite.TensorType, dtype.upper()),
            Buffer=0 if data is None else len(self.buffers) - 1,
            Quantization=quantization,
        )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def activation(self, name, values, quantization=None):
        low, high = min(values.min(), 0), max(values.max(), 0)
        scale = (high - low) / 255
        self.scale, self.zero = quantization or (scale, round(-128 - low / scale))
        return self.tensor(name, (1, *values.shape[1:]), "int8", self.scale, self.zero)

    def parameters(self, name, weights, bias, axis=None):
        """The weights have a scale for each channel along `axis`, or else one."""
        others = tuple(n for n in range(weights.ndim) if n != axis)
        scale = np.abs(weights).max(others, keepdims=True) / 127
        sums = scale.ravel() * self.scale
        return [
            self.tensor(f"{name}/w", weights.shape, "int8", scale, 0, axis or 0, weights / scale),
            self.tensor(f"{name}/b", bias.shape, "int32", sums, data=bias / sums),
        ]

    def layer(self, op, constants, result, kind, **options):
        code = getattr(tflite.BuiltinOperator, op)
        self.codes.append(self.table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=code))
        operator = self.table(
            "Operator",
            OpcodeIndex=len(self.codes) - 1,
            Inputs=self.numbers([self.last, *constants], "int32"),
            Outputs=self.numbers([result], "int32"),
            BuiltinOptionsType=getattr(tflite.BuiltinOptions, f"{kind}Options"),
            BuiltinOptions=self.table(f"{kind}Options", **options),
        )
        self.operators.append(operator)
        self.last = result

    def finish(self):
        graph = self.table(
            "SubGraph",
            Tensors=self.tables(self.tensors),
            Inputs=self.numbers([self.first], "int32"),
            Outputs=self.numbers([self.last], "int32"),
            Operators=self.tables(self.operators),
        )
        model = self.table(
            "Model",
            Version=3,
            OperatorCodes=self.tables(self.codes),
            Subgraphs=self.tables([graph]),
            Buffers=self.tables(self.buffers),
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())


def convolve(writer, name, x, shape, stride=1, is_depthwise=False):
    options = {"Padding": SAME, "StrideH": stride, "StrideW": stride}
    options["FusedActivationFunction"] = RELU
    if is_depthwise:
        weights = random.normal(0, 1, (1, *shape, CHANNELS))
        sums = np.einsum("nyxchw,hwc->nyxc", windows(x, shape, stride), weights[0])
    else:
        weights = random.normal(0, 1, (CHANNELS, *shape, x.shape[-1]))
        sums = np.tensordot(windows(x, shape, stride), weights, [(4, 5, 3), (1, 2, 3)])
    # As a batch normalization would, this centres each channel and gives it one spread.
    mean, spread = sums.mean((0, 1, 2)), sums.std((0, 1, 2))
    weights /= spread if is_depthwise else spread[:, None, None, None]
    constants = writer.parameters(name, weights, -mean / spread, 3 if is_depthwise else 0)
    y = np.maximum((sums - mean) / spread, 0)
    result = writer.activation(name, y)
    if is_depthwise:
        op, kind, options["DepthMultiplier"] = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", 1
    else:
        op, kind = "CONV_2D", "Conv2D"
    writer.layer(op, constants, result, kind, **options)
    return y


def classify(writer, x, labels):
    pooled, same = x.mean((1, 2)), (writer.scale, writer.zero)
    window = {"FilterHeight": x.shape[1], "FilterWidth": x.shape[2], "StrideH": 1, "StrideW": 1}
    result = writer.activation("pool", pooled[:, None, None], same)
    writer.layer("AVERAGE_POOL_2D", [], result, "Pool2D", Padding=VALID, **window)
    # Ridge regression, which keeps the weights small enough to bear the rounding of their inputs.
    centred, wanted = pooled - pooled.mean(0), 6 * np.eye(len(WORDS))[labels]
    weights = np.linalg.solve(centred.T @ centred + np.eye(CHANNELS), centred.T @ wanted).T
    bias = -weights @ pooled.mean(0)
    constants, logits = writer.parameters("logits", weights, bias), pooled @ weights.T + bias
    result = writer.activation("logits", logits)
    writer.layer("FULLY_CONNECTED", constants, result, "FullyConnected")
    result = writer.activation("scores", logits, (1 / 256, -128))
    writer.layer("SOFTMAX", [], result, "Softmax", Beta=1.0)


def main(folder):
    labels = np.arange(128) % len(WORDS)
    x = np.array([spectrogram(WORDS[label]) for label in labels])
    writer = Writer(x)
    fresh = np.array([spectrogram(word) for word in WORDS]) / writer.scale + writer.zero
    x = convolve(writer, "stem", x, (10, 4), stride=2)
    for block in range(BLOCKS):
        x = convolve(writer, f"depthwise{block}", x, (3, 3), is_depthwise=True)
        x = convolve(writer, f"pointwise{block}", x, (1, 1))
    classify(writer, x, labels)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spotter.tflite").write_bytes(writer.finish())
    samples = np.rint(fresh).clip(-128, 127).astype(int).reshape(len(WORDS), -1).tolist()
    rows = "".join(f"    {{{str(row)[1:-1]}}},\n" for row in samples)
    names = ", ".join(f'"{word}"' for word in WORDS)
    (folder / "samples.h").write_text(
        f"#define WORDS {len(WORDS)}\n"
        f"static const char *const words[WORDS] = {{{names}}};\n"
        f"static const int8_t samples[WORDS][{FRAMES * BANDS}] = {{\n{rows}}};\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
