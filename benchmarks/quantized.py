"""Networks that ONNX Runtime has quantized, beside it, OpenVINO and insitu's own f32 code.

python benchmarks/quantized.py [NETWORK...] [--keep DIR]

Needs torch, transformers, onnx, onnxscript, onnxruntime and openvino. The weights are seeded, so
nothing is downloaded. All runs on one thread. It prints a row of a table for each network, and
exits with 1 if insitu is further from the float model than ONNX Runtime by over 30%.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
import torch
import transformers as hf
from measuring import best_seconds, pin
from onnxruntime import quantization

import insitu

_IMAGE, _NARROW = (1, 3, 224, 224), {"hidden_size": 384, "intermediate_size": 1536}
NETWORKS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "resnet50": (lambda: hf.ResNetModel(hf.ResNetConfig()), _IMAGE),
    "mobilenet_v2": (lambda: hf.MobileNetV2Model(hf.MobileNetV2Config()), _IMAGE),
    "convnext_tiny": (lambda: hf.ConvNextModel(hf.ConvNextConfig()), _IMAGE),
    "deit_small": (lambda: hf.ViTModel(hf.ViTConfig(num_attention_heads=6, **_NARROW)), _IMAGE),
    "minilm": (lambda: hf.BertModel(hf.BertConfig(num_hidden_layers=6, **_NARROW)), (1, 128)),
    "whisper_tiny": (lambda: hf.WhisperModel(hf.WhisperConfig()).encoder, (1, 80, 3000)),
}


class LastHiddenState(torch.nn.Module):
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Any) -> Any:
        return self.inner(x)[0]


def example(name: str) -> Any:
    torch.manual_seed(0)
    shape = NETWORKS[name][1]
    return torch.randint(30_000, shape) if len(shape) == 2 else torch.randn(shape)


def export(name: str, path: Path) -> None:
    """Batch norms get statistics and a bias, or activations would vanish and errors grow."""
    x, module = example(name), LastHiddenState(NETWORKS[name][0]()).eval().requires_grad_(False)
    if norms := [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.reset_parameters()
            norm.bias.fill_(2.0)
            norm.train().momentum = 1.0
        module(torch.cat([x, torch.randn_like(x)]))
    torch.onnx.export(module.eval(), (x,), input_names=["x"], verbose=False).save(path)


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


def measure(name: str, folder: Path) -> bool:
    real, small, x = folder / f"{name}.onnx", folder / f"{name}.int8.onnx", example(name).numpy()
    if not small.exists():
        export(name, real)
        quantize(real, small, x)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(small, options)
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(small, "CPU", settings).create_infer_request()
    floats, integers = (insitu.compile(path, threads=1) for path in (real, small))
    wanted, found = floats(x), integers(x)
    ours, theirs = (
        np.linalg.norm(got - wanted[0]) / np.linalg.norm(wanted[0])
        for got in (found[0], session.run(None, {"x": x})[0])
    )
    seconds, *others = best_seconds(
        lambda: integers(x, out=found),
        lambda: floats(x, out=wanted),
        lambda: session.run(None, {"x": x}),
        lambda: request.infer([x], share_inputs=True),
    )
    cells = [name, f"{seconds * 1e3:.1f} ms", *(f"{other / seconds:.2f}x" for other in others)]
    print("|", " | ".join([*cells, f"{ours:.3f}", f"{theirs:.3f}"]), "|", flush=True)
    return bool(ours <= 1.3 * theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models here, to reuse")
    options = parser.parse_args()
    if unknown := set(options.networks) - NETWORKS.keys():
        parser.error(f"no network is named {unknown.pop()}")
    pin(1)
    print(
        "| Network | int8 | Over f32 | Over ONNX Runtime | Over OpenVINO | Error | ONNX Runtime's |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        passed = [measure(name, folder) for name in options.networks or NETWORKS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
