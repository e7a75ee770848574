"""A buffer holds no bytes in an arm of a branch that does not need it."""

import random

import numpy as np
import pytest
from support.differential import assert_same, reference

import insitu
from insitu import interpret
from insitu.bufferize.checker import check_arena
from insitu.bufferize.memory import assign_arena
from insitu.bufferize.memory.planner import Request, find_fault
from insitu.ir.symbols import lookup
from insitu.syntax import parse_module

M = "memref<64xi32>"
BYTES = 256
START = """func.func @main(%bits: i32, %i: index, %sum: memref<i32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %factor = arith.constant 31 : i32
"""


class Writer:
    """Every buffer is written whole before it is read, and `%sum` depends on every read."""

    def __init__(self, seed=0):
        self.rng, self.count, self.conditions = random.Random(seed), 0, 0

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def write(self, buffer):
        n = self.name()
        return f"""{n} = arith.constant {self.count} : i32
          linalg.fill ins({n} : i32) outs({buffer} : {M})\n"""

    def read(self, buffer):
        n = self.name()
        return f"""{n} = memref.load {buffer}[%i] : {M}
          {n}_old = memref.load %sum[] : memref<i32>
          {n}_more = arith.muli {n}_old, %factor : i32
          {n}_new = arith.addi {n}_more, {n} : i32
          memref.store {n}_new, %sum[] : memref<i32>\n"""

    def make(self, buffer):
        return f"{buffer} = memref.alloc() : {M}\n" + self.write(buffer)

    def temporary(self):
        return self.make(n := self.name()) + self.read(n)

    def condition(self):
        n, self.conditions = self.name(), self.conditions + 1
        text = f"""{n}_by = arith.constant {(self.conditions - 1) % 4} : i32
          {n}_bits = arith.shrui %bits, {n}_by : i32
          {n} = arith.trunci {n}_bits : i32 to i1\n"""
        return n, text

    def branch(self, yes, no):
        flag, text = self.condition()
        return f"{text} scf.if {flag} {{\n{yes}}} else {{\n{no}}}\n"

    def block(self, known, written, depth):
        """Adds to `written` what the block writes on every path."""
        rng, known, text = self.rng, list(known), ""
        for _ in range(rng.randint(1, 4) + 5 * (depth == 0)):
            step, ready = rng.randrange(13), [b for b in known if b in written]
            if step < 2 or not known:
                known.append(n := self.name())
                text += f"{n} = memref.alloc() : {M}\n"
            elif step < 4 or not ready:
                written.add(n := rng.choice(known[-3:]))
                text += self.write(n)
            elif step < 6 or depth == 3:
                text += self.read(rng.choice(ready)) if rng.randrange(3) else self.temporary()
            elif step < 10:
                text += self.control(step, known, written, depth + 1)
            else:
                known.append(n := self.name())
                text += self.alias(step, n, ready, written, depth + 1)
                written.add(n)
        return text

    def control(self, step, known, written, depth):
        if step == 6:
            body = self.block(known, set(written), depth)
            return f"scf.for {self.name()} = %c0 to %c2 step %c1 {{\n{body}}}\n"
        paths = [set(written) for _ in range(3 if step == 7 else 2)]
        arms = [self.block(known, path, depth) for path in paths]
        written |= set.intersection(*paths)
        if len(arms) == 2:
            return self.branch(*arms)
        n, cases = self.name(), zip(("case 0", "case 1", "default"), arms)
        return f"""{n}_all = arith.index_cast %bits : i32 to index
          {n} = arith.shrui {n}_all, %c2 : index
          scf.index_switch {n}\n""" + "".join(f"{c} {{\n{arm} scf.yield }}\n" for c, arm in cases)

    def alias(self, step, n, ready, written, depth):
        a, b = self.rng.choice(ready), self.rng.choice(ready)
        if step == 10:
            return f"{n} = memref.cast {a} : {M} to {M}\n"
        flag, text = self.condition()
        if step == 11:
            return f"{text} {n} = arith.select {flag}, {a}, {b} : {M}\n"
        yes, no = (self.block(ready, set(written), depth) for _ in range(2))
        return f"""{text} {n} = scf.if {flag} -> {M} {{ {yes} scf.yield {a} : {M} }}
          else {{ {no} scf.yield {b} : {M} }}\n"""


def arguments(bits):
    return [np.int32(bits), np.array(5), np.zeros((), np.int32)]


def checksum(module, bits, *arena):
    interpret.run(module, "main", [*(given := arguments(bits)), *arena])
    return given[-1]


def planned(body, paths=range(2)):
    """The arena of a body, once the interpreter and the checker agree with the plan."""
    text = f"{START}{body} return }}"
    before, module = parse_module(text), parse_module(text)
    arena = assign_arena(module, {lookup(module, "main"): ()})
    check_arena(module, arena.size)
    for bits in paths:
        assert checksum(module, bits, np.full(arena.size, -1, np.int8)) == checksum(before, bits)
    return arena


def test_a_buffer_for_one_arm_leaves_its_bytes_to_the_other():
    w = Writer()
    assert planned(w.make("%a") + w.branch(w.temporary(), w.read("%a"))).size == BYTES


def test_each_arm_may_have_the_bytes_that_the_other_needs():
    w = Writer()
    yes, no = (w.make(t) + w.read(t) + w.read(a) for t, a in (("%t", "%a"), ("%u", "%b")))
    assert planned(w.make("%a") + w.make("%b") + w.branch(yes, no)).size == 2 * BYTES


def test_an_input_of_both_arms_dies_in_each_and_their_output_is_born_in_each():
    w = Writer()
    arms = [w.read("%a") + w.temporary() + w.write("%b") for _ in range(2)]
    body = w.make("%a") + f"%b = memref.alloc() : {M}\n" + w.branch(*arms) + w.read("%b")
    assert planned(body).size == BYTES


def test_a_later_use_keeps_the_bytes():
    w = Writer()
    body = w.make("%a") + w.branch(w.temporary(), w.read("%a")) + w.read("%a")
    assert planned(body).size == 2 * BYTES


def test_a_later_trip_keeps_the_bytes():
    w = Writer()
    loop = f"scf.for %k = %c0 to %c2 step %c1 {{ {w.branch(w.temporary(), w.read('%a'))} }}"
    assert planned(w.make("%a") + loop).size == 2 * BYTES


@pytest.mark.parametrize("seed", range(40))
def test_random_branches_keep_their_values(seed):
    planned(Writer(seed).block([], set(), 0), paths=(0, 3, 5, 6, 9, 10, 12, 15))


def test_a_compiled_program_and_its_report_show_the_gap():
    x, w = "tensor<8x16xf32>", "tensor<16x16xf32>"

    def product(result, left):
        return f"{result} = linalg.matmul ins({left}, %w : {x}, {w}) outs(%zeros : {x}) -> {x}\n"

    text = f"""func.func @main(%x: {x}, %w: {w}, %c: i1) -> {x} {{
      %zeros = arith.constant dense<0.0> : {x}
      {product("%a", "%x")}
      %r = scf.if %c -> {x} {{
        {product("%s", "%x")} {product("%t", "%s")} {product("%u", "%t")} scf.yield %u : {x} }}
      else {{ {product("%v", "%a")} scf.yield %v : {x} }}
      return %r : {x} }}"""
    program = insitu.compile(text, target="x86-64-v4", threads=1, check=True)
    run = insitu.compile(text, threads=1, check=True) if program.is_emulated else program
    values = [(np.arange(n * 16).reshape(n, 16) % 5 - 2).astype(np.float32) for n in (8, 16)]
    for inputs in ([*values, np.array(flag)] for flag in (False, True)):
        assert_same(run(*inputs), reference(text, inputs))
    report = program.report
    assert [buffer.site.value for buffer in report.buffers if buffer.gaps] == ["%a"]
    pieces = [(Request(*span, b.bytes), b.offset) for b in report.buffers for span in b.spans]
    assert find_fault(*zip(*pieces)) is None
    assert report.html().count('<rect class="box') == len(pieces)
    assert report.lower_bound == report.arena_bytes == values[0].nbytes
