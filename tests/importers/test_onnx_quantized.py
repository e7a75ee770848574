"""A network that ONNX Runtime has quantized in each of its ways, against ONNX Runtime."""

from importlib import import_module

import numpy as np
import pytest
from support.onnx_text import expected, onnx

import insitu
from insitu.autoschedule import DefaultSchedule
from insitu.simplify.quantized.contractions import is_raw_contraction

NETWORK = """
<ir_version: 10, opset_import: ["": 20]>
network (float[2, 3, 9, 9] x) => (float[2, 8, 5] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, stem, bias)
    b = Relu(a)
    c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
    d = Conv<group = 8, pads = [1, 1, 1, 1]>(c, depthwise, bias)
    e = Conv(c, pointwise)
    f = Add(d, e)
    g = Reshape(f, shape)
    y = MatMul(g, dense)
}"""
WEIGHTS = {"stem": [8, 3, 3, 3], "depthwise": [8, 1, 3, 3], "pointwise": [8, 8, 1, 1]}
WEIGHTS |= {"bias": [8], "dense": [25, 5]}


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_every_product_runs_on_integers(form, tmp_path, monkeypatch):
    quantization, random = import_module("onnxruntime.quantization"), np.random.default_rng(0)
    arrays = {name: np.float32(random.normal(size=shape)) for name, shape in WEIGHTS.items()}
    model, feeds = onnx.parser.parse_model(NETWORK), {"x": np.float32(random.normal(size=486))}
    for name, array in (arrays | {"shape": np.int64([2, 8, 25])}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    feeds["x"], path, batches = feeds["x"].reshape(2, 3, 9, 9), tmp_path / "small.onnx", [feeds]
    onnx.save(model, source := tmp_path / "real.onnx")

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return batches.pop() if batches else None

    unsigned = quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=unsigned)
    else:
        options = {"activation_type": unsigned, "per_channel": True, "reduce_range": True}
        quantization.quantize_static(
            source, path, Reader(), quantization.QuantFormat[form], **options
        )

    raw, finish = [], DefaultSchedule.finish

    def spy(schedule, **options):
        raw.extend(filter(is_raw_contraction, schedule.module.walk()))
        return finish(schedule, **options)

    monkeypatch.setattr(DefaultSchedule, "finish", spy)
    (found,), (wanted,) = (
        insitu.compile(path, cache=False)(feeds["x"]),
        expected(onnx.load(path), feeds),
    )
    assert len(raw) == 4
    errors = abs(found - wanted) / np.ptp(wanted)
    assert errors.max() < 1.5 / 255 and (errors < 1e-5).mean() > 0.9
