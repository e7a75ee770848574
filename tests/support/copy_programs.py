"""Random buffer programs full of copies, clones, casts and scratch storage of every kind."""

import random

import numpy as np

M, T = "memref<4xi32>", "tensor<4xi32>"
_HALF = "memref<2xi32, strided<[1], offset: ?>>"
_MAPS = ("affine_map<(i) -> (i)>", "affine_map<(i) -> (3 - i)>")
_GLOBALS = f"""
memref.global "private" @s0 : {M} = dense<3>
memref.global "private" @s1 : {M} = dense<4>
memref.global @shown : {M} = dense<5>
func.func private @bump(%m: {M}) {{
  %c1 = arith.constant 1 : index
  %shown = memref.get_global @shown : {M}
  %x = memref.load %shown[%c1] : {M}
  %y = memref.load %m[%c1] : {M}
  %z = arith.addi %x, %y : i32
  memref.store %z, %m[%c1] : {M}
  memref.store %z, %shown[%c1] : {M}
  return
}}
"""
# `@work` runs twice, so that state in globals shows, and some of its arguments are one buffer.
_MAIN = f"""
func.func @main(%a: {M}, %b: {M}, %c: {M}, %own: {M}, %flag: i1) -> (i32, i32, i32) {{
  %shown = memref.get_global @shown : {M}
  %x = call @work(%a, %b, %c, %own, %flag) : ({M}, {M}, {M}, {M}, i1) -> i32
  %y = call @work(%a, %a, %a, %own, %flag) : ({M}, {M}, {M}, {M}, i1) -> i32
  %z = call @work(%b, %shown, %b, %own, %flag) : ({M}, {M}, {M}, {M}, i1) -> i32
  linalg.add ins(%c, %shown : {M}, {M}) outs(%c : {M})
  return %x, %y, %z : i32, i32, i32
}}
"""


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [*(rng.integers(-99, 99, 4).astype(np.int32) for _ in range(4)), np.array(seed % 2 == 0)]


def generate(seed, casts=False):
    """Nothing is freed. With `casts`, some buffers go through tensors."""
    return _Writer(random.Random(seed), casts).module()


class _Writer:
    def __init__(self, rng, casts):
        self.rng, self.casts, self.lines, self.count = rng, casts, [], 0
        self.read_only = set()

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def value(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def pick(self, pool):
        return self.rng.choice(pool[-self.rng.choice((1, 2, 3, 99)) :])

    def writable(self, pool):
        pool = [buffer for buffer in pool if buffer not in self.read_only]
        return self.pick(pool) if self.rng.random() < 0.5 else self.rng.choice(pool[:5])

    def module(self):
        self.lines += [
            f"func.func @work(%a: {M}, %b: {M}, %c: {M}, %own: {M} {{llvm.noalias}}, %flag: i1)",
            "    -> i32 {",
            *(f"%c{i} = arith.constant {i} : index" for i in range(5)),
            "%k = arith.constant 7 : i32",
            "%sum = memref.alloca() : memref<i32>",
            "memref.store %k, %sum[] : memref<i32>",
            f"%shown = memref.get_global @shown : {M}",
        ]
        pool = self.steps(["%shown", "%a", "%b", "%c", "%own"], 2, self.rng.randint(2, 8))
        if self.rng.random() < 0.2:
            again, done = self.value("arith.constant 2 : index"), self.name()
            self.lines += ["cf.br ^loop(%c0 : index)", f"^loop({done}: index):"]
            pool = self.steps(pool, 1, 3)
            done = self.value(f"arith.addi {done}, %c1 : index")
            more = self.value(f"arith.cmpi slt, {done}, {again} : index")
            self.lines += [f"cf.cond_br {more}, ^loop({done} : index), ^end", "^end:"]
            self.steps(pool, 1, 2)
        self.lines.append(f"return {self.value('memref.load %sum[] : memref<i32>')} : i32\n}}")
        return _GLOBALS + "\n".join(self.lines) + _MAIN

    def steps(self, pool, depth, count):
        pool = list(pool)
        kinds = [self.temporary] * 5 + [self.copy_out] * 3 + [self.observe] * 2
        kinds += [self.update, self.poke, self.halves, self.clone, self.select, self.call]
        kinds += [self.cast] * 5 * self.casts + [self.loop, self.branch] * bool(depth)
        for _ in range(count):
            pool += self.rng.choice(kinds)(pool, depth - 1)
        return pool

    def temporary(self, pool, _):
        kind = self.rng.choice(
            ("alloc()", "alloc()", "alloca()", "get_global @s0", "get_global @s1")
        )
        buffer = self.value(f"memref.{kind} : {M}")
        if "global" not in kind or self.rng.random() < 0.9:
            if self.rng.random() < 0.5:
                self.copy(self.pick(pool), buffer)
            else:
                self.compute(pool, buffer, may_reverse="global" not in kind)
        return [buffer]

    def compute(self, pool, target, may_reverse):
        left, right = self.pick(pool), self.rng.choice(pool)
        if may_reverse and self.rng.random() < 0.4:
            self.generic(left, target, _MAPS[1])
        else:
            self.lines.append(f"linalg.add ins({left}, {right} : {M}, {M}) outs({target} : {M})")

    def generic(self, source, target, map):
        x, y = self.name(), self.name()
        self.lines += [
            f'linalg.generic {{indexing_maps = [{map}, {_MAPS[0]}], iterator_types = ["parallel"]}}',
            f"ins({source} : {M}) outs({target} : {M}) {{",
            f"^bb0({x}: i32, {y}: i32): linalg.yield {x} : i32 }}",
        ]

    def copy(self, source, target):
        kind, i = self.rng.randrange(7), self.name()
        if kind < 3:
            self.lines.append(f"memref.copy {source}, {target} : {M} to {M}")
        elif kind == 3:
            self.lines.append(f"linalg.copy ins({source} : {M}) outs({target} : {M})")
        elif kind == 4:
            self.generic(source, target, _MAPS[0])
        else:
            dialect, limit = ("memref", "affine")[kind - 5], self.rng.choice((4, 4, 4, 3))
            if limit == 3:
                self.lines.append(f"linalg.fill ins(%k : i32) outs({target} : {M})")
            header = (f"scf.for {i} = %c0 to %c{limit} step %c1", f"affine.for {i} = 0 to {limit}")
            self.lines.append(header[kind - 5] + " {")
            element = self.value(f"{dialect}.load {source}[{i}] : {M}")
            self.lines.append(f"{dialect}.store {element}, {target}[{i}] : {M} }}")

    def copy_out(self, pool, _):
        self.copy(self.pick(pool), self.writable(pool))
        return []

    def update(self, pool, _):
        self.compute(pool, self.writable(pool), may_reverse=False)
        return []

    def index(self):
        return self.rng.choice(("%c0", "%c1", "%c1", "%c3"))

    def add_up(self, element):
        total = self.value("memref.load %sum[] : memref<i32>")
        total = self.value(f"arith.muli {total}, %k : i32")
        total = self.value(f"arith.addi {total}, {element} : i32")
        self.lines.append(f"memref.store {total}, %sum[] : memref<i32>")

    def observe(self, pool, _):
        self.add_up(self.value(f"memref.load {self.pick(pool)}[{self.index()}] : {M}"))
        return []

    def poke(self, pool, _):
        total = self.value("memref.load %sum[] : memref<i32>")
        self.lines.append(f"memref.store {total}, {self.writable(pool)}[{self.index()}] : {M}")
        return []

    def halves(self, pool, _):
        """Through a temporary, so that the two halves may overlap."""
        source, target = (
            self.value(
                f"memref.subview {buffer}[%c{self.rng.randrange(3)}] [2] [1] : {M} to {_HALF}"
            )
            for buffer in (self.pick(pool), self.writable(pool))
        )
        staged = self.value("memref.alloc() : memref<2xi32>")
        self.lines.append(f"memref.copy {source}, {staged} : {_HALF} to memref<2xi32>")
        self.lines.append(f"memref.copy {staged}, {target} : memref<2xi32> to {_HALF}")
        return []

    def clone(self, pool, _):
        self.read_only.add(
            clone := self.value(f"bufferization.clone {self.pick(pool)} : {M} to {M}")
        )
        return [clone]

    def cast(self, pool, depth):
        tensor = self.value(f"bufferization.to_tensor {self.pick(pool)} : {M} to {T}")
        self.steps(pool, 0, self.rng.randrange(2))
        if self.rng.random() < 0.3:
            self.add_up(self.value(f"tensor.extract {tensor}[{self.index()}] : {T}"))
        access = self.rng.choice(("", "read_only"))
        buffer = self.value(f"bufferization.to_buffer {tensor} {access} : {T} to {M}")
        self.read_only.update([buffer] if access else [])
        return [buffer]

    def select(self, pool, _):
        choices = self.pick(pool), self.rng.choice(pool)
        chosen = self.value(f"arith.select %flag, {', '.join(choices)} : {M}")
        self.read_only.update([chosen] if self.read_only.intersection(choices) else [])
        return [chosen]

    def call(self, pool, _):
        self.lines.append(f"func.call @bump({self.writable(pool)}) : ({M}) -> ()")
        return []

    def loop(self, pool, depth):
        self.lines.append(f"scf.for {self.name()} = %c0 to %c2 step %c1 {{")
        self.steps(pool, depth, self.rng.randint(1, 4))
        self.lines.append("}")
        return []

    def branch(self, pool, depth):
        self.lines.append(f"{(result := self.name())} = scf.if %flag -> {M} {{")
        for closer in ("} else {", "}"):
            chosen = self.pick(self.steps(pool, depth, self.rng.randint(0, 3)))
            self.read_only.update([result] if chosen in self.read_only else [])
            self.lines.append(f"scf.yield {chosen} : {M} {closer}")
        return [result]
