"""Whole networks in f32 and in int8, on one core and on two, beside ONNX Runtime and OpenVINO.

python benchmarks/networks.py [NETWORK...] [--types f32 int8] [--cores 1 2] [--keep DIR] [--page]

Needs torch, transformers, onnx, onnxscript, onnxruntime and openvino. The weights are seeded, so
nothing is downloaded, and ONNX Runtime quantizes them. It prints a row of a table for each case.
The share of peak counts the operations that the f32 code runs, so Winograd's method lowers it.
An error is against ONNX Runtime's f32 result. It exits with 1 if ours is over 1e-4, or in int8 over
1.3 times ONNX Runtime's own.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import page
import torch
import transformers as hf
from measuring import best_seconds, in_a_new_process, pin
from onnx_peers import TYPES, files_of, prepared, request_of, session_of

import insitu

_COLUMNS = ["Network", "Type", "Cores", "insitu, ms", "ONNX Runtime, ms", "OpenVINO, ms"]
_COLUMNS += ["Over the faster peer", "Share of peak", "Arena, MiB", "Error (ONNX Runtime's)"]
_IMAGE, _NARROW = (1, 3, 224, 224), {"hidden_size": 384, "intermediate_size": 1536}
NETWORKS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "resnet50": (lambda: hf.ResNetModel(hf.ResNetConfig()), _IMAGE),
    "mobilenet_v2": (lambda: hf.MobileNetV2Model(hf.MobileNetV2Config()), _IMAGE),
    "convnext_tiny": (lambda: hf.ConvNextModel(hf.ConvNextConfig()), _IMAGE),
    "deit_small": (lambda: hf.ViTModel(hf.ViTConfig(num_attention_heads=6, **_NARROW)), _IMAGE),
    "minilm": (lambda: hf.BertModel(hf.BertConfig(num_hidden_layers=6, **_NARROW)), (1, 128)),
    "whisper_tiny": (lambda: hf.WhisperModel(hf.WhisperConfig()).encoder, (1, 80, 3000)),
}


class Measured(NamedTuple):
    row: str
    share_of_peer: float
    is_right: bool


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


def network(name: str) -> tuple[Any, Any]:
    x = example(name)
    return prepared(LastHiddenState(NETWORKS[name][0]()), x), x


def measure(name: str, files: dict[str, Path], type: str, cores: int) -> Measured:
    pin(cores)
    path, x = files[type], example(name).numpy()
    wanted = session_of(files["f32"], cores).run(None, {"x": x})[0]
    session, request = session_of(path, cores), request_of(path, cores)
    program = insitu.compile(path, threads=cores)
    found = program(x)
    ours, theirs = (
        np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        for got in (found[0], session.run(None, {"x": x})[0])
    )
    times = best_seconds(
        lambda: program(x, out=found),
        lambda: session.run(None, {"x": x}),
        lambda: request.infer([x], share_inputs=True),
    )
    share, errors = "", f"{ours:.2f} ({theirs:.2f})"
    if type == "f32":
        profile, errors = program.profile(x), f"{ours:.0e}"
        operations = sum(kernel.operations for kernel in profile.kernels)
        share = f"{operations / times[0] / profile.peak_operations:.0%}"
    cells = [name, type, str(cores), *(f"{seconds * 1e3:.1f}" for seconds in times)]
    cells += [
        f"{min(times[1:]) / times[0]:.2f}x",
        share,
        f"{program.arena_bytes / 2**20:.1f}",
        errors,
    ]
    print(row := page.row(cells), flush=True)
    is_right = ours <= (1e-4 if type == "f32" else 1.3 * theirs)
    return Measured(row, times[0] / min(times[1:]), bool(is_right))


def write_page(head: list[str], cases: dict[tuple[str, int, str], Measured]) -> None:
    rows = [measured.row for measured in cases.values()]
    page.write_table(head + rows, {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"})
    panels: dict[str, dict[str, float]] = {}
    for (type, cores, name), measured in cases.items():
        title = f"{type}, {cores} core{'s' * (cores > 1)}"
        panels.setdefault(title, {})[name] = measured.share_of_peer
    label = "Time, as a share of the faster of ONNX Runtime and OpenVINO (shorter is better)"
    page.write_chart("networks.svg", label, panels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models here, to reuse")
    parser.add_argument("--page", action="store_true", help="rewrite docs/performance.md's table")
    options = parser.parse_args()
    if unknown := set(options.networks) - NETWORKS.keys():
        parser.error(f"no network is named {unknown.pop()}")
    head = [page.row(_COLUMNS), "|---|---" + "|--:" * (len(_COLUMNS) - 2) + "|"]
    print(*head, sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        files = {
            name: files_of(name, partial(network, name), folder, options.types)
            for name in options.networks or NETWORKS
        }
        cases = {
            (type, cores, name): in_a_new_process(measure, name, files[name], type, cores)
            for type, cores, name in itertools.product(options.types, options.cores, files)
        }
    if options.page:
        write_page(head, cases)
    sys.exit(not all(measured.is_right for measured in cases.values()))


if __name__ == "__main__":
    main()
