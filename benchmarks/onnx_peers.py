"""Exports and quantizes PyTorch modules, and opens the files in ONNX Runtime and OpenVINO."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxruntime import quantization

TYPES = ["f32", "int8"]


def prepared(module: Any, x: Any) -> Any:
    """Batch norms get statistics and a bias, or activations would vanish and errors grow."""
    module.eval().requires_grad_(False)
    if norms := [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.reset_parameters()
            norm.bias.fill_(2.0)
            norm.train().momentum = 1.0
        module(torch.cat([x, torch.randn_like(x)]))
    return module.eval()


def quantize(source: Path, path: Path, x: Any) -> None:
    """As ONNX Runtime advises: static for images and else dynamic, with 7-bit weights for AVX2."""
    batches, options = iter([{"x": x}]), {"per_channel": True, "reduce_range": True}

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(batches, None)

    if x.ndim == 4:
        kind = quantization.QuantType.QUInt8
        quantization.quantize_static(source, path, Reader(), activation_type=kind, **options)
    else:
        quantization.quantize_dynamic(source, path, ["MatMul"], **options)


def files_of(
    name: str, make: Callable[[], tuple[Any, Any]], folder: Path, types: list[str]
) -> dict[str, Path]:
    """`make` gives the module and its input. Files from this version of the exporter are kept."""
    real = folder / f"{name}-{torch.__version__}.onnx"
    small = real.with_suffix(".int8.onnx")
    is_quantized = small.exists() or "int8" not in types
    if not (real.exists() and is_quantized):
        module, x = make()
        if not real.exists():
            torch.onnx.export(module, (x,), input_names=["x"], verbose=False).save(real)
        if not is_quantized:
            quantize(real, small, x.numpy())
    return {"f32": real, "int8": small}


def session_of(path: Path, cores: int) -> Any:
    """Its threads sleep between calls, or they would take a core from whoever is timed next."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def request_of(path: Path, cores: int) -> Any:
    # Unless it cannot import this package, OpenVINO sends usage data to its makers.
    sys.modules["openvino_telemetry"] = None
    import openvino

    settings = {"INFERENCE_NUM_THREADS": cores, "INFERENCE_PRECISION_HINT": "f32"}
    return openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
