"""How the time and the memory to compile a model grow with its nodes and with its bytes.

    python benchmarks/file_growth.py [FORMAT...] [--nodes 60] [--megabytes 8] [--read]

Each size is measured beside ten times itself, up to an object or with --read up to linalg. A model
is a chain of products and tanh. Time is the processor's, and memory is the peak of the resident set
above its start. Both count the process that reads a .jax file too, and need Linux.
"""

import argparse
import ctypes
import gc
import itertools
import math
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import in_a_new_process

import insitu
from insitu.api.collector import collector_paused
from insitu.importers import lower_to_linalg
from insitu.importers.model import read_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # For its writer of TFLite files.

_FEW_LAYERS, _NARROW, _WIDTHS = 4, 32, range(8, 72)


def write_onnx(path, weights, is_external=False):
    import onnx
    from onnx import helper

    nodes = []
    for i in range(len(weights)):
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"x{i + 1}"]))
    ends = {"x0": len(weights[0]), f"x{len(weights)}": weights[-1].shape[1]}
    ports = [[helper.make_tensor_value_info(x, 1, (1, width))] for x, width in ends.items()]
    stored = [onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights)]
    model = helper.make_model(helper.make_graph(nodes, "chain", *ports, stored))
    onnx.save(model, path, save_as_external_data=is_external, size_threshold=0)


def write_tflite(path, weights):
    from support.tflite_models import F32, Graph

    graph = Graph()
    x = graph.input((1, len(weights[0])))
    for w in weights:
        operands, result = [x, graph.constant(w.T.copy(), F32)], ((1, w.shape[1]), F32)
        x = graph.op("FULLY_CONNECTED", operands, result, options="FullyConnected")
        x = graph.op("TANH", [x], result)
    path.write_bytes(graph.give(x).packed())


def write_pt2(path, weights):
    import torch

    class Chain(torch.nn.ParameterList):
        def forward(self, x):
            for w in self:
                x = (x @ w).tanh()
            return x

        __call__ = torch.nn.Module.__call__

    module = Chain([torch.from_numpy(w.copy()) for w in weights])
    torch.export.save(torch.export.export(module, (torch.ones(1, len(weights[0])),)), path)


def write_jax(path, weights):
    import jax

    def chain(x):
        for w in weights:
            x = jax.numpy.tanh(x @ w)
        return x

    path.write_bytes(jax.export.export(jax.jit(chain))(weights[0].T[:1]).serialize())


def write_tosa(path, weights):
    def type(*shape):
        return f"tensor<1x{''.join(f'{size}x' for size in shape)}f32>"

    first, last = type(1, len(weights[0])), type(1, weights[-1].shape[1])
    lines = [f"func.func @main(%x0: {first}) -> {last} {{"]
    lines.append(f'%zero = "tosa.const"() <{{values = dense<0.0> : {type()}}}> : () -> {type()}')
    for i, w in enumerate(weights):
        x, matrix, y = type(1, len(w)), type(*w.shape), type(1, w.shape[1])
        values, types = f'dense<"0x{w.tobytes().hex()}">', f"{x}, {matrix}, {type()}, {type()}"
        lines.append(f'%w{i} = "tosa.const"() <{{values = {values} : {matrix}}}> : () -> {matrix}')
        lines.append(f"%p{i} = tosa.matmul %x{i}, %w{i}, %zero, %zero : ({types}) -> {y}")
        lines.append(f"%x{i + 1} = tosa.tanh %p{i} : ({y}) -> {y}")
    path.write_text("\n".join([*lines, f"return %x{len(weights)} : {last} }}"]))


FORMATS = {
    "onnx": (".onnx", write_onnx),
    "external": (".onnx", lambda path, weights: write_onnx(path, weights, is_external=True)),
    "tflite": (".tflite", write_tflite),
    "pt2": (".pt2", write_pt2),
    "jax": (".jax", write_jax),
    "tosa": (".mlir", write_tosa),
}


def used(process):
    """Its seconds, and its resident megabytes now and at their peak."""
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    status = (process / "status").read_text()
    sizes = (int(re.search(rf"{field}:\s*(\d+)", status)[1]) for field in ("VmRSS", "VmHWM"))
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), *(size * 1024 / 1e6 for size in sizes)


def cost(path, only_reads):
    """Seconds and megabytes."""
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    workers = Path("/proc/thread-self/children").read_text().split()
    processes = [Path("/proc", each) for each in ("self", *workers)]
    for process in processes:
        (process / "clear_refs").write_text("5")  # Forgets the peak.
    start, resident, _ = np.sum(list(map(used, processes)), 0)
    if only_reads:
        with collector_paused():
            lower_to_linalg(read_model(path).module())
    else:
        insitu.save(path, path.with_suffix(".o"), threads=1)
    end, _, peak = np.sum(list(map(used, processes)), 0)
    return end - start, peak - resident


def costs(format, chains, only_reads):
    """For each list of widths."""
    (suffix, write), found, random = FORMATS[format], [], np.random.default_rng(0)
    for widths in chains:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model{suffix}")
            write(path, [random.random(shape, np.float32) for shape in itertools.pairwise(widths)])
            found.append(cost(path, only_reads))
    return found


def unlike_widths(layers):
    """No two layers have one shape, and any run of them has about the same sizes."""
    random, widths, taken = np.random.default_rng(0), [_NARROW], set()
    for _ in range(layers):
        free = [width for width in _WIDTHS if (widths[-1], width) not in taken]
        widths.append(int(random.choice(free)))
        taken.add(tuple(widths[-2:]))
    return widths


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--nodes", type=int, default=60)
    parser.add_argument("--megabytes", type=int, default=8)
    parser.add_argument("--read", action="store_true")
    given = parser.parse_args()
    layers, elements = given.nodes // 2, given.megabytes * 250_000 // _FEW_LAYERS
    growing = {
        "equal layers": lambda times: [_NARROW] * (layers * times + 1),
        "unlike layers": lambda times: unlike_widths(layers * times),
        "bytes": lambda times: [math.isqrt(elements * times)] * (_FEW_LAYERS + 1),
    }
    chains = [unlike_widths(_FEW_LAYERS)]  # For the imports.
    chains += [widths(times) for widths in growing.values() for times in (1, 10)]
    for format in given.formats or FORMATS:
        _, *found = in_a_new_process(costs, format, chains, given.read)
        for what, small, large in zip(growing, found[::2], found[1::2]):
            times = large[0] / max(small[0], 0.01)
            seconds = f"{small[0]:6.2f} s to {large[0]:6.2f} s ({times:4.1f} times)"
            memory = f"{small[1]:6.1f} MB to {large[1]:6.1f} MB"
            print(f"{format:9}{what:14}{seconds} {memory}", flush=True)


if __name__ == "__main__":
    main()
