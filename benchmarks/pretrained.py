"""Pretrained ResNet-50 and MiniLM from Hugging Face, compiled and compared with eager PyTorch.

python benchmarks/pretrained.py [resnet-50] [minilm] [--cache DIR]

Needs torch, torch-mlir and transformers. Each model is exported by one process and compiled by
another, which never imports PyTorch, so that the peak memory is the compiler's own.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import insitu
from insitu.api.torch_export import export

_MOST_ERROR = 1e-3
_MOST_SECONDS = 30
_MOST_MEMORY_OVER_TEXT = 5
_RUNS = 5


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


def best_seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(_RUNS):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def save(name: str, path: Path) -> None:
    """The model's text, and beside it the inputs, eager PyTorch's results and its time."""
    import torch

    torch.set_num_threads(1)
    model, inputs = MODELS[name]()
    model.eval()
    path.write_text(export(model, (), inputs).source.text)
    with torch.no_grad():
        results = model(**inputs).to_tuple()
        seconds = best_seconds(lambda: model(**inputs))
    arrays = [tensor.numpy() for tensor in (*inputs.values(), *results)]
    np.savez(path.with_suffix(".npz"), *arrays, seconds=seconds)


def measure(path: Path) -> Measured:
    """Times are CPU times, which a busy machine changes little."""
    start = time.process_time()
    program = insitu.compile(path)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024

    saved, count = np.load(path.with_suffix(".npz")), len(program.signature.inputs)
    arrays = [saved[f"arr_{i}"] for i in range(len(saved) - 1)]
    inputs, expected = arrays[:count], arrays[count:]
    pairs = zip(program(*inputs), expected, strict=True)
    error = float(np.max([np.abs(ours - theirs).max() for ours, theirs in pairs]))
    run = best_seconds(lambda: program(*inputs))
    return Measured(seconds, peak, program.arena_bytes, error, run, float(saved["seconds"]))


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report(name: str, folder: Path) -> bool:
    path = folder / f"{name}.mlir"
    if not (path.exists() and path.with_suffix(".npz").exists()):
        in_fresh_process(save, name, path)
    found, text = in_fresh_process(measure, path), path.stat().st_size
    passes = (
        found.error <= _MOST_ERROR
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
        f"eager PyTorch on one thread {found.eager_seconds * 1e3:.1f} ms"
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
