"""Counts the instructions that matmuls run on SME, under QEMU. They have no schedule.

usage: python benchmarks/sme.py [SIZE [BITS]]
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import insitu
from insitu.errors import ExecutionError
from insitu.interpret import dtype_of

CASES = [
    ("f32", "f32", "sme"),
    ("f64", "f64", "sme"),
    ("f16", "f32", "sme"),
    ("bf16", "f32", "sme"),
    ("i8", "i32", "sme"),
    ("f16", "f16", "sme+f16f16"),
]


def matmul(size: int, narrow: str, wide: str) -> str:
    a, c = (f"tensor<{size}x{size}x{element}>" for element in (narrow, wide))
    return f"""func.func @main(%a: {a}, %b: {a}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {a}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


def inner_loop_ratio(program: insitu.Program) -> float:
    """Instructions for each outer product, in the block that has most of those."""
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder, "matmul.s"), emit="asm")
        blocks = re.split(r"(?m)^\S+:.*$", path.read_text())
    loop = max(blocks, key=lambda block: block.count("mopa\t"))
    names = re.findall(r"(?m)^\t([a-z][\w.]*)", loop)
    end = next(i for i, name in enumerate(names) if name.startswith(("b.", "cb")))
    return (end + 1) / loop.count("mopa\t")


def main(size: int = 64, bits: int = 512) -> None:
    print("| Types | Instructions | For each outer product in the inner loop |\n|---|---|---|")
    for narrow, wide, target in CASES:
        program = insitu.compile(matmul(size, narrow, wide), target=target)
        arrays = [np.ones((size, size), dtype_of(type)) for type in program.signature.inputs]
        try:
            count = program.emulated(bits).count_instructions(*arrays)
        except ExecutionError as error:
            print(f"| {narrow} to {wide} | {error.message} | |")
            continue
        print(f"| {narrow} to {wide} | {count:,} | {inner_loop_ratio(program):.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
