"""Running programs under QEMU beside the interpreter."""

import os
import re
import shutil

import numpy as np
import pytest

import insitu
from insitu import interpret
from insitu.ir import MemRefType, VectorType
from insitu.runtime import qemu
from insitu.syntax import parse_module, parse_type
from insitu.targets import named
from insitu.targets.catalog import TARGETS

from . import differential, structured_ops
from .native import assert_same
from .tools import require

MOST_VSCALE = 16


def require_emulator(target):
    if named(target).is_bare_metal:
        require_board(target)
    else:
        require("qemu-riscv64" if target.startswith("rvv") else "qemu-aarch64")


def require_recent_qemu():
    """For SME2, and for products of bytes. CI installs it wherever micromamba is."""
    if shutil.which("qemu-execve-aarch64") or os.environ.get("INSITU_QEMU_AARCH64"):
        return
    if qemu._version(require("qemu-aarch64")) < (10, 1):
        is_expected = os.environ.get("CI") and shutil.which("micromamba")
        (pytest.fail if is_expected else pytest.skip)("QEMU 10.1 or later is not installed")


def compile_for(target, text, **options):
    require_emulator(target)
    return insitu.compile(text, target=target, **options)


def small_numbers(type, seed):
    """Whole numbers, so that sums are exact in any order. None is zero but in a mask."""
    rng, name = np.random.default_rng(seed), str(type.element)
    if name == "i1":
        numbers = rng.integers(0, 2, type.shape)
    else:
        numbers = rng.choice(
            [1, 2] if "f16" in name or "f8" in name else [-2, -1, 1, 2, 3], type.shape
        )
    return np.asarray(numbers).astype(interpret.dtype_of(type))


def expand(text):
    """`<2x[4]xi8>` stands for a vector, and a missing element for f32."""
    text = re.sub(r"(?<![\w>])<([\d\[\]x]*\d\]?)>", r"<\1xf32>", text)
    return re.sub(r"(?<![\w>])<([\d\[\]x]*(?:b?f\d\w*|i\d+|index))>", r"vector<\1>", text)


def _buffer_for(type):
    if not isinstance(type, VectorType):
        return type if isinstance(type, MemRefType) else MemRefType([], type)
    sizes = [n * MOST_VSCALE if flag else n for n, flag in zip(type.shape, type.scalable)]
    return MemRefType(sizes, type.element)


def program_of(cases):
    """A case is its parameters, %a, %b, ..., a body that defines %r, and the type of that.

    Each becomes a function. `main` reads their arguments from memrefs, and stores their results.
    """
    functions, lines, buffers = [], [], []

    def buffer(type):
        buffers.append(_buffer_for(type))
        name, rank = f"%m{len(buffers) - 1}", buffers[-1].rank
        return (
            name,
            f"{name}[{', '.join(['%c0'] * rank)}]",
            f"{{in_bounds = {['true'] * rank}}}".replace("'", ""),
        )

    for number, (parameters, body, result) in enumerate(cases):
        types = [parse_type(expand(type)) for type in parameters.split("; ") if type]
        result, passed = parse_type(expand(result)), []
        for type in types:
            name, place, inside = buffer(type)
            passed.append(name if isinstance(type, MemRefType) else f"{name}v")
            if isinstance(type, VectorType):
                lines.append(f"{name}p = ub.poison : {type.element}")
                lines.append(
                    f"{name}v = vector.transfer_read {place}, {name}p {inside} : {buffers[-1]}, {type}"
                )
            elif not isinstance(type, MemRefType):
                lines.append(f"{name}v = memref.load {place} : {buffers[-1]}")
        listed = ", ".join(map(str, types))
        lines.append(
            f"%r{number} = func.call @case{number}({', '.join(passed)}) : ({listed}) -> {result}"
        )
        _, place, inside = buffer(result)
        if isinstance(result, VectorType):
            lines.append(
                f"vector.transfer_write %r{number}, {place} {inside} : {result}, {buffers[-1]}"
            )
        else:
            lines.append(f"memref.store %r{number}, {place} : {buffers[-1]}")
        named = ", ".join(f"%{name}: {type}" for name, type in zip("abcdefg", types))
        functions.append(f"""func.func private @case{number}({named}) -> {result} attributes {{no_inline}} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          {expand(body if "%r" in body else f"%r = {body}")}
          return %r : {result}
        }}""")
    named = ", ".join(f"%m{i}: {type}" for i, type in enumerate(buffers))
    lines = [
        f"func.func @main({named}) {{",
        "%c0 = arith.constant 0 : index",
        *lines,
        "return",
        "}",
    ]
    return "\n".join(functions + lines), buffers


def check_cases(cases, target, lengths, tolerance=0, **options):
    text, buffers = program_of(cases)
    program, module = compile_for(target, text, **options), parse_module(text)
    owners = [
        case for case in cases for _ in range(len(list(filter(None, case[0].split("; ")))) + 1)
    ]
    for bits in lengths:
        ours, theirs = ([small_numbers(t, i) for i, t in enumerate(buffers)] for _ in range(2))
        interpret.run(module, "main", theirs, vscale=bits // 128)
        at_length(program, bits)(*ours)
        for got, want, case in zip(ours, theirs, owners, strict=True):
            try:
                assert_same(
                    got + 0 if got.dtype.kind == "f" else got,
                    want + 0 if got.dtype.kind == "f" else want,
                    tolerance,
                )
            except AssertionError as error:
                error.add_note(f"{case} on {target} at {bits} bits")
                raise


MATMUL_TYPES = [
    ("f32", "f32"),
    ("f64", "f64"),
    ("f16", "f32"),
    ("bf16", "f32"),
    ("i8", "i32"),
    ("f16", "f16"),
]


def matmul_text(shape, narrow, wide, transposed=False):
    """Sizes are (m, n, k). One that is None is dynamic."""
    m, n, k = ("?" if size is None else size for size in shape)
    a, c = f"tensor<{m}x{k}x{narrow}>", f"tensor<{m}x{n}x{wide}>"
    b = f"tensor<{n}x{k}x{narrow}>" if transposed else f"tensor<{k}x{n}x{narrow}>"
    maps = ", ".join(
        f"affine_map<(m, n, k) -> ({axes})>"
        for axes in ("m, k", "n, k" if transposed else "k, n", "m, n")
    )
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


def check_matmul(program, shape, transposed=False):
    m, n, k = shape
    shapes = (m, k), (n, k) if transposed else (k, n), (m, n)
    types = [MemRefType(s, type.element) for s, type in zip(shapes, program.signature.inputs)]
    a, b, c = (small_numbers(type, seed) for seed, type in enumerate(types))
    want = a.astype(float) @ (b.T if transposed else b).astype(float) + c.astype(float)
    np.testing.assert_array_equal(program(a, b, c)[0].astype(float), want, err_msg=str(shape))


def check_random_op(target, bits, seed):
    text, inputs = structured_ops.generate(seed, [0, 0.3, 1][seed % 3], memrefs=seed % 7 == 0)
    ours, theirs = ([array.copy() for array in inputs] for _ in range(2))
    got = at_length(compile_for(target, text), bits)(*ours)
    want = interpret.run(parse_module(text), "main", theirs)
    differential.assert_same([*got, *ours], [*want, *theirs], text, tolerance=1e-5)


def at_length(program, bits):
    return program.emulated(bits) if program._generated.target.is_scalable else program


BOARDS = [name for name, target in TARGETS.items() if target.is_bare_metal]


def require_board(name):
    """The path of the cross compiler, once all is there that running the target's code may need."""
    target = named(name)
    require(f"qemu-system-{target.arch}")
    return require(f"{target.architecture.gnu_triple}-gcc")
