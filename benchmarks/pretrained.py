"""Pretrained ResNet-50 and MiniLM from Hugging Face, compiled and timed beside eager PyTorch and
ONNX Runtime, all on one thread.

python benchmarks/pretrained.py [resnet-50] [minilm] [--cache DIR]

Needs torch, transformers, onnx and onnxruntime. Each model is exported by one process
and compiled by another, which loads the peers only afterwards, so that the peak memory is the
compiler's own.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measuring import in_a_new_process

import insitu
from insitu.importers.torch.export import export
from insitu.syntax import print_module

_MOST_ERROR = 1e-3
_MOST_SECONDS = 30
_MOST_MEMORY_OVER_TEXT = 5
_ROUNDS = 12


def resnet_50() -> tuple[Any, dict[str, Any]]:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    pixels = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return model, {"pixel_values": pixels}


def minilm() -> tuple[Any, dict[str, Any]]:
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    text = "Every buffer of this model lies in one arena, whose size is known in advance. " * 4
    tokenize = AutoTokenizer.from_pretrained(name)
    tokens = tokenize(text, padding="max_length", max_length=128, return_tensors="pt")
    return AutoModel.from_pretrained(name), dict(sorted(tokens.items()))


MODELS = {"resnet-50": resnet_50, "minilm": minilm}


class Measured(NamedTuple):
    compile_seconds: float
    peak_bytes: int
    arena_bytes: int
    error: float
    run_seconds: float
    eager_seconds: float
    onnx_seconds: float


def best_seconds(*calls: Callable[[], object]) -> list[float]:
    """In CPU time, which a busy machine changes little. The calls take turns."""
    best = [float("inf")] * len(calls)
    for _ in range(_ROUNDS):
        for position, call in enumerate(calls):
            start = time.process_time()
            call()
            best[position] = min(best[position], time.process_time() - start)
    return best


def load(name: str) -> tuple[Any, dict[str, Any]]:
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model, inputs = MODELS[name]()
    return model.eval(), inputs


def save(name: str, path: Path) -> None:
    """The model as MLIR and, beside that, as ONNX."""
    import torch

    model, inputs = load(name)
    if not path.exists():
        path.write_text(print_module(export(model, (), inputs).model.module()))

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return self.model(**dict(zip(inputs, tensors))).to_tuple()

    tensors, onnx = tuple(inputs.values()), path.with_suffix(".onnx")
    torch.onnx.export(Positional().eval(), tensors, onnx, input_names=list(inputs), dynamo=False)


def onnx_call(path: Path, arrays: dict[str, Any]) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, arrays)


def measure(name: str, path: Path) -> Measured:
    start = time.process_time()
    program = insitu.compile(path, threads=1, cache=False)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024

    model, inputs = load(name)
    arrays = {key: tensor.numpy() for key, tensor in inputs.items()}
    pairs = zip(program(*arrays.values()), model(**inputs).to_tuple(), strict=True)
    error = float(np.max([np.abs(ours - theirs.numpy()).max() for ours, theirs in pairs]))
    times = best_seconds(
        lambda: program(*arrays.values()),
        lambda: model(**inputs),
        onnx_call(path.with_suffix(".onnx"), arrays),
    )
    return Measured(seconds, peak, program.arena_bytes, error, *times)


def report(name: str, folder: Path) -> bool:
    path = folder / f"{name}.mlir"
    if not (path.exists() and path.with_suffix(".onnx").exists()):
        in_a_new_process(save, name, path)
    found, text = in_a_new_process(measure, name, path), path.stat().st_size
    passes = (
        found.error <= _MOST_ERROR
        and found.run_seconds <= found.eager_seconds
        and found.compile_seconds < _MOST_SECONDS
        and found.peak_bytes <= _MOST_MEMORY_OVER_TEXT * text
    )
    print(
        f"{name}: {'ok' if passes else 'FAILED'}\n"
        f"  largest error  {found.error:.1e}  (at most {_MOST_ERROR:.0e})\n"
        f"  compile time   {found.compile_seconds:.1f} s  (under {_MOST_SECONDS})\n"
        f"  peak memory    {found.peak_bytes / 1e6:.0f} MB, {found.peak_bytes / text:.1f} times "
        f"{text / 1e6:.0f} MB of text  (at most {_MOST_MEMORY_OVER_TEXT})\n"
        f"  arena          {found.arena_bytes / 1e6:.1f} MB\n"
        f"  one call       {found.run_seconds * 1e3:.1f} ms; "
        f"eager PyTorch {found.eager_seconds * 1e3:.1f} ms; "
        f"ONNX Runtime {found.onnx_seconds * 1e3:.1f} ms"
    )
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=" or ".join(MODELS))
    parser.add_argument("--cache", type=Path, help="keep the exports here, and reuse them")
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"no model is named {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        outcomes = [report(name, folder) for name in options.models or MODELS]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
