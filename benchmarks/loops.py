"""Loop nests over memrefs, beside the same in C, on one thread.

python benchmarks/loops.py [NAME]... [--open] [--at-least RATIO]

gcc may reorder sums, as insitu does. Neither compiler is told that the arrays do not overlap.
With --open, insitu is not told their shapes either.
"""

import argparse
import ast
import ctypes
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import best_seconds

import insitu

GCC = "gcc -O3 -march=native -fassociative-math -fno-signed-zeros -fno-trapping-math -shared -fPIC"
OPS = {ast.Add: "addf", ast.Sub: "subf", ast.Mult: "mulf", ast.Div: "divf"}


def bounds_of(loop):
    return [ast.Constant(0), *loop.iter.args][-2:]


def as_c(body):
    text = ""
    for node in body:
        if isinstance(node, ast.For):
            i, low, high = map(ast.unparse, (node.target, *bounds_of(node)))
            text += f"for (long {i} = {low}; {i} < {high}; {i}++) {{ {as_c(node.body)} }}"
        else:
            text += ast.unparse(node).replace(", ", "][") + ";"
    return text


def as_mlir(kernel, types):
    lines, numbers = [], itertools.count()

    def place(node):
        return re.sub(r"\b([a-z_])", r"%\1", ast.unparse(node)) + f" : {types[node.value.id]}"

    def value(node):
        if isinstance(node, ast.BinOp):
            text = f"arith.{OPS[type(node.op)]} {value(node.left)}, {value(node.right)} : f64"
        elif isinstance(node, ast.Constant):
            text = f"arith.constant {node.value} : f64"
        else:
            text = f"affine.load {place(node)}"
        lines.append(f"{(name := f'%{next(numbers)}')} = {text}")
        return name

    def bound(node):
        names, text = [n.id for n in ast.walk(node) if isinstance(n, ast.Name)], ast.unparse(node)
        return f"affine_map<({names[0]}) -> ({text})>(%{names[0]})" if names else text

    def write(body):
        for node in body:
            if isinstance(node, ast.For):
                low, high = map(bound, bounds_of(node))
                lines.append(f"affine.for %{node.target.id} = {low} to {high} {{")
                write(node.body)
                lines.append("}")
            else:
                lines.append(f"affine.store {value(node.value)}, {place(node.targets[0])}")

    write(kernel.body)
    arguments = ", ".join(f"%{name}: {type}" for name, type in types.items())
    return "\n".join([f"func.func @main({arguments}) {{", *lines, "return }"])


def compare(kernel, is_open):
    """The seconds of insitu and of gcc."""
    shapes = {arg.arg: ast.literal_eval(arg.annotation) for arg in kernel.args.args}
    types = {
        name: f"memref<{''.join('?x' if is_open else f'{n}x' for n in shape)}f64>"
        for name, shape in shapes.items()
    }
    program = insitu.compile(as_mlir(kernel, types), threads=1)
    arrays = (f"double {name}{''.join(f'[{n}]' for n in shape)}" for name, shape in shapes.items())
    source = f"void kernel({', '.join(arrays)}) {{ {as_c(kernel.body)} }}"
    with tempfile.TemporaryDirectory() as folder:
        command = [*GCC.split(), "-xc", "-", "-o", f"{folder}/kernel.so"]
        subprocess.run(command, input=source, text=True, check=True)
        in_c = ctypes.CDLL(f"{folder}/kernel.so").kernel
    rng = np.random.default_rng(0)
    first = [rng.random(shape) for shape in shapes.values()]
    # Both get the same arrays, since their alignment matters.
    data = [array.copy() for array in first]
    calls = partial(program, *data), partial(in_c, *(ctypes.c_void_p(a.ctypes.data) for a in data))
    results = []
    for call in calls:
        for array, start in zip(data, first):
            array[...] = start
        call()
        results.append([array.copy() for array in data])
    if not all(map(np.allclose, *results)):
        sys.exit(f"{kernel.name}: the values differ")
    return best_seconds(*calls)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--open", action="store_true")
    parser.add_argument("--at-least", type=float, default=0)
    options = parser.parse_args()
    module = ast.parse(Path(__file__).with_name("loop_nests.py").read_text())
    kernels = {kernel.name: kernel for kernel in module.body[1:]}
    if unknown := set(options.names) - kernels.keys():
        parser.error(f"no nest is named {unknown.pop()}")
    ratios = []
    for name in options.names or kernels:
        ours, theirs = compare(kernels[name], options.open)
        ratios.append(theirs / ours)
        print(f"{name:20} {ours * 1e6:8.1f} µs, gcc {theirs * 1e6:8.1f}: {ratios[-1]:5.2f}x")
    print(f"median {statistics.median(ratios):.2f}x, least {min(ratios):.2f}x")
    sys.exit(min(ratios) < options.at_least)


if __name__ == "__main__":
    main()
