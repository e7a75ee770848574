"""How the time and the memory to read a model grow with its nodes and with its bytes.

    python benchmarks/file_growth.py [FORMAT...] [--nodes 100] [--megabytes 4] [--compile]

Each size is measured beside ten times itself, up to linalg or with --compile up to machine code.
Time is the processor's. Memory is the peak of the resident set above its start, which needs Linux.
"""

import argparse
import ctypes
import gc
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import in_a_new_process

import insitu
from insitu.api.collector import collector_paused
from insitu.importers import lower_to_linalg
from insitu.importers.model import read_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # For its writer of TFLite files.

_FEW_LAYERS, _NARROW = 4, 8


def write_onnx(path, weights, is_external=False):
    import onnx
    from onnx import helper

    nodes = []
    for i in range(len(weights)):
        nodes.append(helper.make_node("Mul", [f"x{i}", f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"x{i + 1}"]))
    ends = (f"x{i}" for i in (0, len(weights)))
    ports = [[helper.make_tensor_value_info(x, 1, weights[0].shape)] for x in ends]
    stored = [onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights)]
    model = helper.make_model(helper.make_graph(nodes, "chain", *ports, stored))
    onnx.save(model, path, save_as_external_data=is_external, size_threshold=0)


def write_tflite(path, weights):
    from support.tflite_models import F32, Graph

    graph, result = Graph(), (weights[0].shape, F32)
    x = graph.input(weights[0].shape)
    for w in weights:
        x = graph.op("MUL", [x, graph.constant(w, F32)], result, options="Mul")
        x = graph.op("TANH", [x], result)
    path.write_bytes(graph.give(x).packed())


def write_pt2(path, weights):
    import torch

    class Chain(torch.nn.ParameterList):
        def forward(self, x):
            for w in self:
                x = (x * w).tanh()
            return x

        __call__ = torch.nn.Module.__call__

    module = Chain([torch.from_numpy(w.copy()) for w in weights])
    torch.export.save(torch.export.export(module, (torch.ones(weights[0].shape),)), path)


def write_jax(path, weights):
    import jax

    def chain(x):
        for w in weights:
            x = jax.numpy.tanh(x * w)
        return x

    path.write_bytes(jax.export.export(jax.jit(chain))(weights[0]).serialize())


def write_tosa(path, weights):
    type, byte = f"tensor<{weights[0].size}xf32>", "tensor<1xi8>"
    lines = [f"func.func @main(%x0: {type}) -> {type} {{"]
    lines.append(f'%shift = "tosa.const"() <{{values = dense<0> : {byte}}}> : () -> {byte}')
    for i, w in enumerate(weights):
        values = f'dense<"0x{w.tobytes().hex()}"> : {type}'
        lines.append(f'%w{i} = "tosa.const"() <{{values = {values}}}> : () -> {type}')
        lines.append(f"%p{i} = tosa.mul %x{i}, %w{i}, %shift : ({type}, {type}, {byte}) -> {type}")
        lines.append(f"%x{i + 1} = tosa.tanh %p{i} : ({type}) -> {type}")
    path.write_text("\n".join([*lines, f"return %x{len(weights)} : {type} }}"]))


FORMATS = {
    "onnx": (".onnx", write_onnx),
    "external": (".onnx", lambda path, weights: write_onnx(path, weights, is_external=True)),
    "tflite": (".tflite", write_tflite),
    "pt2": (".pt2", write_pt2),
    "jax": (".jax", write_jax),
    "tosa": (".mlir", write_tosa),
}


def kibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def cost(path, compiles):
    """Seconds and megabytes."""
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak.
    before, start = kibibytes("VmRSS"), time.process_time()
    if compiles:
        insitu.compile(path, threads=1, cache=False)
    else:
        with collector_paused():
            lower_to_linalg(read_model(path).module())
    return time.process_time() - start, (kibibytes("VmHWM") - before) * 1024 / 1e6


def costs(format, shapes, compiles):
    """For each number of layers and their width."""
    (suffix, write), found = FORMATS[format], []
    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model{suffix}")
            write(path, list(np.random.default_rng(0).random(shape, np.float32)))
            found.append(cost(path, compiles))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--megabytes", type=int, default=4)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    layers, width = given.nodes // 2, given.megabytes * 250_000 // _FEW_LAYERS
    shapes = [(_FEW_LAYERS, _NARROW)]  # For the imports.
    shapes += [(layers * times, _NARROW) for times in (1, 10)]
    shapes += [(_FEW_LAYERS, width * times) for times in (1, 10)]
    for format in given.formats or FORMATS:
        _, *found = in_a_new_process(costs, format, shapes, given.compile)
        for what, (small, large) in (("nodes", found[:2]), ("bytes", found[2:])):
            seconds = f"{small[0]:6.2f} s to {large[0]:6.2f} s ({large[0] / small[0]:4.1f} times)"
            memory = f"{small[1]:6.1f} MB to {large[1]:6.1f} MB"
            print(f"{format:9}{what} {seconds} {memory}", flush=True)


if __name__ == "__main__":
    main()
