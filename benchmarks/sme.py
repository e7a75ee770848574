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
from insitu.syntax import parse_type

CASES = [
    ("f32", "f32"),
    ("f64", "f64"),
    ("f16", "f32"),
    ("bf16", "f32"),
    ("i8", "i32"),
    ("i16", "i64"),
    ("f16", "f16"),
]


def matmul(size: int, narrow: str, wide: str) -> str:
    """By constant weights, from zero."""
    a, c = (f"tensor<{size}x{size}x{element}>" for element in (narrow, wide))
    numbers = np.random.default_rng(0).integers(-3, 4, (size, size))
    weights = numbers.astype(dtype_of(parse_type(a))).tobytes().hex()
    return f"""func.func @main(%a: {a}) -> {c} {{
      %b = arith.constant dense<"0x{weights}"> : {a}
      %c = arith.constant dense<{0 if wide[0] == "i" else 0.0}> : {c}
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


def measure(text: str, target: str, bits: int) -> str:
    program = insitu.compile(text, target=target, threads=1)
    arrays = [np.ones(type.shape, dtype_of(type)) for type in program.signature.inputs]
    try:
        count = program.emulated(bits).count_instructions(*arrays)
    except ExecutionError as error:
        return error.message
    return f"{count:,} ({inner_loop_ratio(program):.2f})"


def main(size: int = 256, bits: int = 512) -> None:
    print("| Types | `sme` | `sme+sme2` |\n|---|---|---|")
    for narrow, wide in CASES:
        text = matmul(size, narrow, wide)
        targets = (None, "sme+f16f16") if wide == "f16" else ("sme", "sme+sme2")
        cells = [measure(text, target, bits) if target else "" for target in targets]
        print(f"| {narrow} to {wide} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
