"""Temporaries lie in the buffers of results that are not yet written."""

import itertools
import random

import numpy as np
import pytest
from support.differential import assert_same, reference

import insitu
from insitu import interpret, targets
from insitu.bufferize.checker import check_arena
from insitu.bufferize.memory import assign_arena
from insitu.errors import InsituError
from insitu.ir.symbols import lookup
from insitu.pipeline.settings import Options
from insitu.pipeline.stages import lower
from insitu.syntax import parse_module, print_module


def product(name, left, right, m, k, n):
    out = f"tensor<{m}x{n}xf32>"
    return f"""  {name}_e = tensor.empty() : {out}
  {name}_z = linalg.fill ins(%zero : f32) outs({name}_e : {out}) -> {out}
  {name} = linalg.matmul ins({left}, {right} : tensor<{m}x{k}xf32>, tensor<{k}x{n}xf32>)
    outs({name}_z : {out}) -> {out}\n"""


def layers(rows, *widths):
    """A chain of products, and inputs for which it is exact."""
    shapes = [(rows, widths[0]), *itertools.pairwise(widths)]
    arguments = ", ".join(f"%a{i}: tensor<{m}x{n}xf32>" for i, (m, n) in enumerate(shapes))
    out, last = f"tensor<{rows}x{widths[-1]}xf32>", "%a0"
    text = f"func.func @main({arguments}) -> {out} {{\n  %zero = arith.constant 0.0 : f32\n"
    for i, (k, n) in enumerate(shapes[1:], 1):
        text += product(f"%h{i}", last, f"%a{i}", rows, k, n)
        last = f"%h{i}"
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-1, 2, shape).astype(np.float32) for shape in shapes]
    return f"{text}  return {last} : {out}\n}}", inputs


def test_a_hidden_layer_lies_in_the_result_however_that_is_aligned():
    text, inputs = layers(64, 8, 100, 16, 128)
    program, (expected,) = insitu.compile(text, threads=1, check=True), reference(text, inputs)
    assert program.arena_bytes < 64 * 100 * 4
    assert [b.bytes for b in program.report.buffers if b.place == "result"] == [64 * 100 * 4]
    for start in range(16, 32):
        block = np.full(expected.size + 48, 77, np.float32)
        program(*inputs, out=[block[start : start + expected.size].reshape(expected.shape)])
        assert_same([block[start : start + expected.size]], [expected.ravel()])
        assert (block[:start] == 77).all()
        assert (block[start + expected.size :] == 77).all()


def test_what_the_result_is_computed_from_stays_in_the_arena():
    text, _ = layers(64, 8, 100, 128)
    assert not lower(parse_module(text), Options(targets.host())).arena.loans


def buffer_program(rng):
    """Fills and reads in a random order, some in loops. The last two arguments are results."""
    sizes = {"%r0": 9000, "%r1": 4096} | {f"%t{i}": rng.choice([1500, 4096]) for i in range(5)}
    types = {name: f"memref<{size}xi32>" for name, size in sizes.items()}
    lines = [f"{name} = memref.alloc() : {types[name]}" for name in list(sizes)[2:]]
    steps, written = [*sizes, *sizes, *list(sizes)[2:]], set()
    steps.sort(key=lambda name: rng.random() + 0.5 * name.startswith("%r"))
    for n, name in enumerate(steps):
        step = f"""%v{n} = arith.constant {n} : i32
          linalg.fill ins(%v{n} : i32) outs({name} : {types[name]})"""
        if name in written:
            step = f"""%v{n} = memref.load {name}[%c1] : {types[name]}
              %i{n} = arith.constant {n} : index
              memref.store %v{n}, %log[%i{n}] : memref<19xi32>"""
        written.add(name)
        lines.append(rng.choice([step, f"scf.for %k = %c0 to %c1 step %c1 {{ {step} }}"]))
    body = "\n".join(lines)
    return f"""func.func @main(%log: memref<19xi32>, %r0: {types["%r0"]}, %r1: {types["%r1"]}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body}
      return
    }}"""


def planned(text):
    module = parse_module(text)
    return module, assign_arena(module, {lookup(module, "main"): [(9000,), (4096,)]})


def run(module, *arena):
    buffers = [np.zeros(size, np.int32) for size in (19, 9000, 4096)]
    interpret.run(module, "main", [*buffers, *arena], check_leaks=False)
    return buffers


def test_random_orders_of_use():
    lent = 0
    for seed in range(60):
        text = buffer_program(random.Random(seed))
        module, arena = planned(text)
        check_arena(module, arena.size)
        assert_same(run(module, np.zeros(arena.size, np.int8)), run(parse_module(text)), text)
        lent += len(arena.loans)
    assert lent > 10


LENT = """func.func @main(%log: memref<19xi32>, %r0: memref<9000xi32>, %r1: memref<4096xi32>) {
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %a = memref.alloc() : memref<4096xi32>
  %b = memref.alloc() : memref<4096xi32>
  memref.store %one, %a[%c1] : memref<4096xi32>
  memref.copy %a, %b : memref<4096xi32> to memref<4096xi32>
  memref.copy %b, %r1 : memref<4096xi32> to memref<4096xi32>
  linalg.fill ins(%one : i32) outs(%r0 : memref<9000xi32>)
  return
}"""


def test_the_checker_finds_a_result_that_is_written_too_early():
    module, arena = planned(LENT)
    assert arena.size == 0
    ops = {op.name: op for op in module.walk()}
    ops["linalg.fill"].move_before(ops["memref.store"])
    with pytest.raises(InsituError, match="result that is already in use"):
        check_arena(module, arena.size)


def test_what_is_printed_reads_back():
    text = print_module(planned(LENT)[0])
    assert "unrealized_conversion_cast" in text
    assert print_module(parse_module(text)) == text
